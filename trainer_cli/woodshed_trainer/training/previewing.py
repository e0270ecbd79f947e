"""When to make previews, and making them without touching the training."""

import math

import torch

from woodshed_schemas.errors import first_line
from woodshed_schemas.events import Preview
from woodshed_schemas.settings import Settings

from ..families.base import Rendering
from ..families.faults import CHECK_THE_MODEL, fault_of
from ..report.copies import find_copies, searchable
from ..report.previews import save_preview
from ..runtime.hardware import release_memory
from ..runtime.watch import Watch, now
from ..state.derived import newest_best
from ..state.history import PreviewFile
from .context import Context

_SHARE = 0.09  # of the run, by default: a little under a tenth, because the cost is an estimate
_ALWAYS = 5.0  # seconds: a closing pair this cheap is made however short the run
_ALWAYS_CHECKING = 180.0  # the same, where the verdict needs them
_MOST = 6
_LEAST_POWER = 1.5  # which puts six previews at 0, 9, 25, 46, 72 and 100% of a run


def allowance(settings: Settings) -> float:
    """The seconds that a closing pair may take in any run."""
    if not settings.checked_by_previews:
        return _ALWAYS
    return min(_ALWAYS_CHECKING, _SHARE * 3600 * settings.hours) if settings.hours else _ALWAYS_CHECKING


def affordable(one: float, run_seconds: float, always: float = _ALWAYS) -> int:
    """How many previews a run gets by default, counting the base model's and the last step's."""
    count = min(int(max(_SHARE * run_seconds, min(always, 2.001 * one)) / max(one, 1e-3)), _MOST)
    return count if count >= 2 else 0


def planned(settings: Settings, steps: int, steps_per_epoch: int, one: float, run_seconds: float) -> int:
    every = settings.preview_every_epochs * steps_per_epoch if settings.preview_every_epochs else settings.preview_every
    if every is None:
        count = affordable(one, run_seconds, allowance(settings))
    else:
        count = 0 if every == 0 else 1 + -(-steps // every)
    return count and count + settings.checked_by_previews  # best/ may need one more


def marks(count: int, total_steps: int, default_steps: int) -> list[int]:
    """The steps of the previews between the base model's and the last, of `count` in all.

    They follow a power curve, since the sound changes most early on. It is steep enough that the first comes within
    a quarter of the default length.
    """
    gaps = count - 1
    power = max(_LEAST_POWER, math.log(4 * total_steps / default_steps, gaps))
    return [round(total_steps * (number / gaps) ** power) for number in range(1, gaps)]


def due(context: Context, *, epoch_over: bool, last: bool) -> bool:
    settings = context.settings
    progress = context.record.progress
    previews = context.record.history.previews
    steps = {preview.step for preview in previews} - {0}
    if settings.preview_every == 0 or progress.step == 0 or progress.step in steps:
        return False
    if settings.preview_every_epochs:
        return epoch_over and progress.epoch % settings.preview_every_epochs == 0
    if settings.preview_every:
        return last or progress.step % settings.preview_every == 0
    one = context.preview_seconds()
    count = affordable(one, context.elapsed() + context.seconds_left(), allowance(settings))
    if last and not count and not steps:
        context.watch.note(
            f"No previews were made: a before-and-after pair takes about {2 * one:.0f} s, over a tenth of this run. "
            "Set preview_every to have them anyway, or use `woodshed sample`."
        )
    if last:
        return bool(count or steps)
    gap = progress.total_steps / max(1, count - 1)
    if len(steps) >= count - 2 or progress.step > progress.total_steps - gap / 2:
        return False
    if not progress.default_steps:
        return progress.step >= max(steps, default=0) + gap
    wanted = marks(count, progress.total_steps, progress.default_steps)
    return progress.step >= max(wanted[len(steps)], max(steps, default=0) + wanted[0])


def check_best(context: Context) -> None:
    """Where previews are the verdict's checks, the step to keep needs one of its own."""
    history = context.record.history
    best = history.best_kept()
    steps = context.ranks.gather({preview.step for preview in history.previews})[0]
    if context.settings.checked_by_previews and best and steps and best.step not in steps:
        make(context, best.step)


def make(context: Context, step: int) -> str:
    """Preview the present step, or that in best/, beside the base. Returns the first file; a failure only warns."""
    made: list[PreviewFile] = []

    def work() -> None:
        try:
            if context.ranks.leads or context.ranks.sharded:
                if not any(preview.step == 0 for preview in context.record.history.previews):
                    _render(context, 0)
                made.extend(_render(context, step))
        except Exception as error:
            cause = first_line(error)
            context.watch.warn(f"A preview failed ({cause}); training is unaffected.")
        finally:
            release_memory()

    if context.ranks.sharded:  # every rank holds a part of the model, so all render, in step
        work()
    else:
        context.ranks.independently(context.watch, work)
    base = {p.name: str(context.run.path / p.path) for p in context.record.history.previews if p.step == 0}
    progress = context.record.progress
    for file in made:
        path = str(context.run.path / file.path)
        before = base.get(file.name, "")
        epoch = progress.epoch + (progress.offset > 0)
        about = file.model_dump(include={"prompt", "note", "inpainted"})
        context.watch.emit(Preview(global_step=file.step, epoch=epoch, path=path, base_path=before, **about))
    return str(context.run.path / made[0].path) if made else ""


def _warn_of_fault(rendering: Rendering, step: int, watch: Watch) -> None:
    """Such a preview is saved as silence or as grey, which would otherwise pass for what the model has learned."""
    for flaw in rendering.flaws if step else ():
        watch.warn(f"A plan sampled at step {step} {flaw}.")
    fault = fault_of(rendering.features, rendering.audio)
    if fault and step == 0:
        watch.warn(f"The base model's preview {fault}. Training is not the cause; {CHECK_THE_MODEL}.")
    elif fault:
        remedy = "If the base model's is fine, training is the cause; lower the learning rate, or keep an earlier step"
        watch.warn(f"The preview at step {step} {fault}. {remedy}.")


def _render(context: Context, step: int) -> list[PreviewFile]:
    family = context.family
    history = context.record.history
    began = now()
    release_memory()
    in_memory = step in (0, context.record.progress.step)
    weights = family.evaluating(base=step == 0) if in_memory else family.exported(newest_best(context.run))
    with torch.no_grad(), weights:
        renderings = list(family.preview(context.trained, base=step == 0))
    files = []
    copies = []

    def keep() -> None:
        for rendering in renderings if context.ranks.leads else ():
            _warn_of_fault(rendering, step, context.watch)
            file = save_preview(context.run, rendering, step)
            file.searched = searchable(rendering, family.frames_per_second)
            files.append(file)
            if step:
                copies.extend(
                    find_copies(
                        rendering, step, context.trained, family.features, family.frames_per_second, context.watch
                    )
                )

    if context.ranks.sharded:
        context.ranks.independently(context.watch, keep)
    else:
        keep()
    history.previews += files
    history.copies += copies
    if context.ranks.sharded:
        history.previews = context.ranks.gather(history.previews)[0]
    context.times.preview = now() - began
    return files
