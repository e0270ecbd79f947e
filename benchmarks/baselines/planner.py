"""One step on one song for ACE-Step's planner, by the usual recipe on stock transformers and PEFT.

Float32 weights (bf16 on a GPU), LoRA of rank 16 on attention and the MLP, every block recomputed, the model's own
loss with the prompt masked, and AdamW.
"""

import argparse

import peft
import torch
from timing import report, usual_hardware
from transformers import AutoModelForCausalLM


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the planner's folder")
    parser.add_argument("--tokens", type=int, default=2000)
    parser.add_argument("--prompt", type=int, default=770, help="how many of the tokens have no loss")
    parser.add_argument("--steps", type=int, default=1, help="steps to time, after a warm-up")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    hardware = usual_hardware(options.device)

    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=hardware.dtype).to(hardware.device)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear")
    model = peft.get_peft_model(model, lora).train()
    optimizer = torch.optim.AdamW([parameter for parameter in model.parameters() if parameter.requires_grad], lr=2e-4)
    tokens = torch.randint(model.config.vocab_size, (1, options.tokens), device=hardware.device)
    labels = tokens.clone()
    labels[:, : options.prompt] = -100

    def step(length: int) -> None:
        with hardware.autocast():
            loss = model(input_ids=tokens[:, -length:], labels=labels[:, -length:], use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    step(16)  # reads every weight, chooses the kernels and makes the optimizer's state
    report(lambda: step(options.tokens), options.steps, hardware)


if __name__ == "__main__":
    main()
