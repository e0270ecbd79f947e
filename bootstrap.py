"""Install Woodshed into .venv if need be, then run it.

    python bootstrap.py studio       open the studio in your browser
    python bootstrap.py demo         train a miniature model, with no download
    python bootstrap.py test [...]   run the tests
    python bootstrap.py COMMAND ...  any woodshed command

It installs the build of PyTorch that suits an NVIDIA card, and keeps one that already works. To name another, put
`--torch BUILD` before the command: xpu for Intel, a ROCm release such as rocm7.2 for AMD, cu126, cu130, cpu, or pypi.

This runs before anything is installed, so it uses the standard library alone.
"""

from __future__ import annotations

import ctypes
import hashlib
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NoReturn

TORCH = "torch==2.13.0"  # the release that the tests and the measurements ran on
OLDEST_TORCH = (2, 11)
NEWEST_TORCH = (2, 14)
BUILDS = "https://download.pytorch.org/whl"
VISUAL_CPP = "https://aka.ms/vs/17/release/vc_redist.x64.exe"
OLDEST_PYTHON = (3, 11)
NEWEST_PYTHON = (3, 14)
LONGEST_ROOT = 60  # Windows allows 259 characters, and torch's deepest file lies 198 below this folder
ROOT = Path(__file__).resolve().parent
CONSTRAINTS = ROOT / "constraints.txt"  # the tested version of everything but PyTorch
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
STAMP = VENV / "woodshed-installed"  # written last, so an interrupted install is taken up again
NAMED_BUILD = VENV / "woodshed-torch"  # what --torch last said, so that a later install doesn't undo it

# Prints the installed release, then a second word if a GPU can really compute with it.
TRY_TORCH = """
import importlib.metadata, torch
print(importlib.metadata.version("torch"), flush=True)
ones = torch.ones(8, 8, device=torch.accelerator.current_accelerator(True).type)
print((ones @ ones).sum().item())
"""


def wanted() -> str:
    """A digest of what an install depends on. It is editable, so the checkout's place is part of that."""
    parts = [(ROOT / "pyproject.toml").read_bytes(), CONSTRAINTS.read_bytes(), TORCH.encode(), os.fsencode(ROOT)]
    return hashlib.sha256(b"".join(parts)).hexdigest()


def say(text: str) -> None:
    """On stderr, because stdout may be carrying JSON or MCP."""
    print(text, file=sys.stderr, flush=True)


def output_of(*command: object) -> str:
    try:
        words = [str(word) for word in command]
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=300)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout


