"""Which of a run's steps can still be had, and which one a path and a step's number mean."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import SettingsError
from ..files import read_text
from ..protocol.report import Report
from ..protocol.requests import KeptStep
from .folder import STEP_FILE, RunFolder

_DEEPEST = 3  # a file in kept/step-N/ lies this far below its run
_MOST_LISTED = 20


@dataclass(frozen=True)
class Choice:
    """An adapter, or a checkpoint, within a run."""

    run: RunFolder
    path: Path
    step: int | None  # None where nothing records it
    words: str = ""  # which step it is, and why
    doubt: str = ""  # why it may not be worth keeping

    @property
    def is_checkpoint(self) -> bool:
        return (self.path / "state.json").is_file()


def run_around(path: Path) -> RunFolder | None:
    """The run that `path` is, or lies in."""
    for folder in (path, *path.parents[:_DEEPEST]):
        with suppress(SettingsError):
            RunFolder(folder).read_settings()
            return RunFolder(folder)
    return None


def _report(run: RunFolder) -> Report:
    return run.read_report() or Report()


def _folders(run: RunFolder, report: Report) -> dict[Path, int | None]:
    """Each folder that holds trained weights, with its step. Those that need no conversion come first."""

    def step_in(folder: Path, reported: int | None) -> int | None:
        """The report lags behind the folders, so it speaks only for those that don't record their step."""
        recorded = read_text(folder / STEP_FILE).strip()
        return int(recorded) if recorded.isdecimal() else reported

    found = {
        run.waiting_best: step_in(run.waiting_best, report.best_folder_step),
        run.best: step_in(run.best, None if run.waiting_best.is_dir() else report.best_folder_step),
        run.adapter: step_in(run.adapter, report.step if report.state == "done" else None),
    }
    found |= {run.kept(step): step for step in run.kept_steps()}
    for checkpoint in run.checkpoints():
        step = int(checkpoint.name.removeprefix("checkpoint-"))
        if step and (checkpoint / "state.json").is_file():
            found[checkpoint] = step
    return {folder: step for folder, step in found.items() if os.path.isdir(folder)}


def _advised(run: RunFolder, report: Report, folders: dict[Path, int | None]) -> Path | None:
    """The folder that the verdict says to keep, or if that is gone, another of the same step."""
    if report.keep is None:
        return None
    named = (run.adapter,) if report.keep == "adapter" else (run.waiting_best, run.best)
    step = report.step if report.keep == "adapter" else report.best_folder_step
    same_step = (folder for folder in folders if step and folders[folder] == step)
    return next((folder for folder in (*named, *same_step) if folder in folders), None)


def _default(run: RunFolder, report: Report, folders: dict[Path, int | None]) -> Path | None:
    """The verdict's folder, else the best by the held-out loss, else the latest."""
    best = next((folder for folder in (run.waiting_best, run.best) if folder in folders), None)
    latest = max(folders, key=lambda folder: folders[folder] or 0, default=None)
    return _advised(run, report, folders) or best or latest


def kept_steps(run: RunFolder) -> list[KeptStep]:
    """Each step once, rising."""
    report = _report(run)
    folders = _folders(run, report)
    default = _default(run, report, folders)
    kinds: dict[Path, Any] = {run.waiting_best: "best", run.best: "best", run.adapter: "adapter"}
    found: dict[int, KeptStep] = {}
    for folder, step in folders.items():
        if step and (step not in found or folder == default):
            kind = kinds.get(folder, "kept" if folder == run.kept(step) else "checkpoint")
            found[step] = KeptStep(
                step=step, path=folder, kind=kind, default=folder == default, closer=step == report.closer_step
            )
    return [found[step] for step in sorted(found)]


def advised_step(run: RunFolder) -> int | None:
    """The step that the verdict says to keep, if it names one."""
    report = _report(run)
    folders = _folders(run, report)
    advised = _advised(run, report, folders)
    return folders[advised] if advised else None


def listed(steps: Iterable[int]) -> str:
    """Without thousands' commas, so that each can be typed as it stands."""
    numbers = list(map(str, steps))
    if len(numbers) > _MOST_LISTED:
        numbers[_MOST_LISTED // 2 : -_MOST_LISTED // 2] = ["..."]
    return ", ".join(numbers)


def nothing_kept(run: RunFolder, argument: str) -> SettingsError:
    return SettingsError(f"{run.path} has saved no trained step yet; wait for one, or resume it.", argument)


def find_step(run: RunFolder, step: int, argument: str) -> KeptStep:
    steps = kept_steps(run)
    for kept in steps:
        if kept.step == step:
            return kept
    if not steps:
        raise nothing_kept(run, argument)
    others = listed(kept.step for kept in steps)
    raise SettingsError(f"Step {step} of {run.path} was not kept; choose from {others}.", argument)


def choose(path: Path, step: int | None, argument: str) -> Choice | None:
    """What `path` means, or None if it lies in no run. `argument` is the setting that gave it."""
    run = run_around(path)
    if run is None:
        if step:
            raise SettingsError(f"{path} is not in a run, so it has no steps; give the run's folder.", "step")
        return None
    report = _report(run)
    folders = _folders(run, report)
    if path != run.path:
        folder = next((folder for folder in folders if path.is_relative_to(folder)), None)
        if step and not (folder and folders[folder] == step):
            raise SettingsError(f"{path} is not step {step}; give the run's folder, {run.path}, with a step.", "step")
        if folder is None:
            return Choice(run, path, None)
    else:
        folder = find_step(run, step, "step").path if step else _default(run, report, folders)
        if folder is None:
            raise nothing_kept(run, argument)
    words, doubt = _explained(run, report, folders, folder, asked_for=bool(step) or path != run.path)
    is_file_of_adapter = path.is_file() and folder not in run.checkpoints()
    return Choice(run, path if is_file_of_adapter else folder, folders[folder], words, doubt)


def _explained(
    run: RunFolder, report: Report, folders: dict[Path, int | None], folder: Path, *, asked_for: bool
) -> tuple[str, str]:
    """A choice's words and its doubt."""
    step = folders[folder]
    place = f"{folder.relative_to(run.path).as_posix()}/"
    using = f"Using step {step} ({place})" if step else f"Using {place}"
    verdict = "verdict" if report.state == "done" else "verdict so far"
    advised = _advised(run, report, folders)
    if advised:
        if folder == advised or (step and step == folders[advised]):
            return f"{using}, which the {verdict} says to keep.", ""
        return f"{using}. The {verdict} says to keep step {folders[advised]}.", ""
    if asked_for:
        return f"{using}.", ""
    if folder in (run.waiting_best, run.best):
        doubt = f"The {verdict} names no step to keep. {report.headline} " + report.advice if report.headline else ""
        return f"{using}, which has the lowest held-out loss.", doubt
    doubt = f"The {verdict} says to keep {report.keep}/, but that folder is gone." if report.keep else ""
    return f"{using}, the latest that was saved.", doubt
