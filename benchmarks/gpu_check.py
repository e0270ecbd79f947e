"""For whoever has a GPU: the tests that need one, then the benchmark beside its baseline, in one result file.

It takes ten minutes at most, uses no network, and runs from a clone whether or not Woodshed is installed.
Exits with 1 if anything failed or ran out of time.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
_SECONDS = 570
_TESTS_SHARE = 0.45  # of the time, so that slow tests still leave a measurement
_WHICH_DEVICE = """
import torch
from woodshed_trainer.runtime import hardware
chosen = hardware.choose({device!r})
if chosen.device.type == "cpu" and {device!r} == "auto":
    raise SystemExit(hardware.unused_gpu() or "PyTorch finds no GPU on this machine.")
name = torch.get_device_module(chosen.device).get_device_name() if chosen.is_card else ""
print(chosen.device.type, chosen.precision, name)
"""


@dataclass(frozen=True)
class Stage:
    outcome: str  # passed, failed, or out of time
    seconds: float
    output: list[str]


def run_stage(arguments: list[str], seconds: float, scratch: Path) -> Stage:
    """What a stage printed is kept even if its time runs out."""
    packages = os.pathsep.join(str(ROOT / folder) for folder in ("schemas", "host_adapter", "trainer_cli"))
    environment = {"PYTHONPATH": packages, "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
    environment |= dict.fromkeys(("TMPDIR", "TEMP"), str(scratch))  # so that a killed stage leaves no models behind
    began = time.monotonic()
    with tempfile.TemporaryFile() as log:
        command = [sys.executable, *arguments]
        child = psutil.Popen(command, cwd=ROOT, env=os.environ | environment, stdout=log, stderr=subprocess.STDOUT)
        try:
            outcome = "failed" if child.wait(max(0, seconds)) else "passed"
        except psutil.TimeoutExpired:
            outcome = "out of time"
            for process in (*child.children(recursive=True), child):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            child.wait()
        log.seek(0)
        return Stage(outcome, round(time.monotonic() - began, 1), log.read().decode(errors="replace").splitlines())


def files_with_gpu_tests() -> list[str]:
    """Collecting the others would take time, and need libraries that a machine with no network may lack."""
    files = sorted(ROOT.glob("tests/**/test_*.py"))
    return [str(file.relative_to(ROOT)) for file in files if "pytest.mark.gpu" in file.read_text(encoding="utf-8")]


def versions() -> dict[str, str]:
    found = {"system": platform.platform(), "python": platform.python_version()}
    return found | {name: metadata.version(name) for name in ("torch", "transformers", "diffusers")}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-result.json"), help="the result file, which must be new")
    parser.add_argument("--device", default="auto", choices=["auto", "cuda", "xpu", "mps", "cpu"])
    parser.add_argument("--only", nargs="+", default=["clip", "stable", "ddpm"], help="parts of speed.py")
    parser.add_argument("--layers", help="shallow models, for a small card")
    options = parser.parse_args()
    if options.out.exists() or not options.out.parent.is_dir():
        parser.error(f"{options.out} exists, or its folder doesn't; name another --out")
    deadline = time.monotonic() + _SECONDS
    stages: dict[str, Stage] = {}

    with tempfile.TemporaryDirectory(prefix="woodshed-gpu-", ignore_cleanup_errors=True) as scratch:

        def run(name: str, arguments: list[str], seconds: float = _SECONDS) -> Stage:
            print(f"{name}...", end=" ", flush=True)
            stage = run_stage(arguments, min(seconds, deadline - time.monotonic()), Path(scratch))
            print(f"{stage.outcome} in {stage.seconds:.0f} s")
            stages[name] = stage
            result = {"versions": versions(), **{name: asdict(stage) for name, stage in stages.items()}}
            options.out.write_text(json.dumps(result, indent=1) + "\n", encoding="utf-8")
            return stage

        found = run("device", ["-W", "ignore", "-c", _WHICH_DEVICE.format(device=options.device)])
        print(*found.output[-1:])
        if found.outcome == "passed":
            tests = ["-m", "pytest", "-m", "gpu", "-v", "-p", "no:cacheprovider", *files_with_gpu_tests()]
            run("tests", tests, _TESTS_SHARE * _SECONDS)
            speed = ["benchmarks/speed.py", "--device", found.output[-1].split()[0], "--only", *options.only]
            run("benchmark", speed + (["--layers", options.layers] if options.layers else []))
    print(f"The results are in {options.out}.")
    return int(any(stage.outcome != "passed" for stage in stages.values()))


if __name__ == "__main__":
    sys.exit(main())
