"""Woodshed beside the usual recipes, on random weights at true size. Run it on an otherwise idle machine.

Woodshed's side is runs of the real trainer and sampler with default settings, timed from their events. The data is one
60 s song, or one batch of pictures, so a step is one pass and one update. A CPU with AVX-512 is measured
twice: as it is, and with both sides capped at AVX2. Exits with 1 if a target is missed.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import torch
from speed_parts import PARTS, Bench
from speed_table import AVX2, AVX512, VNNI, Results

import woodshed

_CAPS = {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
_ON_EVERY_KIND = ("clip", "memory", "start", "stable", "planner", "encode", "sample", "codes")


def kinds(device: str) -> dict[str, dict[str, str]]:
    """What this machine can stand for, its own kind first, and the environment that makes it each."""
    capability = torch.backends.cpu.get_cpu_capability()
    if device != "cpu":
        return {device: {}}
    if capability != "AVX512":
        return {capability: {}}
    has_narrow_products = torch.cpu._is_avx512_bf16_supported() and torch.cpu._is_vnni_supported()
    return {VNNI if has_narrow_products else AVX512: {}, AVX2: _CAPS}


def measure(options: argparse.Namespace, scratch: Path) -> Results:
    results = Results()
    began = time.time()
    found = list(kinds(options.device).items())
    chosen = {"own": found[:1], "avx2": [pair for pair in found if pair[0] == AVX2], "both": found}[options.kind]
    if not chosen:
        sys.exit("This device can't stand for a CPU with AVX2.")
    kept = options.checkpoints or scratch
    for number, (kind, caps) in enumerate(chosen):
        folder = scratch / str(number)
        folder.mkdir()
        bench = Bench(kind, options.device, options.layers, kept, folder, results, options.brief)
        for name in options.only or (_ON_EVERY_KIND if caps else PARTS):
            print(f"{time.time() - began:5.0f} s  {kind}: {name}", file=sys.stderr, flush=True)
            try:
                with patch.dict(os.environ, caps, WOODSHED_CACHE=str(kept / "cache")):
                    PARTS[name](bench)
            except woodshed.WoodshedError as error:  # the other parts' minutes should not be lost to it
                results.check(f"{kind}: {name}", f"failed: {error}", "to run", met=False)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or mps")
    parser.add_argument("--only", nargs="+", choices=PARTS, help="the parts to run, in this order")
    parser.add_argument("--kind", choices=["own", "avx2", "both"], default="both", help="as it is, or capped at AVX2")
    parser.add_argument(
        "--brief", action="store_true", help="end each run after its steps: no previews, no closing, no check of `plan`"
    )
    parser.add_argument("--layers", type=int, choices=range(1, 21), metavar="N", help="shallow models, for a trial")
    parser.add_argument(
        "--checkpoints", type=Path, help="a folder that keeps the random models and their cache (18 GB)"
    )
    options = parser.parse_args()
    if options.checkpoints:
        options.checkpoints = options.checkpoints.absolute()
        options.checkpoints.mkdir(parents=True, exist_ok=True)
    began = time.time()
    with tempfile.TemporaryDirectory() as scratch:
        results = measure(options, Path(scratch))
    size = f"{options.layers} layers, for which the targets are not meant" if options.layers else "true size"
    print(f"{options.device}, {size}; took {time.time() - began:.0f} s\n\n{results}")
    return int(results.missed)


if __name__ == "__main__":
    sys.exit(main())
