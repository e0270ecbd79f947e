"""Choosing by ear, as Python calls: a run's kept steps, and playing, comparing and exporting them.

Setting `cancel`, from any thread, ends a call with CommandStopped.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from woodshed_schemas.protocol.requests import Comparison, KeptStep, Target, Written
from woodshed_schemas.runs import kept_steps as steps
from woodshed_schemas.runs.blending import resolve_blend
from woodshed_schemas.runs.early_refusals import refuse_early
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.listening import resolve_compare, resolve_export
from woodshed_schemas.runs.resolve import resolve_sample

from .commands import OnEvent, ask, hub_lister, with_hub_adapters
from .keywords import CompareKeywords, Place, SampleKeywords
from .options import Cancel


def kept_steps(run: Place | RunFolder) -> list[KeptStep]:
    """The steps that `sample`, `export` and `compare` can have, rising. The run may be going, stopped or done."""
    folder = run if isinstance(run, RunFolder) else RunFolder(Path(os.path.abspath(os.path.expanduser(run))))
    folder.read_settings()
    return steps.kept_steps(folder)


def sample(
    *, python: Place | None = None, on_event: OnEvent = None, cancel: Cancel = None, **request: Unpack[SampleKeywords]
) -> Written:
    """Write audio or a picture to `out`. The keywords are SampleRequest's fields."""
    values = sample_values(request, python, on_event, cancel)
    return ask("sample", values, Written, python=python, on_event=on_event, cancel=cancel)


def sample_values(
    request: Mapping[str, Any], python: Place | None, on_event: OnEvent, cancel: Cancel
) -> dict[str, Any]:
    """What a trainer is asked, once all that needs no trainer has been refused."""
    local = with_hub_adapters(request, python, on_event, cancel)
    resolved = resolve_sample(local, hub_lister(python, cancel))
    refuse_early(resolved)
    return resolved.model_dump(exclude_unset=True)


def export(
    run: Place,
    *,
    target: Target,
    out: Place,
    step: int | None = None,
    compact: bool = False,
    model: Place | None = None,
    python: Place | None = None,
    on_event: OnEvent = None,
    cancel: Cancel = None,
) -> Written:
    """Write anyone's adapter for the program `target`. A run means its `step`, or the one that its verdict keeps."""
    values = {"run": run, "target": target, "out": out, "step": step, "compact": compact, "model": model}
    request, _ = resolve_export(with_hub_adapters(values, python, on_event, cancel), hub_lister(python, cancel))
    return ask("export", request.model_dump(), Written, python=python, on_event=on_event, cancel=cancel)


def blend(
    adapters: Sequence[Place],
    *,
    out: Place,
    strengths: Sequence[float] | None = None,
    model: Place | None = None,
    python: Place | None = None,
    on_event: OnEvent = None,
    cancel: Cancel = None,
) -> Written:
    """Write into the new folder `out` one LoRA that is the exact sum of `adapters`, each at its strength."""
    values = {"adapters": adapters, "strengths": strengths, "out": out, "model": model}
    asked = resolve_blend(with_hub_adapters(values, python, on_event, cancel), hub_lister(python, cancel))
    return ask("blend", asked.request.model_dump(), Written, python=python, on_event=on_event, cancel=cancel)


def compare(
    run: Place | Sequence[Place],
    *,
    out: Place,
    python: Place | None = None,
    on_event: OnEvent = None,
    cancel: Cancel = None,
    **request: Unpack[CompareKeywords],
) -> Comparison:
    """Render a run's steps, or several runs and adapters, beside their base, into the new folder `out`.

    The keywords are CompareRequest's fields. If any clip can't be made, this raises WoodshedError, and `out` holds
    the rest.
    """
    values = with_hub_adapters({**request, "run": run, "out": out}, python, on_event, cancel)
    asked = resolve_compare(values, hub_lister(python, cancel))
    comparison = ask(
        "compare",
        asked.request.model_dump(exclude_unset=True),
        Comparison,
        python=python,
        on_event=on_event,
        cancel=cancel,
    )
    comparison.raise_if_incomplete()
    return comparison
