"""The content of report.json: the verdict and every figure that the page shows."""

import math
from collections.abc import Callable

from woodshed_schemas.protocol.report import Bucket, Change, Report, Verdict

from ..state.history import BUCKETS, Account, Probe
from .gain import by_part
from .verdict import measured


def figures(account: Account, verdict: Verdict) -> Report:
    history = account.history
    found = measured(account)
    noisy = account.method.noisy

    def changes(key: Callable[[Probe], str]) -> dict[str, Change]:
        parts = by_part(history.probes, key, found.base, found.kept or found.best) if found else {}
        return {name: Change(base_loss=before, best_loss=after) for name, (before, after) in parts.items()}

    return Report(
        **vars(verdict),
        message=verdict.message,
        state=account.state,
        model=account.model,
        family=account.family,
        step=account.step,
        total_steps=account.total_steps,
        needed_less=bool(account.needed_less),
        precision=account.precision,
        recipe=account.recipe,
        summary=account.summary,
        reloaded_loss=account.reloaded.loss if account.reloaded else None,
        held_out_loss=[(m.step, m.loss) for m in history.measurements],
        training_loss=[point for point in history.curve if math.isfinite(point[1])],
        held_out_by_level=changes(lambda probe: f"{probe.timestep:g}") if noisy else {},
        held_out_by_part=changes(lambda probe: probe.part),
        held_out_by_item=changes(lambda probe: probe.item),
        training_by_level=[
            Bucket(low=index / BUCKETS, high=(index + 1) / BUCKETS, loss=total / count, draws=count)
            for index, (total, count) in enumerate(zip(history.bucket_sums, history.bucket_counts, strict=True))
            if noisy and count and math.isfinite(total)
        ],
        warnings=account.warnings,
    )
