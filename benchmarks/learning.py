"""What the experiments on real pretrained weights share: a text to learn, and a plain loop of updates."""

import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from torch import Tensor, nn

from woodshed_schemas.settings import Settings
from woodshed_trainer.optim import optimizers
from woodshed_trainer.setup.from_settings import optimizer_recipe, schedule_of


def manual(commit: str, *pages: str) -> str:
    """These pages of Woodshed's manual as they were at that commit, one after another."""
    command = ["git", "show", *(f"{commit}:docs/{page}.md" for page in pages)]
    return subprocess.check_output(command, cwd=Path(__file__).parent, encoding="utf-8")


def steps(
    model: nn.Module, losses: Callable[..., Tensor], clips: Sequence[Tensor], settings: Settings
) -> Iterator[tuple[int, int]]:
    """Go once through the clips, which are the arguments of `losses`. Yields each step made, and how many there are.

    The clips of a step go through as one batch, which gives the gradient that accumulating them would.
    """
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = optimizers.build(optimizer_recipe(settings), parameters)
    batches = list(zip(*(column.split(settings.accumulate) for column in clips), strict=True))
    for step, batch in enumerate(batches):
        model.train()
        optimizer.param_groups[0]["lr"] = schedule_of(settings).learning_rate(step, len(batches))
        losses(*batch).mean().backward()
        if settings.max_grad_norm:
            nn.utils.clip_grad_norm_(parameters, settings.max_grad_norm)
        optimizer.step()
        optimizer.zero_grad()
        yield step + 1, len(batches)
