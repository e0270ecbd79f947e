"""The planner's forward pass and loss on real pretrained weights. Exits with 1 if a target is missed.

A small Llama stands in for the planner. The first quarter of each clip is its prompt, and the rest its target.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
from small_lm import HELD_OUT, MODEL, TRAINED, WINDOW, Learner, clips
from torch import Tensor
from transformers import AutoModelForCausalLM

from woodshed_schemas.settings import PlannerSettings
from woodshed_trainer.families.acestep_planner.export import write_adapter
from woodshed_trainer.families.acestep_planner.loss import token_losses
from woodshed_trainer.runtime.hardware import CPU, tune_process

TOLERANCE = 1e-4
_PROMPT = WINDOW // 4
_CLIPS_A_STEP = 2


class PlannerLearner(Learner):
    """With the planner's default recipe, and its loss."""

    @staticmethod
    def recipe(**changes: Any) -> PlannerSettings:
        return PlannerSettings(family="acestep_planner", data=Path(), model=MODEL, **changes)

    def losses(self, tokens: Tensor) -> Tensor:
        rows = tokens.tolist()
        return torch.stack([token_losses(self.model, row[:_PROMPT], row[_PROMPT:], CPU).mean() for row in rows])


def differences(learner: PlannerLearner, clip: Tensor) -> tuple[float, float, float]:
    """From stock transformers with PEFT, which reads the exported adapter: in the loss and in any gradient.

    The last is the largest gradient, for scale.
    """
    with tempfile.TemporaryDirectory() as folder:
        write_adapter(Path(folder), learner.adapters, learner.settings, step=0)
        base = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        stock = peft.PeftModel.from_pretrained(base, folder, is_trainable=True)
    labels = clip.clone()
    labels[:, :_PROMPT] = -100
    stock_loss = stock(input_ids=clip, labels=labels).loss
    stock_loss.backward()
    loss = learner.losses(clip).mean()
    loss.backward()
    errors = []
    sizes = []
    for name, module in learner.adapters.modules.items():
        theirs = stock.get_submodule(f"base_model.model.model.{name}")
        # The file has the scale folded into B, so B's gradient there is smaller by as much.
        for ours, wanted in (
            (module.lora_A.grad, theirs.lora_A.default.weight.grad),
            (module.lora_B.grad / module.scale, theirs.lora_B.default.weight.grad),
        ):
            errors.append((ours - wanted).abs().max().item())
            sizes.append(wanted.abs().max().item())
    return abs(loss.item() - stock_loss.item()), max(errors), max(sizes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8)
    options = parser.parse_args()
    tune_process()
    held_out = clips(HELD_OUT, 8)
    learner = PlannerLearner(CPU, accumulate=_CLIPS_A_STEP)
    before = learner.measure(held_out)
    learner.train(clips(TRAINED, options.steps * _CLIPS_A_STEP))
    after = learner.measure(held_out)
    loss, gradient, largest = differences(learner, held_out[:1])
    print(f"In {options.steps} steps the held-out loss went from {before.mean():.3f} to {after.mean():.3f}, ", end="")
    print(f"and fell on {(after < before).sum()} of {len(held_out)} clips.")
    print(f"Against stock transformers with PEFT, the loss differs by {loss:.1e}, ", end="")
    print(f"and no gradient by more than {gradient:.1e} (the largest is {largest:.2g}).")
    return 0 if after.mean() < before.mean() and max(loss, gradient) <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
