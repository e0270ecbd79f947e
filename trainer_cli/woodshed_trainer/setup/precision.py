"""Choosing a run's arithmetic. It is chosen once and stored, so that a resume computes as the run began."""

from collections.abc import Callable
from dataclasses import replace

from woodshed_schemas.messages import setting
from woodshed_schemas.settings import Settings

from ..families.costs import Narrowest
from ..modeling import rates
from ..runtime import hardware
from ..runtime.hardware import FLOATS, Hardware
from ..runtime.watch import Watch
from ..state.checkpoints import Dtypes


def choose(settings: Settings, narrowest: Callable[[], Narrowest], watch: Watch) -> Dtypes:
    """It needs no weights. int8 is still to be checked on them, by `quantising.quantise`."""
    may_measure = "unmeasured precision" not in settings.kept_rules
    chosen = hardware.choose(settings.device, settings.precision)
    reason = "" if settings.precision == "auto" else "as asked"
    measures = may_measure and chosen.device.type == "cpu"
    if settings.precision == "int8":
        chosen = rates.in_int8(chosen)
    elif settings.precision == "auto" and measures:
        chosen, reason = _fastest(narrowest(), settings)
    elif settings.precision in ("auto", "mixed") and not may_measure:
        chosen = _as_first_released(chosen)
    elif settings.precision == "bf16" and chosen.device.type == "cpu" and rates.speedups().bf16 < 1:
        watch.warn(
            "This CPU is slower in bf16 than in fp32, perhaps many times over; use "
            + setting("precision", "auto")
            + "."
        )
    return Dtypes(
        device=chosen.device.type,
        floats=chosen.float_precision,
        encoding=chosen.without_fp16().float_precision if measures else "fp32",
        int8=chosen.int8,
        compiled=chosen.int8_products and narrowest() == "int8" and rates.kernel_is_faster(),
        reason=reason,
    )


def _as_first_released(chosen: Hardware) -> Hardware:
    return Hardware(chosen.device, FLOATS["fp32"]) if chosen.device.type == "mps" else chosen.without_fp16()


def widened(dtypes: Dtypes) -> Dtypes:
    return dtypes.model_copy(update={"floats": "fp32", "reason": "since the model overflows fp16"})


def may_store_in_int8(dtypes: Dtypes, settings: Settings) -> bool:
    """Whether a GPU that is too small for the frozen weights is free to round them."""
    unchosen = settings.precision == "auto" and "unmeasured precision" not in settings.kept_rules
    return unchosen and dtypes.device != "cpu" and settings.strategy != "fsdp"


def stored_in_int8(dtypes: Dtypes) -> Dtypes:
    return dtypes.model_copy(update={"int8": True, "reason": "since it would not fit otherwise"})


def _fastest(narrowest: Narrowest, settings: Settings) -> tuple[Hardware, str]:
    if narrowest == "fp32":
        return hardware.CPU, "since a model this small gains nothing from narrower arithmetic"
    found = rates.at_full_width() if narrowest == "int8" else rates.speedups()
    int8 = narrowest == "int8" and found.int8_pays and settings.strategy != "fsdp"
    return replace(hardware.CPU, dtype=found.floats, int8=int8), f"since {found}"


def resumed(stored: Dtypes | None, settings: Settings, watch: Watch) -> Dtypes | None:
    """What the run has used so far, if this machine can use it too."""
    if stored is None:
        return None
    device = hardware.choose(settings.device).device.type
    if stored.device != device or (stored.int8 and device == "cpu" and not rates.speedups().int8):
        watch.warn(
            f"This run has used {stored.name} on another kind of device, so its precision is chosen again and its "
            "weights will differ from an unbroken run's by rounding."
        )
        return None
    if settings.precision == "auto" and (device, stored.floats) == ("cpu", "bf16") and rates.speedups().bf16 < 1:
        watch.warn(
            "This run goes on in bf16 as it began, but this CPU is slow at that; "
            "to be faster, continue it into a new folder with " + setting("precision", "int8") + ", or in fp32."
        )
    return stored


def describe(dtypes: Dtypes) -> str:
    rest = f", with {dtypes.floats} for all but the frozen products" if dtypes.name == "int8" else ""
    reason = f", {dtypes.reason}" if dtypes.reason else ""
    if dtypes.name == "int8" and dtypes.device != "cpu":
        return f"This run computes on {dtypes.device} in {dtypes.floats}, with its frozen weights held in int8{reason}."
    return f"This run computes on {dtypes.device} in {dtypes.name}{rest}{reason}."


def hardware_for(dtypes: Dtypes, settings: Settings, watch: Watch) -> Hardware:
    device = hardware.choose(settings.device).device
    if settings.device == "auto" and device.type == "cpu" and (unused := hardware.unused_gpu()):
        watch.warn(unused)
    return Hardware(device, FLOATS[dtypes.floats], dtypes.int8, FLOATS[dtypes.encoding])
