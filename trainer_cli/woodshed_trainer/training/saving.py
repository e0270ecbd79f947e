"""What a run writes as it goes: checkpoints, the exported folders and the report."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from safetensors import SafetensorError

from woodshed_schemas.display.units import size
from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.events import Checkpoint, Summary
from woodshed_schemas.files import new_folder
from woodshed_schemas.messages import counted
from woodshed_schemas.runs.folder import STEP_FILE, RunFolder, State

from ..report import write_report
from ..report.verdict import Verdict
from ..runtime.shortage import out_of_memory
from ..runtime.watch import now
from ..setup.budget import GIB, free_space
from ..setup.starting_adapter import trained_before
from ..state import checkpoints, derived, kept
from ..state.history import Account, Reloaded
from .context import Context
from .stepping import Stepper

T = TypeVar("T")


class HeldError(WoodshedError):
    """The system refused a write, as Windows does while another program has the file open."""


@contextmanager
def _writing(context: Context, path: Path, needed: int) -> Iterator[None]:
    saved = context.run.checkpoints()
    resume = f"and resume{f', as {saved[-1].name} still stands' if saved else ''}."
    remedy = f"make room {resume}"
    if needed > (free := free_space(context.run.path)):
        raise WoodshedError(f"Saving {path.name} takes {size(needed)} and the disk has {size(free)} free; {remedy}")
    try:
        yield
    except (OSError, SafetensorError, RuntimeError) as error:  # torch.save reports a failed write as the last
        if out_of_memory(error):
            raise
        if not context.run.path.exists():
            gone = f"{context.run.path} was moved or deleted during the run; resume it where it now lies."
            raise WoodshedError(gone) from error
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        if isinstance(error, PermissionError):
            remedy = f"close any program that has it open, check that you may write there, {resume}"
            raise HeldError(f"{path} could not be written ({cause}); {remedy}") from error
        raise WoodshedError(f"{path} could not be written ({cause}); {remedy}") from error


class Saver:
    def __init__(self, context: Context, stepper: Stepper, checkpoint: Path | None) -> None:
        self.context = context
        self.stepper = stepper
        self.checkpoint = checkpoint  # the newest in this run's own folder
        self._saved = self._position() if checkpoint else None
        self._saved_at = self._reported_at = now()
        self._report_seconds = 0.0
        self._best_is_saved = checkpoint is not None  # whether best/ is still the one that the checkpoint knows

    def _position(self) -> tuple[int, ...]:
        progress = self.context.record.progress
        return progress.position, progress.rounds, progress.settled, len(self.context.record.history.measurements)

    def save_if_overdue(self, ahead: float) -> None:
        """Save now if, after `ahead` more seconds and a save, more than `save_minutes` of work would be at risk."""
        at_risk = now() - self._saved_at + ahead + self.context.times.save
        if self.context.ranks.any(at_risk >= 60 * self.context.settings.save_minutes):
            self.save()

    def save(self) -> None:
        context = self.context
        progress = self.context.record.progress
        context.ranks.lead(lambda: derived.place_waiting_best(context.run))
        if self._saved and self._position() <= self._saved:  # less, if a step's passes were given up
            return
        began = now()
        path = context.run.checkpoint(progress.step)
        context.watch.phase("save", 0, 1, path.name)
        self.stepper.require_finite()
        partial = self.stepper.partial_step() if progress.rounds else None
        progress.seconds = context.elapsed()
        progress.peak_memory = self.summary().peak_memory_bytes

        def write() -> None:
            with _writing(context, path, context.fit.checkpoint):
                checkpoints.write(context.run, context.record, lambda to: self.stepper.save(to, progress.step, partial))
                checkpoints.prune(context.run, context.settings.keep_checkpoints, path, context.watch)
            derived.drop_saved_best(context.run)

        context.ranks.lead(write)
        self.checkpoint = path
        self._saved = self._position()
        self._saved_at = now()
        context.times.save = now() - began
        self._best_is_saved = True
        context.watch.phase("save", 1, 1, path.name)
        context.watch.emit(Checkpoint(global_step=progress.step, path=str(path)))

    def export(self, path: Path, *, if_held: Path | None = None) -> None:
        context = self.context
        self.stepper.require_finite()

        def write() -> None:
            with _writing(context, path, 4 * context.fit.needs.trainable), new_folder(path, if_held=if_held) as folder:
                context.family.export(folder, context.record.progress.step)
                (folder / STEP_FILE).write_text(f"{context.record.progress.step}\n", encoding="ascii")

        context.ranks.lead(write)

    def keep_step(self) -> None:
        """Keep the present step's adapter. It is not worth the run, nor the room that the next checkpoint needs."""
        context = self.context
        path = context.run.kept(context.record.progress.step)

        def make_room() -> None:
            if free_space(context.run.path) < 4 * context.fit.needs.trainable + 2 * context.fit.checkpoint:
                raise WoodshedError("The disk is nearly full.")
            path.parent.mkdir(exist_ok=True)

        if not context.settings.kept_disk:
            return
        try:
            self._lead_writes(path, make_room)
            self.export(path)
            self._thin_kept()
        except WoodshedError as error:
            context.watch.warn(f"Some previewed steps could not be kept. {error}")

    def _thin_kept(self) -> None:
        context = self.context
        budget = context.settings.kept_disk * GIB
        if self._lead_writes(context.run.kept_folder, lambda: kept.thin(context.run, budget)):
            context.watch.warn(
                f"The previewed steps' adapters take more than {size(budget)}, so only some are kept, spread over the "
                "run; raise kept_disk to keep them all."
            )

    def _restore_kept(self, source: RunFolder) -> None:
        context = self.context
        step = context.record.progress.step
        previewed = {preview.step for preview in context.record.history.previews if context.settings.kept_disk}
        try:
            self._lead_writes(context.run.kept_folder, lambda: kept.restore(source, context.run, step, previewed))
            self._thin_kept()
        except WoodshedError as error:
            context.watch.warn(f"Some previewed steps could not be kept. {error}")

    def export_best(self) -> None:
        context = self.context
        if self._best_is_saved:
            self._lead_writes(context.run.best, lambda: derived.keep_saved_best(context.run))
        self._best_is_saved = False
        context.ranks.lead(lambda: derived.drop_waiting_best(context.run))
        self.export(context.run.best, if_held=context.run.waiting_best)
        context.ranks.lead(lambda: derived.record_best(context.run, context.record.history))
        self._warn_if_best_waits()

    def _warn_if_best_waits(self) -> None:
        if (waiting := self.context.run.waiting_best).exists():
            self.context.watch.warn(
                f"Another program holds best/, so the best adapter is in {waiting.name}/ for now; "
                "close that program, and it takes its place at the next save."
            )

    def export_adapter(self) -> None:
        context = self.context
        self.export(context.run.adapter)
        context.ranks.lead(lambda: context.family.finished(context.run.path))

    def update_adapter(self) -> None:
        """Before the last step, when adapter/ is not worth ending the run for."""
        try:
            self.export_adapter()
        except HeldError:
            self.context.watch.warn("Another program holds adapter/, so it is left as it was until the next export.")

    def restore_derived(self, source: RunFolder) -> None:
        """Bring what lies outside the checkpoint into line with it. `source` is the run that it came from."""
        context = self.context
        history = self.context.record.history
        self.restore_best(source)
        if lost := self._lead_writes(
            context.run.previews, lambda: derived.restore_previews(source, context.run, history)
        ):
            context.watch.warn(f"The report leaves out {counted(len(lost), 'missing or damaged preview')}.")
        history.previews = context.ranks.gather(history.previews)[0]
        self._restore_kept(source)
        if context.record.progress.step and context.ranks.lead(
            context.run.adapter.exists
        ):  # it may be damaged, or of a later step
            self.update_adapter()

    def restore_best(self, source: RunFolder) -> None:
        context = self.context
        history = self.context.record.history
        step = self.context.record.progress.step
        best = history.best_kept()
        if (
            self._lead_writes(context.run.best, lambda: derived.restore_best(source, context.run, history))
            or best is None
        ):
            self._warn_if_best_waits()
            return
        problem = f"best/ should hold step {best.step}, but is missing, damaged or of another step"
        if best.step == step:
            context.watch.warn(f"{problem}; it is written again from the checkpoint.")
        else:
            history.lost_through = step - 1
            context.watch.warn(
                f"{problem}; that step's weights are lost, so it will hold the best from step {step} on."
            )
        if history.best_kept():  # the present step, whose weights are at hand
            self.export_best()

    def _lead_writes(self, path: Path, work: Callable[[], T]) -> T:
        def write() -> T:
            with _writing(self.context, path, 0):
                return work()

        return self.context.ranks.lead(write)

    def summary(self) -> Summary:
        context = self.context
        progress = self.context.record.progress
        return Summary(
            trainable_parameters=sum(parameter.numel() for parameter in self.stepper.parameters),
            seconds=context.elapsed(),
            clips_per_second=progress.position / progress.training_seconds if progress.training_seconds else 0,
            peak_memory_bytes=max(progress.peak_memory, context.family.hardware.peak_memory()),
        )

    def report(self, state: State, reloaded: Reloaded | None = None) -> Verdict:
        context = self.context
        progress = self.context.record.progress
        hardware = self.context.family.hardware
        account = Account(
            state=state,
            model=context.settings.model,
            family=context.settings.family,
            medium=context.settings.medium,
            objective=context.settings.objective,
            device=str(hardware.device) + (f" × {context.ranks.size}" if context.ranks.size > 1 else ""),
            precision=context.arithmetic.name,
            step=progress.step,
            total_steps=progress.total_steps,
            seconds_left=context.seconds_left() if state == "running" and context.times.step else None,
            needed_less=context.needed_less() if state == "done" else "",
            summary=self.summary(),
            trained=context.trained,
            held_out=context.held_out,
            trained_before=sorted(trained_before(context.held_out, context.record.inherited)),
            skipped=context.skipped,
            warnings=context.watch.warnings,
            file_warnings=context.watch.file_warnings,
            history=context.record.history,
            reloaded=reloaded.file if reloaded else None,
            adapter_agrees=reloaded.adapter_agrees if reloaded else None,
            exact_base=reloaded.base if reloaded else None,
        )
        return write_report(context.run, account)

    def refresh_report(self, state: State = "running", *, news: bool = True) -> None:
        """Keep the page current at no more than a fiftieth of the time. Failing to is only a warning."""
        wait = max(50 * self._report_seconds, 0 if news else 30) if state == "running" else 0
        if self.context.ranks.leads and now() - self._reported_at >= wait:
            began = now()
            try:
                self.report(state)
            except OSError as error:
                self.context.watch.warn(f"The report could not be written ({error.strerror}).")
            self._reported_at = now()
            self._report_seconds = now() - began
