"""The command lines and environments of the child processes: the trainer, and its guard or sentry."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

from woodshed_schemas.errors import SettingsError, WoodshedError

Interpreter = str | os.PathLike[str] | None


def _folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)  # finds it without importing it
    if spec is None or spec.origin is None:
        raise WoodshedError(f"The package {package} is missing; reinstall Woodshed.")
    return Path(spec.origin).absolute().parent


def checked_path(path: object, argument: str) -> str:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or "\0" in text:
        raise SettingsError(f"{argument} can't be {path!r}; give a path.", argument)
    return os.path.expanduser(text)


def trainer_argv(python: Interpreter = None) -> list[str]:
    """The trainer as a file, which finds its own packages under any interpreter."""
    found = shutil.which(checked_path(python, "python")) if python is not None else sys.executable
    if not found:
        raise SettingsError(f"{python} is not a program that can be run; name a Python interpreter.", "python")
    # Links stay unresolved: a virtual environment's interpreter is a link that means more than its target.
    return [os.path.abspath(found), str(_folder_of("woodshed_trainer") / "__main__.py")]


def trainer_environment(python: Interpreter = None) -> dict[str, str]:
    """This process's environment, less what would let the working directory or another Python supply modules."""
    environment = dict(os.environ, PYTHONSAFEPATH="1", PYTHONUNBUFFERED="1", PYTHONIOENCODING="utf-8:backslashreplace")
    environment.pop("PYTHONINSPECT", None)
    paths = [path for path in environment.pop("PYTHONPATH", "").split(os.pathsep) if os.path.isabs(path)]
    if trainer_argv(python)[0] != os.path.abspath(sys.executable):
        environment.pop("PYTHONHOME", None)
    elif paths:
        environment["PYTHONPATH"] = os.pathsep.join(paths)
    return environment


def guard_argv(module: str = "main") -> list[str]:
    """A module of `guard` sees the standard library first, then the packages it needs, wherever the host found them."""
    packages = ["woodshed", "woodshed_schemas", "psutil", "filelock"]
    packages += filter(importlib.util.find_spec, ["wakepy", "jeepney"])  # the second is for Linux's desktops only
    roots = {str(_folder_of(name).parent): None for name in packages}
    program = f"import sys; sys.path += sys.argv[1:]; from woodshed.guard.{module} import main; main()"
    return [sys.executable, "-P", "-S", "-c", program, *roots]


def guard_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONINSPECT")}
