"""What the baselines share: their device, their clock and their one line of JSON."""

import json
import statistics
import time
from collections.abc import Callable

from woodshed_trainer.runtime.hardware import Hardware, choose


def usual_hardware(device: str) -> Hardware:
    """The usual recipes compute in float32 on a CPU, and under bf16 autocast on a GPU that has it."""
    return choose(device, "fp32" if device == "cpu" else "auto")


def report(work: Callable[[], object], repeats: int, hardware: Hardware, units: float = 1) -> None:
    """Print the median seconds of `work` for each of the `units` that it does, and this process's peak."""
    times = []
    for _ in range(repeats):
        hardware.synchronize()
        began = time.perf_counter()
        work()
        hardware.synchronize()
        times.append((time.perf_counter() - began) / units)
    report_times(times, hardware)


def report_times(times: list[float], hardware: Hardware) -> None:
    print(json.dumps({"seconds_per_step": statistics.median(times), "peak_memory_bytes": hardware.peak_memory()}))
