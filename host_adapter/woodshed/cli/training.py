"""`woodshed train`, `resume`, `pause` and `stop`."""

import queue
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import woodshed
from woodshed_schemas.display.units import duration, size
from woodshed_schemas.errors import Exit, SettingsError
from woodshed_schemas.events import REQUESTED, Error
from woodshed_schemas.messages import counted
from woodshed_schemas.protocol.report import Summary
from woodshed_schemas.runs.any_adapter import is_hub_id
from woodshed_schemas.runs.folder import FINAL_STATES, Refusal, RunFolder
from woodshed_schemas.runs.kept_steps import kept_steps, listed
from woodshed_schemas.runs.remedies import ResumeRefused
from woodshed_schemas.runs.resolve import begun, resolve_settings
from woodshed_schemas.settings import Settings
from woodshed_schemas.settings.changes import in_place_values

from ..jobs.commands import hub_lister, with_hub_adapters
from ..jobs.job import Job
from ..jobs.overview import describe
from ..jobs.refusals import remedy_of
from ..jobs.result import Result
from .listing import offer_finish
from .progress import job_progress, side_progress
from .refusals import worded
from .screen import command_line, complain, near, place, print_json, say

_VERDICT_STYLES = {"learned": "bold green", "unmeasured": "bold"}


def train(
    as_json: bool, resume: str | None = None, detach: bool = False, python: str | None = None, **values: Any
) -> Exit:
    values = _with_adapter_here(values, python)
    asked = resolve_settings(values, hub_lister(python)) if resume else None
    run = _begun(asked, python) if asked else None
    if asked and run:
        if woodshed.status(run).state == "done" and not run.lacks_results():
            return _follow(lambda: woodshed.attach(run), as_json, python, last_only=True)
        return _resume(run.path, as_json, detach, python, **in_place_values(asked))
    return _run(lambda: woodshed.start(**values, detach=detach, python=python), as_json, detach, python)


def _with_adapter_here(values: dict[str, Any], python: str | None) -> dict[str, Any]:
    """There is no job yet whose progress could show its download."""
    if not is_hub_id(values.get("init_adapter")):
        return values
    with side_progress() as on_event:
        return with_hub_adapters(values, python, on_event)


def _begun(asked: Settings, python: str | None) -> RunFolder | None:
    try:
        return begun(asked)
    except SettingsError as error:
        remedy = remedy_of(Refusal(run=str(asked.out)))
        if remedy and remedy.command == "resume" and not remedy.changes:
            remedy = replace(remedy, lead="To carry it on as it is, run:")
        raise SettingsError(worded(str(error), remedy, python), error.argument) from None


def resume(run: str, as_json: bool, detach: bool, python: str | None, **changes: Any) -> Exit:
    return _resume(place(run, "run"), as_json, detach, python, **_with_adapter_here(changes, python))


def _resume(run: Path, as_json: bool, detach: bool, python: str | None, **changes: Any) -> Exit:
    def restart(detach: bool = detach) -> Job:
        try:
            return woodshed.resume(run, **changes, detach=detach, python=python)
        except ResumeRefused as error:
            interpreter = None if error.argument == "python" else python
            raise SettingsError(worded(error.reason, error.remedy, interpreter), error.argument) from None

    try:
        state = woodshed.status(run).state
    except SettingsError as error:
        nearest = next(folder for folder in run.parents or [run] if folder.is_dir())
        listing = command_line("list", nearest)
        raise SettingsError(f"{error} To find your runs, run: {listing}", error.argument) from None
    if state == "paused":  # whoever started it is still following it
        caveat = " --detach has no effect on a paused run; if it was not detached, stop it and resume with --detach."
        return _report(restart(detach=False).run.path, as_json, "Resumed." + caveat * detach)
    return _run(restart, as_json, detach, python)


def _run(begin: Callable[[], Job], as_json: bool, detach: bool, python: str | None) -> Exit:
    if not detach:
        return _follow(begin, as_json, python)
    run = begin().run.path
    return _report(run, as_json, f"Training in the background. See how it is doing with: {command_line('status', run)}")


def _report(run: Path, as_json: bool, words: str) -> Exit:
    if as_json:
        print_json(describe(run))
    else:
        say(words)
    return Exit.DONE


