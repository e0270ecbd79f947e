"""What a run writes as it goes: checkpoints, the exported folders and the report."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from safetensors import SafetensorError

from woodshed_schemas.display.units import size
from woodshed_schemas.errors import WoodshedError, write_cause
from woodshed_schemas.events import Checkpoint
from woodshed_schemas.files import new_folder
from woodshed_schemas.messages import counted, setting
from woodshed_schemas.protocol.report import Summary, Verdict
from woodshed_schemas.runs.folder import STEP_FILE, RunFolder, State
from woodshed_schemas.settings.recipe import stated_recipe

from ..families.readme import note_verdict
from ..report import write_report
from ..runtime.shortage import out_of_memory
from ..runtime.watch import now
from ..setup.budget import GIB, free_space
from ..setup.starting_adapter import trained_before
from ..state import checkpoints, derived, kept
from ..state.best import Best
from ..state.history import Account, Reloaded
from .run_state import RunState
from .stepping import Stepper

T = TypeVar("T")


class HeldError(WoodshedError):
    """The system refused a write, as Windows does while another program has the file open."""


@contextmanager
def _writing(state: RunState, path: Path, needed: int) -> Iterator[None]:
    saved = state.run.checkpoints()
    resume = f"and resume{f', as {saved[-1].name} still stands' if saved else ''}."
    remedy = f"make room {resume}"
    if needed > (free := free_space(state.run.path)):
        raise WoodshedError(f"Saving {path.name} takes {size(needed)} and the disk has {size(free)} free; {remedy}")
    try:
        yield
    except (OSError, SafetensorError, RuntimeError) as error:  # torch.save reports a failed write as the last
        if out_of_memory(error):
            raise
        if not state.run.path.exists():
            gone = f"{state.run.path} was moved or deleted during the run; resume it where it now lies."
            raise WoodshedError(gone) from error
        cause = write_cause(error)
        if isinstance(error, PermissionError):
            remedy = f"close any program that has it open, check that you may write there, {resume}"
            raise HeldError(f"{path} could not be written ({cause}); {remedy}") from error
        raise WoodshedError(f"{path} could not be written ({cause}); {remedy}") from error


class Saver:
    def __init__(self, state: RunState, stepper: Stepper, checkpoint: Path | None) -> None:
        self.state = state
        self.stepper = stepper
        self.checkpoint = checkpoint  # the newest in this run's own folder
        self._saved = self._position() if checkpoint else None
        self._saved_at = self._reported_at = now()
        self._report_seconds = 0.0
        self._best_is_saved = checkpoint is not None  # whether best/ is still the one that the checkpoint knows

    def _position(self) -> tuple[int, ...]:
        progress = self.state.record.progress
        return progress.position, progress.passes, progress.followed_up, len(self.state.record.history.measurements)

    def save_if_overdue(self, ahead: float) -> None:
        """Save now if, after `ahead` more seconds and a save, more than `save_minutes` of work would be at risk."""
        at_risk = now() - self._saved_at + ahead + self.state.times.save
        if self.state.ranks.any(at_risk >= 60 * self.state.settings.save_minutes):
            self.save()

    def save(self) -> None:
        state = self.state
        progress = self.state.record.progress
        state.ranks.lead(state.best.place_waiting)
        if self._saved and self._position() <= self._saved:  # less, if a step's passes were given up
            return
        began = now()
        path = state.run.checkpoint(progress.step)
        state.watch.phase("save", 0, 1, path.name)
        self.stepper.require_finite()
        partial = self.stepper.partial_step() if progress.passes else None
        progress.seconds = state.elapsed()
        progress.peak_memory = self.summary().peak_memory_bytes

        def write() -> None:
            with _writing(state, path, state.fit.checkpoint):
                checkpoints.write(state.run, state.record, lambda to: self.stepper.save(to, progress.step, partial))
                checkpoints.prune(state.run, state.settings.keep_checkpoints, path, state.watch)
            state.best.drop_saved()

        state.ranks.lead(write)
        self.checkpoint = path
        self._saved = self._position()
        self._saved_at = now()
        state.times.save = now() - began
        self._best_is_saved = True
        state.watch.phase("save", 1, 1, path.name)
        state.watch.emit(Checkpoint(global_step=progress.step, path=str(path)))

    def export(self, path: Path, *, if_held: Path | None = None) -> None:
        state = self.state
        self.stepper.require_finite()

        def write() -> None:
            with _writing(state, path, 4 * state.fit.needs.trainable), new_folder(path, if_held=if_held) as folder:
                state.trainee.export(folder, state.record.progress.step)
                (folder / STEP_FILE).write_text(f"{state.record.progress.step}\n", encoding="ascii")

        state.ranks.lead(write)

    def keep_step(self) -> None:
        """Keep the present step's adapter. It is not worth the run, nor the room that the next checkpoint needs."""
        state = self.state
        path = state.run.kept(state.record.progress.step)

        def make_room() -> None:
            if free_space(state.run.path) < 4 * state.fit.needs.trainable + 2 * state.fit.checkpoint:
                raise WoodshedError("The disk is nearly full.")
            path.parent.mkdir(exist_ok=True)

        if not state.settings.kept_disk:
            return
        try:
            self._lead_writes(path, make_room)
            self.export(path)
            self._thin_kept()
        except WoodshedError as error:
            state.watch.warn(f"Some previewed steps could not be kept. {error}")

    def _thin_kept(self) -> None:
        state = self.state
        budget = state.settings.kept_disk * GIB
        if self._lead_writes(state.run.kept_folder, lambda: kept.thin(state.run, budget)):
            state.watch.warn(
                f"The previewed steps' adapters take more than {size(budget)}, so only some are kept, spread over the "
                "run; raise " + setting("kept_disk") + " to keep them all."
            )

    def _restore_kept(self, source: RunFolder) -> None:
        state = self.state
        step = state.record.progress.step
        previewed = {preview.step for preview in state.record.history.previews if state.settings.kept_disk}
        try:
            self._lead_writes(state.run.kept_folder, lambda: kept.restore(source, state.run, step, previewed))
            self._thin_kept()
        except WoodshedError as error:
            state.watch.warn(f"Some previewed steps could not be kept. {error}")

    def export_best(self) -> None:
        state = self.state
        if self._best_is_saved:
            self._lead_writes(state.best.home, state.best.keep_saved)
        self._best_is_saved = False
        state.ranks.lead(state.best.drop_waiting)
        self.export(state.best.home, if_held=state.best.waiting)
        state.ranks.lead(lambda: state.best.record(state.record.history))
        self._warn_if_best_waits()

    def _warn_if_best_waits(self) -> None:
        waiting = self.state.best.waiting
        if waiting.exists():
            self.state.watch.warn(
                f"Another program holds best/, so the best adapter is in {waiting.name}/ for now; "
                "close that program, and it takes its place at the next save."
            )

    def export_adapter(self) -> None:
        state = self.state
        self.export(state.run.adapter)
        state.ranks.lead(lambda: state.trainee.finished(state.run.path))

    def update_adapter(self) -> None:
        """Before the last step, when adapter/ is not worth ending the run for."""
        try:
            self.export_adapter()
        except HeldError:
            self.state.watch.warn("Another program holds adapter/, so it is left as it was until the next export.")

    def restore_derived(self, source: RunFolder) -> None:
        """Bring what lies outside the checkpoint into line with it. `source` is the run that it came from."""
        state = self.state
        history = self.state.record.history
        self.restore_best(source)
        lost = self._lead_writes(state.run.previews, lambda: derived.restore_previews(source, state.run, history))
        if lost:
            state.watch.warn(f"The report leaves out {counted(len(lost), 'missing or damaged preview')}.")
        history.previews = state.ranks.gather(history.previews)[0]
        self._restore_kept(source)
        # It may be damaged, or of a later step.
        if state.record.progress.step and state.ranks.lead(state.run.adapter.exists):
            self.update_adapter()

    def restore_best(self, source: RunFolder) -> None:
        state = self.state
        history = self.state.record.history
        step = self.state.record.progress.step
        best = history.best_kept()
        if self._lead_writes(state.best.home, lambda: state.best.restore(Best(source), history)) or best is None:
            self._warn_if_best_waits()
            return
        problem = f"best/ should hold step {best.step}, but is missing, damaged or of another step"
        if best.step == step:
            state.watch.warn(f"{problem}; it is written again from the checkpoint.")
        else:
            history.lost_through = step - 1
            state.watch.warn(f"{problem}; that step's weights are lost, so it will hold the best from step {step} on.")
        if history.best_kept():  # the present step, whose weights are at hand
            self.export_best()

    def _lead_writes(self, path: Path, work: Callable[[], T]) -> T:
        def write() -> T:
            with _writing(self.state, path, 0):
                return work()

        return self.state.ranks.lead(write)

    def summary(self) -> Summary:
        state = self.state
        progress = self.state.record.progress
        return Summary(
            trainable_parameters=sum(parameter.numel() for parameter in self.stepper.parameters),
            seconds=state.elapsed(),
            clips_per_second=progress.position / progress.training_seconds if progress.training_seconds else 0,
            peak_memory_bytes=max(progress.peak_memory, state.trainee.hardware.peak_memory()),
        )

    def report(self, stage: State, reloaded: Reloaded | None = None) -> Verdict:
        state = self.state
        progress = self.state.record.progress
        hardware = self.state.trainee.hardware
        account = Account(
            state=stage,
            model=state.settings.model,
            family=state.settings.family,
            medium=state.settings.medium,
            method=state.trainee.costs.method,
            device=str(hardware.device) + (f" × {state.ranks.size}" if state.ranks.size > 1 else ""),
            precision=state.dtypes.name,
            step=progress.step,
            total_steps=progress.total_steps,
            seconds_left=state.seconds_left() if stage == "running" and state.times.step else None,
            needed_less=state.needed_less() if stage == "done" else "",
            summary=self.summary(),
            trained=list(state.trained),
            held_out=list(state.held_out),
            trained_before=sorted(trained_before(state.held_out, state.record.inherited)),
            carries_on=bool(state.settings.resume_from or state.record.history.from_adapter),
            recipe=stated_recipe(state.settings),
            draws_per_step=state.order.per_step,
            kept_steps=state.run.kept_steps(),
            skipped=state.skipped,
            warnings=state.watch.warnings,
            file_warnings=state.watch.file_warnings,
            history=state.record.history,
            reloaded=reloaded.file if reloaded else None,
            adapter_agrees=reloaded.adapter_agrees if reloaded else None,
            exact_base=reloaded.base if reloaded else None,
        )
        verdict = write_report(state.run, account)
        if account.state == "done":
            for folder in (state.run.best, state.run.adapter):
                with suppress(OSError):  # there may be no best step, and the report has the verdict too
                    note_verdict(folder, verdict.verdict)
        return verdict

    def refresh_report(self, stage: State = "running", *, news: bool = True) -> None:
        """Keep the page current at no more than a fiftieth of the time. Failing to is only a warning."""
        wait = max(50 * self._report_seconds, 0 if news else 30) if stage == "running" else 0
        if self.state.ranks.leads and now() - self._reported_at >= wait:
            began = now()
            try:
                self.report(stage)
            except OSError as error:
                self.state.watch.warn(f"The report could not be written ({write_cause(error)}).")
            self._reported_at = now()
            self._report_seconds = now() - began
