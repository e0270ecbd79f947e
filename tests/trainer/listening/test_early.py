"""What a header can refuse is refused before torch is imported."""

import json
import subprocess
import sys

import numpy as np
from safetensors.numpy import save_file

from tests.support import REFERENCE

PROGRAM = """
import json, sys
from woodshed_schemas.errors import SettingsError
from woodshed_trainer.process.commands import Watch, sample
for values in json.load(sys.stdin):
    try:
        sample(values, Watch())
    except SettingsError as error:
        print(error)
sys.exit("torch" in sys.modules)
"""


def test_a_wrong_name_family_or_size_is_refused_without_torch(tmp_path):
    def lora(block, width):
        stem = f"base_model.model.layers.{block}.self_attn.q_proj"
        pair = {f"{stem}.lora_A.weight": np.ones((2, width)), f"{stem}.lora_B.weight": np.ones((width, 2))}
        save_file(pair, tmp_path / f"{block}.safetensors")
        return tmp_path / f"{block}.safetensors"

    cases = {
        "can't be written as a.txt": {"out": tmp_path / "a.txt"},
        "is for Stable Audio 3": {"adapter": REFERENCE / "stable-audio" / "adapters" / "lora.safetensors"},
        "is for ACE-Step,": {"adapter": lora(0, 2560), "model": REFERENCE / "stable-audio" / "checkpoint"},
        "of another size": {"adapter": lora(0, 2560)},
        "this model lacks, layers.31": {"adapter": lora(31, 32)},
    }
    shared = {"model": REFERENCE / "acestep" / "checkpoints" / "acestep-v15-base", "out": tmp_path / "a.wav"}
    asked = json.dumps([shared | values for values in cases.values()], default=str)
    said = subprocess.run([sys.executable, "-c", PROGRAM], input=asked, capture_output=True, text=True, check=True)
    for words, line in zip(cases, said.stdout.splitlines(), strict=True):
        assert words in line
