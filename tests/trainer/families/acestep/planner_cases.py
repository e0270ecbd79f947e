"""The planner's reference cases."""

import json
import shutil

from safetensors.torch import load_file, save_file

from tests.trainer.families.acestep.support import FOLDER

PLANNER = FOLDER / "checkpoints" / "acestep-5Hz-lm-0.6B"
CASES = json.loads((FOLDER / "planner_cases.json").read_text(encoding="utf-8"))
TENSORS = load_file(FOLDER / "planner_cases.safetensors")
SONG = CASES["labels"]["lyrics"]


def write_lora(folder):
    """The cases' adapter, as PEFT saves one."""
    folder.mkdir()
    own = {key.removeprefix("lora.weight."): value for key, value in TENSORS.items() if key.startswith("lora.weight.")}
    save_file(own, folder / "adapter_model.safetensors")
    config = {"r": CASES["lora"]["rank"], "lora_alpha": CASES["lora"]["alpha"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def planner_with(folder, **config):
    shutil.copytree(PLANNER, folder, copy_function=shutil.copyfile)
    (folder / "config.json").write_text(json.dumps(json.loads((PLANNER / "config.json").read_text()) | config))
    return folder