def release(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def allows_long_paths() -> bool:
    key = r"HKLM\SYSTEM\CurrentControlSet\Control\FileSystem"
    return "0x1" in output_of("reg", "query", key, "/v", "LongPathsEnabled")


def obstacle(build: str | None) -> str | None:
    """Why no install can work here. pip would find out after a long download, or say only that it found nothing."""
    system = platform.system()
    if not OLDEST_PYTHON <= sys.version_info[:2] <= NEWEST_PYTHON:
        return "Woodshed needs Python 3.11 to 3.14, the ones that its PyTorch is built for; run this with one of those."
    if system == "Darwin" and platform.machine() != "arm64":
        return (
            "PyTorch is no longer built for Intel Macs, so Woodshed can't run on one. "
            "If this Mac has Apple silicon, this Python is an Intel one; install one for arm64."
        )
    if system == "Darwin" and release(platform.mac_ver()[0]) < (14,):
        return "PyTorch needs macOS 14 or newer; update macOS."
    if system == "Windows" and sysconfig.get_platform() != "win-amd64":
        return "PyTorch is not built for Windows on ARM, nor for a 32-bit Python; use a 64-bit Python on an x64 PC."
    if system == "Windows" and len(str(ROOT)) > LONGEST_ROOT and not allows_long_paths():
        return (
            f"This folder's path has {len(str(ROOT))} characters, and past {LONGEST_ROOT} some of PyTorch's files "
            "overflow Windows' limit; move it somewhere short, such as C:\\woodshed, or turn on long paths."
        )
    if system == "Darwin" and build not in (None, "pypi"):
        return "A Mac has only one build of PyTorch, which uses its GPU too; leave --torch out."
    if system == "Windows" and build and build.startswith("rocm"):
        return "PyTorch's ROCm builds are for Linux; leave --torch out, or install AMD's own PyTorch into .venv."
    return None


def build_for_cards() -> str | None:
    """None where there is no NVIDIA card that PyTorch serves. uv's own choice looks only at the driver."""
    listing = output_of("nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader")
    cards = re.findall(r", (\d+\.\d+), (\d+)", listing)
    capabilities = [float(capability) for capability, _ in cards]
    if not cards or max(capabilities) < 5:
        if shutil.which("nvidia-smi"):
            say("The NVIDIA card or its driver is too old for PyTorch, or doesn't answer, so the CPU will train.")
        return None
    driver = int(cards[0][1])
    needs_13 = max(capabilities) >= 10
    build = "cu130" if needs_13 or (min(capabilities) >= 7.5 and driver >= 580) else "cu126"
    oldest_driver = 580 if build == "cu130" else 528
    if driver < oldest_driver:
        say(f"The NVIDIA driver is {driver}; update it to {oldest_driver} or newer, or the card will go unused.")
    return build


def install_torch(pip: tuple[object, ...], named: str | None, remembered: str | None) -> str:
    """Returns the requirement that keeps pip from replacing it."""
    version, *on_gpu = output_of(PYTHON, "-c", TRY_TORCH).split() or [""]
    build = named or remembered or build_for_cards()
    suits = on_gpu or not build or build == "pypi" or version.endswith(f"+{build}")
    if not named and OLDEST_TORCH <= release(version) <= NEWEST_TORCH and suits:
        say(f"Keeping PyTorch {version}.")
        return f"torch=={version}"
    if build in (None, "pypi"):
        if build and "+" in version:  # pip would take any other build of this release for the one that is wanted
            step("Removing PyTorch", "close what uses it", PYTHON, "-m", "pip", "uninstall", "--yes", "torch")
        step("Installing PyTorch", "check the connection and the free disk space", *pip, TORCH)
        return TORCH
    remedy = f"check the connection, the free disk space and that {BUILDS}/{build} has {TORCH} (or use --torch pypi)"
    step(f"Installing PyTorch for {build}", remedy, *pip, f"{TORCH}+{build}", "--index-url", f"{BUILDS}/{build}")
    return TORCH


def lacks_visual_cpp() -> bool:
    """PyTorch's libraries need these, and neither Windows nor Python brings them all."""
    try:
        for library in ("vcruntime140.dll", "vcruntime140_1.dll", "msvcp140.dll"):
            ctypes.CDLL(library)
    except OSError:
        return True
    return False


def import_torch() -> None:
    """pip only copies files, so it succeeds where they can't be loaded."""
    remedy = "mend what the error above names, or delete .venv"
    if platform.system() == "Windows" and lacks_visual_cpp():
        remedy = f"it needs Microsoft's Visual C++ runtime, which is missing, so install {VISUAL_CPP}"
    step("Importing PyTorch", remedy, PYTHON, "-c", "import torch")


def made_by_another_python() -> bool:
    """By another release, or by one that has gone: on Windows that leaves a launcher with nothing to launch."""
    config = VENV / "pyvenv.cfg"
    text = config.read_text(encoding="utf-8", errors="replace") if config.exists() else ""
    home = re.search(r"^home = (.+)", text, re.MULTILINE)
    if home and not os.path.isdir(home[1]):
        return True
    found = re.search(r"^version\w* = (.+)", text, re.MULTILINE)
    return found is not None and release(found[1]) != sys.version_info[:2]


def step(what: str, remedy: str, *command: object) -> None:
    say(f"{what}...")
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


def install(named_build: str | None) -> None:
    import tomllib  # not at the top, where an older Python would fail before it could be told why

    STAMP.unlink(missing_ok=True)
    forget_unfinished_packages()
    remembered = NAMED_BUILD.read_text() if NAMED_BUILD.exists() else None
    foreign = made_by_another_python()
    if foreign:
        say(".venv was made by another Python, so it is made again.")
    if foreign or not has_pip():
        remedy = "install Python's venv module (python3-venv on Debian and Ubuntu)"
        afresh = ["--clear"] if foreign or not PYTHON.exists() else []  # the old interpreter's links would be kept
        step("Creating .venv", remedy, sys.executable, "-m", "venv", *afresh, VENV)
        if remembered:
            NAMED_BUILD.write_text(remembered)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = ",".join(project["optional-dependencies"])
    pip = (PYTHON, "-m", "pip", "install", "--disable-pip-version-check")
    remedy = "check the connection and the free disk space"
    tested = ("--constraint", CONSTRAINTS)
    # The pip that comes with Python may be too old for PyTorch's index, and for --build-constraint.
    step("Upgrading pip", remedy, *pip, *tested, "--upgrade", "pip")
    torch = install_torch(pip, named_build, remembered)
    if named_build:
        NAMED_BUILD.write_text(named_build)
    woodshed = ("--editable", f"{ROOT}[{extras}]")
    step("Installing Woodshed", remedy, *pip, *tested, "--build-constraint", CONSTRAINTS, torch, *woodshed)
    import_torch()
    STAMP.write_text(wanted())


def become(*arguments: str) -> NoReturn:
    """Hand over to .venv's Python, so that signals and the exit code are its own."""
    command = [str(PYTHON), *arguments]
    if os.name != "nt":
        os.execv(PYTHON, command)
    signal.signal(signal.SIGINT, lambda *_: None)  # the console gives Ctrl-C to the child as well
    sys.exit(subprocess.run(command).returncode)


def take_build(arguments: list[str]) -> tuple[str | None, list[str]]:
    """What `--torch` names, and the command. With none, `doctor` shows what the build makes of this machine."""
    if arguments[0].partition("=")[0] != "--torch":
        return None, arguments
    words = [*arguments[0].split("=", 1)[1:], *arguments[1:]]
    if not words or not re.fullmatch(r"cpu|xpu|pypi|cu\d+|rocm[\d.]+", words[0]):
        sys.exit("--torch takes a build of PyTorch: xpu, a ROCm release such as rocm7.2, cu126, cu130, cpu or pypi.")
    return words[0], words[1:] or ["doctor"]


def main(arguments: list[str]) -> None:
    if not arguments:
        print(__doc__)
        return
    named_build, arguments = take_build(arguments)
    installed = PYTHON.exists() and STAMP.exists() and STAMP.read_text() == wanted()
    if named_build or not installed or made_by_another_python():
        reason = obstacle(named_build)
        if reason:
            sys.exit(reason)
        try:
            install(named_build)
        except KeyboardInterrupt:
            sys.exit("The install was interrupted; run this again to finish it.")
    if arguments[0] == "test":
        os.chdir(ROOT)
        become("-m", "pytest", "-n", "2", *arguments[1:])
    become("-P", "-m", "woodshed", *arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
