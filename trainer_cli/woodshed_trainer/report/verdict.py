"""What the run achieved, which folder to keep and what to try next, in plain words."""

import math
from dataclasses import dataclass

import numpy as np

from woodshed_schemas.display.units import clock
from woodshed_schemas.messages import action, counted, setting
from woodshed_schemas.protocol.report import FLOOR, Folder, Gain, Kind, Verdict

from ..state.history import Account, Measurement
from . import offers
from .flaws import flaw_findings
from .gain import ENOUGH_ITEMS, Evidence, fell, gain_on
from .words import noun, percent

Words = tuple[Kind, str, str, str]  # with the headline, the finding and the advice
_SLIGHT = 0.01  # a gain below this is called small
# To count as overfit, the last step must have lost this part of the best gain, or risen by this share of the loss.
_GIVEN_BACK = 0.25
_RISEN = 0.03
_LEAST_EFFECT = 1e-5  # of the loss; below it, a trained model can't be told from the base
_FEWEST_TO_JUDGE = 3  # one item proves nothing, and two only if they gain nearly alike


@dataclass(frozen=True)
class Measured:
    """The held-out measurements that a verdict rests on."""

    base: Measurement
    trained: list[Measurement]  # only the file's, if the file is not what was trained
    best: Measurement
    file_agrees: bool | None
    kept: Measurement | None  # of the step in best/, which is the best one unless that folder was lost


def measured(account: Account) -> Measured | None:
    """None without a measurement of the base, of a trained step and, once it is read back, of the file."""
    if len(account.history.measurements) < 2:
        return None
    base, *trained = account.history.measurements
    best = min(trained, key=lambda m: m.loss)
    file = account.reloaded
    kept = account.history.best_kept()
    if file is None or kept is None:
        return Measured(base, trained, best, None, kept)
    exact = account.exact_base
    if exact:  # int8 moves every step's loss about as it moves the base's
        offsets = np.subtract(exact.losses, base.losses)
        trained = [Measurement(step=m.step, losses=(offsets + m.losses).tolist()) for m in trained]
        base = exact
    by_step = {m.step: m for m in trained}
    if not _same(file, by_step[kept.step], base, account.precision):
        return Measured(base, [file], file, False, file) if math.isfinite(file.loss) else None
    if exact:
        by_step[kept.step] = file
    return Measured(base, list(by_step.values()), by_step[best.step], True, by_step[kept.step])


def _same(file: Measurement, memory: Measurement, base: Measurement, precision: str) -> bool:
    """Equal but for rounding, which moves a loss by a sliver of itself and of the effect."""
    effect = np.abs(np.subtract(base.losses, memory.losses)).mean()
    rounding = (2e-4 if precision == "fp32" else 2e-3) * memory.loss
    # Rounding may exceed a slight effect, but it never turns the trained model into the base, as an empty file does.
    as_base = np.abs(np.subtract(file.losses, base.losses)).mean() < 0.1 * effect
    if as_base and precision != "int8" and effect > _LEAST_EFFECT * memory.loss:
        return False
    share = 0.15 if precision == "int8" else 0.05
    return bool(np.abs(np.subtract(file.losses, memory.losses)).mean() <= share * effect + rounding)


def judge(account: Account) -> Verdict:
    found = measured(account)
    verdict = _unmeasured(account) if found is None else _by_loss(account, found)
    if found and found.kept is not found.best:
        verdict = _without_best(account, found, verdict)
    verdict.from_adapter = account.history.from_adapter
    if account.history.copies:
        verdict = _copying(account, verdict)
    if found:
        _tell_old_from_new(account, found, verdict)
        verdict.finding += _unfairness(account)
    searched = {preview.step for preview in account.history.previews if preview.step and preview.searched}
    verdict.copies_checked = bool(searched)
    verdict.finding += _unsearched(account, verdict, max(searched, default=0))
    finding, advice = flaw_findings(account, verdict.best_folder_step)
    verdict.finding += finding
    verdict.advice += advice
    if verdict.file_agrees is False and account.precision == "int8":
        verdict.finding += (
            " On the unquantised model, the file of "
            + action("best")
            + " does not behave as it did in int8, so this verdict is the"
            " file's; train with " + setting("precision", "fp32") + " or in bf16 to avoid that."
        )
    elif verdict.file_agrees is False:
        verdict.finding += (
            " The file of "
            + action("best")
            + " does not behave like the model that was trained, so this verdict is the file's;"
            " please report that as a bug."
        )
    if account.adapter_agrees is not None:
        verdict.file_agrees = account.adapter_agrees
    if account.adapter_agrees is False:
        verdict.keep = None
        verdict.finding += " The file of " + action("adapter") + " does not behave like the model that was trained."
        verdict.advice = (
            "Do not use "
            + action("adapter")
            + ", and please report that as a bug. The checkpoint holds what was learned."
        )
    _offer_closer_step(account, verdict)
    verdict.finish = offers.finish(account, verdict)
    if account.needed_less:
        verdict.finding += " " + account.needed_less
    return verdict


