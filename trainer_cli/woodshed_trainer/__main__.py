"""Starts the trainer under any interpreter that has its libraries, whether or not Woodshed is installed there."""

import importlib.util
import json
import os
import sys
from pathlib import Path


def _restart_with_a_tidy_heap() -> None:
    """Turn off glibc's caches of small blocks, which it lets a process do only as it starts.

    They keep the slivers beside each aligned tensor, so that a freed tensor leaves a hole too small for
    the next of its size, and the peak climbs from clip to clip. The process keeps its id and its pipes.
    """
    given = os.environ.get("GLIBC_TUNABLES", "")
    script = sys.orig_argv[-len(sys.argv) :][0]
    if sys.platform == "linux" and "tcache_count" not in given and Path(script).name in ("__main__.py", "train.py"):
        tunables = f"glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0:{given}".rstrip(":")
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], {**os.environ, "GLIBC_TUNABLES": tunables})


def _limit_spinning() -> None:
    """Have a waiting OpenMP thread sleep after some tens of microseconds. It is read as torch is imported.

    By default it spins for milliseconds, on the very core that the thread it awaits needs when another program is
    busy. Sleeping at once would instead cost a wake-up between most operations.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # GNU's, on Linux
        os.environ.setdefault("KMP_BLOCKTIME", "1")  # Intel's and LLVM's, which count in milliseconds


def _import_own_packages() -> None:
    """Load the two packages from beside this file, without exposing whatever else is installed there."""
    here = Path(__file__).resolve().parent
    # Python put this folder first on the path, where its modules would hide libraries of the same name.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    installed = here.parent / "woodshed_schemas"
    checkout = here.parent.parent / "schemas" / "woodshed_schemas"
    for folder in (installed if installed.is_dir() else checkout, here):
        spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
        if folder.name not in sys.modules and folder.is_dir() and spec and spec.loader:
            sys.modules[folder.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[folder.name])


def _refuse_old_python() -> None:
    """Nothing else of Woodshed's could even be imported there."""
    if sys.version_info < (3, 11):  # noqa: UP036
        message = f"{sys.executable} is older than Python 3.11; `woodshed.install_trainer(folder)` returns one to use."
        print(
            "PROGRESS_JSON:" + json.dumps({"event": "error", "message": message, "refused": True, "argument": "python"})
        )
        sys.exit(2)


if __name__ == "__main__":
    _refuse_old_python()
    _restart_with_a_tidy_heap()
    _limit_spinning()
    _import_own_packages()
    from woodshed_trainer.runtime import libraries

    if sys.argv[1:] == ["--check-libraries"]:
        sys.exit(libraries.check())
    try:
        from woodshed_trainer.process.script import main
    except ModuleNotFoundError as error:
        sys.exit(libraries.refuse(str(error)))
    main(sys.argv[1:])
