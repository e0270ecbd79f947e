"""`tidy`: shrinking a finished run to what plays and exports."""

import filecmp
import os
import shutil
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.files import new_folder, remove_folder, rename
from woodshed_schemas.messages import action
from woodshed_schemas.protocol.disk import Saving, Tidying
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.kept_steps import kept_steps, listed
from woodshed_schemas.runs.packed import ENCODINGS, START
from woodshed_schemas.runs.sizes import bytes_in
from woodshed_schemas.scratch import scratch_beside

from .archive import PACKED
from .idle import held_idle
from .status import Run, run_folder, status

_BESIDES_CHECKPOINTS = {
    "damaged-checkpoint-*": "a damaged checkpoint",
    ".saved-best": "a spare of an earlier best step",
    f"{PACKED}/{ENCODINGS}": "the encodings that it travelled with",
    f"{PACKED}/{START}": "a copy of what it started from",
}


def tidy(run: Run, *, dry_run: bool = False) -> Tidying:
    """Remove a finished run's checkpoints, and store its identical files once. `dry_run` only says what would go."""
    folder = run_folder(run)
    if dry_run:
        return _plan(folder, status(folder).state)
    with held_idle(folder) as now:
        plan = _plan(folder, now.state)
        _keep_record(folder)
        for saving in plan.savings:
            if saving.same_as is None:
                remove_folder(saving.path)
            elif not _link(saving.same_as, saving.path):
                plan.bytes -= saving.bytes
    return plan.model_copy(update={"done": True})


def _plan(run: RunFolder, state: str) -> Tidying:
    if state != "done":
        raise SettingsError(f"{run.path} is {state}, and needs its checkpoints; only a finished run is tidied.", "run")
    if run.lacks_results() or not any(run.adapter.rglob("*.safetensors")):
        problem = f"{run.path} has lost its adapter or its report, which only a checkpoint can give again"
        raise SettingsError(f"{problem}; mend that first with " + action("resume") + ".", "run")
    going = dict.fromkeys(run.checkpoints(), "a checkpoint, with the optimizer's state")
    for pattern, what in _BESIDES_CHECKPOINTS.items():
        going |= dict.fromkeys(sorted(run.path.glob(pattern)), what)
    encodings = run.path / PACKED / ENCODINGS
    if encodings in going and _lends_encodings(run):
        del going[encodings]
    savings = [Saving(path=path, bytes=bytes_in(path), what=what) for path, what in going.items() if _is_own(run, path)]
    savings += _copies(run)
    return Tidying(run=run.path, savings=savings, bytes=sum(saving.bytes for saving in savings), loss=_loss(run))


def _lends_encodings(run: RunFolder) -> bool:
    """Whether a run beside it, made by extending it, still has to train on what this one travelled with."""
    for file in run.path.parent.glob("*/settings.json"):
        other = RunFolder(file.parent)
        with suppress(WoodshedError):
            if other.read_settings().data == run.path / PACKED and status(other).state != "done":
                return True
    return False


def _is_own(run: RunFolder, path: Path) -> bool:
    """What a link leads to is somebody else's."""
    return path.resolve() == run.path.resolve() / path.relative_to(run.path)


def _loss(run: RunFolder) -> str:
    if not run.checkpoints():
        return ""
    loss = "It will still play and export, but it can't be resumed or extended."
    lost = [kept.step for kept in kept_steps(run) if kept.kind == "checkpoint"]
    return f"{loss} These steps are in checkpoints alone, and go with them: {listed(lost)}." if lost else loss


def _copies(run: RunFolder) -> list[Saving]:
    """best/, adapter/ and the last kept step are often one file, and a picture run has it once more."""
    by_size: dict[int, list[Path]] = defaultdict(list)
    savings = []
    for folder in (run.adapter, run.best, run.kept_folder, run.path / "unet"):
        for file in sorted(folder.rglob("*.safetensors")):
            if not _is_own(run, file):
                continue
            size = file.stat().st_size
            first = next((other for other in by_size[size] if filecmp.cmp(other, file, shallow=False)), None)
            if first is None:
                by_size[size].append(file)
            elif not first.samefile(file):
                what = f"the same as {first.relative_to(run.path).as_posix()}, so it is stored once"
                savings.append(Saving(path=file, bytes=size, what=what, same_as=first))
    return savings


def _keep_record(run: RunFolder) -> None:
    """Playing and evaluating read the last checkpoint's labels, split and model parts."""
    records = [path / "state.json" for path in run.checkpoints() if (path / "state.json").is_file()]
    if records:
        with new_folder(run.record) as folder:
            shutil.copyfile(records[-1], folder / "state.json")


def _link(first: Path, copy: Path) -> bool:
    """False where the copy stays, as on a disk that has no hard links."""
    scratch = scratch_beside(copy)
    with suppress(OSError):
        try:
            os.link(first, scratch)
            rename(scratch, copy)
            return True
        finally:
            scratch.unlink(missing_ok=True)
    return False
