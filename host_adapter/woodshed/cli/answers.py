"""The commands that ask the trainer one question and print its answer."""

import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel

from woodshed_schemas.display.units import duration, size
from woodshed_schemas.errors import Exit
from woodshed_schemas.messages import counted
from woodshed_schemas.protocol.evaluation import Evaluated, Evaluation
from woodshed_schemas.protocol.items import Inspection, Item, main_versions
from woodshed_schemas.protocol.requests import CacheListing, Comparison, LabelsWritten, Plan, Prepared, Written

from ..jobs import commands, evaluating, listening
from .progress import side_progress
from .screen import near, print_json, say, spoken, table

A = TypeVar("A", bound=BaseModel)

_LABELS = {
    "caption": "caption",
    "lyrics": "lyrics",
    "genre": "genre",
    "bpm": "BPM",
    "keyscale": "key",
    "timesignature": "time signature",
    "language": "language",
    "instrumental": "instrumental",
    "use": "use",
}


def _command(ask: Callable[..., A], show: Callable[[A], None]) -> Callable[..., Exit]:
    def run(as_json: bool, **values: Any) -> Exit:
        with side_progress() as on_event:
            answer = ask(**values, on_event=on_event)
        if as_json:
            print_json(answer)
        else:
            show(answer)
        return Exit.DONE

    return run


def _label(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:g}"
    first, *rest = str(value).splitlines() or [""]
    if rest:
        return f"{textwrap.shorten(first + ' / ' + rest[0], 60, placeholder=' ...')} [{len(rest) + 1} lines]"
    return first if len(first) <= 300 else first[:300] + " ..."


def _show_item(item: Item) -> None:
    extent = f"{item.width} x {item.height}" if item.kind == "picture" else duration(item.seconds or 0)
    say(f"{item.name}  ({extent})", style="" if item.kind == "picture" else "bold")
    for name, title in _LABELS.items():
        value = getattr(item, name)
        if value not in (None, ""):
            source = item.sources.get(name)
            origin = "" if source is None else "  (estimated)" if source == "estimate" else f"  (from {source})"
            say(f"  {title:15}{_label(value)}{origin}")
    if item.lines:
        span = f"from {duration(item.lines[0].start)} to {duration(item.lines[-1].end)}"
        say(f"  {'timed':15}{counted(len(item.lines), 'line')}, {span}")
    if item.prompt and item.prompt != item.caption:
        say(f"  {'trains as':15}{_label(item.prompt)}")
    if item.version_of:
        say(f"  {'version of':15}{item.version_of}")


def _show_problems(found: Inspection | LabelsWritten) -> None:
    for skipped in found.skipped:
        say(f"Skipped {skipped.name}: {skipped.reason.rstrip('.')}.", style="yellow")
    for warning in found.warnings:
        say("Warning: " + warning, style="yellow")


def _show_inspection(found: Inspection) -> None:
    for item in found.items:
        _show_item(item)
    say("")
    _show_problems(found)
    if found.plain_text:
        reading = "lyrics" if found.plain_text == "lyrics" else "caption"
        say(f"For this model, a plain song.txt is read as the song's {reading}.")
        songs = len(main_versions(found.items))
        files = f" in {len(found.items):,} files" if songs < len(found.items) else ""
        used = f"{counted(songs, 'song')}{files} ({duration(sum(item.seconds or 0 for item in found.items))})"
    else:
        used = counted(len(found.items), "picture")
    say(f"{used} would be used, and {counted(len(found.skipped), 'file')} skipped.", style="bold")


def _show_labels(written: LabelsWritten) -> None:
    _show_problems(written)
    if written.added:
        say(f"Wrote {counted(written.added, 'new row')} to {near(written.sheet)}", style="bold")
    else:
        say(f"Every song already has its row in {near(written.sheet)}", style="bold")
    say(*written.notes, f"Correct it in a spreadsheet, then give --labels {near(written.folder)} to inspect or train.")


