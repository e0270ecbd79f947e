import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from tests.trainer.devices.journey import FAMILIES, travel

ON_PRETEND_DEVICE = Path(__file__).with_name("on_pretend_device.py")


@pytest.fixture(scope="module")
def with_pretend_device():
    """The pretend device changes torch for good, so its tests share a process that runs no others."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield process


@pytest.mark.slow
@pytest.mark.parametrize("name", re.findall(r"^def test_(\w+)", ON_PRETEND_DEVICE.read_text("utf-8"), re.MULTILINE))
def test_on_the_pretend_device(name, with_pretend_device, tmp_path):
    report = tmp_path / "report.xml"
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'files'}", f"--junitxml={report}"]
    code = with_pretend_device.submit(pytest.main, [*options, f"{ON_PRETEND_DEVICE}::test_{name}"]).result()
    assert code == 0, report.read_text("utf-8")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("kind", [pytest.param(kind, marks=pytest.mark.gpu(kind)) for kind in ("cuda", "xpu", "mps")])
def test_a_family_does_everything_on_a_real_gpu(kind, family, tmp_path):
    assert travel(family, tmp_path, kind).device.startswith(kind)
