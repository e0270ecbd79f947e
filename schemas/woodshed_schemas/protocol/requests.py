"""The trainer's commands other than `train`: what each is given, and what it answers."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from ..errors import WoodshedError
from ..settings.common import Checked, Commas, Device, Location, Model, Precision, Seed
from ..settings.songs import Guide
from .items import Skipped, Suggestion
from .text import Text

StepNumber = Annotated[
    int | None,
    Field(ge=1, le=10**9, description="One of the run's kept steps. Default: the one that its verdict keeps."),
]
Target = Literal["acestep", "diffusers", "comfyui", "stable-audio"]
Strength = Annotated[float, Field(ge=-10, le=10, description="How strongly the adapter applies.")]
Seconds = Annotated[float, Field(ge=0, le=10**5)]
_CLOCK = re.compile(r"(\d{1,3}):([0-5]\d(?:\.\d+)?)")


def _stretch(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    times = [part.strip() for part in value.split(",")]
    if len(times) != 2:
        raise ValueError("it should be a start and an end, such as 30,45")
    clocks = [_CLOCK.fullmatch(time) for time in times]
    return [60 * int(clock[1]) + float(clock[2]) if clock else time for clock, time in zip(clocks, times, strict=True)]


class SampleRequest(Checked):
    family: str = Field(description="The kind of model; detected from `model`.")
    model: Model
    out: Location = Field(description="The file to write: audio, a picture, or .safetensors for latents.")
    adapter: Location | None = Field(None, description="A run, a checkpoint, or an adapter's folder, file or hub id.")
    step: StepNumber = None
    strength: Strength = 1
    prompt: str = Field("", max_length=20_000, description="The caption.")
    prompts_file: Location | None = Field(
        None, description="A file with a prompt on each line, to make a take of each."
    )
    add_trigger: bool = Field(True, description="Add the adapter's trigger to a prompt that lacks it.")
    lyrics: str | None = Field(None, max_length=100_000, description="The lyrics. Default: an instrumental.")
    lyrics_file: Location | None = Field(None, description="A file that holds the lyrics.")
    bpm: float | None = Field(None, ge=10, le=999, description="Tempo.")
    keyscale: str | None = Field(None, max_length=40, description="Key, such as 'D minor'.")
    timesignature: Annotated[str, Field(coerce_numbers_to_str=True, max_length=20)] | None = Field(
        None, description="Beats in a bar."
    )
    language: str | None = Field(None, max_length=20, description="The lyrics' language code.")
    seconds: float | None = Field(None, ge=0.2, le=600, description="Length. Default: 30, or what the lyrics need.")
    fast: bool = Field(False, description="Play on the few-step model of the same size: turbo, or the distilled one.")
    audio: Location | None = Field(None, description="A recording of yours, to repaint, extend or cover.")
    repaint: Annotated[tuple[Seconds, Seconds], BeforeValidator(_stretch)] | None = Field(
        None, description="The stretch of `audio` to make anew, as START,END in seconds or as 1:05,1:20."
    )
    extend: float | None = Field(
        None, ge=0.2, le=600, description="Carry on from the end of `audio` for so many seconds."
    )
    cover: bool = Field(False, description="ACE-Step: play all of `audio` anew, in the prompt's style.")
    steps: int | None = Field(None, ge=1, le=1000, description="Sampling steps. Default: the model's own.")
    guidance: float | None = Field(None, ge=0, le=100, description="Guidance scale. Default: the model's own.")
    shift: float | None = Field(None, gt=0, le=100, description="Timestep shift. Default: the model's own.")
    dcw: bool | None = Field(None, description="ACE-Step: apply the wavelet correction. Default: on for turbo alone.")
    planner: Model | None = Field(
        None, description="ACE-Step: have this planner plan the song first, as the official app does: acestep-planner."
    )
    planner_adapter: Location | None = Field(None, description="A planner's adapter: its folder or file, or a run.")
    planner_strength: float = Field(1, ge=-10, le=10, description="How strongly the planner's adapter applies.")
    planner_temperature: float = Field(
        0.85, ge=0, le=10, description="How freely codes are drawn; 0 for the likeliest."
    )
    planner_guidance: float = Field(2, ge=0, le=100, description="The planner's guidance scale; 1 for none.")
    codes_model: Model | None = Field(
        None, description="With a planner as the model, the variant that renders its plan. Default: as in its run."
    )
    codes_strength: float = Field(
        1, ge=0, le=1, description="The share of the steps that follow the plan or a cover's recording."
    )
    seed: Seed = 42
    takes: int = Field(1, ge=1, le=100, description="How many to make, from `seed` and the seeds that follow it.")
    noise: Location | None = Field(None, description="A safetensors file whose `noise` is the starting point.")
    device: Device = "auto"
    precision: Precision = "auto"

    @property
    def adapters(self) -> dict[str, tuple[Path, int | None]]:
        """Each that is given, by its setting's name, with its step. `step` is the planner's if that is alone."""
        found = {"adapter": (self.adapter, self.step)} if self.adapter else {}
        if self.planner_adapter:
            found["planner_adapter"] = (self.planner_adapter, None if found else self.step)
        return found

    @property
    def take_seeds(self) -> list[int]:
        return [(self.seed + offset) % 2**63 for offset in range(self.takes)]


class ExportRequest(Checked):
    run: Location = Field(description="A run, a checkpoint, or an adapter's folder, file or hub id.")
    model: Model | None = Field(None, description="Its base model, where a conversion needs that. Default: as it says.")
    step: StepNumber = None
    target: Target = Field(description="The program that will load the result.")
    out: Location = Field(description="The file or folder to create.")
    compact: bool = Field(
        False,
        description="For comfyui: write a DoRA as a small file, which some versions of it play wrongly. "
        "For a merged planner: round it to the base's precision.",
    )


class Written(BaseModel):
    """The answer to `sample` and `export`."""

    path: str
    message: Text = ""
    step: int | None = None  # of the run that the adapter came from
    paths: list[str] = []  # every take of a sample; `path` is the first
    instructions: list[Text] = []  # of an export: where to put it and what to set


class KeptStep(BaseModel):
    """A step of a run that can still be played and exported."""

    step: int
    path: Path
    kind: Literal["best", "adapter", "kept", "checkpoint"]
    default: bool  # whether the run's folder alone means this step
    closer: bool = False  # whether the verdict offers it too, as closer to what was trained on


def _one_or_several(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


class CompareRequest(Checked):
    """Any other key is a setting of `sample`, and holds for every clip."""

    model_config = ConfigDict(extra="allow")

    run: Annotated[tuple[Location, ...], BeforeValidator(_one_or_several)] = Field(
        min_length=1, description="A run, for its steps. Or several runs, steps or adapters, to set side by side."
    )
    out: Location = Field(description="The folder to create, for the page and its clips.")
    prompt: Annotated[tuple[str, ...], BeforeValidator(lambda text: [text] if isinstance(text, str) else text)] = Field(
        (), description="A caption; repeat it for more. Default: that of the run's previews."
    )
    steps_kept: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Commas] = Field(
        (), description="The steps to compare. Default: up to six, with the verdict's and the last."
    )
    strengths: Annotated[tuple[Strength, ...], Commas] = Field(
        (1,), min_length=1, description="How strongly each step applies. Default: 1."
    )


# The settings of `sample` that `compare` decides for each clip.
PER_CLIP = frozenset({"out", "adapter", "step", "strength", "prompt", "prompts_file", "noise"})


class ComparedClip(BaseModel):
    """One sound or picture of a comparison."""

    prompt: str  # as the model was given it, with the trigger
    seed: int
    step: int | None  # 0 is the base model, and None an adapter that lies in no run
    strength: float
    title: str
    # Where several adapters are compared: which one, as it was given and by a name that holds no path.
    adapter: str | None = None
    name: str = ""
    row: int = 0  # the clips of one row share a seed, and their prompt but for each adapter's trigger
    path: str | None = None  # None if it could not be made
    error: str = ""


class Comparison(BaseModel):
    """The answer to `compare`."""

    path: str  # the folder
    page: str
    clips: list[ComparedClip]  # by prompt, seed, step and strength
    loudness: float | None = None  # of every clip, in LUFS; None for pictures
    message: Text = ""

    def raise_if_incomplete(self) -> None:
        """The trainer answers even then, so that what was made can be shown. Each way in calls this on the answer."""
        failed = [clip for clip in self.clips if not clip.path]
        if failed:
            raise WoodshedError(
                f"{len(failed)} of {len(self.clips)} could not be made; the rest are kept in {self.path}. "
                f"{failed[0].title}: {failed[0].error}"
            )


class LabelRequest(Checked):
    """What `label` is given, beside the settings by which it scans."""

    out: Location = Field(description="The folder for the labels. One made earlier is added to, and keeps every edit.")
    caption_model: Model | None = Field(
        None, description="A planner, such as acestep-planner, to draft a caption for each song that has none."
    )
    codes_model: Model | None = Field(
        None, description="The ACE-Step variant that turns songs into codes for it. Default: one beside it, or acestep."
    )


class LabelsWritten(BaseModel):
    """The answer to `label`."""

    folder: str
    sheet: str
    songs: int
    added: int  # rows that are new in the sheet
    notes: list[Text] = []  # what else was written, a sentence each
    skipped: list[Skipped] = []
    warnings: list[Text] = []
    lyric_warnings: list[Text] = []  # those of the warnings that timing the lyrics gave

    def warn_of_lyrics(self, message: str) -> None:
        self.warnings.append(message)
        self.lyric_warnings.append(message)


class Prepared(BaseModel):
    """The answer to `prepare`."""

    items: int
    skipped: int
    encoded: int  # cache entries made now
    reused: int
    cache: str
    peak_memory_bytes: int = 0


class ConvertRequest(Checked):
    source: Location = Field(description="A song or a picture.")
    out: Location = Field(description="The file to create: .flac for a song, and .jpg for a picture.")


class HubListing(BaseModel):
    """The answer to `hub-files`, from which a host tells a repository's family."""

    files: list[str]


