"""The settings of the one loop, which every family inherits."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from ..errors import SettingsError
from ..messages import setting
from ..models.model_file import ModelFile
from .changes import (
    Arithmetic,
    Fixed,
    Holdout,
    InPlace,
    Length,
    Measurements,
    Optimizer,
    OptimizerOptions,
    Origin,
    Previews,
    Selection,
    Training,
)
from .names import nearest_name
from .players import Program


def _named(value: Any) -> Any:
    if isinstance(value, str) and (not value.strip() or "\0" in value):
        raise ValueError("it should be a path, neither empty nor holding a NUL")
    return value


def _listed(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _one_or_more(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


# Absolute, so that a run means the same from any directory. Links are kept as the user named them.
Location = Annotated[
    Path, BeforeValidator(_named), AfterValidator(lambda path: Path(os.path.abspath(path.expanduser())))
]
Commas = BeforeValidator(_listed)  # lets a list be typed as "a,b"
Repeated = BeforeValidator(_one_or_more)  # for a list whose entries may hold commas: its flag is given once for each

# A family that wants another default reuses the declaration: `lr: Rate = 1e-4`.
Rate = Annotated[float, Field(gt=0, le=1, description="Peak learning rate.")]
Schedule = Annotated[
    Literal["cosine", "constant", "inverse"], Field(description="How the learning rate falls after warm-up.")
]
WarmupSteps = Annotated[
    int | None,
    Field(ge=0, le=10**7, description="Steps in which the rate rises. Default: a tenth of the run, up to 100."),
]
BatchSize = Annotated[int, Field(ge=1, le=4096, description="Clips or pictures per pass, per device.")]
MAX_SKIPS = 1000
WeightDecay = Annotated[float, Field(ge=0, le=1, description="Weight decay.")]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Betas = Annotated[tuple[Fraction, Fraction], Commas, Field(description="Adam's two decay rates.")]
Seed = Annotated[int, Field(ge=0, lt=2**63, description="Fixes every random choice.")]
NAMES_MODEL = "names a model"  # marks the settings that are text, but may be a path or a download
Model = Annotated[
    str,
    NAMES_MODEL,
    Field(min_length=1, max_length=4096, description="A short name, a hub id, a folder or a .safetensors file."),
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
]
Device = Annotated[
    str, Field(pattern=r"^(auto|cpu|mps|(cuda|xpu)(:\d+)?)$", description="auto, cpu, mps, cuda, cuda:N, xpu or xpu:N.")
]
Precision = Annotated[
    Literal["auto", "fp32", "bf16", "fp16", "int8", "mixed"],
    Field(
        description="The arithmetic. auto takes the fastest that is accurate enough, and fp32 is exact. int8 is for "
        "music: it is faster on a CPU, and saves memory on a GPU. fp16 is for a GPU without bf16. "
        "mixed takes bf16 or fp16 on a GPU, and fp32 on a CPU."
    ),
]


class Checked(BaseModel):
    """Refuses unknown keys, NaN, and true or false where a number belongs."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, protected_namespaces=()
    )

    @field_validator("*", mode="before")
    @classmethod
    def _no_truth_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
            raise ValueError("it does not take true or false")
        return value


