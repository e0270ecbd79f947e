"""One guided code from ACE-Step's planner, by stock transformers' `generate`, with float32 weights (bf16 on a GPU).

The conditional and the unconditional sequence go in one batch, so that the weights are read once for each code.
`generate`'s own `guidance_scale` would read them twice. The prompt's pass is left out.
"""

import argparse
import time
from itertools import pairwise

import torch
from timing import report_times, usual_hardware
from torch import Tensor
from transformers import AutoModelForCausalLM, LogitsProcessorList

_UNTIMED = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the planner's folder")
    parser.add_argument("--prompt", type=int, default=100, help="its length in tokens")
    parser.add_argument("--steps", type=int, default=20, help="codes to time, after a warm-up")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    hardware = usual_hardware(options.device)

    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=hardware.dtype).to(hardware.device)
    prompts = torch.randint(model.config.vocab_size, (2, options.prompt), device=hardware.device)
    moments = []

    def guided(tokens: Tensor, scores: Tensor) -> Tensor:
        hardware.synchronize()
        moments.append(time.perf_counter())
        conditional, unconditional = scores
        return torch.lerp(unconditional, conditional, 2).repeat(2, 1)

    model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        logits_processor=LogitsProcessorList([guided]),
        max_new_tokens=_UNTIMED + options.steps + 1,
        do_sample=True,
        temperature=0.85,
        top_p=0.9,
        top_k=0,
    )
    report_times([later - earlier for earlier, later in pairwise(moments[_UNTIMED:])], hardware)


if __name__ == "__main__":
    main()
