"""The settings of the Stable Audio 3 family. Names and most defaults are the official training script's."""

import math
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ..errors import SettingsError
from ..models.adapter_header import describe
from ..models.adapters import adapter_file
from ..models.model_file import ModelFile
from ..models.stable_audio import CONFIG, holds_whole_model, is_model_file, objective_of, read_adapter_header, repo_of
from .changes import Fixed, Measurements, Previews, Training
from .common import Betas, Commas, Model, Rate
from .players import COMFYUI, Program
from .songs import WINDOW_SECONDS, ConditionDropout, FlowSettings, Guide, MostSteps, Passes, Rank

_DISTILLED = re.compile(r"stabilityai/stable-audio-3-(small-music|small-sfx|medium)", re.IGNORECASE)
_SHAPE = {"adapter", "rank", "include", "exclude"}  # a stored run has them all, and needs the file no more
_DURATION = "seconds_total"  # in the official name of the duration embedder
_SHIFT_OPTIONS = {
    "full": ("base_shift", "max_shift", "min_length", "max_length", "use_sine"),
    "flux": ("alpha_min", "alpha_max", "min_length", "max_length"),
    "logsnr": ("anchor_logsnr", "rate", "anchor_length", "logsnr_end"),
    "none": (),
}


def refuse_distilled(model: str, folder: Path) -> None:
    """`folder` holds the model, or is its file, if it is here yet."""
    objective = None
    with suppress(SettingsError):  # a run stays readable whatever becomes of its model
        if not os.path.isfile(folder):
            objective = objective_of(folder)
        elif repo := repo_of(folder):
            objective = "rf_denoiser" if _DISTILLED.fullmatch(repo) else None
        else:
            objective = objective_of(folder.parent)
    if objective == "rf_denoiser" or _DISTILLED.fullmatch(model):
        base = f"{model}-base" if _DISTILLED.fullmatch(model) else "its -base model"
        sign = " (its name lacks base)" if os.path.isfile(folder) and repo_of(folder) else ""
        raise SettingsError(
            f"{model} is distilled{sign}, and training would undo that; train {base}, whose adapters play on both.",
            "model",
        )


def checked_shift(options: Mapping[str, Any]) -> Mapping[str, Any]:
    kind = options.get("type", "full")
    if not isinstance(kind, str) or kind not in _SHIFT_OPTIONS:
        raise ValueError(f"a shift's type should be one of {', '.join(_SHIFT_OPTIONS)}")
    for name, value in options.items():
        if name == "type":
            continue
        if name not in _SHIFT_OPTIONS[kind]:
            raise ValueError(f"the {kind} shift takes {', '.join(_SHIFT_OPTIONS[kind]) or 'no options'}")
        low, high = (1e-3, 10**6) if "length" in name or "alpha" in name else (-50, 50)
        if not isinstance(value, int | float) or not low <= value <= high:
            raise ValueError(f"{name} should be a number from {low} to {high}")
    return options


def _sums_to_one(shares: tuple[float, ...]) -> tuple[float, ...]:
    if not math.isclose(sum(shares), 1, abs_tol=1e-4):
        raise ValueError("the shares should add up to 1")
    return shares


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError("the lower end comes first")
    return ends


def _shape_of(adapter: Path) -> dict[str, Any]:
    file = adapter_file(adapter, "init_adapter")
    if file.suffix != ".safetensors":  # only torch reads a .ckpt
        return {}
    with suppress(SettingsError):  # the official reader says why it is no adapter
        described = describe(file, "init_adapter")
        if described.family == "stable_audio" and not described.is_official_stable_audio:
            layers = tuple(layer.replace("diffusion_model.", "model.", 1) for layer in described.layers)
            return {"adapter": "lora", "rank": described.rank or 1, "include": layers}
    header = read_adapter_header(file, "init_adapter")
    include = header.layers if header.selective else ()
    return {"adapter": header.kind, "rank": header.rank, "alpha": header.alpha, "include": include}


_Share = Annotated[float, Field(ge=0, le=1)]
_Demos = Annotated[int, Field(ge=0, le=16)]