class Settings(Checked):
    """One training job."""

    medium: ClassVar[Literal["songs", "pictures"]]
    family_title: ClassVar[str]
    fewest_to_hold_out: ClassVar[int] = 5  # with fewer items, none is held out by default
    short_names: ClassVar[Mapping[str, str | None]]  # to a hub id; None starts from random weights
    hub_hint: ClassVar[str]  # a pattern that this family's hub ids match
    reworks: ClassVar[tuple[str, ...]] = ()  # the settings of `sample` by which it can start from a recording
    players: ClassVar[tuple[Program, ...]]

    @classmethod
    def repository(cls, model: str) -> str:
        """The hub id that a short name stands for. Any other name is its own answer."""
        return cls.short_names.get(model) or model

    @classmethod
    def holds_model(cls, folder: Path) -> bool:
        """Whether `folder` is this family's. Raises SettingsError if it is, but can't be used."""
        raise NotImplementedError

    @classmethod
    def is_model(cls, file: ModelFile) -> bool:
        """The same for a model in one file."""
        return False

    @classmethod
    def lists_model(cls, files: Collection[str]) -> bool:
        """Whether a hub repository with these files is this family's."""
        raise NotImplementedError

    family: Fixed[str] = Field(description="The kind of model; detected from `model`.")
    data: InPlace[Location] = Field(description="The folder of songs or pictures.")
    out: Origin[Location | None] = Field(None, description="The run folder to create.")
    model: Origin[Model]
    skip: Selection[Annotated[tuple[Annotated[str, Field(max_length=4096)], ...], Repeated]] = Field(
        (),
        max_length=MAX_SKIPS,
        description="Leave out the files that match a pattern, written as in .gitignore and relative to the data, "
        "such as Stems/ or *.L.wav. The flag may be repeated, up to 1,000 patterns "
        "of 4,096 characters with **/ three times.",
    )
    # Not offered. A stored run's recipe may need rules that no setting asks for, and its migration names them.
    kept_rules: Measurements[SkipJsonSchema[tuple[Literal["empty lyrics", "unmeasured precision"], ...]]] = ()

    steps: Length[int | None] = Field(None, ge=1, le=10**9, description="Length, in optimizer updates.")
    epochs: Length[int | None] = Field(None, ge=1, le=10**7, description="Length, in passes over the data.")
    hours: Length[float | None] = Field(
        None,
        gt=0,
        le=10**4,
        description="The most hours that the run may take. It ends sooner at `steps` or `epochs`, or without those "
        "at the default length or the official guide's, whichever is longer.",
    )
    max_hours: Training[float | None] = Field(
        None, gt=0, le=10**4, description="Save and stop this many hours after each start."
    )

    lr: Training[Rate] = 3e-4
    schedule: Training[Schedule] = "cosine"
    warmup_steps: Training[WarmupSteps] = None
    inverse_gamma: Training[float] = Field(1, gt=0, description="The inverse schedule's time scale, in steps.")
    inverse_power: Training[float] = Field(1, ge=0, description="The inverse schedule's exponent.")
    inverse_warmup: Training[float] = Field(0, ge=0, lt=1, description="The base of the inverse schedule's warm-up.")
    final_lr: Training[float] = Field(0, ge=0, le=1, description="The rate that a falling schedule stays above.")
    optimizer: Optimizer[str] = Field(
        "adamw",
        pattern=r"^[A-Za-z_][\w.]*$",
        description="adamw, adam, adafactor, sgd, another name in torch.optim, or a class path.",
    )
    optimizer_args: OptimizerOptions[dict[str, Any]] = Field(
        {}, description="More arguments for the optimizer, as JSON."
    )
    betas: OptimizerOptions[Betas] = (0.9, 0.999)
    weight_decay: OptimizerOptions[WeightDecay] = 0.01
    max_grad_norm: Training[float] = Field(1.0, ge=0, le=1e6, description="Limit on the gradient's norm; 0 for none.")
    batch_size: Training[BatchSize] = 1
    accumulate: Training[int] = Field(1, ge=1, le=4096, description="Passes per optimizer update, per device.")
    seed: Measurements[Seed] = 42

    holdout: Holdout[int | None] = Field(
        None,
        ge=0,
        le=10**6,
        description="Items set aside to measure learning. Default: two of five songs, three of eight, or a tenth.",
    )
    validate_every: Training[int | None] = Field(
        None,
        ge=1,
        le=10**9,
        description="Steps between held-out measurements. Default: a twentieth of the run, and fewer early on.",
    )
    preview_every: Training[int | None] = Field(
        None,
        ge=0,
        le=10**9,
        description="Steps between previews; 0 for none. Default: up to six previews in all.",
    )
    preview_every_epochs: Training[int | None] = Field(
        None, ge=1, le=10**7, description="Epochs between previews, in place of `preview_every`."
    )
    preview_seed: Previews[int] = Field(0, ge=0, lt=2**63, description="Fixes the noise that previews start from.")
    preview_steps: Previews[int | None] = Field(
        None, ge=1, le=1000, description="Sampling steps of a preview. Default: the model's own."
    )
    save_every: Training[int | None] = Field(None, ge=1, le=10**9, description="Steps between checkpoints.")
    save_every_epochs: Training[int | None] = Field(None, ge=1, le=10**7, description="Epochs between checkpoints.")
    export_every_epochs: Training[int | None] = Field(
        None, ge=1, le=10**7, description="Epochs between updates of adapter/. Default: only at the end."
    )
    save_minutes: Training[float] = Field(10, gt=0, le=1440, description="The longest time between checkpoints.")
    keep_checkpoints: Training[int] = Field(2, ge=1, le=10**4, description="How many checkpoints to keep.")
    kept_disk: Training[float] = Field(
        2, ge=0, le=10**5, description="The most disk, in GiB, for the adapters of previewed steps; 0 keeps none."
    )
    loggers: Training[Annotated[tuple[Literal["tensorboard", "wandb"], ...], Commas]] = Field(
        (), description="Loggers besides metrics.csv: tensorboard, wandb."
    )

    resume_from: Origin[Location | None] = Field(None, description="Another run, or a checkpoint, to continue from.")
    completed_epochs: Origin[int | None] = Field(
        None, ge=0, le=10**7, description="Epochs already done, if another trainer wrote `resume_from`."
    )
    accept_changed_data: Training[bool] = Field(False, description="Continue `resume_from` although the data differs.")

    cache: InPlace[Location | None] = Field(
        None, description="Where encoded items are kept. Default: the user's cache."
    )
    device: InPlace[Device] = "auto"
    devices: Training[Annotated[int, Field(ge=1, le=1024)] | Literal["auto"]] = Field(
        1, description="Devices to train on: a number, or auto for every GPU."
    )
    strategy: Training[Literal["replicate", "fsdp"]] = Field(
        "replicate", description="With several devices: copy the frozen model to each, or shard it."
    )
    precision: Arithmetic[Precision] = "auto"
    memory: InPlace[float | None] = Field(
        None, gt=0, le=10**5, description="The most memory to use, in GiB. Default: what is free."
    )
    threads: InPlace[int | None] = Field(
        None, ge=1, le=1024, description="CPU threads. Default: one for each available core."
    )
    training_intensity: Training[int] = Field(100, ge=10, le=100, description="Percentage of the time spent computing.")

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps and self.epochs:
            raise SettingsError(
                "Give one length, not " + setting("steps") + " and " + setting("epochs") + ".", "epochs"
            )
        return self

    @model_validator(mode="after")
    def _int8_is_whole(self) -> Self:
        if self.precision == "int8" and self.strategy == "fsdp":
            raise SettingsError(
                "int8 weights can't be sharded; give " + setting("strategy", "replicate") + ".", "strategy"
            )
        return self


