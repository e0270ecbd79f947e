"""Install Woodshed into .venv if need be, then run it.

    python bootstrap.py studio       open the studio in your browser
    python bootstrap.py demo         train a miniature model, with no download
    python bootstrap.py test [...]   run the tests
    python bootstrap.py COMMAND ...  any woodshed command

It installs the build of PyTorch that suits an NVIDIA card, and keeps one that already works. To name another, put
`--torch BUILD` before the command: xpu for Intel, a ROCm release such as rocm7.2 for AMD, cu126, cu130, cpu, or pypi.

This runs before anything is installed, so it uses the standard library alone. It is also shipped within the package,
where `woodshed.install_trainer` runs it with `--trainer FOLDER` to build an environment for the trainer alone.
"""

from __future__ import annotations

import ctypes
import hashlib
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any, NoReturn

TORCH = "torch==2.13.0"  # the release that the tests and the measurements ran on
OLDEST_TORCH = (2, 11)
NEWEST_TORCH = (2, 14)
BUILDS = "https://download.pytorch.org/whl"
VISUAL_CPP = "https://aka.ms/vs/17/release/vc_redist.x64.exe"
OLDEST_PYTHON = (3, 11)
NEWEST_PYTHON = (3, 14)
LONGEST_VENV = 66  # Windows allows 259 characters, and torch's deepest file lies 192 below the environment
ROOT = Path(__file__).resolve().parent
CONSTRAINTS = ROOT / "constraints.txt"  # the tested version of everything but PyTorch
STAGES = ("venv", "pip", "torch", "libraries", "import")
BUILD_NAMES = "a build of PyTorch: xpu, a ROCm release such as rocm7.2, cu126, cu130, cpu or pypi"
RETRY = "check the connection and the free disk space"

# Prints the installed release, then a second word if a GPU can really compute with it.
TRY_TORCH = """
import importlib.metadata, torch
print(importlib.metadata.version("torch"), flush=True)
ones = torch.ones(8, 8, device=torch.accelerator.current_accelerator(True).type)
print((ones @ ones).sum().item())
"""


class Environment:
    """The checkout's .venv, with all of Woodshed and its tools, installed while a person watches a terminal."""

    again = "run this again"
    naming_pypi = "use --torch pypi"
    naming_none = "leave --torch out"
    pip_options: tuple[str, ...] = ()

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        self.stamp = folder / "woodshed-installed"  # written last, so an interrupted install is taken up again
        self.named_build = folder / "woodshed-torch"  # the one last named, so that a later install doesn't undo it
        self.stage = STAGES[0]

    def wanted(self) -> str:
        """A digest of what an install depends on. It is editable, so the checkout's place is part of that."""
        return digest(os.fsencode(ROOT))

    def libraries(self) -> tuple[str, list[str]]:
        """What to call them, and pip's words for them."""
        extras = ",".join(project()["optional-dependencies"])
        return "Woodshed", ["--editable", f"{ROOT}[{extras}]"]

    def say(self, text: str) -> None:
        """On stderr, because stdout may be carrying JSON or MCP."""
        print(text, file=sys.stderr, flush=True)

    def run(self, what: str, command: list[str]) -> int:
        self.say(f"{what}...")
        return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode

    def step(self, what: str, remedy: str, *command: object) -> None:
        if self.run(what, [str(word) for word in command]):
            sys.exit(f"{what} failed; {remedy}, then {self.again}.")

    def remembered_build(self) -> str | None:
        return self.named_build.read_text() if self.named_build.exists() else None

    def is_current(self) -> bool:
        installed = self.python.exists() and self.stamp.exists() and self.stamp.read_text() == self.wanted()
        return installed and not made_by_another_python(self)


class TrainerEnvironment(Environment):
    """The libraries alone, since a host brings the trainer's code. It reports as a trainer does, in events."""

    again = "call install_trainer again"
    naming_pypi = "give torch='pypi'"
    naming_none = "leave torch out"
    pip_options = ("--progress-bar", "raw")

    def wanted(self) -> str:
        return digest(b"")

    def libraries(self) -> tuple[str, list[str]]:
        return "the trainer's libraries", project()["dependencies"]

    def emit(self, event: str, **fields: object) -> None:
        print("PROGRESS_JSON:" + json.dumps({"event": event, **fields}), flush=True)

    def say(self, text: str) -> None:
        self.emit("note", message=text)

    def report(self, detail: str) -> None:
        self.emit("phase", phase="install", done=STAGES.index(self.stage), total=len(STAGES), detail=detail)

    def run(self, what: str, command: list[str]) -> int:
        self.report(what)
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace") as process:
            for line in filter(str.strip, process.stdout or ()):
                download = re.fullmatch(r"Progress (\d+) of (\d+)\s*", line)
                if download:
                    self.emit("phase", phase="download", done=int(download[1]), total=int(download[2]), detail=what)
                else:
                    self.report(f"{what}: {line.strip()[:200]}")
        return process.returncode


