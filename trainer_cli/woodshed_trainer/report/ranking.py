"""Which of several adapters is best on the same probes, and whether that is more than luck."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from woodshed_schemas.messages import counted, joined, listed
from woodshed_schemas.protocol.evaluation import Evaluated, Evaluation
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.protocol.report import FLOOR, Gain
from woodshed_schemas.runs.entrants import Entrant

from ..state.history import Measurement, Probe
from .gain import Evidence
from .words import noun, percent


@dataclass(frozen=True)
class Scored:
    entrant: Entrant
    measurement: Measurement
    trained_on: list[str]
    past_known: bool

    @property
    def loss(self) -> float:
        """One that is not finite ranks last."""
        return self.measurement.loss if math.isfinite(self.measurement.loss) else math.inf


@dataclass(frozen=True)
class Contest:
    model: str
    medium: str
    measured_on: Sequence[Item]
    left_out: Sequence[Item]
    probes: Sequence[Probe]
    base: Measurement
    scores: Sequence[Scored]


def ranked(contest: Contest) -> Evaluation:
    evidence = Evidence(contest.probes, {item.name: item.group for item in contest.measured_on})
    best = min(contest.scores, key=lambda score: score.loss)
    adapters = [_evaluated(score, best, contest, evidence) for score in contest.scores]
    sentences = [*_findings(adapters, contest), *_fairness(adapters, contest)]
    return Evaluation(
        model=contest.model,
        base_loss=contest.base.loss,
        adapters=adapters,
        measured_on=[item.name for item in contest.measured_on],
        left_out=[item.name for item in contest.left_out],
        message=joined("\n", sentences),
    )


def _lead(best: Scored, other: Scored, evidence: Evidence) -> Gain:
    """Either of the two might have come out ahead, so luck has two ways to do this well."""
    gain = evidence.gain(other.measurement, [best.measurement])
    return gain.model_copy(update={"chance": min(1, 2 * gain.chance)})


def _evaluated(score: Scored, best: Scored, contest: Contest, evidence: Evidence) -> Evaluated:
    finite = math.isfinite(score.loss)
    over_base = evidence.gain(contest.base, [score.measurement]) if finite else None
    lead = _lead(best, score, evidence) if finite and score is not best else None
    return Evaluated(
        path=str(score.entrant.given),
        name=score.entrant.name,
        step=score.entrant.step,
        loss=score.loss if finite else None,
        gain=1 - score.loss / contest.base.loss if finite else None,
        rank=1 + sum(other.loss < score.loss for other in contest.scores),
        trained_on=score.trained_on,
        past_known=score.past_known,
        beats_base=bool(over_base and over_base.real),
        behind_best=lead.real if lead else score.loss > best.loss,
        over_base=over_base,
        best_over_it=lead,
    )


def _findings(adapters: Sequence[Evaluated], contest: Contest) -> list[str]:
    best, *others = sorted(adapters, key=lambda adapter: adapter.rank)
    where = f"On {counted(len(contest.measured_on), noun(contest.medium))}"
    if best.gain is None or best.gain <= FLOOR:
        return [f"{where}, no adapter does better than the base model."]
    luck = "which is more than luck" if best.beats_base else "which could be luck"
    lowest = " the lowest error," if others else " an error"
    found = [f"{where}, {best.name} has{lowest} {percent(best.gain)} below the base model's, {luck}."]
    beaten = [other.name for other in others if other.behind_best]
    close = [other.name for other in others if not other.behind_best]
    if beaten:
        found.append(f"Its lead over {listed(beaten)} is more than luck.")
    if close:
        found.append(f"It can't be told apart from {listed(close)}.")
    if len(contest.measured_on) < 3:
        found.append(f"It usually takes three or more {contest.medium} to rule luck out.")
    return found


def _fairness(adapters: Sequence[Evaluated], contest: Contest) -> list[str]:
    found = []
    if contest.left_out:
        names = listed([item.name for item in contest.left_out])
        found.append(f"Left out of the ranking, because an adapter trained on them: {names}.")
    elif any(adapter.trained_on for adapter in adapters):
        found.append(
            f"Every {noun(contest.medium)} here was trained on by one of them, so this ranking rewards memory; "
            f"give other {contest.medium} for a fair one."
        )
        found += [f"{one.name} trained on {listed(one.trained_on)}." for one in adapters if one.trained_on]
    unknown = [adapter.name for adapter in adapters if not adapter.past_known]
    if unknown:
        found.append(f"It is not known what these trained on, since they lie in no run: {listed(unknown)}.")
    return found
