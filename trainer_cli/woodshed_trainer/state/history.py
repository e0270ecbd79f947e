"""What a run has measured so far. It is saved in every checkpoint, and the report is drawn from it."""

from typing import Any, NamedTuple

from pydantic import BaseModel

from woodshed_schemas.protocol.items import Item, Skipped
from woodshed_schemas.protocol.report import Copy, Summary
from woodshed_schemas.protocol.text import Text
from woodshed_schemas.runs.folder import State

LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)  # the noise levels of validation, unless the family has its own
BUCKETS = 10  # of training loss by noise level
_CURVE_POINTS = 512


class Probe(BaseModel):
    """One fixed test of a held-out item: the same window and noise at every measurement."""

    item: str  # its name
    window: int
    timestep: float
    part: str = ""  # of that draw's loss, where one pass serves several probes
    weight: float = 1  # how much it counts, such as by its tokens; a run's probes have a mean weight of 1


class Measurement(BaseModel):
    step: int  # 0 is where the run started
    losses: list[float]  # one per probe, times its weight

    @property
    def loss(self) -> float:
        return sum(self.losses) / len(self.losses)


class Reloaded(NamedTuple):
    """What the closing check measured."""

    file: Measurement | None = None  # of best/
    base: Measurement | None = None  # again, if the run had measured it in int8
    adapter_agrees: bool | None = None  # where there is no best/: whether adapter/ plays as the model in memory


class PreviewFile(BaseModel):
    step: int  # 0 is the base model
    name: str  # pairs a preview with the base's
    prompt: str
    path: str  # relative to the run folder
    spectrogram: str | None = None
    inpainted: bool = False  # parts of it were given, not generated
    note: Text = ""  # how it was played
    flaws: list[str] = []  # of a plan
    searched: bool = True  # for copies, which takes a finite preview of some length


class History(BaseModel):
    # (step, mean training loss since the point before). Thinned as it grows, so its size is bounded.
    curve: list[tuple[int, float]] = []
    bucket_sums: list[float] = [0.0] * BUCKETS
    bucket_counts: list[int] = [0] * BUCKETS
    probes: list[Probe] = []
    measurements: list[Measurement] = []
    from_adapter: bool = (
        False  # the first measurement is of the adapter that the run started from, not of the base model
    )
    added: list[str] = []  # the songs that are new since the run which that adapter came from
    exact_start: Measurement | None = None  # the first measurement without int8, in a run that has int8
    best_files: dict[str, int] = {}  # checksums of best/ as it was then; a run may go on to replace it
    best_checksum: int | None = None  # format 1 has this instead, of the weights alone
    lost_through: int = 0  # best/ was lost, so the weights of no step up to this one are kept
    previews: list[PreviewFile] = []
    copies: list[Copy] = []
    uses: dict[str, int] = {}  # how often each item was trained on
    unknown_past: bool = False  # the weights may have trained on held-out items of which `uses` knows nothing

    def best_kept(self) -> Measurement | None:
        """That of the step in best/."""
        kept = [measured for measured in self.measurements[1:] if measured.step > self.lost_through]
        return min(kept, key=lambda measured: measured.loss, default=None)

    def forget_measurements(self) -> None:
        self.probes = []
        self.measurements = []
        self.added = []
        self.exact_start = None
        self.lost_through = 0

    def forget_previews(self) -> None:
        self.previews = []
        self.copies = []

    def add_step(self, step: int, loss: float, errors: list[tuple[float, float]], items: list[str]) -> None:
        for name in items:
            self.uses[name] = self.uses.get(name, 0) + 1
        for timestep, error in errors:
            bucket = min(int(timestep * BUCKETS), BUCKETS - 1)
            self.bucket_sums[bucket] += error
            self.bucket_counts[bucket] += 1
        width = 1 << ((step - 1) // _CURVE_POINTS).bit_length()
        spans: dict[int, tuple[int, int, float]] = {}  # each span's last step, length and summed loss
        previous = 0
        for end, mean in (*self.curve, (step, loss)):
            _, length, total = spans.get((end - 1) // width, (0, 0, 0.0))
            spans[(end - 1) // width] = (end, length + end - previous, total + mean * (end - previous))
            previous = end
        self.curve = [(end, total / length) for end, length, total in spans.values()]


class Method(BaseModel):
    """How a family learns, and what it looks for in its previews, in the report's words."""

    learns_by: str = "cleaning noise from"
    draws: str = "new noise"
    noisy: bool = True  # whether its losses have noise levels
    preview: str = "preview"
    flaws: str = ""  # empty if it looks for none
    flawless: str = ""


class Account(BaseModel):
    """All that the report is drawn from."""

    state: State
    model: str
    family: str
    medium: str
    method: Method = Method()
    device: str
    precision: str
    step: int
    total_steps: int
    seconds_left: float | None
    needed_less: Text = ""  # in words, if it ended with some of its hours unused
    summary: Summary
    trained: list[Item]
    held_out: list[Item]
    trained_before: list[str] = []  # the held-out items that the starting adapter trained on
    carries_on: bool = False  # whether it began with trained weights
    recipe: dict[str, Any] = {}
    draws_per_step: int = 1
    kept_steps: list[int] = []  # those in kept/
    skipped: list[Skipped]
    warnings: list[Text]
    file_warnings: list[Text] = []  # those of them that the page may fold away
    history: History
    # The closing check: the probes measured again on the file read back from best/. None until then.
    reloaded: Measurement | None = None
    adapter_agrees: bool | None = None  # the closing check of a run with no best/
    exact_base: Measurement | None = None  # an int8 run's: the base that the file was played on, unquantised