NOT_OFFERED = ("family", "kept_rules")  # no flag, form or reference has these
LENGTHS = ("steps", "epochs", "hours")
_M = TypeVar("_M", bound=BaseModel)


def validated(kind: type[_M], values: Mapping[str, Any]) -> _M:
    """Build `kind`, turning Pydantic's report into one sentence about the first bad setting."""
    try:
        return kind.model_validate(values)
    except ValidationError as report:
        problem = min(report.errors(), key=lambda error: error["type"] != "extra_forbidden")
    name = str(problem["loc"][0]) if problem["loc"] else ""
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, SettingsError):
        raise cause
    if problem["type"] == "extra_forbidden":
        close = nearest_name(name, kind.model_fields)
        remedy = "did you mean " + setting(close) + "?" if close else "leave it out."
        owner = f" for {values['family']} models" if "family" in values else ""
        raise SettingsError(f"There is no setting called {name[:80]!r}{owner}; " + remedy, name)
    if problem["type"] == "missing" and len(problem["loc"]) == 1:
        raise SettingsError("The setting " + setting(name) + " is required.", name)
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    if not name:
        raise SettingsError(f"{reason}.")
    shown = repr(values.get(name))[:80]
    raise SettingsError("The setting " + setting(name) + f" can't be {shown}: {reason[0].lower()}{reason[1:]}.", name)
