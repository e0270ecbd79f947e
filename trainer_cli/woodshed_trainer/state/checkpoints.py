"""Everything that a resume needs, published by one rename and checked before it is trusted."""

import json
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from woodshed_schemas.errors import NoCheckpointError, SettingsError
from woodshed_schemas.files import new_folder, remove_folder, rename, write_text
from woodshed_schemas.models.model_file import Parts
from woodshed_schemas.protocol.items import Timing
from woodshed_schemas.runs.folder import FORMAT_VERSION, RunFolder, stored_values
from woodshed_schemas.runs.migrations import migrated_record

from ..runtime.floats import Floats
from ..runtime.watch import Watch
from .history import History
from .stored_data import StoredData

_STATE = "state.json"
_CHECKSUMS = "checksums.json"


class Progress(BaseModel):
    """Where the run stands. No generator's state is here, because every draw follows from its position."""

    step: int = 0
    total_steps: int = 0
    # The default length for this data. A run whose record has none fills its hours, and measures at even intervals.
    default_steps: int = 0
    enough_steps: int | None = None  # where a run that was given hours alone ends, if they last that long
    epoch: int = 0  # completed
    offset: int = 0  # draws of this epoch, in finished steps
    position: int = 0  # draws of the whole run, in finished steps
    passes: int = 0  # passes made toward the next step, whose gradients are saved
    followed_up: bool = False  # whether what follows the last step (validation, preview, epoch_end) is done
    schedule_start: int = 0  # an extended run's schedule begins again here
    skipped_in_a_row: int = 0
    loss_scale: float | None = None  # in fp16 only; the saved gradients of a part-done step are scaled by it
    steps_at_scale: int = 0
    seconds: float = 0  # over every start, pauses left out
    hours_start: float = 0  # the `seconds` from which the `hours` setting counts
    training_seconds: float = 0  # in steps alone
    peak_memory: int = 0


class Dtypes(BaseModel):
    """What the `precision` setting came to on the machine that began the run."""

    device: str  # its kind
    floats: Floats
    encoding: Floats  # of ACE-Step's VAE
    int8: bool = False
    compiled: bool = False  # whether its products are by our kernel, which rounds otherwise than the library
    int8_layers: list[str] | None = None  # those that passed the check of the gradient; None until it is made
    reason: str = ""

    @property
    def name(self) -> str:
        return "int8" if self.int8 and self.int8_layers != [] else self.floats


class RunRecord(BaseModel):
    """A checkpoint's state.json: all that it holds besides tensors."""

    format_version: int = FORMAT_VERSION
    progress: Progress = Progress()
    history: History = History()
    settings: dict[str, Any] = {}  # empty for another trainer's checkpoint
    fitted: dict[str, float] = {}  # the settings that were left to the machine, as the first one settled them
    dtypes: Dtypes | None = None
    ranks: int = 1
    threads: int | None = None  # on a CPU, where their number decides the order of sums
    model: str = ""  # the base model's fingerprint
    # Where the parts of a model that was given as one file were found, by their titles. None if that is not known.
    parts: Parts | None = {}
    data: StoredData = StoredData()
    timings: dict[str, Timing] = {}  # by name, of the songs that the run heard itself
    held_out: list[str] = []
    inherited: list[str] | None = None  # digests of what the starting adapter trained on, where that is known


def checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            value = zlib.crc32(block, value)
    return value


def checksums(folder: Path) -> dict[str, int]:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): checksum(file) for file in files}


def write(run: RunFolder, record: RunRecord, write_tensors: Callable[[Path], None]) -> Path:
    path = run.checkpoint(record.progress.step)
    with new_folder(path) as folder:
        write_tensors(folder)
        (folder / _STATE).write_text(json.dumps(record.model_dump(mode="json")), encoding="ascii")
        sums = checksums(folder)
        (folder / _CHECKSUMS).write_text(json.dumps(sums, indent=1), encoding="ascii")
    if not run.saved_mark.exists():
        write_text(run.saved_mark, "")
    return path


def prune(run: RunFolder, keep: int, newest: Path, watch: Watch) -> None:
    for old in run.checkpoints()[:-keep]:
        try:
            if old != newest:
                remove_folder(old)
        except PermissionError:
            watch.warn(f"{old.name} is held by another program; removing it is tried again at each save.")


def weights_checksum(exported: Path) -> int:
    """Tells one step's export from another's."""
    return zlib.crc32(json.dumps([checksum(file) for file in sorted(exported.rglob("*.safetensors"))]).encode())


def read_state(folder: Path) -> RunRecord:
    stored = json.loads((folder / _STATE).read_bytes())
    return RunRecord.model_validate(migrated_record(stored) | {"settings": stored_values(stored, folder)})


def verified(folder: Path) -> RunRecord:
    if (folder / "optimizer.bin").is_file() and not any((folder / name).exists() for name in (_STATE, _CHECKSUMS)):
        step = folder.name.rpartition("-")[2]  # Accelerate's layout, from another trainer
        return RunRecord(progress=Progress(step=int(step) if step.isdecimal() else 0, followed_up=True))
    for name, expected in json.loads((folder / _CHECKSUMS).read_bytes()).items():
        if checksum(folder / name) != expected:
            raise ValueError(f"{name} has changed since it was saved")
    return read_state(folder)


Found = tuple[Path, RunRecord] | None  # a checkpoint and its record


def newest(run: RunFolder, source: Path | None, watch: Watch) -> Found:
    """The checkpoint to carry on from: the run's own, else that of `source`. None only where none was ever saved."""
    if not run.has_saved():
        return newest_elsewhere(source, watch) if source else None
    candidates = run.checkpoints()[::-1]
    folder, record = _first_whole(candidates, run.path, watch)
    for damaged in candidates[: candidates.index(folder)]:  # They must not outrank the ones to come.
        aside = damaged.with_name(f"damaged-{damaged.name}")
        shutil.rmtree(aside, ignore_errors=True)
        rename(damaged, aside)
    return folder, record


def newest_elsewhere(source: Path, watch: Watch) -> tuple[Path, RunRecord]:
    """Of another run, or a lone checkpoint. It is only read."""
    if not source.exists():
        raise SettingsError(f"{source}, which this run continues, does not exist; put it back.", "resume_from")
    other = RunFolder(source)
    is_run = other.settings_file.exists() or other.checkpoints()
    return _first_whole(other.checkpoints()[::-1] if is_run else [source], source, watch)


def _first_whole(candidates: list[Path], origin: Path, watch: Watch) -> tuple[Path, RunRecord]:
    for folder in candidates:
        try:
            return folder, verified(folder)
        except SettingsError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            unread = error.filename if isinstance(error, OSError) else None
            cause = f"{Path(unread).name} can't be read" if unread else str(error).splitlines()[0]
            watch.warn(f"{folder.name} is damaged ({cause}), and was passed over.")
    raise NoCheckpointError(
        f"{origin} has no whole checkpoint to resume from; restore one from a backup, or train a new run."
    )
