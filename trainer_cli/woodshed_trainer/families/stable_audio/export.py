"""The README beside an adapter, and `woodshed export`."""

import shutil
import textwrap
from pathlib import Path

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.files import new_file, new_folder
from woodshed_schemas.requests import ExportRequest, Written
from woodshed_schemas.settings import StableAudioSettings
from woodshed_schemas.settings.stable_audio_files import ADAPTER

from .adapter_file import read_adapter
from .layout import BASES
from .sampling import GUIDANCE, STEPS

_PLAYBACK = (
    f"Play it at strength 1: with {STEPS} steps and guidance {GUIDANCE} on the -base model, "
    "or 8 steps and no guidance on the distilled one."
)


def write_readme(folder: Path, settings: StableAudioSettings, step: int, prompt: str, *, given_bases: bool) -> None:
    model = Path(settings.model).name if Path(settings.model).is_absolute() else settings.model
    quoted = {
        "It was trained on": model,
        "Put its trigger in the prompt": settings.trigger,
        "A prompt it knows": prompt,
    }
    paragraphs = [
        "# An adapter for Stable Audio 3",
        f"A {settings.adapter} adapter of rank {settings.rank}, after {step} steps in Woodshed. {_PLAYBACK}",
        # Indented, so that a user's text is never read as Markdown.
        *(f"{label}:\n\n{textwrap.indent(text, '    ')}" for label, text in quoted.items() if text),
        "With Woodshed:",
        "    woodshed sample --model MODEL --adapter FOLDER --prompt TEXT --out song.wav",
        "With Stability AI's `stable-audio-3`:",
        f'    model.load_lora(["FOLDER/{ADAPTER}"])',
    ]
    if settings.adapter.endswith("-xs"):
        source = f"the model's `{BASES}`; set `svd_bases_path` in its config" if given_bases else "the model's weights"
        paragraphs.append(f"The file holds no singular vectors. They come from {source}, so it needs that same model.")
    (folder / "README.md").write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8", errors="backslashreplace")


def convert(request: ExportRequest, source: Path) -> Written:
    """A run already keeps the official format, so this checks the file and copies it."""
    if request.target != "stable-audio":
        raise SettingsError(
            f"A Stable Audio 3 adapter has only its official format, none for {request.target}; "
            "export it for stable-audio.",
            "target",
        )
    file, out = read_adapter(source, "run").file, request.out
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        if out.suffix.lower() == ".safetensors":
            with new_file(out) as scratch:
                shutil.copyfile(file, scratch)
        else:
            with new_folder(out) as scratch:
                shutil.copytree(source, scratch, dirs_exist_ok=True)
    except OSError as error:
        raise WoodshedError(f"Writing {out} failed ({error.strerror or error}); check its folder and disk.") from None
    return Written(path=str(out), message=f"In stable-audio-3, give the .safetensors file to load_lora. {_PLAYBACK}")