def _tell_old_from_new(account: Account, found: Measured, verdict: Verdict) -> None:
    """A run that took in more songs may have gained on those at the cost of the others."""
    history = account.history
    if not history.added:
        return
    groups = {item.name: item.group for item in account.held_out}
    verdict.gain_on_old = gain_on(groups.keys() - history.added, history.probes, groups, found.base, found.best)
    verdict.gain_on_new = gain_on(history.added, history.probes, groups, found.base, found.best)
    for age, gain in (("old", verdict.gain_on_old), ("new", verdict.gain_on_new)):
        if gain:
            change = "lowered" if gain.share > 0 else "raised"
            songs = counted(gain.items, f"{age} song")
            verdict.finding += f" This run {change} the error on {songs} by {percent(gain.share)}."
        else:
            verdict.finding += f" No {age} song was held out, so those were not measured."


def _offer_closer_step(account: Account, verdict: Verdict) -> None:
    """The held-out loss finds the safer step, but adapters that people like are often trained past it."""
    if verdict.keep != "best" or not verdict.best_folder_step or verdict.file_agrees is False:
        return
    verdict.closer_step = offers.closer_step(account, verdict.best_folder_step)
    if verdict.closer_step:
        verdict.advice += (
            f" Step {verdict.best_folder_step:,} is the safer choice. Step {verdict.closer_step:,} is closer to your "
            f"{account.medium}, and its preview copies none of them, so try both."
        )


def _unfairness(account: Account) -> str:
    """Why the held-out items may be no test of new ones, if there is such a reason."""
    history = account.history
    seen = [item for item in account.held_out if history.uses.get(item.name) or item.name in account.trained_before]
    if seen:
        return (
            f" It had trained on {counted(len(seen), f'held-out {noun(account.medium)}')} before,"
            f" so this is no test of new {account.medium}."
        )
    if history.unknown_past:
        return (
            f" It may have trained on what is held out before this run, so this may be no test of new {account.medium}."
        )
    return ""


def _unsearched(account: Account, verdict: Verdict, latest: int) -> str:
    """What the check for copies left out. `latest` is the last step that it saw, or 0."""
    previewed = any(preview.step for preview in account.history.previews)
    if account.state != "done":
        return "" if latest or verdict.verdict == "unmeasured" else " The check for copies has not run yet."
    if not latest:
        cause = "the previews were too short, or not finite" if previewed else "no preview was made"
        return f" The check for copies did not run, because {cause}."
    if latest < account.step and not verdict.copies:
        return f" The check for copies did not run after step {latest:,}."
    return ""


def _unmeasured(account: Account) -> Verdict:
    done = account.state == "done"
    earlier = account.history.measurements
    keep: Folder | None = None
    headline = "It was not measured."
    if not account.held_out:
        keep = "adapter" if done else None
        finding = f"No {noun(account.medium)} was held out, so there is no fair test of what it learned."
        advice = (
            f"{'Now' if done else 'When it is done,'} compare " + action("adapter") + f" with the base model yourself."
            f" For a verdict with no more training, give {_FEWEST_TO_JUDGE} or more other {account.medium} to "
            + action("evaluate")
            + "."
        )
        if account.carries_on and done:
            advice = "Keep " + action("adapter") + ", and compare it yourself with the adapter that it began from."
    elif done:
        finding = f"Its error on the held-out {account.medium} was not a finite number."
        advice = "Keep neither folder, and train again with a lower " + setting("lr") + "."
    else:
        headline = "It has not been measured yet."
        finding = f"No trained step has been compared with {_start(account)} on the held-out {account.medium}."
        advice = "The verdict comes with the first such measurement."
    return Verdict(
        verdict="unmeasured",
        verdict_by_loss="unmeasured",
        headline=headline,
        finding=finding,
        advice=advice,
        keep=keep,
        base_loss=earlier[0].loss if earlier else None,
        file_agrees=False if account.reloaded else None,
    )


def _start(account: Account) -> str:
    """What the steps are compared with."""
    return "the starting adapter" if account.history.from_adapter else "the base model"


