"""The settings that the music families share: labels, windows, the adapter and the noise."""

import os
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, Field

from ..models.adapters import Kind
from .changes import Fixed, Labels, Length, Measurements, Previews, Selection, Training
from .common import Commas, Location, Model, Settings

AdapterKind = Annotated[Kind, Field(description="The kind of adapter.")]
Rank = Annotated[int, Field(ge=1, le=4096, description="The adapter's rank.")]
Alpha = Annotated[
    float | None,
    Field(
        gt=0,
        le=1e5,
        description="Scales the adapter by alpha / rank. Default: the rank, doubled for ACE-Step and its planner.",
    ),
]
TimestepSampler = Annotated[
    Literal["playback", "model", "uniform", "logit_normal", "trunc_logit_normal", "log_snr", "log_snr_uniform"],
    Field(description="How noise levels are drawn. model follows pretraining, and playback adds the levels played."),
]
ConditionDropout = Annotated[float, Field(ge=0, le=1, description="Share of clips trained with no prompt.")]
Coupling = Annotated[
    bool,
    Field(description="Pair a batch's clips and noises by optimal transport. Stable Audio does by default."),
]
Patterns = Annotated[tuple[str, ...], Commas]
Passes = Annotated[int, Field(ge=1, le=10**6, description="Passes over all the audio, if no length is given.")]
MostSteps = Annotated[int, Field(ge=1, le=10**9, description="The most steps, if no length is given.")]
WINDOW_SECONDS = 60
SPEECH_MODEL = "openai/whisper-small"
SPEECH_MODEL_VARIABLE = "WOODSHED_SPEECH_MODEL"


def _absolute_if_folder(model: str) -> str:
    """A run may be resumed from another working folder."""
    path = os.path.abspath(os.path.expanduser(model))
    return path if os.path.isdir(path) else model


class Guide(BaseModel):
    """The length that the model's makers suggest, for these songs and settings."""

    steps: int
    passes: float  # over all the audio, which is what they call an epoch
    sentence: str


class SongSettings(Settings):
    medium: ClassVar[Literal["songs", "pictures"]] = "songs"
    plain_text: ClassVar[Literal["lyrics", "caption"]]  # what `song.txt` means to this family
    alpha_per_rank: ClassVar[float]
    latents_of: ClassVar[str | None] = None  # the family whose encoded songs it reads, if not its own

    min_seconds: Selection[float] = Field(
        0, ge=0, le=10**5, description="Leave out the songs that are shorter than this."
    )
    group_versions: Selection[bool] = Field(
        True, description="Count a song's mixes, stems and copies as one song, in the draws and the held-out split."
    )
    labels: Labels[Location | None] = Field(
        None, description="A folder of label files, as `woodshed label` writes. They outrank those beside the songs."
    )
    trigger: Labels[str | None] = Field(
        None,
        max_length=200,
        description="A tag to put in every caption. Default: the songs' own, else `init_adapter`'s.",
    )
    tag_position: Labels[Literal["prepend", "append", "replace"] | None] = Field(
        None, description="Where the trigger goes. Default: as the dataset JSON says, else prepend."
    )
    genre_ratio: Labels[int | None] = Field(
        None, ge=0, le=100, description="Percentage of songs prompted by genre instead of caption."
    )
    estimate: Labels[bool] = Field(
        True, description="Estimate a missing BPM and key from the sound, and missing lyrics and their times."
    )
    time_lyrics: Labels[bool] = Field(
        True, description="Hear missing lyrics, and when the lyrics are sung. Off leaves the other estimates on."
    )
    speech_model: Labels[Annotated[Model, AfterValidator(_absolute_if_folder)] | None] = Field(
        None,
        description="The Whisper model that hears and times lyrics, as a hub id or a folder. "
        f"Default: `${SPEECH_MODEL_VARIABLE}`, else {SPEECH_MODEL}.",
    )
    tagged_labels: Labels[bool] = Field(
        True, description="Read ai-toolkit's tags, such as CAPTION, in a song's text file."
    )
    clip_seconds: Measurements[float | None] = None
    default_passes: Length[Passes] = 100
    max_default_steps: Length[MostSteps] = 3000

    adapter: Fixed[AdapterKind] = "lora"
    rank: Fixed[Rank] = 32
    alpha: Fixed[Alpha] = None
    dropout: Training[float] = Field(0, ge=0, lt=1, description="Dropout on the adapter's input.")
    include: Fixed[Patterns] = Field((), description="Adapt only the layers whose official names hold one of these.")
    exclude: Fixed[Patterns] = Field(
        (), description="Leave out the layers whose official names hold one of these. `skip` leaves out files."
    )
    init_adapter: Measurements[Location | None] = Field(None, description="An existing adapter to start from.")

    preview_prompt: Previews[str | None] = Field(
        None,
        max_length=4000,
        description="The caption for previews, which gets the trigger. Default: a training song's.",
    )
    preview_seconds: Previews[float] = Field(10, ge=0.2, le=240, description="A preview's length, up to one window.")

    @property
    def effective_alpha(self) -> float:
        return self.alpha if self.alpha is not None else self.alpha_per_rank * self.rank

    def window_seconds(self, *, sung: bool) -> float:
        """The most of a song that one clip holds."""
        return self.clip_seconds or WINDOW_SECONDS

    @classmethod
    def guide(cls, songs: int, steps_per_pass: float) -> Guide | None:
        return None


class FlowSettings(SongSettings):
    """Of the models that turn noise into sound."""

    lokr_factor: Fixed[int] = Field(8, ge=1, le=256, description="The largest side of LoKr's small factor.")
    timestep_sampler: Training[TimestepSampler] = "playback"
    mean_logsnr: Training[float] = Field(-1.2, ge=-20, le=20, description="The log_snr sampler's mean.")
    std_logsnr: Training[float] = Field(2, gt=0, le=20, description="The log_snr sampler's standard deviation.")
    min_logsnr: Training[float] = Field(-6, ge=-20, le=20, description="The log_snr_uniform sampler's lower end.")
    max_logsnr: Training[float] = Field(5, ge=-20, le=20, description="The log_snr_uniform sampler's upper end.")
    p_one_shot: Training[float] = Field(0, ge=0, le=1, description="Share of clips trained from pure noise.")
    ot_coupling: Training[Coupling] = False
    cfg_dropout_prob: Training[float | None] = Field(
        None, ge=0, le=1, description="Share of clips trained with no prompt. Default: 0.15, or 0 for turbo."
    )
    validation_levels: Measurements[Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], Commas]] = Field(
        (),
        max_length=64,
        description="Noise levels of the held-out loss. Default: eight across the range that is played.",
    )
