import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.trainer.devices.journey import FAMILIES, travel

pytestmark = pytest.mark.slow


def test_everything_works_on_the_pretend_device(tmp_path):
    tests = Path(__file__).with_name("on_pretend_device.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}", tests]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("kind", [pytest.param(kind, marks=pytest.mark.gpu(kind)) for kind in ("cuda", "xpu", "mps")])
def test_a_family_does_everything_on_a_real_gpu(kind, family, tmp_path):
    assert travel(family, tmp_path, kind).device.startswith(kind)