def _evidence(account: Account) -> Evidence:
    return Evidence(account.history.probes, {item.name: item.group for item in account.held_out})


def _worth_keeping(gain: Gain) -> bool:
    """Where too few items can prove nothing, the best guess stands."""
    return gain.real or (gain.likely and gain.items < ENOUGH_ITEMS)


def _by_loss(account: Account, found: Measured) -> Verdict:
    evidence = _evidence(account)
    gain = evidence.gain(found.base, found.trained)
    worth_keeping = _worth_keeping(gain)
    kind, headline, finding, advice = (_gained if worth_keeping else _not_gained)(account, found, evidence, gain)
    winner = min(found.base, found.best, key=lambda m: m.loss)
    count = len(account.held_out)
    one = f"held-out {noun(account.medium)}"
    held = counted(count, one) if count > 1 else one
    return Verdict(
        verdict=kind,
        verdict_by_loss=kind,
        headline=headline,
        finding=f"On the {held}, {finding}",
        advice=advice,
        keep="best" if worth_keeping else None,
        base_loss=found.base.loss,
        best_loss=winner.loss,
        best_step=winner.step,
        best_folder_step=found.best.step,
        last_loss=found.trained[-1].loss,
        gain=gain,
        file_agrees=found.file_agrees,
    )


def _gained(account: Account, found: Measured, evidence: Evidence, gain: Gain) -> Words:
    base = found.base
    best = found.best
    last = found.trained[-1]
    finding = _compared(account, best, gain)
    keep = "Keep " + action("best") + f" (step {best.step:,})"
    if last.loss - best.loss > min(_GIVEN_BACK * (base.loss - best.loss), _RISEN * best.loss):
        rise = evidence.gain(last, found.trained)
        last_is_offered = offers.closer_step(account, best.step) == last.step
        risen = f"{finding} By step {last.step:,} that error had risen again by {percent(last.loss / best.loss - 1)}."
        if rise.real or (gain.real and rise.least > 0):
            unproven = "" if gain.real else f" The gain itself could be chance, with so few {account.medium}."
            not_last = "" if last_is_offered else ", not " + action("adapter")
            next_time = f". Next time use more {account.medium}, a lower " + setting("lr")
            return (
                "overfit",
                f"It overfit: step {best.step:,} is better than the last.",
                risen + unproven,
                keep + not_last + next_time + f", or about {counted(best.step, 'step')}.",
            )
        if not gain.real:
            not_last = "" if last_is_offered else " rather than " + action("adapter")
            return _too_few(account, gain, risen, keep + not_last + ", and judge it yourself.")
    if not gain.real:
        return _too_few(account, gain, finding, keep + ", and judge it yourself.")
    if gain.share < _SLIGHT:
        sense = "hear" if account.medium == "songs" else "see"
        remark = (
            f"A gain this small may be hard to {sense}; for more, try more steps or a higher " + setting("lr") + "."
        )
    elif best.step >= 0.8 * last.step:
        remark = "A longer run may gain more."
    else:
        remark = f"Later steps added nothing, so more {account.medium} would help more than more steps."
    headline = "It learned a little." if gain.share < _SLIGHT else "It learned."
    return "learned", headline, finding, keep + ". " + remark if account.state == "done" else keep + "."


def _too_few(account: Account, gain: Gain, finding: str, advice: str) -> Words:
    doubt = "One can't speak for others." if gain.items == 1 else "With so few, that could be chance."
    direction = "better" if gain.share > 0 else "worse"
    headline = f"It measured {percent(gain.share)} {direction}, on too few {account.medium} to tell for sure."
    firmer = f" For a firmer verdict without training again, give other {account.medium} like these to "
    return "too_few_to_tell", headline, f"{finding} {doubt}", advice + firmer + action("evaluate") + "."