def _show_plan(plan: Plan) -> None:
    recomputed = f"; {counted(plan.recomputed_blocks, 'block')} recomputed to fit" if plan.recomputed_blocks else ""
    guide = plan.official_guide
    default = f"With no length given, {counted(plan.default_steps, 'step')}."
    table([
        ("Time", f"about {duration(plan.seconds)}, of which {duration(plan.prepare_seconds)} is preparation"),
        ("Length", f"{counted(plan.steps, 'step')} of {plan.seconds_per_step:.3g} s, or {plan.epochs:,.1f} epochs"),
        *([("Enough", plan.needs_less_time)] if plan.needs_less_time else []),
        *([("Too short", plan.too_little_time)] if plan.too_little_time else []),
        *([("Fitted", plan.fitted_because)] if plan.fitted_because else []),
        *([("Guide", f"{default} {guide.sentence}")] if guide else []),
        ("Data", f"{counted(plan.items, 'item')}, {plan.held_out} held out"),
        ("Verdict", plan.verdict_can_show),
        *([("Clips", plan.clips)] if plan.clips else []),
        *([("Model", plan.sources)] if plan.sources else []),
        ("Trains", f"{plan.trainable_parameters:,} parameters, on {plan.device} in {plan.precision}"),
        ("Memory", f"{size(plan.peak_memory_bytes)} at the peak, of {size(plan.memory_budget_bytes)}{recomputed}"),
        ("Disk", size(plan.disk_bytes)),
        ("Download", f"{size(plan.download_bytes)}, not counted in the time" if plan.download_bytes else "nothing"),
    ])  # fmt: skip


def _show_prepared(done: Prepared) -> None:
    say(
        f"{counted(done.items, 'item')} ready, {done.skipped} skipped.",
        f"{counted(done.encoded, 'entry', 'entries')} encoded and {done.reused} reused, in {near(done.cache)}",
    )


def _show_written(written: Written) -> None:
    say(*(f"Wrote {near(path)}" for path in written.paths or [written.path]), *spoken(written.message).splitlines())


def _show_comparison(comparison: Comparison) -> None:
    say(*spoken(comparison.message).splitlines())
    say(f"Open {near(comparison.page)} in a browser.", style="bold")


def _ranking_row(adapter: Evaluated) -> tuple[object, ...]:
    seen = str(len(adapter.trained_on)) if adapter.past_known else "unknown"
    if adapter.loss is None:
        return adapter.rank, adapter.name, "not finite", "", "", seen
    proven = "yes" if adapter.beats_base else "no"
    return adapter.rank, adapter.name, f"{adapter.loss:.5f}", f"{adapter.gain:.2%}", proven, seen


def _show_evaluation(evaluation: Evaluation) -> None:
    rows = [_ranking_row(adapter) for adapter in sorted(evaluation.adapters, key=lambda adapter: adapter.rank)]
    base = ("", "The base model", f"{evaluation.base_loss:.5f}", "", "", "")
    table([*rows, base], ("Rank", "Adapter", "Loss", "Gain", "Proven gain", "Trained on"))
    say("", *spoken(evaluation.message).splitlines())


def _show_cache(listing: CacheListing) -> None:
    if listing.kinds:
        table(
            [(kind.kind, f"{kind.entries:,}", size(kind.bytes)) for kind in listing.kinds], ("Kind", "Entries", "Size")
        )
    amount = f"{counted(listing.entries, 'entry', 'entries')} ({size(listing.bytes)})"
    say(f"Removed {amount} from {listing.folder}" if listing.cleared else f"{amount} in {listing.folder}")


def _ask_cache(action: str, **values: Any) -> CacheListing:
    return commands.cache(clear=action == "clear", **values)


inspect = _command(commands.inspect, _show_inspection)
label = _command(commands.label, _show_labels)
plan = _command(commands.plan, _show_plan)
prepare = _command(commands.prepare, _show_prepared)
sample = _command(listening.sample, _show_written)
compare = _command(listening.compare, _show_comparison)
evaluate = _command(evaluating.evaluate, _show_evaluation)
blend = _command(listening.blend, _show_written)
export = _command(listening.export, _show_written)
cache = _command(_ask_cache, _show_cache)
