"""`woodshed doctor --model`: a run in small, on one made-up item, with a check at each stage."""

import math
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import torch

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.events import Phase
from woodshed_schemas.requests import Check, CheckupRequest, ModelCheckup
from woodshed_schemas.settings import FAMILIES, validated

from ..data.scan import usable
from ..families import family_class
from ..families.doctor_hooks import hooks_class
from ..modeling.rates import in_int8
from ..runtime import hardware
from ..runtime.watch import Watch, now
from ..runtime.wire import describe
from . import precision
from .doctor_checks import Checks, Outcome, Skip

Kind = Literal["mechanical", "quality"]


def _files(checks: Checks) -> Outcome:
    """auto chooses as it would for a run. That takes the model's configs, so it is part of this check."""
    family = checks.family
    arithmetic = precision.choose(family.settings, [checks.item], family.watch)
    family.hardware = precision.family_in(arithmetic, family.settings, family.watch).hardware
    return checks.files()


_CHECKS: dict[str, tuple[Kind, Callable[[Checks], Outcome]]] = {
    "Files": ("mechanical", _files),
    "VAE": ("quality", Checks.vae),
    "Loading": ("mechanical", Checks.loading),
    "Base loss": ("quality", Checks.base_loss),
    "Sign": ("quality", Checks.sign),
    "Timestep": ("quality", Checks.timestep),
    "Tuned pass": ("mechanical", Checks.tuned_pass),
    "Steps": ("mechanical", Checks.steps),
    "Export": ("mechanical", Checks.export),
}


def prepare(request: CheckupRequest, folder: Path, watch: Watch) -> Checks:
    """Nothing is written outside `folder`, but for the model's download."""
    hardware.tune_process()
    device = hardware.choose(request.device, request.precision)
    if request.precision == "int8":
        device = in_int8(device)
    hooks = hooks_class(request.family)
    given = request.model_dump(exclude={"folder"}) | {"data": folder / "data", "cache": folder / "cache"}
    settings = validated(FAMILIES[request.family], {**given, **hooks.settings, "batch_size": 1, "preview_every": 0})
    settings.data.mkdir()
    hooks.write_item(settings.data)
    (item,) = usable(settings, Watch()).items  # silent, since its advice would be about the made-up item
    return Checks(hooks(family_class(request.family)(settings, device, watch)), item, folder)


def run_checks(request: CheckupRequest, folder: Path, watch: Watch) -> Iterator[ModelCheckup]:
    """Yields the answer before each check, and once more with its verdict."""
    checks = prepare(request, folder, watch)
    device = checks.family.hardware
    answer = ModelCheckup(
        model=request.model,
        family=request.family,
        device=str(device.device),
        precision=device.precision,
        threads=torch.get_num_threads(),
    )
    for done, name in enumerate(_CHECKS):
        yield answer
        # With no time left, since one check says nothing about how long the next will take.
        watch.emit(Phase(phase="check", done=done, total=len(_CHECKS), detail=name))
        watch.check()
        answer.checks.append(_run(name, checks))
        answer.precision = checks.family.hardware.precision
        answer.clip = checks.clip
        answer.seconds_per_clip = checks.seconds_per_clip
        answer.peak_memory_bytes = device.peak_memory()
        hardware.release_memory()
    answer.verdict = _verdict(answer.checks)
    yield answer


def _run(name: str, checks: Checks) -> Check:
    kind, method = _CHECKS[name]
    began = now()
    try:
        outcome = method(checks)
    except Skip as reason:
        check = Check(name=name, kind=kind, status="skipped", text=str(reason))
    except Exception as error:  # whatever it was, it is this check's finding, and the others may still run
        check = Check(name=name, kind=kind, status="error", text=_cause(error))
    else:
        figures = {key: value if math.isfinite(value) else None for key, value in outcome.figures.items()}
        check = Check(
            name=name, kind=kind, status="ok" if outcome.passed else "failed", text=outcome.text, figures=figures
        )
    check.seconds = now() - began
    check.peak_memory_bytes = checks.family.hardware.peak_memory()
    return check


def _cause(error: Exception) -> str:
    """What nobody foresaw also says where it arose, since a short command keeps no log."""
    message = describe(error).message
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return message if isinstance(error, WoodshedError) else f"{message} ({Path(frame.filename).name}:{frame.lineno})"


def _verdict(checks: Sequence[Check]) -> str:
    bad = [check for check in checks if check.status in ("failed", "error")]
    if not bad:
        return "Every check passed: this model trains on this machine."
    names = ", ".join(check.name for check in bad)
    if any(check.kind == "mechanical" or check.status == "error" for check in bad):
        return f"Training this model here would go wrong ({names}). Mend the first of those, or report it with --json."
    if all(check.status != "ok" for check in checks if check.kind == "quality"):
        return (
            "The mechanical checks passed and the checks of quality failed, which is what random weights do. "
            "If these weights are trained, download them again; if that changes nothing, report it with --json."
        )
    return (
        f"The mechanical checks passed, but not every check of quality ({names}): the weights are random, "
        "barely trained, damaged or misread. Download them again; if that changes nothing, report it with --json."
    )
