"""What a header can refuse is refused before a trainer is started."""

import numpy as np
import pytest
from safetensors.numpy import save_file

import woodshed
from tests.support import REFERENCE
from woodshed import SettingsError


def test_a_wrong_name_family_or_size_is_refused_without_a_trainer(tmp_path):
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
    for words, values in cases.items():
        with pytest.raises(SettingsError, match=words):
            woodshed.sample(**shared | values, python=tmp_path / "no-python")
