"""From settings to a `Setup`. `plan`, `prepare`, `train` and `doctor` are four views of what is decided here.

Every rank makes the same calls in the same order, and where their findings may differ the first rank's stand for all.
"""

import os
from dataclasses import dataclass, replace
from typing import Any

from woodshed_schemas.display.units import size
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import setting
from woodshed_schemas.models.model_file import Parts
from woodshed_schemas.protocol.items import Item, main_versions
from woodshed_schemas.settings import Settings

from ..data.order import split
from ..families import family_named
from ..families.assignment import Assignment
from ..families.base import Family
from ..modeling import kernels
from ..report.outlook import outlook
from ..runtime import hardware
from ..runtime.hardware import Hardware
from ..runtime.ranks import Ranks
from ..runtime.watch import Watch
from ..speech import teaching
from ..speech.listeners import Guesser
from ..state.checkpoints import Dtypes, RunRecord
from ..storage.cache import Cache
from ..storage.locating import Located
from ..storage.players import dismiss_players
from . import budget, lengths, precision
from .budget import Devices, Fit
from .candidate import Candidate, Timed
from .fitting import Choice, Fitter
from .prompting import with_shared_trigger
from .selecting import Saved, Selection, select
from .timetable import Timetable

NEW = Saved()


@dataclass(frozen=True)
class Start:
    """What stands whatever the songs turn out to sing, and however large the weights are."""

    settings: Settings  # as they were asked for
    family: Family[Any, Any, Any]
    selection: Selection
    dtypes: Dtypes
    hardware: Hardware
    devices: Devices
    saved: Saved
    may_round: bool = False  # whether a GPU's frozen weights go into int8 if the run would not fit otherwise


@dataclass(frozen=True)
class Setup:
    """One run, resolved."""

    start: Start
    unfitted: Candidate
    chosen: Candidate
    choice: Choice
    fit: Fit
    record: RunRecord  # what its checkpoints hold
    timed: Timed | None
    unheard: list[Item]  # the songs whose words or times are still guesses
    notes: list[str]  # what was chosen for the user

    @property
    def settings(self) -> Settings:
        """With the values that were left to the machine, and the trigger wherever it came from."""
        return self.chosen.settings

    @property
    def assignment(self) -> Assignment[Any, Any]:
        return self.chosen.assignment

    @property
    def timetable(self) -> Timetable:
        return replace(self.chosen.timetable, default_steps=self.record.progress.default_steps)


def resolve(
    settings: Settings, watch: Watch, ranks: Ranks, saved: Saved = NEW, *, devices: int = 0, fp32: bool = False
) -> Setup:
    """It downloads only configs, so all that it refuses is refused early. `devices` are the ranks, unless given."""
    start, located = start_of(settings, watch, ranks, saved, devices=devices, fp32=fp32)
    guess = Guesser(settings, watch)
    setup = fit_to_machine(start, located, guess, None, watch, ranks)
    _check_disk(setup, watch)
    return replace(setup, unheard=ranks.gather(guess.unheard)[0])


