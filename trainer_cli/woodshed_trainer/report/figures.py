"""The content of report.json: the verdict and every figure that the page shows."""

import json
import math
from collections.abc import Callable

from pydantic import BaseModel

from woodshed_schemas.events import Summary
from woodshed_schemas.runs.folder import State

from ..state.history import BUCKETS, Account, Probe
from .gain import by_part
from .verdict import Verdict, measured


class Change(BaseModel):
    """Held-out loss of the base model and of best/."""

    base_loss: float
    best_loss: float

    @property
    def gain(self) -> float:
        return 1 - self.best_loss / self.base_loss if self.base_loss else 0.0


class Bucket(BaseModel):
    """Mean training error over the whole run, between two noise levels."""

    low: float
    high: float
    loss: float
    draws: int


class Report(BaseModel):
    verdict: Verdict
    state: State
    model: str
    family: str
    step: int
    total_steps: int
    needed_less: bool  # than the hours given
    precision: str
    summary: Summary
    reloaded_loss: float | None
    held_out_loss: list[tuple[int, float]]
    training_loss: list[tuple[int, float]]
    held_out_by_level: dict[str, Change]
    held_out_by_part: dict[str, Change]  # of a plan
    held_out_by_item: dict[str, Change]
    training_by_level: list[Bucket]
    warnings: list[str]

    def as_json(self) -> str:
        """Strict and ASCII, with the verdict's fields at the top level."""
        fields = self.model_dump()
        whole = {**fields.pop("verdict"), "message": self.verdict.message, **fields}
        return json.dumps(json.loads(json.dumps(whole), parse_constant=lambda _: None), indent=1) + "\n"


def figures(account: Account, verdict: Verdict) -> Report:
    history = account.history
    found = measured(account)
    noisy = account.objective == "denoising"

    def changes(key: Callable[[Probe], str]) -> dict[str, Change]:
        parts = by_part(history.probes, key, found.base, found.kept or found.best) if found else {}
        return {name: Change(base_loss=before, best_loss=after) for name, (before, after) in parts.items()}

    return Report(
        verdict=verdict,
        state=account.state,
        model=account.model,
        family=account.family,
        step=account.step,
        total_steps=account.total_steps,
        needed_less=bool(account.needed_less),
        precision=account.precision,
        summary=account.summary,
        reloaded_loss=account.reloaded.loss if account.reloaded else None,
        held_out_loss=[(m.step, m.loss) for m in history.measurements],
        training_loss=[point for point in history.curve if math.isfinite(point[1])],
        held_out_by_level=changes(lambda probe: f"{probe.level:g}") if noisy else {},
        held_out_by_part=changes(lambda probe: probe.part),
        held_out_by_item=changes(lambda probe: probe.item),
        training_by_level=[
            Bucket(low=index / BUCKETS, high=(index + 1) / BUCKETS, loss=total / count, draws=count)
            for index, (total, count) in enumerate(zip(history.bucket_sums, history.bucket_counts, strict=True))
            if noisy and count and math.isfinite(total)
        ],
        warnings=account.warnings,
    )