def project() -> dict[str, Any]:
    import tomllib  # not at the top, where an older Python would fail before it could be told why

    return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def digest(place: bytes) -> str:
    parts = [(ROOT / "pyproject.toml").read_bytes(), CONSTRAINTS.read_bytes(), TORCH.encode(), place]
    return hashlib.sha256(b"".join(parts)).hexdigest()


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


def obstacle(venv: Environment, build: str | None) -> str | None:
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
    if system == "Windows" and len(str(venv.folder)) > LONGEST_VENV and not allows_long_paths():
        return (
            f"The path of {venv.folder.parent} is too long by {len(str(venv.folder)) - LONGEST_VENV} characters, so "
            "some of PyTorch's files would overflow Windows' limit; move it somewhere short, such as C:\\woodshed, "
            "or turn on long paths."
        )
    if system == "Darwin" and build not in (None, "pypi"):
        return f"A Mac has only one build of PyTorch, which uses its GPU too; {venv.naming_none}."
    if system == "Windows" and build and build.startswith("rocm"):
        return f"PyTorch's ROCm builds are for Linux; {venv.naming_none}, or install AMD's own into {venv.folder}."
    return None


def build_for_cards(venv: Environment) -> str | None:
    """None where there is no NVIDIA card that PyTorch serves. uv's own choice looks only at the driver."""
    listing = output_of("nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader")
    cards = re.findall(r", (\d+\.\d+), (\d+)", listing)
    capabilities = [float(capability) for capability, _ in cards]
    if not cards or max(capabilities) < 5:
        if shutil.which("nvidia-smi"):
            venv.say("The NVIDIA card or its driver is too old for PyTorch, or doesn't answer, so the CPU will train.")
        return None
    driver = int(cards[0][1])
    needs_13 = max(capabilities) >= 10
    build = "cu130" if needs_13 or (min(capabilities) >= 7.5 and driver >= 580) else "cu126"
    oldest_driver = 580 if build == "cu130" else 528
    if driver < oldest_driver:
        venv.say(f"The NVIDIA driver is {driver}; update it to {oldest_driver} or newer, or the card will go unused.")
    return build


def install_torch(venv: Environment, pip: tuple[object, ...], named: str | None) -> str:
    """Returns the requirement that keeps pip from replacing it."""
    version, *on_gpu = output_of(venv.python, "-c", TRY_TORCH).split() or [""]
    build = named or venv.remembered_build() or build_for_cards(venv)
    suits = on_gpu or not build or build == "pypi" or version.endswith(f"+{build}")
    if not named and OLDEST_TORCH <= release(version) <= NEWEST_TORCH and suits:
        venv.say(f"Keeping PyTorch {version}.")
        return f"torch=={version}"
    if build in (None, "pypi"):
        if build and "+" in version:  # pip would take any other build of this release for the one that is wanted
            venv.step("Removing PyTorch", "close what uses it", venv.python, "-m", "pip", "uninstall", "--yes", "torch")
        venv.step("Installing PyTorch", RETRY, *pip, TORCH)
        return TORCH
    index = f"{BUILDS}/{build}"
    remedy = f"check the connection, the free disk space and that {index} has {TORCH} (or {venv.naming_pypi})"
    venv.step(f"Installing PyTorch for {build}", remedy, *pip, f"{TORCH}+{build}", "--index-url", index)
    return TORCH


def lacks_visual_cpp() -> bool:
    """PyTorch's libraries need these, and neither Windows nor Python brings them all."""
    try:
        for library in ("vcruntime140.dll", "vcruntime140_1.dll", "msvcp140.dll"):
            ctypes.CDLL(library)
    except OSError:
        return True
    return False


def import_torch(venv: Environment) -> None:
    """pip only copies files, so it succeeds where they can't be loaded."""
    remedy = f"mend what the error above names, or delete {venv.folder}"
    if platform.system() == "Windows" and lacks_visual_cpp():
        remedy = f"it needs Microsoft's Visual C++ runtime, which is missing, so install {VISUAL_CPP}"
    venv.step("Importing PyTorch", remedy, venv.python, "-c", "import torch")


def made_by_another_python(venv: Environment) -> bool:
    """By another release, or by one that has gone: on Windows that leaves a launcher with nothing to launch."""
    config = venv.folder / "pyvenv.cfg"
    text = config.read_text(encoding="utf-8", errors="replace") if config.exists() else ""
    home = re.search(r"^home = (.+)", text, re.MULTILINE)
    if home and not os.path.isdir(home[1]):
        return True
    found = re.search(r"^version\w* = (.+)", text, re.MULTILINE)
    return found is not None and release(found[1]) != sys.version_info[:2]