def start_of(
    settings: Settings, watch: Watch, ranks: Ranks, saved: Saved, *, devices: int = 0, fp32: bool = False
) -> tuple[Start, Located[Any]]:
    used = Devices(devices, devices) if devices else Devices(ranks.size, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    dismiss_players()  # before the free memory is measured
    kernels.keep_in(settings.cache)
    # A hub that is down is found out sooner than a folder of songs is read. A saved run has to name its parts first.
    is_on_hub = saved.found is None and not os.path.isabs(settings.model)
    located = _located(settings, {}, watch, ranks) if is_on_hub else None
    selection = select(settings, saved, used.ranks, ranks, watch)
    located = located or _located(settings, selection.record.parts, watch, ranks)
    family = family_named(settings.family)
    on_cpu = Assignment(located, settings, hardware.CPU, selection.items, selection.items)

    def choose_dtypes() -> tuple[Dtypes, bool]:
        stored = precision.resumed(selection.record.dtypes, settings, watch)
        if stored:
            return stored, False
        chosen = precision.choose(settings, lambda: family.costs(on_cpu).narrowest_precision(), watch)
        return chosen, precision.may_store_in_int8(chosen, settings)

    dtypes, may_round = ranks.gather(ranks.independently(watch, choose_dtypes))[0]
    if fp32:
        dtypes = precision.widened(dtypes)
    machine = precision.hardware_for(dtypes, settings, watch)
    return Start(settings, family, selection, dtypes, machine, used, saved, may_round), located


def _located(settings: Settings, parts: Parts | None, watch: Watch, ranks: Ranks) -> Located[Any]:
    watch.phase("load", 0, 1, "libraries")
    family = family_named(settings.family)
    watch.phase("load", 1, 1, "libraries")
    return ranks.independently(watch, lambda: family.locate(settings, watch, weights=False, parts=parts))


def fit_to_machine(
    start: Start, located: Located[Any], listen: teaching.Listen, timed: Timed | None, watch: Watch, ranks: Ranks
) -> Setup:
    """The words come before the windows, and the windows before the lines' times, the length and the memory."""
    selection = start.selection
    record = selection.record.model_copy(deep=True)
    record.dtypes = start.dtypes
    items = [item.model_copy() for item in selection.items]
    trained, held_out = split(items, record.held_out)
    settings = with_shared_trigger(start.settings, trained, record.history.previews)

    record.timings |= ranks.first(watch, lambda: teaching.words(items, settings, listen, watch, selection.heard_before))
    teaching.relabel(items, record.timings)
    assignment = Assignment(located, settings, start.hardware, items, trained)
    unfitted = Candidate(start.family, assignment, held_out, start.devices)
    if start.may_round and ranks.any(_needs_int8(unfitted)):
        start = replace(
            start, dtypes=precision.stored_in_int8(start.dtypes), hardware=replace(start.hardware, int8=True)
        )
        record.dtypes = start.dtypes
        unfitted = replace(unfitted, assignment=replace(assignment, hardware=start.hardware))
    fitter = Fitter(watch, timed)
    own = ranks.independently(watch, lambda: fitter.choose(unfitted, settings.hours, record.fitted))
    choice = min(ranks.gather(own), key=lambda each: tuple(each.values.values()))  # which every rank can afford
    record.fitted = choice.values
    needs_lines = unfitted.having(choice.values).costs.needs_lines
    record.timings |= ranks.first(watch, lambda: teaching.times(items, settings, needs_lines, listen, record.timings))
    teaching.relabel(items, record.timings)

    chosen = unfitted.having(choice.values)
    notes = [precision.describe(start.dtypes), *choice.reasons]
    notes += lengths.set_length(record.progress, chosen.settings, trained, chosen.order, watch)
    if start.saved.found and start.saved.found[0].parent != settings.out:
        _refuse_if_finished(record, settings)
    fit = budget.fit(start.family, chosen.assignment, watch, start.devices)
    if fit.checkpointed:
        notes.append(
            f"To stay within {size(fit.budget)}, {fit.checkpointed} of {fit.needs.blocks} blocks are recomputed."
        )
    if not record.history.measurements and not start.saved.is_own:
        if held_out:
            notes.append(_split_in_words(main_versions(trained), main_versions(held_out)))
        notes.append(outlook(held_out, settings.medium))
    return Setup(start, unfitted, chosen, choice, fit, record, fitter.timed, [], notes)


def _needs_int8(unfitted: Candidate) -> bool:
    """Whether even the least of its options has no room, and would take less with its frozen weights in int8."""
    least = unfitted.having(unfitted.costs.options()[0])
    if least.tightest.has_room:
        return False
    rounded = replace(least.assignment, hardware=replace(least.assignment.hardware, int8=True))
    return replace(least, assignment=rounded).tightest.peak < least.tightest.peak


def review(setup: Setup, watch: Watch) -> str:
    """Warn of what won't train as its owner expects, and say how the items are cut."""
    teaching.tell(setup.record.timings, watch)
    return setup.chosen.costs.review(watch)


def _check_disk(setup: Setup, watch: Watch) -> None:
    settings = setup.settings
    found = setup.start.saved.found
    if found and settings.out and settings.out.exists():
        budget.require_one_save(settings.out, setup.fit, found[0])
    else:
        budget.require_disk(settings, setup.fit, Cache(settings.cache, watch).folder)


def _refuse_if_finished(record: RunRecord, settings: Settings) -> None:
    progress = record.progress
    if progress.step >= progress.total_steps:
        problem = f"That run has already done {progress.step} steps and {progress.epoch} epochs"
        remedy = "give a greater total, or " + setting("hours")
        raise SettingsError(problem + "; " + remedy + ".", "epochs" if settings.epochs else "steps")


def _split_in_words(trained: list[Item], held_out: list[Item]) -> str:
    names = ", ".join(item.name for item in held_out[:4]) + (" and others" if len(held_out) > 4 else "")
    return f"Training on {len(trained)}, and holding out {len(held_out)} to measure what is learned: {names}."
