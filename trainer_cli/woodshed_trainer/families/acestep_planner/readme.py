"""How to play a planner's adapter, as its README and the answer to `woodshed export` say it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..export_files import bullets, quoted, save_readme

EXPERIMENTAL = (
    "Planner adapters are experimental: the only evidence that they help is one other trainer's report, "
    "and nobody has compared one with simply switching planning off."
)
HOW = {
    "acestep": "For the ACE-Step app, {}put the folder under checkpoints/, choose it as the 5Hz LM and turn Think on. "
    "Keep caption rewriting (`use_cot_caption`) off, since it loses the trigger. "
    'On a Mac, untick "MLX DiT" if you also load an adapter for the transformer, since that path ignores adapters.',
    "comfyui": "For ComfyUI, {}put the .safetensors file in models/loras, choose it in the Load LoRA node that has a "
    "CLIP input, and keep `generate_audio_codes` on.",
}


def loading_from_run() -> list[str]:
    playing = "woodshed sample --planner MODEL --planner-adapter FOLDER --prompt TEXT --out song.wav"
    first = "first run `woodshed export FOLDER --for {} --out NEW`, then "
    return [f"In Woodshed, run `{playing}`.", *(how.format(first.format(target)) for target, how in HOW.items())]


def write_readme(folder: Path, notes: Mapping[str, Any], loading: list[str]) -> None:
    texts = {
        "It was trained on": notes["model"],
        "Put its trigger in the caption": notes["trigger"],
    }
    paragraphs = [
        "# An adapter for the planner of ACE-Step 1.5",
        f"A LoRA of rank {notes['rank']}, after {notes['step']} steps in Woodshed. It changes the language model that "
        "plans a song's arrangement and structure, and does nothing while planning is off. It is not for the "
        "transformer, whose own adapter gives the sound; the two can be played together.",
        EXPERIMENTAL,
        *quoted(texts),
        "## Playing it",
        "Play it at strength 1; its alpha is already folded into the weights. If songs loop, drone or end early, "
        "use an earlier step.",
        bullets(loading),
    ]
    save_readme(folder, paragraphs)