def has_pip(venv: Environment) -> bool:
    try:
        return subprocess.run([str(venv.python), "-m", "pip", "--version"], capture_output=True).returncode == 0
    except OSError:
        return False


def forget_unfinished_packages(venv: Environment) -> None:
    """pip trusts any .dist-info folder, even one that it was killed while filling."""
    for pattern in ("lib/*/site-packages/*.dist-info", "Lib/site-packages/*.dist-info"):
        for record in venv.folder.glob(pattern):
            if not ((record / "INSTALLER").exists() and (record / "RECORD").exists()):
                shutil.rmtree(record)


def create(venv: Environment) -> None:
    remembered = venv.remembered_build()
    foreign = made_by_another_python(venv)
    if foreign:
        venv.say(f"{venv.folder.name} was made by another Python, so it is made again.")
    if foreign or not has_pip(venv):
        remedy = "install Python's venv module (python3-venv on Debian and Ubuntu)"
        afresh = ["--clear"] if foreign or not venv.python.exists() else []  # the old interpreter's links would be kept
        venv.step(f"Creating {venv.folder.name}", remedy, sys.executable, "-m", "venv", *afresh, venv.folder)
        if remembered:
            venv.named_build.write_text(remembered)


def install(venv: Environment, named_build: str | None) -> None:
    reason = obstacle(venv, named_build)
    if reason:
        sys.exit(reason)
    venv.stamp.unlink(missing_ok=True)
    forget_unfinished_packages(venv)
    create(venv)

    # The pip that comes with Python may be too old for PyTorch's index, and for the options that follow.
    venv.stage = "pip"
    pip: tuple[object, ...] = (venv.python, "-m", "pip", "install", "--disable-pip-version-check")
    tested = ("--constraint", CONSTRAINTS)
    venv.step("Upgrading pip", RETRY, *pip, *tested, "--upgrade", "pip")
    pip += venv.pip_options

    venv.stage = "torch"
    torch = install_torch(venv, pip, named_build)
    if named_build:
        venv.named_build.write_text(named_build)

    venv.stage = "libraries"
    title, libraries = venv.libraries()
    venv.step(f"Installing {title}", RETRY, *pip, *tested, "--build-constraint", CONSTRAINTS, torch, *libraries)

    venv.stage = "import"
    import_torch(venv)
    venv.stamp.write_text(venv.wanted())


def is_build(word: str) -> bool:
    return bool(re.fullmatch(r"cpu|xpu|pypi|cu\d+|rocm[\d.]+", word))


def install_trainer(folder: str, build: str | None = None) -> None:
    """An app names its build at every start, so only another one than last time is a reason to install."""
    venv = TrainerEnvironment(Path(folder))
    if build is not None and not is_build(build):
        venv.emit("error", message=f"torch takes {BUILD_NAMES}.", refused=True, argument="torch")
        return
    if build == venv.remembered_build():
        build = None
    if build or not venv.is_current():
        install(venv, build)
        venv.emit("phase", phase="install", done=len(STAGES), total=len(STAGES), detail="The trainer is installed")
    venv.emit("done", answer={"python": str(venv.python)})


def become(python: Path, *arguments: str) -> NoReturn:
    """Hand over to .venv's Python, so that signals and the exit code are its own."""
    command = [str(python), *arguments]
    if os.name != "nt":
        os.execv(python, command)
    signal.signal(signal.SIGINT, lambda *_: None)  # the console gives Ctrl-C to the child as well
    sys.exit(subprocess.run(command).returncode)


def take_build(arguments: list[str]) -> tuple[str | None, list[str]]:
    """What `--torch` names, and the command. With none, `doctor` shows what the build makes of this machine."""
    if arguments[0].partition("=")[0] != "--torch":
        return None, arguments
    words = [*arguments[0].split("=", 1)[1:], *arguments[1:]]
    if not words or not is_build(words[0]):
        sys.exit(f"--torch takes {BUILD_NAMES}.")
    return words[0], words[1:] or ["doctor"]


def main(arguments: list[str]) -> None:
    if not arguments:
        print(__doc__)
        return
    if arguments[0] == "--trainer":
        sys.stdin.read()  # The host closes it once this process can no longer outlive the host.
        install_trainer(*arguments[1:])
        return
    named_build, arguments = take_build(arguments)
    venv = Environment(ROOT / ".venv")
    if named_build or not venv.is_current():
        try:
            install(venv, named_build)
        except KeyboardInterrupt:
            sys.exit("The install was interrupted; run this again to finish it.")
    if arguments[0] == "test":
        os.chdir(ROOT)
        become(venv.python, "-m", "pytest", "-n", "2", "--dist", "worksteal", *arguments[1:])
    become(venv.python, "-P", "-m", "woodshed", *arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
