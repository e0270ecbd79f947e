import subprocess
import sys

import pytest

from tests.host.scripted import linux
from tests.support import ROOT


@pytest.mark.slow
@linux
def test_a_few_rounds_of_chaos_change_no_weight():
    """This seed deals a release and a kill while saving, and a deleted record while validating."""
    command = [sys.executable, ROOT / "benchmarks" / "chaos.py", "--rounds", "3", "--seed", "803"]
    chaos = subprocess.run(command, capture_output=True, text=True)
    assert chaos.returncode == 0, chaos.stdout + chaos.stderr
    assert "\n3 rounds in" in chaos.stdout
    assert "the weights equal an unbroken run's" in chaos.stdout
