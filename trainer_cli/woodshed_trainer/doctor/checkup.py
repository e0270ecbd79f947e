"""`woodshed doctor --model`: a run in small, on one made-up item, with a check at each stage."""

import gc
import math
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import torch

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.events import Phase
from woodshed_schemas.protocol.requests import Check, CheckupRequest, ModelCheckup
from woodshed_schemas.settings import FAMILIES, validated

from ..families import family_named
from ..runtime import hardware
from ..runtime.watch import Watch, now
from ..runtime.wire import describe
from .checks import Checks, Outcome, Skip

Kind = Literal["mechanical", "quality"]

_ROUNDING_LIMIT = 0.5  # of the tuned pass's error; a healthy ACE-Step turbo in bf16 is reported 0.22 from fp32


_CHECKS: dict[str, tuple[Kind, Callable[[Checks], Outcome]]] = {
    "Files": ("mechanical", Checks.files),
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
    hooks = family_named(request.family).doctor
    given = request.model_dump(exclude={"folder"}) | {
        "data": folder / "data",
        "cache": folder / "cache",
        "out": folder / "run",
    }
    settings = validated(FAMILIES[request.family], {**given, **hooks.settings, "batch_size": 1, "preview_every": 0})
    settings.data.mkdir()
    hooks.write_item(settings.data)
    return Checks(settings, folder, watch)


def run_checks(request: CheckupRequest, folder: Path, watch: Watch) -> Iterator[ModelCheckup]:
    """Yields the answer before each check, and once more with its verdict."""
    checks = prepare(request, folder, watch)
    device = checks.hardware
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
        answer.precision = checks.hardware.precision
        answer.clip = checks.clip
        answer.seconds_per_clip = checks.seconds_per_clip
        answer.peak_memory_bytes = device.peak_memory()
        hardware.release_memory()
    if answer.precision != "fp32" and _failed(answer.checks) and not _looks_random(answer.checks):
        yield answer
        del checks  # The two models may not fit together.
        gc.collect()
        hardware.release_memory()
        _repeat_in_fp32(answer, request, folder / "fp32", watch)
    answer.verdict = _verdict(answer)
    yield answer


def _failed(checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if check.status == "failed"]


def _repeat_in_fp32(answer: ModelCheckup, request: CheckupRequest, folder: Path, watch: Watch) -> None:
    """Tell rounding from a fault of the code or the weights, for each check that failed."""
    failed = {check.name: check for check in _failed(answer.checks)}
    needed = {"Files", "Loading", *failed}
    if "Export" in failed:
        needed.add("Steps")
    names = [name for name in _CHECKS if name in needed]
    folder.mkdir()
    checks = prepare(request.model_copy(update={"precision": "fp32"}), folder, watch)
    for done, name in enumerate(names):
        watch.emit(Phase(phase="check", done=done, total=len(names), detail=f"{name}, again in fp32"))
        watch.check()
        again = _run(name, checks)
        if name in failed:
            _weigh(failed[name], again, answer.precision)


def _weigh(check: Check, again: Check, precision_name: str) -> None:
    check.seconds += again.seconds
    check.figures |= {f"fp32_{name}": value for name, value in again.figures.items()}
    if again.status in ("skipped", "error"):
        check.text += f"; it could not be repeated in fp32 ({again.text})"
    else:
        check.passes_in_fp32 = again.status != "failed"
        check.text += f"; in fp32, {again.text}"
    error = check.figures.get("error")
    within_rounding = check.name == "Tuned pass" and error is not None and error <= _ROUNDING_LIMIT
    if within_rounding and again.status != "failed":
        check.status = "warning"
        check.text += f"; rounding to {precision_name} can make such a difference"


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
        check = Check(name=name, kind=kind, status="ok", text=outcome.text, figures=figures)
        if not outcome.passed:
            check.status = "failed"
        elif outcome.doubtful:
            check.status = "warning"
    check.seconds = now() - began
    check.peak_memory_bytes = checks.hardware.peak_memory()
    return check


def _cause(error: Exception) -> str:
    """What nobody foresaw also says where it arose, since a short command keeps no log."""
    message = describe(error).message
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return message if isinstance(error, WoodshedError) else f"{message} ({Path(frame.filename).name}:{frame.lineno})"


def _looks_random(checks: Sequence[Check]) -> bool:
    if any(check.kind == "mechanical" for check in _failed(checks)):
        return False
    return all(check.status in ("failed", "skipped") for check in checks if check.kind == "quality")


def _verdict(answer: ModelCheckup) -> str:
    checks = answer.checks
    bad = [check for check in checks if check.status in ("failed", "error")]
    doubts = ", ".join(check.name for check in checks if check.status == "warning")
    if doubts and not bad:
        return f"No check failed: this model trains on this machine. A healthy one can give these warnings ({doubts})."
    if not bad:
        return "Every check passed: this model trains on this machine."
    names = ", ".join(check.name for check in bad)
    if all(check.passes_in_fp32 for check in bad):
        return f"This model goes wrong here in {answer.precision} ({names}), but not in fp32. Train it in fp32."
    if any(check.kind == "mechanical" or check.status == "error" for check in bad):
        return f"Training this model here would go wrong ({names}). Mend the first of those, or report it with --json."
    if _looks_random(checks):
        return (
            "The mechanical checks passed and the checks of quality failed, which is what random weights do. "
            "If these weights are trained, download them again; if that changes nothing, report it with --json."
        )
    return (
        f"The mechanical checks passed, but not every check of quality ({names}): the weights are random, "
        "barely trained, damaged or misread. Download them again; if that changes nothing, report it with --json."
    )