class CacheRequest(Checked):
    cache: Location | None = Field(None, description="The cache's folder. Default: the user's cache.")
    clear: bool = Field(False, description="Remove all that Woodshed keeps there.")


class CacheKind(BaseModel):
    kind: str  # the subfolder's name
    entries: int
    bytes: int


class CacheListing(BaseModel):
    """The answer to `cache`: what is there, or with `cleared`, what was removed."""

    folder: str
    kinds: list[CacheKind] = []
    entries: int = 0
    bytes: int = 0
    cleared: bool = False


class Finding(BaseModel):
    topic: str
    text: Text
    level: Literal["ok", "lack", "problem"] = "ok"  # training works despite a lack, but not despite a problem
    remedy: Text = ""


class CheckupRequest(Checked):
    """What `doctor --model` is given."""

    family: str = Field(description="The kind of model; detected from `model`.")
    model: Model
    device: Device = "auto"
    precision: Precision = "auto"
    folder: Location = Field(description="A scratch folder, which the caller removes.")

    @property
    def so_far(self) -> Path:
        """Holds the answer as it grows, since a trainer that is killed for memory gives none."""
        return self.folder / "checkup.json"


class Check(BaseModel):
    name: str
    kind: Literal["mechanical", "quality"]  # random weights pass the first kind and fail the second
    status: Literal["ok", "warning", "failed", "error", "skipped"]  # failed has measured something; error could not
    passes_in_fp32: bool | None = None  # known only of one that missed its limit in narrower arithmetic
    text: Text
    figures: dict[str, float | None] = {}  # None is not finite
    seconds: float = 0
    peak_memory_bytes: int = 0  # of the trainer, up to the end of this check


