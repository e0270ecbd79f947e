"""`woodshed status` and `woodshed list`."""

from pathlib import Path

from woodshed_schemas.display.flags import as_typed, flag
from woodshed_schemas.display.units import duration, size
from woodshed_schemas.errors import Exit, SettingsError
from woodshed_schemas.messages import counted
from woodshed_schemas.runs.finishing import finishing_changes
from woodshed_schemas.runs.folder import FINAL_STATES, Overview, RunFolder
from woodshed_schemas.runs.kept_steps import listed
from woodshed_schemas.settings.recipe import value_in_words

from ..jobs import overview
from ..jobs.overview import ListedRun, UnreadableRun, describe, find_adapters
from ..jobs.refusals import remedy_of
from ..jobs.standings import OTHER_TESTS, gain_in_words, has_several_tests
from .refusals import worded
from .screen import command_line, near, place, print_json, say, spoken, table


def status(run: str, as_json: bool) -> Exit:
    folder = place(run, "run")
    found = describe(folder)
    if as_json:
        print_json(found)
        return Exit.DONE
    state = found.state
    live = found.state not in FINAL_STATES
    parts = [state, f"step {_steps(found.global_step, found.total_steps)}" if found.total_steps else ""]
    parts.append("" if found.loss is None else f"loss {found.loss:.4f}")
    if live and found.phase not in (None, "train"):
        parts.append(_phase(found))
    if live and found.seconds_left is not None:
        parts.append(f"{duration(found.seconds_left)} left")
    say(f"{near(folder)}: {', '.join(filter(None, parts))}", style="bold")
    refusal = found.refusal
    if refusal and refusal.run == found.folder:  # which may have been moved since
        refusal.run = str(folder)
    if not (refusal and refusal.message == found.error):
        say(*spoken(found.error or found.message or "").splitlines())
    _warn(found.warnings)
    if found.kept_steps:
        say(f"Steps to sample, compare or export: {listed(found.kept_steps)}")
    if found.report:
        say(f"Report: {near(found.report)}")
    if found.verdict:
        offer_finish(folder)
    resumable = {"paused": not found.error, "stopped": True, "interrupted": True, "failed": found.checkpoint}
    if refusal:
        say(f"The last resume was refused: {worded(refusal.message, remedy_of(refusal))}")
    elif resumable.get(state):
        say(f"Carry on with: {command_line('resume', folder)}")
    return Exit.DONE


def offer_finish(run: Path) -> None:
    report = RunFolder(run).read_report()
    if report and report.finish:
        command = command_line("resume", run, *as_typed(finishing_changes(run, report.finish)))
        say(f"To finish on what was held out too, in {counted(report.finish.more_steps, 'more step')}: {command}")


def _phase(found: Overview) -> str:
    where = f"the {found.phase} phase"
    if not found.phase_total:
        return f"in {where}"
    left = "" if found.phase_seconds_left is None else f" ({duration(found.phase_seconds_left)} more)"
    return f"{100 * found.phase_done // found.phase_total}% through {where}{left}"


def _warn(warnings: list[str]) -> None:
    say(*("Warning: " + warning for warning in warnings), style="yellow")


def _steps(done: int, total: int) -> str:
    return f"{done}/{total or '?'}"


def _row(run: ListedRun | UnreadableRun, *, name_tests: bool) -> tuple[str, ...]:
    if isinstance(run, UnreadableRun):
        return near(run.path), run.state, "", "", "", run.error
    differs = {name: near(value) if name == "data" else value for name, value in run.differs.items()}
    return (
        near(run.path),
        run.state,
        _steps(run.global_step, run.total_steps),
        (run.verdict or "").replace("_", " "),
        gain_in_words(run, name_test=name_tests),
        near(run.model) if run.model else "",
        ", ".join(f"{flag(name)} {value_in_words(value)}" for name, value in differs.items()),
    )


def _show_runs(runs: list[ListedRun | UnreadableRun]) -> None:
    readable = [run for run in runs if isinstance(run, ListedRun)]
    several_tests = has_several_tests(readable)
    differing = "Settings that differ" if any(run.differs for run in readable) else ""
    header = ("Run", "State", "Step", "Verdict", "Gain", "Model", differing)
    table((_row(run, name_tests=several_tests) for run in runs), header)
    if several_tests:
        say(OTHER_TESTS)
    for run in readable:
        _warn(run.damage)


def list_folder(folder: str, as_json: bool) -> Exit:
    top = place(folder, "folder")
    if not top.is_dir():
        raise SettingsError(f"{top} is not a folder; check the path.", "folder")
    runs = overview.runs(top)
    adapters = find_adapters(top)
    if as_json:
        print_json({"runs": [run.model_dump() for run in runs], "adapters": adapters})
        return Exit.DONE
    if runs:
        _show_runs(runs)
    if runs and adapters:
        say("")
    if adapters:
        table([(near(a["path"]), a["rank"] or "", size(a["bytes"])) for a in adapters], ("Adapter", "Rank", "Size"))
    if not runs and not adapters:
        say(f"There is no run or adapter under {top}.")
    return Exit.DONE
