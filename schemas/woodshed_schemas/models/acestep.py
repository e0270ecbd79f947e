"""The files that make an ACE-Step 1.5 model, as far as they can be judged without a tensor library."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import SettingsError
from .model_file import ModelFile, Weights, names_of
from .weight_files import weight_files

MAIN_REPO = "ACE-Step/Ace-Step1.5"  # holds turbo, and the VAE and text encoder that every variant uses
VAE = "vae"
TEXT_ENCODER = "Qwen3-Embedding-0.6B"
SILENCE = "silence_latent.pt"
VARIANTS = ("base", "sft", "turbo-shift1", "turbo-shift3", "turbo-continuous", "xl-base", "xl-sft", "xl-turbo")
DECODER_MARKER = "decoder.condition_embedder.weight"  # shaped [the decoder's width, the conditioner's]
VAE_MARKERS = ("encoder.layers.0.bias", "encoder.block.0.snake1.alpha")  # in ComfyUI's names, and in diffusers'


class Sources(NamedTuple):
    """Where each part's weights lie."""

    transformer: Weights
    conditioner: Weights
    vae: Weights
    text_encoder: Weights


class Folders(NamedTuple):
    """Where a model's configs lie, and as a rule its weights. The official layout keeps the first two in one file."""

    transformer: Path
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
        return self.transformer == self.conditioner

    @property
    def absent(self) -> list[Path]:
        """The siblings that a variant's folder is without, which the trainer looks for elsewhere."""
        return [part for part in (self.vae, self.text_encoder) if self.official and not part.is_dir()]

    def check(self, *, without: Collection[Path] = ()) -> None:
        """Refuse a model with a file missing."""
        for part in (self.transformer, self.conditioner, self.vae, self.text_encoder):
            if part in without:
                continue
            read_json(part / "config.json")
            weight_files(part)
        if self.tokenizer not in without:
            _present(self.tokenizer / "tokenizer.json")
        if self.official:
            _present(self.transformer / SILENCE)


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


def config_says(folder: Path, key: str) -> object:
    try:
        return read_json(folder / "config.json").get(key)
    except SettingsError:
        return None


def holds_whole_model(folder: Path) -> bool:
    """In the official or the diffusers layout. A part of one is refused, unless it lacks only whole siblings."""
    if (folder / TEXT_ENCODER).is_dir() and not (folder / SILENCE).is_file():
        return False  # the main repository, which has a copy of turbo's config at its top
    if not (
        (folder / SILENCE).is_file()
        or config_says(folder, "model_type") == "acestep"
        or config_says(folder / "transformer", "_class_name") == "AceStepTransformer1DModel"
    ):
        return False
    folders = Folders.around(folder)
    folders.check(without=folders.absent)
    return True


def decoder_prefix(file: ModelFile) -> str:
    """Nothing in the official file, and `model.diffusion_model.` in an all-in-one."""
    return file.prefixes(DECODER_MARKER)[0]


def _variant(file: ModelFile, kind: str, name: str) -> str:
    """`kind` is base, sft or turbo."""
    width, conditioner_width = file.under(decoder_prefix(file))[DECODER_MARKER]
    if width != conditioner_width or re.search(r"(?<![a-z])xl", name):
        return f"xl-{kind}"
    if kind == "turbo" and (special := re.search(r"shift[-_ ]?[13](?!\d)|continuous", name)):
        return "turbo-" + re.sub("[-_ ]", "", special[0])
    return kind


def variant_of(file: ModelFile) -> str:
    """The shapes tell XL and no more, so the file's name must tell the rest, or else a config beside it."""
    for name in names_of(file.path):
        kinds = set(re.findall(r"(?<![a-z])(?:xl)?(turbo|sft|base)(?![a-z])", name))
        if len(kinds) == 1:
            return _variant(file, kinds.pop(), name)
    beside = file.path.parent
    if config_says(beside, "model_type") == "acestep":
        return _variant(file, "turbo" if config_says(beside, "is_turbo") else "base", "")
    raise SettingsError(
        f"The name of {file.path} doesn't say whether it is ACE-Step's base, sft or turbo, and its weights can't; "
        "put just one of those words in its name, or the variant's config.json beside it.",
        "model",
    )


def is_model_file(file: ModelFile) -> bool:
    if not file.prefixes(DECODER_MARKER):
        return False
    file.refuse_quantised(decoder_prefix(file))
    variant_of(file)
    return True
