"""What narrow arithmetic costs in learning, on real pretrained weights. Exits with 1 if a target is missed.

Each arithmetic takes the same steps on the same data, and what it learned is then measured in fp32, on the unquantised
base. Every layer is in int8, as if the trainer's check of the gradient had widened none.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import quality_pictures
import torch
from small_lm import HELD_OUT, TRAINED, Learner, clips

from woodshed_trainer.modeling import int8_kernels
from woodshed_trainer.runtime.hardware import CPU, Hardware, tune_process

TARGET = 0.95  # of fp32's gain
_CLIPS_A_STEP = 2
_BF16 = Hardware(CPU.device, torch.bfloat16)
_WITHOUT_VNNI = "int8-in-fp32"  # with the 7-bit weights of a CPU that lacks VNNI
_STORED = "int8-storage"  # as on a small GPU
ARITHMETICS = {
    "fp32": CPU,
    "bf16": _BF16,
    "int8-in-bf16": Hardware(CPU.device, torch.bfloat16, int8=True),
    _WITHOUT_VNNI: Hardware(CPU.device, torch.float32, int8=True),
    _STORED: CPU,
}


def learn(name: str, steps: int) -> dict[str, Any]:
    """The gradient on the first clip, and the adapter after the steps."""
    tokens = clips(TRAINED, steps * _CLIPS_A_STEP)
    learner = Learner(ARITHMETICS[name], stored=name == _STORED, accumulate=_CLIPS_A_STEP)
    gradient = learner.gradient(tokens[:1])
    learner.train(tokens)
    return {"gradient": gradient, "weights": learner.adapters.weights()}


def learn_without_vnni(steps: int, scratch: Path) -> dict[str, Any]:
    """The libraries read their caps once, so this takes a process of its own."""
    command = [sys.executable, __file__, "--steps", str(steps), "--capped-into", str(scratch / "learned.pt")]
    subprocess.run(command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}, check=True)
    return torch.load(scratch / "learned.pt", weights_only=True)


def row(model: str, dtypes: str, cosine: str, gain: float, exact_gain: float) -> bool:
    met = exact_gain > 0 and gain >= TARGET * exact_gain
    share = f"{gain / exact_gain:.1%}{'' if met else ' (missed)'}"
    print(f"| {model} | {dtypes} | {cosine} | {gain:.4g} | {share} |", flush=True)
    return met


def language_rows(names: list[str], steps: int, scratch: Path) -> list[bool]:
    judge = Learner(CPU)
    held_out = clips(HELD_OUT, 12)
    base = judge.measure(held_out).mean().item()
    gradients = {}
    gains = {}
    met = []
    for name in ("fp32", *names):
        learned = learn_without_vnni(steps, scratch) if name == _WITHOUT_VNNI else learn(name, steps)
        judge.adapters.load(learned["weights"], name)
        gains[name] = base - judge.measure(held_out).mean().item()
        gradients[name] = learned["gradient"].double()
        cosine = torch.cosine_similarity(gradients[name], gradients["fp32"], dim=0)
        met.append(row("SmolLM2-135M", name, f"{cosine:.4f}", gains[name], gains["fp32"]))
    return met


def picture_rows(steps: int, scratch: Path) -> list[bool]:
    gains = quality_pictures.gains(("fp32", "bf16"), steps, scratch)
    met = [row("ddpm-cifar10-32", name, "", gain, gains["fp32"]) for name, gain in gains.items()]
    error = quality_pictures.sample_error(_BF16)
    print(f"\nA bf16 DDIM sample is off fp32's by {error.square().mean().sqrt():.2f} of 255 levels (RMS), ", end="")
    print(f"and by {error.abs().max():.1f} at most.")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    rows = [name for name in ARITHMETICS if name != "fp32"] + ["pictures"]
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--only", nargs="+", choices=rows, default=rows, help="the rows to set beside fp32")
    parser.add_argument("--capped-into", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    tune_process()
    if options.capped_into:
        if int8_kernels.weight_levels() != 63:
            raise SystemExit("Capping oneDNN at AVX2 did not give 7-bit weights; this benchmark needs an x86 CPU.")
        torch.save(learn(_WITHOUT_VNNI, options.steps), options.capped_into)
        return 0
    print("| Model | Arithmetic | First gradient's cosine | Held-out gain | Of fp32's |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        names = [name for name in options.only if name in ARITHMETICS]
        met = language_rows(names, options.steps, Path(scratch)) if names else []
        if "pictures" in options.only:
            met += picture_rows(options.steps, Path(scratch))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
