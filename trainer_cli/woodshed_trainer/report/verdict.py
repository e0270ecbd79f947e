"""What the run achieved, which folder to keep and what to try next, in plain words."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from ..history import Account, Copy, Measurement
from .gain import Evidence, Gain, fell
from .words import clock, counted, percent

Kind = Literal["learned", "no_effect", "overfit", "copies", "unmeasured"]
Folder = Literal["best", "adapter"]
_SLIGHT = 0.01  # a gain below this is called small
_GIVEN_BACK = 0.25  # the part of the best gain that the last step must have lost, to count as overfit


class Verdict(BaseModel):
    verdict: Kind
    headline: str
    finding: str
    advice: str
    keep: Folder | None  # None if neither is worth keeping, or nothing is there yet
    base_loss: float | None = None
    best_loss: float | None = None
    best_step: int | None = None  # 0 if nothing beat the base
    best_folder_step: int | None = None  # the best trained step, which best/ holds even then
    last_loss: float | None = None
    gain: Gain | None = None
    file_agrees: bool | None = None  # the closing check; None until it has run
    copies: list[Copy] = []

    @property
    def message(self) -> str:
        return f"{self.headline} {self.finding} {self.advice}"


@dataclass(frozen=True)
class Measured:
    """The held-out measurements that a verdict rests on."""

    base: Measurement
    trained: list[Measurement]  # only the file's, if the file is not what was trained
    best: Measurement
    file_agrees: bool | None


def usable(account: Account) -> list[Measurement]:
    """The whole and finite measurements, one per step, in order."""
    history = account.history
    by_step = {m.step: m for m in history.measurements if m.losses and len(m.losses) == len(history.probes)}
    return [by_step[step] for step in sorted(by_step) if math.isfinite(by_step[step].loss)]


def measured(account: Account) -> Measured | None:
    """None without a measurement of the base and of a trained step."""
    found = usable(account)
    if len(found) < 2 or found[0].step != 0:
        return None
    base, *trained = found
    best, file = min(trained, key=lambda m: m.loss), account.reloaded
    if file is None:
        return Measured(base, trained, best, None)
    if _same(file, next((m for m in trained if m.step == file.step), best), base, account.precision):
        return Measured(base, trained, best, True)
    return Measured(base, [file], file, False) if math.isfinite(file.loss) else None


def _same(file: Measurement, memory: Measurement, base: Measurement, precision: str) -> bool:
    """Equal but for weights rounded to float16, which moves a loss by a sliver of itself and of the effect."""
    effect = np.abs(np.subtract(base.losses, memory.losses)).mean()
    rounding = (2e-3 if "16" in precision else 2e-4) * memory.loss
    return bool(np.abs(np.subtract(file.losses, memory.losses)).mean() <= 0.05 * effect + rounding)


def judge(account: Account) -> Verdict:
    found = measured(account)
    verdict = _unmeasured(account) if found is None else _by_loss(account, found)
    if copies := _learned_copies(account.history.copies):
        verdict = _copying(account, verdict, copies)
    if verdict.file_agrees is False:
        verdict.finding += (
            " The file in best/ does not behave like the model that was trained, so this verdict is the file's;"
            " please report that as a bug."
        )
    return verdict


def _noun(account: Account) -> str:
    return account.medium.removesuffix("s")


def _unmeasured(account: Account) -> Verdict:
    found = usable(account)
    done = account.state == "done"
    verdict = Verdict(
        verdict="unmeasured",
        headline="It was not measured.",
        finding=f"No {_noun(account)} was held out, so there is no fair test of what it learned.",
        advice=f"The last step {'is' if done else 'will be'} in adapter/; compare it with the base model yourself."
        f" For a verdict, train with five or more {account.medium}, or with --holdout 1.",
        keep="adapter" if done else None,
        base_loss=found[0].loss if found and found[0].step == 0 else None,
    )
    if any(not math.isfinite(m.loss) for m in (*account.history.measurements, account.reloaded) if m and m.losses):
        verdict.finding = f"The model's error on the held-out {account.medium} was not a finite number."
        verdict.advice, verdict.keep = "Don't rely on this run; train again with a lower --lr.", None
        verdict.file_agrees = False if len(found) > 1 and account.reloaded else None
    elif account.held_out:
        verdict.headline = "It has not been measured yet."
        verdict.finding = f"No trained step has been compared with the base model on the held-out {account.medium}."
        verdict.advice = "The verdict comes with the first such measurement."
    return verdict


def _by_loss(account: Account, found: Measured) -> Verdict:
    base, best, last = found.base, found.best, found.trained[-1]
    evidence = Evidence(account.history.probes, {item.name: item.group for item in account.held_out})
    gain = evidence.gain([base], found.trained)
    winner = best if best.loss < base.loss else base
    held = f"the {counted(len(account.held_out), _noun(account))} it never trained on"
    more = f"more {account.medium}"
    improving = fell(account.history.curve)
    kind: Kind
    keep: Folder | None = "best"
    if gain.real and winner is best:
        finding = (
            f"On {held}, its error at step {best.step:,} is {percent(gain.share)} lower than the base model's"
            f" ({_certainty(account, gain)})."
        )
        lost = last.loss - best.loss > _GIVEN_BACK * (base.loss - best.loss)
        if lost and evidence.gain([last], found.trained).real:
            kind, headline = "overfit", f"It overfit: step {best.step:,} is better than the last."
            finding += f" By step {last.step:,} that error had risen again by {percent(last.loss / best.loss - 1)}."
            advice = (
                f"Keep best/ (step {best.step:,}), not adapter/. Next time use {more}, a lower --lr,"
                f" or about {counted(best.step, 'step')}."
            )
        else:
            kind, headline = "learned", "It learned."
            advice = f"Keep best/ (step {best.step:,})."
            if gain.share < _SLIGHT:
                headline = "It learned a little."
                sense = "hear" if account.medium == "songs" else "see"
                advice += f" A gain this small may be hard to {sense}; for more, try more steps or a higher --lr."
            elif best is last:
                advice += " The last measurement was the best, so a longer run may gain more."
            else:
                advice += f" Later steps added nothing, so {more} would help more than more steps."
    else:
        keep = None
        unproven = f"best/ holds the best trained step ({best.step:,}), but it is no proven gain on the base model."
        if evidence.gain([last], [base]).real:
            finding = (
                f"On {held}, its error at step {last.step:,} is {percent(last.loss / max(base.loss, 1e-30) - 1)}"
                " higher than the base model's."
            )
            if improving and found.file_agrees is not False:
                kind, headline = "overfit", "It overfit from the start."
                finding += f" It improved only on the {account.medium} that it trained on."
                advice = f"{unproven} Try fewer steps, a lower --lr, or {more} in one style."
            else:
                kind, headline = "no_effect", "It did not help."
                advice = f"{unproven} Try a lower --lr."
        else:
            kind, headline = "no_effect", "It had no measurable effect."
            change = "lower" if gain.share > 0 else "higher"
            finding = f"On {held}, its error is the same as the base model's, to within 0.01%."
            advice = f"{unproven} Try more steps or a higher --lr."
            if abs(gain.share) >= 1e-4:
                finding = (
                    f"On {held}, its error is {percent(gain.share)} {change} than the base model's"
                    f" ({_certainty(account, gain)}), which could be chance."
                )
                advice = f"{unproven} Try more steps, and a larger --holdout for a sharper test."
    return Verdict(
        verdict=kind,
        headline=headline,
        finding=finding,
        advice=advice,
        keep=keep,
        base_loss=base.loss,
        best_loss=winner.loss,
        best_step=winner.step,
        best_folder_step=best.step,
        last_loss=last.loss,
        gain=gain,
        file_agrees=found.file_agrees,
    )


def _certainty(account: Account, gain: Gain) -> str:
    if gain.margin is None:
        return "from a single test"
    unit = _noun(account) if gain.unit == "item" else "test"
    words = f"give or take {percent(gain.margin)}; better in {gain.better:,} of {counted(gain.units, unit)}"
    return words if gain.unit == "item" else f"{words}; too few {account.medium} to speak for others"


def _learned_copies(copies: list[Copy]) -> list[Copy]:
    """Latest and closest first. What the base model already repeats is not this run's doing."""
    inborn = {(copy.preview, copy.item) for copy in copies if copy.step == 0}
    learned = [copy for copy in copies if (copy.preview, copy.item) not in inborn]
    return sorted(learned, key=lambda copy: (-copy.step, -copy.similarity))