class StableAudioSettings(FlowSettings):
    short_names: ClassVar = {
        "stable-audio": "stabilityai/stable-audio-3-small-music-base",
        "stable-audio-sfx": "stabilityai/stable-audio-3-small-sfx-base",
        "stable-audio-medium": "stabilityai/stable-audio-3-medium-base",
    }
    family_title: ClassVar = "Stable Audio"
    players: ClassVar = (Program("stable-audio", "give the .safetensors file to `model.load_lora`."), COMFYUI)
    reworks: ClassVar = ("repaint", "extend")
    hub_hint: ClassVar = r"stable-?audio"
    plain_text: ClassVar[Literal["lyrics", "caption"]] = "caption"
    alpha_per_rank: ClassVar = 1.0

    lr: Rate = 2e-4
    betas: Betas = (0.9, 0.95)
    clip_seconds: float = Field(
        WINDOW_SECONDS, ge=0.2, le=380, description="Length of a training window; a shorter song is used whole."
    )
    default_passes: Passes = 300
    max_default_steps: MostSteps = 10_000
    rank: Rank = 16
    cfg_dropout_prob: ConditionDropout = 0.1

    prompt_labels: Measurements[Annotated[tuple[Literal["bpm", "keyscale"], ...], Commas]] = Field(
        ("bpm", "keyscale"), description="The labels to add to a prompt that lacks them."
    )
    short_window_prob: Training[float] = Field(
        0.5, ge=0, le=1, description="Share of clips from a shorter window, down to a sixth, so that durations vary."
    )
    adapt_duration: Fixed[bool] = Field(
        False, description="Adapt the duration embedder too. `include` and `init_adapter` override this."
    )
    polarity_flip: Training[bool] = Field(True, description="Invert half of the clips. It doubles the encoding.")
    base_precision: Measurements[Literal["stored", "bf16", "fp16"]] = Field(
        "stored", description="Round the frozen weights to this type, to save memory."
    )

    distribution_shift_options: Training[Annotated[dict[str, Any], AfterValidator(checked_shift)]] = Field(
        {}, description='The shift of noise levels, as JSON such as {"type": "flux"}. Default: the model\'s.'
    )
    use_effective_length_for_schedule: Training[bool] = Field(
        True, description="Shift noise levels by the clip's length, not the window's."
    )
    mask_padding_attention: Measurements[bool] = Field(
        True, description="Hide the padding after a short song from the model."
    )
    silence_extension_scale_seconds: Training[float] = Field(
        4, ge=0, le=380, description="Mean length of the silence that is learned after a short song."
    )
    mask_loss_weight: Measurements[float] = Field(
        1, ge=0, le=100, description="Weight of the loss on frames that were given."
    )
    loss_normalization: Measurements[Literal["none", "timestep", "sample", "sample_channel"]] = Field(
        "none", description="Divide the error by the target's variance in each frame, clip or channel."
    )
    loss_norm_eps: Measurements[float] = Field(
        1e-6, gt=0, le=1, description="Added to the variance in `loss_normalization`."
    )

    mask_type_probabilities: Training[Annotated[tuple[_Share, ...], Commas, AfterValidator(_sums_to_one)]] = Field(
        (0.1, 0.8, 0.1),
        min_length=3,
        max_length=4,
        description="Shares of inpainting masks: segments, full, causal and, optionally, spans.",
    )
    max_mask_segments: Training[int] = Field(10, ge=1, le=1000, description="The most segments in a mask.")
    max_spans: Training[int] = Field(4, ge=1, le=100, description="The most spans in a mask.")
    span_count_weights: Training[Annotated[tuple[Annotated[float, Field(ge=0, le=1e6)], ...], Commas]] = Field(
        (4, 2, 1, 1), min_length=1, description="The odds of one span, two, and so on. The last repeats."
    )
    mask_ratio_range: Training[Annotated[tuple[_Share, _Share], Commas, AfterValidator(_rising)]] = Field(
        (0.2, 1.0), description="The least and greatest share that spans hide."
    )

    demo_cfg_scales: Previews[Annotated[tuple[Annotated[float, Field(ge=0, le=100)], ...], Commas]] = Field(
        (2, 4, 7), min_length=1, max_length=8, description="Guidance scales; each gets a preview."
    )
    apg_scale: Previews[float] = Field(
        1, ge=0, le=1, description="1 gives previews projected guidance, and 0 plain guidance."
    )
    num_demos: Previews[_Demos] = Field(0, description="Inpainting previews with masks drawn as in training.")
    num_random_segments: Previews[_Demos] = Field(0, description="Inpainting previews with a segments mask.")
    num_full_mask: Previews[_Demos] = Field(0, description="Inpainting previews with everything hidden.")
    num_causal: Previews[_Demos] = Field(0, description="Inpainting previews that continue a song's opening.")
    num_random_spans: Previews[_Demos] = Field(0, description="Inpainting previews with a spans mask.")
    teacher: Previews[Model | None] = Field(
        None, description="Another Stable Audio 3 model that renders the previews once."
    )

    @model_validator(mode="before")
    @classmethod
    def _dependent_defaults(cls, values: Any) -> Any:
        """Coupling is on wherever there is a batch to pair, and an adapter to start from lends its shape."""
        if not isinstance(values, Mapping):
            return values
        defaults: dict[str, Any] = {"ot_coupling": str(values.get("batch_size", 1)) != "1"}
        defaults["adapt_duration"] = values.get("init_adapter") is not None
        start = values.get("init_adapter")
        if isinstance(start, str | Path) and not values.keys() >= _SHAPE:
            defaults |= _shape_of(Path(start).expanduser())
        return defaults | dict(values)

    @model_validator(mode="after")
    def _trainable(self) -> Self:
        if self.adapter == "lokr":
            raise SettingsError("Stable Audio's own loader can't play LoKr; choose lora or dora.", "adapter")
        if not any(self.span_count_weights[: self.max_spans]):
            raise SettingsError("Every count of spans has a weight of 0; raise one.", "span_count_weights")
        refuse_distilled(self.model, Path(self.model))
        return self

    @property
    def effective_exclude(self) -> tuple[str, ...]:
        """A few songs can teach the duration embedder to stand for their style, so it is adapted only on request."""
        if self.adapt_duration or self.include or _DURATION in self.exclude:
            return self.exclude
        return (*self.exclude, _DURATION)

    @classmethod
    def guide(cls, songs: int, steps_per_pass: float) -> Guide:
        """From the quick start in the official docs/workflows/lora.md."""
        steps = 1000
        sentence = f"The official guide starts from {steps} steps, whatever the data."
        return Guide(steps=steps, passes=steps / steps_per_pass, sentence=sentence)

    @classmethod
    def holds_model(cls, folder: Path) -> bool:
        return holds_whole_model(folder)

    @classmethod
    def is_model(cls, file: ModelFile) -> bool:
        return is_model_file(file)

    @classmethod
    def lists_model(cls, files: Collection[str]) -> bool:
        return CONFIG in files or "duration_embedder/config.json" in files
