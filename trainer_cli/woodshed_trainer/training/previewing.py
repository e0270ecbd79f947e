"""When to make previews, and making them without touching the training."""

import torch

from woodshed_schemas.errors import first_line
from woodshed_schemas.events import Preview
from woodshed_schemas.messages import action, setting

from ..families.faults import CHECK_THE_MODEL, fault_of
from ..families.trainee import Rendering
from ..report.copies import find_copies, searchable
from ..report.previews import save_preview
from ..runtime.hardware import release_memory
from ..runtime.watch import Watch, now
from ..setup.cadence import preview_steps
from ..state.history import PreviewFile
from .run_state import RunState


def due(state: RunState, *, epoch_over: bool, last: bool) -> bool:
    settings = state.settings
    progress = state.record.progress
    previews = state.record.history.previews
    steps = {preview.step for preview in previews} - {0}
    if settings.preview_every == 0 or progress.step == 0 or progress.step in steps:
        return False
    if settings.preview_every_epochs:
        return epoch_over and progress.epoch % settings.preview_every_epochs == 0
    if settings.preview_every:
        return last or progress.step % settings.preview_every == 0
    one = state.preview_seconds()
    count = state.timetable.default_previews(state.times, state.position(), progress.total_steps)
    if last and not count and not steps:
        state.watch.note(
            f"No previews were made: a before-and-after pair takes about {2 * one:.0f} s, over a tenth of this run. "
            "Set " + setting("preview_every") + " to have them anyway, or use " + action("sample") + "."
        )
    if last:
        return bool(count or steps)
    gap = progress.total_steps / max(1, count - 1)
    if len(steps) >= count - 2 or progress.step > progress.total_steps - gap / 2:
        return False
    if not progress.default_steps:
        return progress.step >= max(steps, default=0) + gap
    wanted = preview_steps(count, progress.total_steps, progress.default_steps)
    return progress.step >= max(wanted[len(steps)], max(steps, default=0) + wanted[0])


def check_best(state: RunState) -> None:
    """Preview the step to keep, if the family asks for that."""
    history = state.record.history
    best = history.best_kept()
    steps = state.ranks.gather({preview.step for preview in history.previews})[0]
    if state.timetable.preview_rule.of_best and best and steps and best.step not in steps:
        make(state, best.step)


def make(state: RunState, step: int) -> str:
    """Preview the present step, or that in best/, beside the base. Returns the first file; a failure only warns."""
    made: list[PreviewFile] = []

    def work() -> None:
        try:
            if state.ranks.leads or state.ranks.sharded:
                if not any(preview.step == 0 for preview in state.record.history.previews):
                    _render(state, 0)
                made.extend(_render(state, step))
        except Exception as error:
            cause = first_line(error)
            state.watch.warn(f"A preview failed ({cause}); training is unaffected.")
        finally:
            release_memory()

    if state.ranks.sharded:  # every rank holds a part of the model, so all render, in step
        work()
    else:
        state.ranks.independently(state.watch, work)
    base = {p.name: str(state.run.path / p.path) for p in state.record.history.previews if p.step == 0}
    progress = state.record.progress
    for file in made:
        path = str(state.run.path / file.path)
        before = base.get(file.name, "")
        epoch = progress.epoch + 1 if progress.offset else progress.epoch
        about = file.model_dump(include={"prompt", "note", "inpainted"})
        state.watch.emit(Preview(global_step=file.step, epoch=epoch, path=path, base_path=before, **about))
    return str(state.run.path / made[0].path) if made else ""


def _warn_of_fault(rendering: Rendering, step: int, watch: Watch) -> None:
    """Such a preview is saved as silence or as grey, which would otherwise pass for what the model has learned."""
    if step:
        for flaw in rendering.flaws:
            watch.warn(f"A plan sampled at step {step} {flaw}.")
    fault = fault_of(rendering.features, rendering.audio)
    if fault and step == 0:
        watch.warn(f"The base model's preview {fault}. Training is not the cause; {CHECK_THE_MODEL}.")
    elif fault:
        remedy = "If the base model's is fine, training is the cause; lower the learning rate, or keep an earlier step"
        watch.warn(f"The preview at step {step} {fault}. {remedy}.")


def _render(state: RunState, step: int) -> list[PreviewFile]:
    trainee = state.trainee
    history = state.record.history
    began = now()
    release_memory()
    in_memory = step in (0, state.record.progress.step)
    weights = trainee.evaluating(base=step == 0) if in_memory else trainee.exported(state.best.newest)
    with torch.no_grad(), weights:
        renderings = list(trainee.preview(base=step == 0))
    files = []
    copies = []

    def keep() -> None:
        if state.ranks.leads:
            for rendering in renderings:
                _warn_of_fault(rendering, step, state.watch)
                file = save_preview(state.run, rendering, step)
                file.searched = searchable(rendering, trainee.frames_per_second)
                files.append(file)
                if step:
                    copies.extend(
                        find_copies(
                            rendering, step, state.trained, trainee.features, trainee.frames_per_second, state.watch
                        )
                    )

    if state.ranks.sharded:
        state.ranks.independently(state.watch, keep)
    else:
        keep()
    history.previews += files
    history.copies += copies
    if state.ranks.sharded:
        history.previews = state.ranks.gather(history.previews)[0]
    state.times.preview = now() - began
    return files