class ModelCheckup(BaseModel):
    model: str
    family: str
    device: str
    precision: str
    threads: int
    clip: str = ""  # what one clip is, such as "clip of 10 s"
    seconds_per_clip: float | None = None  # forward and backward
    peak_memory_bytes: int = 0
    checks: list[Check] = []
    verdict: Text = ""


class Checkup(BaseModel):
    """The answer to `doctor`."""

    findings: list[Finding]
    model: ModelCheckup | None = None

    @property
    def ok(self) -> bool:
        checks = self.model.checks if self.model else []
        passed = all(check.status in ("ok", "warning", "skipped") for check in checks)
        return passed and all(finding.level != "problem" for finding in self.findings)


class DemoRequest(Checked):
    folder: Location = Field(description="An existing folder to write the demo's material into.")
    kind: Literal["songs", "images"] = Field("songs", description="What the demo trains on.")


class Demo(BaseModel):
    """The answer to `demo`: the job that trains on what was written."""

    settings: dict[str, Any]


class Plan(BaseModel):
    """The answer to `plan`."""

    device: str
    precision: str
    precision_because: str = ""  # a clause such as "as asked"; empty where the device alone decided
    sources: str = ""  # where the model's parts lie, or will once they are downloaded
    items: int
    held_out: int
    verdict_can_show: Text = ""
    suggestions: list[Suggestion] = []  # of what to leave out
    steps: int
    epochs: float
    default_steps: int = 0  # what `steps` is when no length is given
    official_guide: Guide | None = None
    clips: Text = ""  # how the items are cut, where there is something to say
    fitted: dict[str, int | float] = {}  # the settings that were left to this machine, as it would settle them
    fitted_because: Text = ""  # why any of those is less than it could be
    enough_hours: float = 0  # for the default length
    needs_less_time: Text = ""  # in words, if the run is long enough before the hours given are up
    too_little_time: Text = ""  # in words, if the hours given, or a night where no length is, are fewer than that
    trainable_parameters: int
    seconds_per_step: float
    prepare_seconds: float
    seconds: float  # all of it but the download
    peak_memory_bytes: int
    memory_budget_bytes: int
    recomputed_blocks: int
    disk_bytes: int
    download_bytes: int