def _copying(account: Account, by_loss: Verdict, copies: list[Copy]) -> Verdict:
    copy, since = copies[0], copies[-1].step
    where = "" if copy.seconds is None else f" at {clock(copy.seconds)}"
    finding = f"The preview at step {copy.step:,} repeats {copy.item}{where} ({copy.similarity:.0%} alike)."
    if others := len({other.item for other in copies}) - 1:
        finding += f" Previews repeat {counted(others, f'other {_noun(account)}')} too."
    step = by_loss.best_folder_step or 0
    # Copying began somewhere between two previews, so only a clean preview at or after a step clears it.
    cleared = by_loss.keep == "best" and any(step <= p.step < since for p in account.history.previews)
    retry = f"more {account.medium}, or fewer than {counted(since, 'step')}"
    if cleared:
        advice = f"Keep best/ (step {step:,}), from before the copying, not adapter/. Next time use {retry}."
    else:
        folders = "best/ and adapter/" if step else "adapter/"
        advice = f"Expect copies from {folders}, so check what you publish. For new work, train again with {retry}."
    headline = f"It copies a training {_noun(account)}."
    words = {"headline": headline, "finding": finding, "advice": advice}
    return by_loss.model_copy(
        update={"verdict": "copies", "keep": "best" if cleared else None, "copies": copies} | words
    )