@contextmanager
def handling(handlers: Mapping[int, Callable[[int, Any], object] | signal.Handlers]) -> Iterator[None]:
    """Set signal handlers for a while. Off the main thread, signals belong to whoever owns that thread."""
    ours = handlers if threading.current_thread() is threading.main_thread() else {}
    before = {number: signal.signal(number, handler) for number, handler in ours.items()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _stop_on_signals(job: Job, signals: "queue.SimpleQueue[int | None]") -> None:
    """Only a second Ctrl-C forces the stop: a scheduler may well send SIGTERM twice."""
    for count, number in enumerate(iter(signals.get, None)):
        if not count or number == signal.SIGINT:
            job.stop(force=count > 0)


def _follow(begin: Callable[[], Job], as_json: bool, python: str | None, last_only: bool = False) -> Exit:
    # A handler runs between any two bytecodes, perhaps under a lock, so it only leaves word for another thread.
    signals: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    refused = ""
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]
    with handling(dict.fromkeys(numbers, lambda number, frame: signals.put(number))), begin() as job:
        threading.Thread(target=_stop_on_signals, args=(job, signals), daemon=True).start()
        try:
            with job_progress(as_json, lambda: job.state) as show:
                for event in job.events():
                    if isinstance(event, Error) and (refusal := job.status.refusal):
                        refused = worded(event.message, remedy_of(refusal), python)
                        event = event.model_copy(update={"message": refused})
                    if not last_only or event.event == "done":
                        show(event)
            result = job.wait()
        finally:
            signals.put(None)
    with suppress(BrokenPipeError):  # the run has ended, and how it ended is what the exit code must tell
        if result.error:
            complain(refused or result.error)
        if not as_json and not refused:
            _print_result(result)
    return result.exit_code


def _print_result(result: Result) -> None:
    if result.state == "done":
        say("", f"Done: {counted(result.global_step, 'step')}.", style="bold")
        files = (("Last step", result.adapter), ("Best step", result.best), ("Report", result.report))
        rows = [*(_figures(result.summary) if result.summary else ()), *((t, near(path)) for t, path in files if path)]
        say(*(f"  {title:11}{text}" for title, text in rows))
        if result.message:
            say("", result.message, style=_VERDICT_STYLES.get(result.verdict or "", "bold yellow"))
        steps = [kept.step for kept in kept_steps(RunFolder(result.run))]
        if len(steps) > 1:
            comparing = command_line("compare", result.run, "--out", result.run / "compared")
            say(f"To choose among steps {listed(steps)} yourself: {comparing}")
        offer_finish(result.run)
    elif result.state == "stopped" or result.checkpoint:
        say(*_stop_message(result))


def _figures(summary: Summary) -> list[tuple[str, str]]:
    rate = summary.clips_per_second
    speed = f"{rate:.3g} examples a second" if rate >= 1 or not rate else f"{duration(1 / rate)} an example"
    return [
        ("Trained", f"{summary.trainable_parameters:,} parameters"),
        ("Time", f"{duration(summary.seconds)}, at {speed}"),
        ("Memory", f"{size(summary.peak_memory_bytes)} at the peak"),
    ]


def _stop_message(result: Result) -> tuple[str, ...]:
    why = f", as {result.message}" if result.message not in ("", REQUESTED) else ""
    how = f"Stopped at step {result.global_step:,}{why}. " if result.state == "stopped" else ""
    saved = f"The last save is {near(result.checkpoint)}." if result.checkpoint else "No training had been saved yet."
    return how + saved, f"Carry on with: {command_line('resume', result.run)}"


def pause(run: str, as_json: bool, release: bool) -> Exit:
    job = woodshed.attach(place(run, "run"))
    job.pause(release=release)
    status = job.status
    if status.state != "paused":
        return _report(job.run.path, as_json, f"There is nothing to pause: the run's state is {status.state}.")
    memory = "has given its memory back" if status.released else "keeps its memory"
    words = f"Paused at step {status.global_step:,}; it {memory}. Wake it with: {command_line('resume', job.run.path)}"
    return _report(job.run.path, as_json, words)


def stop(run: str, as_json: bool, after_epoch: bool, force: bool) -> Exit:
    """Waits for the end, so that what comes next in a script finds the work saved. An epoch is too long for that."""
    job = woodshed.attach(place(run, "run"))
    state = job.state
    if state in FINAL_STATES:
        return _report(job.run.path, as_json, f"There is nothing to stop: the run's state is {state}.")
    job.stop(after_epoch=after_epoch, force=force)
    if after_epoch:
        return _report(job.run.path, as_json, "It will save and stop at the end of this epoch.")
    if not as_json:
        say("Stopping..." if force else "Saving and stopping...")
    result = job.wait()
    if as_json or result.state != "stopped":
        return _report(job.run.path, as_json, f"It ended first: its state is {result.state}.")
    say(*_stop_message(result))
    return Exit.DONE
