import json
import runpy
import sys

import psutil
import pytest

from tests.support import ROOT
from woodshed.guard.tree import alive, until


@pytest.fixture
def script():
    return runpy.run_path(str(ROOT / "benchmarks" / "gpu_check.py"))


def test_a_stage_out_of_time_keeps_its_output_and_leaves_no_process(script, tmp_path, monkeypatch):
    started = tmp_path / "started"
    program = (
        "import subprocess, sys; child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)']); "
        f"print(child.pid); open({str(started)!r}, 'w').close(); child.wait()"
    )
    real = psutil.Popen.wait

    def wait(child, timeout=None):  # the time runs out just as the stage is under way
        assert until(started.exists, 120)
        return real(child, timeout)

    monkeypatch.setattr(psutil.Popen, "wait", wait)
    stage = script["run_stage"](["-c", program], 0, tmp_path)
    assert stage.outcome == "out of time"
    pid = int(stage.output[0])
    assert until(lambda: not any(alive(process) for process in psutil.process_iter() if process.pid == pid), 120)


def test_each_stage_goes_into_one_file_which_is_never_overwritten(script, tmp_path, monkeypatch):
    asked, out = [], tmp_path / "result.json"

    def run_stage(arguments, seconds, scratch):
        asked.append(" ".join(arguments))
        return script["Stage"]("failed" if "pytest" in arguments else "passed", 1, ["cuda bf16 RTX 4070"])

    monkeypatch.setitem(script["main"].__globals__, "run_stage", run_stage)
    monkeypatch.setattr(sys, "argv", ["gpu_check.py", "--out", str(out)])
    assert script["main"]() == 1
    assert "-m gpu" in asked[1] and "speed.py --device cuda" in asked[2]
    assert "test_devices.py" in asked[1] and "test_page.py" not in asked[1]
    assert list(json.loads(out.read_text())) == ["versions", "device", "tests", "benchmark"]
    with pytest.raises(SystemExit):
        script["main"]()
