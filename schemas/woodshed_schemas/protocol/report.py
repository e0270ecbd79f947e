"""report.json: the verdict, and every figure that the page shows. Earlier formats lack some of its fields."""

from typing import Any, Literal

from pydantic import BaseModel

from ..messages import joined
from .text import Packed, Text

Kind = Literal["learned", "too_few_to_tell", "no_effect", "overfit", "copies", "unmeasured"]
Folder = Literal["best", "adapter"]


FLOOR = 1e-4  # a smaller share of the loss is no effect, however regular: any downhill step is regular
_CHANCE = 0.05
_BEYOND_LUCK = 0.2  # of an item's loss; two items that both gain this much need not gain alike


class Gain(BaseModel):
    """A fall in loss, as a share of the loss before."""

    share: float
    margin: float | None  # half of the 95% interval; None for a single item
    chance: float  # of items that agree so well by luck, given that the step is the best of several
    least: float = 0  # the share of the item that gained least
    items: int  # duplicates count as one
    items_better: int
    probes: int
    probes_better: int

    @property
    def likely(self) -> bool:
        """Whether it is a gain on these items, which may yet be luck."""
        return self.share > FLOOR and 2 * self.items_better >= self.items

    @property
    def real(self) -> bool:
        return self.likely and self.items > 1 and (self.chance <= _CHANCE or self.least >= _BEYOND_LUCK)


class Copy(BaseModel):
    """A preview that repeats a training item."""

    step: int
    preview: str  # its name
    item: str
    seconds: float | None  # where in the song; None for a picture
    similarity: float


class Summary(BaseModel):
    trainable_parameters: int = 0
    seconds: float = 0
    clips_per_second: float = 0
    peak_memory_bytes: int = 0


class Change(BaseModel):
    """Held-out loss of the base model and of best/."""

    base_loss: float | None
    best_loss: float | None

    @property
    def gain(self) -> float:
        return 1 - self.best_loss / self.base_loss if self.base_loss and self.best_loss is not None else 0.0


class Bucket(BaseModel):
    """Mean training error over the whole run, between two noise levels."""

    low: float
    high: float
    loss: float
    draws: int


class Finish(BaseModel):
    """How to carry a run on with what it held out."""

    steps: int  # the new run's setting
    more_steps: int  # how many of those are still to be made
    from_best: bool  # whether it starts from best/, because the last step is worse


class _Judged(Packed):
    verdict: Kind = "unmeasured"
    verdict_by_loss: Kind = "unmeasured"  # the same, unless a copy outranks it
    headline: Text = ""
    finding: Text = ""
    advice: Text = ""
    keep: Folder | None = None  # None if neither is worth keeping, or nothing is there yet
    from_adapter: bool = False  # whether "base" here means the adapter that the run started from
    base_loss: float | None = None
    best_loss: float | None = None
    best_step: int | None = None  # 0 if nothing beat the base
    best_folder_step: int | None = None  # the best trained step, which best/ holds even then
    last_loss: float | None = None
    closer_step: int | None = None  # a later step to hear as well: closer to what was trained on, and copying none
    gain: Gain | None = None
    # Where songs were added to an earlier run: the gain on that run's held-out songs, and on the new ones.
    gain_on_old: Gain | None = None
    gain_on_new: Gain | None = None
    finish: Finish | None = None
    file_agrees: bool | None = None  # the closing check; None until it has run
    copies_checked: bool = False  # whether any trained step's preview was searched for them
    copies: list[Copy] = []


class Verdict(_Judged):
    @property
    def message(self) -> str:
        return joined(" ", (self.headline, self.finding, self.advice))


class Report(_Judged):
    """In the file, a loss that is not finite is null."""

    message: Text = ""
    state: str = ""
    model: str = ""
    family: str = ""
    step: int | None = None
    total_steps: int = 0
    needed_less: bool = False  # than the hours given
    precision: str = ""
    recipe: dict[str, Any] = {}  # the main settings, and all that are not at their defaults
    finish_command: str = ""
    summary: Summary = Summary()
    reloaded_loss: float | None = None
    held_out_loss: list[tuple[int, float | None]] = []
    training_loss: list[tuple[int, float | None]] = []
    held_out_by_level: dict[str, Change] = {}
    held_out_by_part: dict[str, Change] = {}  # of a plan
    held_out_by_item: dict[str, Change] = {}
    training_by_level: list[Bucket] = []
    warnings: list[Text] = []
