"""What to set in each player, as the README beside an adapter and the answer to `woodshed export` say it."""

from collections.abc import Sequence
from pathlib import Path

from woodshed_schemas.models.stable_audio import ADAPTER, BASES
from woodshed_schemas.settings import StableAudioSettings

from ..export_files import bullets, model_name, quoted, save_readme
from .sampling import GUIDANCE, STEPS

PLAYBACK = (
    f"Play it at strength 1: with {STEPS} steps and guidance {GUIDANCE} on the -base model, "
    "or 8 steps and no guidance (1) on the distilled one."
)
IN_COMFYUI = (
    "In ComfyUI, put the .safetensors file in models/loras and choose it in a Load LoRA node. In the KSampler, "
    "guidance is cfg, and the sampler is euler for the -base model or lcm for the distilled one."
)


def _write(folder: Path, settings: StableAudioSettings, made: str, players: Sequence[str]) -> None:
    texts = {
        "It was trained on": model_name(settings.model),
        "Put its trigger in the prompt": settings.trigger,
    }
    hearing = "In Woodshed, run `woodshed sample --model MODEL --adapter FOLDER --prompt TEXT --out song.wav`."
    paragraphs = [
        "# An adapter for Stable Audio 3",
        f"A {settings.adapter} adapter of rank {settings.rank}, {made}.",
        *quoted(texts),
        "## Playback settings",
        PLAYBACK,
        "## In each player",
        bullets([*players, hearing]),
    ]
    save_readme(folder, paragraphs)


def write_readme(folder: Path, settings: StableAudioSettings, made: str) -> None:
    """For the official file, which a run keeps."""
    official = f'In Stability AI\'s `stable-audio-3`, call `model.load_lora(["FOLDER/{ADAPTER}"])`.'
    if settings.adapter.endswith("-xs"):
        official += (
            " The file holds no singular vectors. They come from the model, so it needs that same one. "
            f"If that has a `{BASES}`, set `svd_bases_path` in its config."
        )
    comfyui = "ComfyUI ignores this file, so first run `woodshed export FOLDER --for comfyui --out NEW.safetensors`."
    _write(folder, settings, made, [official, f"{comfyui} {IN_COMFYUI}"])


def write_comfyui_readme(folder: Path, settings: StableAudioSettings, remarks: Sequence[str]) -> None:
    official = "Stability AI's `stable-audio-3` needs another file: export the run with `--for stable-audio`."
    _write(folder, settings, "exported by Woodshed for ComfyUI", [" ".join([IN_COMFYUI, *remarks]), official])
