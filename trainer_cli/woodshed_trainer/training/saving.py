"""What a run writes as it goes: checkpoints, the exported folders and the report."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from safetensors import SafetensorError

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.events import Checkpoint, Summary
from woodshed_schemas.files import new_folder
from woodshed_schemas.run import RunFolder, State
from woodshed_schemas.units import counted, size

from ..report import write_report
from ..report.verdict import Verdict
from ..runtime.shortage import out_of_memory
from ..runtime.watch import now
from ..state import checkpoints, derived
from ..state.history import Account, Reloaded
from .budget import free_space
from .context import Context
from .stepping import Stepper

T = TypeVar("T")


class HeldError(WoodshedError):
    """The system refused a write, as Windows does while another program has the file open."""


@contextmanager
def _writing(job: Context, path: Path, needed: int) -> Iterator[None]:
    saved = job.run.checkpoints()
    resume = f"and resume{f', as {saved[-1].name} still stands' if saved else ''}."
    remedy = f"make room {resume}"
    if needed > (free := free_space(job.run.path)):
        raise WoodshedError(f"Saving {path.name} takes {size(needed)} and the disk has {size(free)} free; {remedy}")
    try:
        yield
    except (OSError, SafetensorError, RuntimeError) as error:  # torch.save reports a failed write as the last
        if out_of_memory(error):
            raise
        if not job.run.path.exists():
            gone = f"{job.run.path} was moved or deleted during the run; resume it where it now lies."
            raise WoodshedError(gone) from error
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        if isinstance(error, PermissionError):
            remedy = f"close any program that has it open, check that you may write there, {resume}"
            raise HeldError(f"{path} could not be written ({cause}); {remedy}") from error
        raise WoodshedError(f"{path} could not be written ({cause}); {remedy}") from error


class Saver:
    def __init__(self, job: Context, stepper: Stepper, checkpoint: Path | None) -> None:
        self.job = job
        self.stepper = stepper
        self.checkpoint = checkpoint  # the newest in this run's own folder
        self._saved = self._standing() if checkpoint else None
        self._saved_at = self._reported_at = now()
        self._report_seconds = 0.0
        self._best_is_saved = checkpoint is not None  # whether best/ is still the one that the checkpoint knows

    def _standing(self) -> tuple[int, ...]:
        progress = self.job.state.progress
        return progress.position, progress.rounds, progress.settled, len(self.job.state.history.measurements)

    def save_if_overdue(self, ahead: float) -> None:
        """Save now if, after `ahead` more seconds and a save, more than `save_minutes` of work would be at risk."""
        at_risk = now() - self._saved_at + ahead + self.job.times.save
        if self.job.ranks.any(at_risk >= 60 * self.job.settings.save_minutes):
            self.save()

    def save(self) -> None:
        job = self.job
        progress = self.job.state.progress
        job.ranks.lead(lambda: derived.place_waiting_best(job.run))
        if self._saved and self._standing() <= self._saved:  # less, if a step's passes were given up
            return
        began = now()
        path = job.run.checkpoint(progress.step)
        job.watch.phase("save", 0, 1, path.name)
        self.stepper.require_finite()
        partial = self.stepper.partial_step() if progress.rounds else None
        progress.seconds = job.elapsed()
        progress.peak_memory = self.summary().peak_memory_bytes

        def write() -> None:
            with _writing(job, path, job.fit.checkpoint):
                checkpoints.write(job.run, job.state, lambda to: self.stepper.save(to, progress.step, partial))
                checkpoints.prune(job.run, job.settings.keep_checkpoints, path, job.watch)
            derived.drop_saved_best(job.run)

        job.ranks.lead(write)
        self.checkpoint = path
        self._saved = self._standing()
        self._saved_at = now()
        job.times.save = now() - began
        self._best_is_saved = True
        job.watch.phase("save", 1, 1, path.name)
        job.watch.emit(Checkpoint(global_step=progress.step, path=str(path)))

    def export(self, path: Path, *, if_held: Path | None = None) -> None:
        job = self.job
        self.stepper.require_finite()

        def write() -> None:
            with _writing(job, path, 4 * job.fit.needs.trainable), new_folder(path, if_held=if_held) as folder:
                job.family.export(folder, job.state.progress.step)

        job.ranks.lead(write)

    def export_best(self) -> None:
        job = self.job
        if self._best_is_saved:
            self._lead_writes(job.run.best, lambda: derived.keep_saved_best(job.run))
        self._best_is_saved = False
        job.ranks.lead(lambda: derived.drop_waiting_best(job.run))
        self.export(job.run.best, if_held=derived.waiting_best(job.run))
        job.ranks.lead(lambda: derived.record_best(job.run, job.state.history))
        self._warn_if_best_waits()

    def _warn_if_best_waits(self) -> None:
        if (waiting := derived.waiting_best(self.job.run)).exists():
            self.job.watch.warn(
                f"Another program holds best/, so the best adapter is in {waiting.name}/ for now; "
                "close that program, and it takes its place at the next save."
            )

    def export_adapter(self) -> None:
        job = self.job
        self.export(job.run.adapter)
        job.ranks.lead(lambda: job.family.finished(job.run.path))

    def update_adapter(self) -> None:
        """Before the last step, when adapter/ is not worth ending the run for."""
        try:
            self.export_adapter()
        except HeldError:
            self.job.watch.warn("Another program holds adapter/, so it is left as it was until the next export.")

    def restore_derived(self, source: RunFolder) -> None:
        """Bring what lies outside the checkpoint into line with it. `source` is the run that it came from."""
        job = self.job
        history = self.job.state.history
        self.restore_best(source)
        if lost := self._lead_writes(job.run.previews, lambda: derived.restore_previews(source, job.run, history)):
            job.watch.warn(f"The report leaves out {counted(len(lost), 'missing or damaged preview')}.")
        history.previews = job.ranks.gather(history.previews)[0]
        if job.state.progress.step and job.ranks.lead(job.run.adapter.exists):  # it may be damaged, or of a later step
            self.update_adapter()

    def restore_best(self, source: RunFolder) -> None:
        job = self.job
        history = self.job.state.history
        step = self.job.state.progress.step
        best = history.best_kept()
        if self._lead_writes(job.run.best, lambda: derived.restore_best(source, job.run, history)) or best is None:
            self._warn_if_best_waits()
            return
        problem = f"best/ should hold step {best.step}, but is missing, damaged or of another step"
        if best.step == step:
            job.watch.warn(f"{problem}; it is written again from the checkpoint.")
        else:
            history.lost_through = step - 1
            job.watch.warn(f"{problem}; that step's weights are lost, so it will hold the best from step {step} on.")
        if history.best_kept():  # the present step, whose weights are at hand
            self.export_best()

    def _lead_writes(self, path: Path, work: Callable[[], T]) -> T:
        def write() -> T:
            with _writing(self.job, path, 0):
                return work()

        return self.job.ranks.lead(write)

    def summary(self) -> Summary:
        job = self.job
        progress = self.job.state.progress
        return Summary(
            trainable_parameters=sum(parameter.numel() for parameter in self.stepper.parameters),
            seconds=job.elapsed(),
            clips_per_second=progress.position / progress.training_seconds if progress.training_seconds else 0,
            peak_memory_bytes=max(progress.peak_memory, job.family.hardware.peak_memory()),
        )

    def report(self, state: State, reloaded: Reloaded | None = None) -> Verdict:
        job = self.job
        progress = self.job.state.progress
        hardware = self.job.family.hardware
        account = Account(
            state=state,
            model=job.settings.model,
            family=job.settings.family,
            medium=job.settings.medium,
            device=str(hardware.device) + (f" × {job.ranks.size}" if job.ranks.size > 1 else ""),
            precision=job.arithmetic.name,
            step=progress.step,
            total_steps=progress.total_steps,
            seconds_left=job.seconds_left() if state == "running" and job.times.step else None,
            summary=self.summary(),
            trained=job.trained,
            held_out=job.held_out,
            skipped=job.skipped,
            warnings=job.watch.warnings,
            history=job.state.history,
            reloaded=reloaded.file if reloaded else None,
            exact_base=reloaded.base if reloaded else None,
        )
        return write_report(job.run, account)

    def refresh_report(self, state: State = "running", *, news: bool = True) -> None:
        """Keep the page current at no more than a fiftieth of the time. Failing to is only a warning."""
        wait = max(50 * self._report_seconds, 0 if news else 30) if state == "running" else 0
        if self.job.ranks.leads and now() - self._reported_at >= wait:
            began = now()
            try:
                self.report(state)
            except OSError as error:
                self.job.watch.warn(f"The report could not be written ({error.strerror}).")
            self._reported_at = now()
            self._report_seconds = now() - began