def _not_gained(account: Account, found: Measured, evidence: Evidence, gain: Gain) -> Words:
    base = found.base
    best = found.best
    last = found.trained[-1]
    start = _start(account)
    unproven = f"The best trained step, {best.step:,}, is no proven gain on {start}."
    worse = evidence.gain(last, [base])
    if worse.real or (worse.likely and gain.share <= FLOOR and gain.items < ENOUGH_ITEMS):
        finding = f"its error at step {last.step:,} is {percent(last.loss / base.loss - 1)} higher than {start}'s."
        if not worse.real:
            return _too_few(account, gain, finding, f"{unproven} Try a lower " + setting("lr") + ".")
        if fell(account.history.curve) and found.file_agrees is not False:
            return (
                "overfit",
                "It overfit from the start.",
                f"{finding} It improved only on the {account.medium} that it trained on.",
                f"{unproven} Try fewer steps, a lower " + setting("lr") + f", or more {account.medium} in one style.",
            )
        return "no_effect", "It did not help.", finding, f"{unproven} Try a lower " + setting("lr") + "."
    if abs(gain.share) <= FLOOR:
        finding = f"its error is the same as {start}'s, to within {percent(FLOOR)}."
        advice = "Try more steps or a higher " + setting("lr") + "."
    elif gain.items < ENOUGH_ITEMS:
        return _too_few(account, gain, _compared(account, best, gain), unproven)
    else:
        finding = f"{_compared(account, best, gain)} That could be chance."
        advice = "Try more steps, and a larger " + setting("holdout") + " for a sharper test."
    return "no_effect", "It had no measurable effect.", finding, f"{unproven} " + advice


def _without_best(account: Account, found: Measured, by_loss: Verdict) -> Verdict:
    """What the run learned stands, but the advice must be about the weights that are still there."""
    kept = found.kept
    step = found.best.step
    lost = f"The weights of step {step:,} were lost with the folder that held them."
    if kept is None:
        advice = f"{lost} That folder is written again at the next measurement."
        return by_loss.model_copy(update={"advice": advice, "keep": None, "best_folder_step": None})
    since = [m for m in found.trained if m.step > account.history.lost_through]
    gain = _evidence(account).gain(found.base, since)
    start = _start(account)
    if _worth_keeping(gain):
        advice = (
            "Keep "
            + action("best")
            + f" (step {kept.step:,}), whose error is {percent(gain.share)} lower than {start}'s."
        )
    else:
        advice = f"The best step that is left, {kept.step:,}, is no proven gain on {start}."
    if by_loss.keep:
        advice += f" To have step {step:,} again, repeat the run."
    keep = "best" if _worth_keeping(gain) else None
    return by_loss.model_copy(update={"advice": f"{lost} " + advice, "keep": keep, "best_folder_step": kept.step})


def _compared(account: Account, best: Measurement, gain: Gain) -> str:
    # A gain that is uneven can be sure although Student's interval is wide.
    telling = gain.margin is not None and not (gain.real and gain.margin > gain.share)
    margin = f", give or take {percent(gain.margin or 0)}" if telling else ""
    if gain.items == 1:
        tally = f"{gain.probes_better} of {gain.probes} tests"
    else:
        tally = f"{gain.items_better:,} of {gain.items:,} {account.medium}"
    change = f"{percent(gain.share)} {'lower' if gain.share > 0 else 'higher'}"
    return f"its error at step {best.step:,} is {change} than {_start(account)}'s{margin}. It is better on {tally}."


def _copying(account: Account, by_loss: Verdict) -> Verdict:
    copies = sorted(account.history.copies, key=lambda copy: (-copy.step, -copy.similarity))
    copy = copies[0]
    since = copies[-1].step
    kind = noun(account.medium)
    where = "" if copy.seconds is None else f" at {clock(copy.seconds)}"
    finding = f"The preview at step {copy.step:,} repeats {copy.item}{where} ({copy.similarity:.0%} alike)."
    others = len({other.item for other in copies}) - 1
    if others:
        finding += f" Previews repeat {counted(others, f'other {kind}')} too."
    step = by_loss.best_folder_step or 0
    # Copying began somewhere between two previews, so only a clean preview at or after a step clears it.
    cleared = by_loss.keep == "best" and any(step <= p.step < since for p in account.history.previews)
    retry = f"more {account.medium}, or fewer than {counted(since, 'step')}"
    if cleared:
        advice = (
            "Keep "
            + action("best")
            + f" (step {step:,}), from before the copying, not "
            + action("adapter")
            + f". Next time use {retry}."
        )
    elif by_loss.keep == "best" and step < since:
        advice = (
            "Expect copies from "
            + action("adapter")
            + f". Step {step:,} is earlier but had no preview, so check "
            + action("best")
            + " with"
            " " + action("sample") + f" before you keep it. Next time use {retry}."
        )
    else:
        folders = action("best") + " and " + action("adapter") if step >= since else action("adapter")
        advice = (
            "Expect copies from " + folders + f", so check what you publish. For new work, train again with {retry}."
        )
    words = {"verdict": "copies", "headline": f"It copies a training {kind}.", "finding": finding, "advice": advice}
    return by_loss.model_copy(update={**words, "keep": "best" if cleared else None, "copies": copies})
