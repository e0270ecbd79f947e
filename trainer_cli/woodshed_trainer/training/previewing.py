"""When to make previews, and making them without touching the training."""

import torch

from woodshed_schemas.events import Preview
from woodshed_schemas.settings import Settings

from ..families.base import Rendering
from ..families.faults import CHECK_THE_MODEL, fault_of
from ..report.copies import find_copies
from ..report.previews import save_preview
from ..runtime.hardware import release_memory
from ..runtime.watch import Watch, now
from ..state.history import PreviewFile
from .context import Context

_SHARE = 0.09  # of the run, by default: a little under a tenth, because the cost is an estimate
_ALWAYS = 5.0  # seconds: a closing pair this cheap is made however short the run
_MOST = 6


def affordable(one: float, run_seconds: float) -> int:
    """How many previews a run gets by default, counting the base model's and the last step's."""
    count = min(int(max(_SHARE * run_seconds, min(_ALWAYS, 2.001 * one)) / max(one, 1e-3)), _MOST)
    return count if count >= 2 else 0


def planned(settings: Settings, steps: int, steps_per_epoch: int, one: float, run_seconds: float) -> int:
    every = settings.preview_every_epochs * steps_per_epoch if settings.preview_every_epochs else settings.preview_every
    if every is None:
        return affordable(one, run_seconds)
    return 0 if every == 0 else 1 + -(-steps // every)


def due(job: Context, *, epoch_over: bool, last: bool) -> bool:
    settings = job.settings
    progress = job.state.progress
    previews = job.state.history.previews
    steps = {preview.step for preview in previews} - {0}
    if settings.preview_every == 0 or progress.step == 0 or progress.step in steps:
        return False
    if settings.preview_every_epochs:
        return epoch_over and progress.epoch % settings.preview_every_epochs == 0
    if settings.preview_every:
        return last or progress.step % settings.preview_every == 0
    one = job.preview_seconds()
    count = affordable(one, job.elapsed() + job.seconds_left())
    if last and not count and not steps:
        job.watch.note(
            f"No previews were made: a before-and-after pair takes about {2 * one:.0f} s, over a tenth of this run. "
            "Set preview_every to have them anyway, or use `woodshed sample`."
        )
    if last:
        return bool(count or steps)
    gap = progress.total_steps / max(1, count - 1)
    return len(steps) < count - 2 and max(steps, default=0) + gap <= progress.step <= progress.total_steps - gap / 2


def make(job: Context) -> str:
    """Preview the present step beside the base, and return the first file. A failure is only a warning."""
    made: list[PreviewFile] = []

    def work() -> None:
        try:
            if job.ranks.leads or job.ranks.sharded:
                if not any(preview.step == 0 for preview in job.state.history.previews):
                    _render(job, 0)
                made.extend(_render(job, job.state.progress.step))
        except Exception as error:
            cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
            job.watch.warn(f"A preview failed ({cause}); training is unaffected.")
        finally:
            release_memory()

    if job.ranks.sharded:  # every rank holds a part of the model, so all render, in step
        work()
    else:
        job.ranks.apart(job.watch, work)
    base = {p.name: str(job.run.path / p.path) for p in job.state.history.previews if p.step == 0}
    progress = job.state.progress
    for file in made:
        path = str(job.run.path / file.path)
        before = base.get(file.name, "")
        epoch = progress.epoch + (progress.offset > 0)
        job.watch.emit(Preview(global_step=file.step, epoch=epoch, path=path, base_path=before, prompt=file.prompt))
    return str(job.run.path / made[0].path) if made else ""


def _warn_of_fault(rendering: Rendering, step: int, watch: Watch) -> None:
    """Such a preview is saved as silence or as grey, which would otherwise pass for what the model has learned."""
    fault = fault_of(rendering.features, rendering.audio)
    if fault and step == 0:
        watch.warn(f"The base model's preview {fault}. Training is not the cause; {CHECK_THE_MODEL}.")
    elif fault:
        remedy = "If the base model's is fine, training is the cause; lower the learning rate, or keep an earlier step"
        watch.warn(f"The preview at step {step} {fault}. {remedy}.")


def _render(job: Context, step: int) -> list[PreviewFile]:
    family = job.family
    history = job.state.history
    began = now()
    release_memory()
    with torch.no_grad(), family.evaluating(base=step == 0):
        renderings = list(family.preview(job.trained, base=step == 0))
    files = []
    copies = []

    def keep() -> None:
        for rendering in renderings if job.ranks.leads else ():
            _warn_of_fault(rendering, step, job.watch)
            files.append(save_preview(job.run, rendering, step))
            if step:
                copies.extend(
                    find_copies(rendering, step, job.trained, family.features, family.frames_per_second, job.watch)
                )

    if job.ranks.sharded:
        job.ranks.apart(job.watch, keep)
    else:
        keep()
    history.previews += files
    history.copies += copies
    if job.ranks.sharded:
        history.previews = job.ranks.gather(history.previews)[0]
    job.times.preview = now() - began
    return files
