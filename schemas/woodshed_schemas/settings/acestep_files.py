"""The files that make an ACE-Step 1.5 model, as far as they can be judged without a tensor library."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import SettingsError
from .weight_files import weight_files

MAIN_REPO = "ACE-Step/Ace-Step1.5"  # holds turbo, and the VAE and text encoder that every variant uses
VAE, TEXT_ENCODER, SILENCE = "vae", "Qwen3-Embedding-0.6B", "silence_latent.pt"
VARIANTS = ("base", "sft", "turbo-shift1", "turbo-shift3", "turbo-continuous", "xl-base", "xl-sft", "xl-turbo")


class Folders(NamedTuple):
    """Where a model's parts lie. The official layout keeps the first two in one file."""

    decoder: Path
    conditioner: Path
    vae: Path
    text_encoder: Path
    tokenizer: Path

    @classmethod
    def of_official(cls, variant: Path, shared: Path) -> "Folders":
        return cls(variant, variant, shared / VAE, shared / TEXT_ENCODER, shared / TEXT_ENCODER)

    @classmethod
    def of_diffusers(cls, root: Path) -> "Folders":
        return cls(*(root / part for part in ("transformer", "condition_encoder", "vae", "text_encoder", "tokenizer")))

    @classmethod
    def around(cls, folder: Path) -> "Folders":
        if (folder / "transformer").is_dir():
            return cls.of_diffusers(folder)
        # A linked variant has its siblings beside the link, or beside what it points to.
        return cls.of_official(folder, folder.parent if (folder.parent / VAE).is_dir() else folder.resolve().parent)

    @property
    def official(self) -> bool:
        return self.decoder == self.conditioner

    def check(self) -> None:
        """Refuse a model with a part missing."""
        for part in (self.decoder, self.conditioner, self.vae, self.text_encoder):
            if self.official and not part.is_dir():
                raise SettingsError(
                    f"{self.decoder} needs the folder {part.name} beside it; copy that from {MAIN_REPO}.", "model"
                )
            read_json(part / "config.json")
            weight_files(part)
        _present(self.tokenizer / "tokenizer.json")
        if self.official:
            _present(self.decoder / SILENCE)


def _present(path: Path) -> Path:
    if not path.is_file():
        raise SettingsError(f"The model lacks {path}; download it again, or give a hub id.", "model")
    return path


def read_json(path: Path) -> dict[str, Any]:
    content = _present(path)
    try:
        return {**json.loads(content.read_bytes())}
    except (OSError, ValueError, TypeError):
        raise SettingsError(f"The model's file {path} can't be read as JSON; download it again.", "model") from None


def _says(path: Path, key: str) -> object:
    try:
        return read_json(path).get(key)
    except SettingsError:
        return None


def holds_whole_model(folder: Path) -> bool:
    """In the official or the diffusers layout. A part of one is refused."""
    if not (
        (folder / SILENCE).is_file()
        or _says(folder / "config.json", "model_type") == "acestep"
        or _says(folder / "transformer" / "config.json", "_class_name") == "AceStepTransformer1DModel"
    ):
        return False
    Folders.around(folder).check()
    return True
