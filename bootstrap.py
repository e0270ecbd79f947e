"""Install Woodshed into .venv if need be, then run it.

    python bootstrap.py demo         train a miniature model, with no download
    python bootstrap.py test [...]   run the tests
    python bootstrap.py COMMAND ...  any woodshed command

This runs before anything is installed, so it uses the standard library alone.
"""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

TORCH = "torch==2.13.0"  # the release that the tests and the measurements ran on
OLDEST_PYTHON = (3, 11)
ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
STAMP = VENV / "woodshed-installed"  # written last, so an interrupted install is taken up again


def wanted() -> str:
    """A digest of what an install depends on. It is editable, so the checkout's place is part of that."""
    return hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + TORCH.encode() + os.fsencode(ROOT)).hexdigest()


def step(what: str, remedy: str, *command: object) -> None:
    """Its output goes to stderr, because stdout may be carrying JSON or MCP."""
    print(f"{what}...", file=sys.stderr, flush=True)
    if subprocess.run([str(word) for word in command], stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode:
        sys.exit(f"{what} failed; {remedy}, then run this again.")


def has_pip() -> bool:
    try:
        return subprocess.run([str(PYTHON), "-m", "pip", "--version"], capture_output=True).returncode == 0
    except OSError:
        return False


def forget_unfinished_packages() -> None:
    """pip trusts any .dist-info folder, even one that it was killed while filling."""
    for pattern in ("lib/*/site-packages/*.dist-info", "Lib/site-packages/*.dist-info"):
        for record in VENV.glob(pattern):
            if not ((record / "INSTALLER").exists() and (record / "RECORD").exists()):
                shutil.rmtree(record)


def install() -> None:
    import tomllib  # not at the top, where an older Python would fail before it could be told why

    STAMP.unlink(missing_ok=True)
    forget_unfinished_packages()
    if not has_pip():
        remedy = "install Python's venv module (python3-venv on Debian and Ubuntu)"
        afresh = [] if PYTHON.exists() else ["--clear"]  # links to an interpreter that is gone would be kept
        step("Creating .venv", remedy, sys.executable, "-m", "venv", *afresh, VENV)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = ",".join(project["optional-dependencies"])
    pip = (PYTHON, "-m", "pip", "install", "--disable-pip-version-check")
    remedy = "check the connection and the free disk space"
    step("Installing PyTorch", remedy, *pip, TORCH)
    step("Installing Woodshed", remedy, *pip, TORCH, "--editable", f"{ROOT}[{extras}]")
    STAMP.write_text(wanted())


def become(*arguments: str) -> NoReturn:
    """Hand over to .venv's Python, so that signals and the exit code are its own."""
    command = [str(PYTHON), *arguments]
    if os.name != "nt":
        os.execv(PYTHON, command)
    signal.signal(signal.SIGINT, lambda *_: None)  # the console gives Ctrl-C to the child as well
    sys.exit(subprocess.run(command).returncode)


def main(arguments: list) -> None:
    if not arguments:
        print(__doc__)
        return
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("Woodshed needs Python 3.11 or newer; run this with one.")
    if not (PYTHON.exists() and STAMP.exists() and STAMP.read_text() == wanted()):
        try:
            install()
        except KeyboardInterrupt:
            sys.exit("The install was interrupted; run this again to finish it.")
    if arguments[0] == "test":
        os.chdir(ROOT)
        become("-m", "pytest", "-n", "2", *arguments[1:])
    become("-P", "-m", "woodshed", *arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
