"""The settings of the ACE-Step 1.5 family, and the files that make one of its models."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from ..errors import SettingsError
from .common import Commas
from .songs import SongSettings
from .weight_files import weight_files

MAIN_REPO = "ACE-Step/Ace-Step1.5"  # holds turbo, and the VAE and text encoder that every variant uses
VAE, TEXT_ENCODER, SILENCE = "vae", "Qwen3-Embedding-0.6B", "silence_latent.pt"
_VARIANTS = ("base", "sft", "turbo-shift1", "turbo-shift3", "turbo-continuous", "xl-base", "xl-sft", "xl-turbo")

Target = Literal[
    "attention", "self_attn", "cross_attn", "mlp",
    "q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj",
]  # fmt: skip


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


class AceStepSettings(SongSettings):
    short_names: ClassVar = {
        "acestep": "ACE-Step/acestep-v15-base",
        "acestep-turbo": MAIN_REPO,
        **{f"acestep-{variant}": f"ACE-Step/acestep-v15-{variant}" for variant in _VARIANTS},
    }
    hub_hint: ClassVar = r"ace-?step"
    plain_text: ClassVar[Literal["lyrics", "caption"]] = "lyrics"
    alpha_per_rank: ClassVar = 2.0
    structural: ClassVar[tuple[str, ...]] = (*SongSettings.structural, "targets")

    clip_seconds: float = Field(
        60, ge=0.2, le=240, description="Length of a training window; a shorter song is used whole, with its lyrics."
    )
    targets: Annotated[tuple[Target, ...], Commas] = Field(
        ("attention",),
        min_length=1,
        description="What to adapt in each block: attention, self_attn, cross_attn, mlp, or a name such as q_proj.",
    )

    @classmethod
    def holds_model(cls, folder: Path) -> bool:
        if not (
            (folder / SILENCE).is_file()
            or _says(folder / "config.json", "model_type") == "acestep"
            or _says(folder / "transformer" / "config.json", "_class_name") == "AceStepTransformer1DModel"
        ):
            return False
        Folders.around(folder).check()
        return True

    @classmethod
    def lists_model(cls, files: Collection[str]) -> bool:
        return any(name.endswith((SILENCE, "condition_encoder/config.json")) for name in files)
