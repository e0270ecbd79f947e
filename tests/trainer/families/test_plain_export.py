"""A plain LoRA is exported without torch, into the very files that the family's converters write."""

import subprocess
import sys

import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from tests.support import REFERENCE
from woodshed_trainer.listening import chosen
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch

LORA = REFERENCE / "acestep" / "lora"


def stable_audio_lora(folder):
    """Without the duration embedder, as a run's is."""
    with safe_open(REFERENCE / "stable-audio" / "adapters" / "lora.safetensors", "np") as file:
        keys = file.keys()
        kept = {key: file.get_tensor(key) for key in keys if key.startswith("model.")}
        save_file(kept, folder / "lora.safetensors", file.metadata())
    return folder / "lora.safetensors"


@pytest.mark.parametrize(
    ("of_acestep", "target"),
    [(True, "acestep"), (True, "diffusers"), (True, "comfyui"), (False, "comfyui"), (False, "stable-audio")],
)
def test_it_writes_what_the_converters_write(of_acestep, target, tmp_path, monkeypatch):
    lora = LORA if of_acestep else stable_audio_lora(tmp_path)

    def exported(folder):
        written = commands.export({"run": lora, "target": target, "out": tmp_path / folder / "mine"}, Watch())
        return written.message, {file.name: file.read_bytes() for file in (tmp_path / folder / "mine").iterdir()}

    with monkeypatch.context() as patch:
        patch.delattr(chosen, "family_named")
        plain = exported("plain")
    monkeypatch.setattr(chosen, "plainly_converted", lambda export, target: None)
    assert plain == exported("converted")


def test_it_imports_no_torch(tmp_path):
    values = {"run": str(LORA), "target": "comfyui", "out": str(tmp_path / "mine.safetensors")}
    program = "import sys; from woodshed_trainer.process.commands import export, Watch;"
    program += f"export({values!r}, Watch()); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
