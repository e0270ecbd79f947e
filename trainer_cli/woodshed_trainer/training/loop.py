"""The one loop: steps, what follows each, stopping, and the closing check."""

import math
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.events import Done, EpochEnd, Pace, Step, Stopped, Validation
from woodshed_schemas.files import remove_file
from woodshed_schemas.messages import setting

from ..data.draw import Draw
from ..runtime.watch import Stop, now
from ..setup import lengths
from ..setup.from_settings import schedule_of
from . import closing, drift, previewing, scaling, validation
from .run_state import RunState
from .saving import Saver
from .stepping import Stepper, Update

_MOST_SKIPPED = 10  # non-finite steps in a row
_SLOW_MACHINE = 15e9  # FLOP/s assumed until a pass has been timed, so that a stop's grace errs on the long side


class Loop:
    def __init__(
        self, state: RunState, stepper: Stepper, saver: Saver, log: Callable[[int, dict[str, float]], None]
    ) -> None:
        self.state = state
        self.stepper = stepper
        self.saver = saver
        self.log = log
        self.settings = state.settings
        self.watch = state.watch
        self.progress = state.record.progress
        self.history = state.record.history
        self._paced = -math.inf
        self._timed_steps = 0
        self._most_effort = self.settings.batch_size * max(map(state.trainee.costs.effort, state.trained))
        self._timed_effort = 0.0  # of the pass that `longest_pass` was scaled from
        self._updating = False

    def run(self) -> Done | Stopped:
        try:
            self._emit_pace(0, 0)
            self._after_step()
            while not self._finished():
                self._step()
                self._after_step()
            return self._close()
        except Stop:
            self.saver.save()
            self.saver.refresh_report("stopped")
            return Stopped(
                global_step=self.progress.step,
                completed_epochs=self.progress.epoch,
                checkpoint=str(self.saver.checkpoint),
                reason=self.watch.reason or "another rank was asked to stop",
            )
        except scaling.Overflow:  # every rank sees it, so they can save together
            self.saver.save()
            raise
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # The failed pass's frames still fill the device.
            self._save_after_failure()
            self.saver.refresh_report("failed")
            raise

    def _save_after_failure(self) -> None:
        """Keep the steps made before a failure, unless it came within an update. Ranks can only save together."""
        if self.progress.position and not self._updating and self.state.ranks.size == 1:
            with suppress(Exception):
                self.saver.save()

    def _finished(self) -> bool:
        return self.progress.step >= self.progress.total_steps

    def _step(self) -> None:
        state = self.state
        progress = self.progress
        draws = state.order.draws(progress.epoch, progress.offset, progress.position)
        passes = state.ranks.deal(draws, self.settings.batch_size)
        seconds = 0.0
        timed = len(passes) - progress.passes
        for mine in passes[progress.passes :]:
            self.watch.check()
            self._save_if_requested()
            self.saver.save_if_overdue(state.times.longest_pass)
            self._emit_pace(min(len(draws), progress.passes * self.settings.batch_size * state.ranks.size), len(draws))
            self._pass(mine, draws, last=progress.passes + 1 == len(passes))
            seconds += state.times.one_pass
            progress.training_seconds += state.times.one_pass

        began = now()
        if self.settings.hours:
            self._fit_to_hours(seconds * len(passes) / timed)
        start = progress.schedule_start
        lr = schedule_of(self.settings).learning_rate(progress.step - start, progress.total_steps - start)
        self._updating = True
        update = self.stepper.update(lr, progress.loss_scale or 1)
        if progress.loss_scale:
            scaling.adjust(progress, update.loss, applied=update.applied)
            if not update.applied:  # the same step comes next, at the lower scale
                self._updating = False
                return
        epoch = progress.epoch + 1
        self._advance(len(draws), update)
        if update.applied:
            state.trainee.updated(progress.step)
        self._updating = False
        progress.training_seconds += now() - began
        seconds += now() - began
        # A running mean that forgets the first steps, which pay for paging the weights in.
        self._timed_steps += 1
        state.times.step += (seconds * len(passes) / timed - state.times.step) * max(2 / (self._timed_steps + 1), 0.05)
        if update.applied:
            self.history.add_step(progress.step, update.loss, update.errors, [draw.item.name for draw in draws])
            self._emit_step(update, lr, epoch)
        if not self._finished():
            self._rest(seconds * (100 / self.settings.training_intensity - 1))

    def _save_if_requested(self) -> None:
        """A request is answered by removing it."""
        ranks = self.state.ranks
        requests = self.state.run.save_requests() if ranks.leads else []
        if ranks.any(bool(requests)):
            self.saver.save()
        for request in requests:
            remove_file(request)

    def _pass(self, mine: Sequence[Draw], draws: Sequence[Draw], *, last: bool) -> None:
        times = self.state.times
        progress = self.progress
        began = now()
        try:
            # A family may give up a long pass, but not at the cost of those before it.
            with self.watch.unstoppable() if progress.passes else nullcontext():
                self.stepper.accumulate(mine, draws, progress.loss_scale or 1)
                # A GPU returns before it has done the work. A wait before the step's end would leave it idle.
                if last:
                    self.state.trainee.hardware.synchronize()
        except BaseException:  # the gradients are now of no whole number of passes
            progress.passes = 0
            self.stepper.discard()
            raise
        progress.passes += 1
        times.one_pass = now() - began
        # Scaling up overrates, since a pass has fixed costs, so the longest yet timed is the one to go by.
        if mine and (effort := sum(map(self.state.trainee.costs.draw_effort, mine))) >= self._timed_effort:
            self._timed_effort = effort
            times.longest_pass = times.one_pass * self._most_effort / effort
        times.longest_pass = max(times.longest_pass, times.one_pass)

    def _advance(self, drawn: int, update: Update) -> None:
        """Move past the step's draws. One that was skipped uses them up, but does not count as a step."""
        progress = self.progress
        order = self.state.order
        progress.position += drawn
        progress.offset += drawn
        progress.passes = 0
        progress.followed_up = False
        if progress.offset == order.per_epoch:
            progress.epoch += 1
            progress.offset = 0
        if update.applied:
            progress.step += 1
            progress.skipped_in_a_row = 0
            return
        progress.skipped_in_a_row += 1
        self.watch.warn(f"An update after step {progress.step} was skipped: its loss or gradient was not finite.")
        if self.settings.epochs:
            progress.total_steps = progress.step + order.steps_until(
                self.settings.epochs, progress.epoch, progress.offset
            )
        if progress.skipped_in_a_row >= _MOST_SKIPPED or progress.total_steps == 0:
            raise WoodshedError(
                f"{progress.skipped_in_a_row} updates in a row were not finite; lower "
                + setting("lr")
                + ", or use "
                + setting("precision", "fp32")
                + "."
            )

    def _fit_to_hours(self, this_step: float) -> None:
        """Refit the length before every update, so the schedule ends with the time even if the pace changes."""
        state = self.state
        progress = self.progress
        state.times.step = state.times.step or this_step
        left = (self.settings.hours or 0) * 3600 - (state.elapsed() - progress.hours_start)
        after_this_step = replace(state.position(), step=progress.step + 1)
        reached = state.timetable.steps_within(left, state.times, after_this_step)
        steps = lengths.within_hours(reached, progress, self.settings, state.order)
        progress.total_steps = state.ranks.gather(steps)[0]

    def _emit_step(self, update: Update, lr: float, epoch: int) -> None:
        state = self.state
        progress = self.progress
        to_go = progress.total_steps - progress.step
        self.watch.emit(
            Step(
                global_step=progress.step,
                total_steps=progress.total_steps,
                epoch=epoch,
                total_epochs=state.order.epochs_after(to_go, progress.epoch, progress.offset),
                loss=update.loss,
                lr=lr,
                grad_norm=update.grad_norm,
                seconds_per_step=state.times.step,
                seconds_left=state.seconds_left(),
                metrics=update.metrics,
            )
        )
        measured = {"loss": update.loss, "lr": lr, "grad_norm": update.grad_norm, **update.metrics}
        self.log(progress.step, {f"train/{name}": value for name, value in measured.items()})

    def _emit_pace(self, done: int, total: int) -> None:
        if now() - self._paced >= 1:
            times = self.state.times
            fit = self.state.fit
            self._paced = now()
            clip = times.longest_pass or fit.needs.flops / _SLOW_MACHINE
            save = times.save or fit.checkpoint / 30e6
            self.watch.emit(Pace(done=done, total=total, clip_seconds=clip, save_seconds=save))

    def _rest(self, seconds: float) -> None:
        def wait() -> None:
            until = now() + seconds
            while (left := until - now()) > 0:
                self.watch.check()
                self._emit_pace(0, 0)
                time.sleep(min(left, 0.1))

        if self.settings.training_intensity < 100:
            self.state.ranks.independently(self.watch, wait)

    def _after_step(self) -> None:
        """What follows a step. Each part knows if it is done, so a stop may come between any two."""
        state = self.state
        settings = self.settings
        progress = self.progress
        last = self._finished()
        epoch_over = progress.position > 0 and progress.offset == 0 and not progress.passes
        if self.history.probes and not self.history.measurements:
            self._validate(base=True)
        if not (self.history.probes or progress.step or progress.followed_up):
            self._check_base_loss()
        if self._is_validation_due(last):
            self._validate(base=False)
        if progress.followed_up:
            return
        preview = ""
        if state.ranks.gather(previewing.due(state, epoch_over=epoch_over, last=last))[0]:
            self.saver.save_if_overdue(2 * state.preview_seconds())
            preview = previewing.make(state, progress.step)
            self.saver.keep_step()
            self.saver.refresh_report()
        progress.followed_up = True
        if epoch_over:
            self.watch.emit(EpochEnd(epoch=progress.epoch, global_step=progress.step, preview_path=preview))
        by_steps = settings.save_every and progress.step and progress.step % settings.save_every == 0
        if by_steps or (epoch_over and settings.save_every_epochs and progress.epoch % settings.save_every_epochs == 0):
            self.saver.save()
        if epoch_over and settings.export_every_epochs and progress.epoch % settings.export_every_epochs == 0:
            self.saver.update_adapter()
        self.saver.refresh_report(news=progress.step <= 1)
        if not last and self.watch.stop_due(epoch_over=epoch_over):
            raise Stop

    def _is_validation_due(self, last: bool) -> bool:
        step = self.progress.step
        if not self.history.probes or step == self.history.measurements[-1].step:
            return False
        if last or self.progress.followed_up:
            return last
        if self.settings.validate_every:
            return step % self.settings.validate_every == 0
        measured = self.history.measurements[-1].step
        return step - measured >= self.state.cadence().gap_after(measured)

    def _check_base_loss(self) -> None:
        """With nothing held out, a broken model would otherwise show only as ten skipped updates."""
        state = self.state
        probe = validation.lone_probe(state.trained, state.trainee)
        with state.trainee.evaluating(base=True):
            (loss,) = validation.measure(state.trainee, state.ranks, state.trained, [probe])
        if not math.isfinite(loss):
            raise self._base_not_finite()

    def _base_not_finite(self) -> Exception:
        if self.progress.loss_scale:
            return scaling.Overflow()
        return validation.not_finite(
            self.state.trainee.model, self.settings.model, self.state.trainee.hardware.precision
        )

    def _validate(self, *, base: bool) -> None:
        state = self.state
        history = self.history
        step = 0 if base else self.progress.step
        self.saver.save_if_overdue(state.times.validation)
        began = now()
        with state.trainee.evaluating(base=base and not history.from_adapter):
            measured = state.measure(step, "validate")
        state.times.validation = now() - began
        if not math.isfinite(measured.loss):
            if base:
                raise self._base_not_finite()
            if self.progress.loss_scale:
                raise scaling.Overflow
            self.watch.warn(f"The held-out loss at step {step} was not finite.")
            return
        if base and state.dtypes.name == "int8":
            measured = drift.checked(state, measured)
        kept = history.best_kept()
        best = not base and (kept is None or measured.loss < kept.loss)
        if best:
            self.saver.export_best()
        history.measurements.append(measured)
        levels = validation.by_level(history.probes, measured)
        base_loss = history.measurements[0].loss
        self.watch.emit(
            Validation(
                global_step=step,
                loss=measured.loss,
                base_loss=base_loss,
                from_adapter=history.from_adapter,
                best=best,
                by_level=levels,
            )
        )
        if step == self.progress.step:
            self.log(
                step, {"val/avg_loss": measured.loss} | {f"val/loss_{timestep}": v for timestep, v in levels.items()}
            )
        self.saver.refresh_report()

    def _close(self) -> Done:
        state = self.state
        run = self.state.run
        self.saver.restore_best(run)
        self.saver.save()
        self.saver.export(run.adapter)
        reloaded = closing.check_exported(state)
        previewing.check_best(state)
        spare = state.needed_less()
        if spare:
            self.watch.note(spare)

        def finish() -> tuple[str, str]:
            state.trainee.finished(run.path)
            verdict = self.saver.report("done", reloaded)
            return verdict.verdict, verdict.message

        verdict, message = state.ranks.lead(finish)
        return Done(
            global_step=self.progress.step,
            completed_epochs=self.progress.epoch,
            adapter=str(run.adapter),
            best=str(state.best.newest) if state.best.newest.is_dir() else None,
            checkpoint=str(self.saver.checkpoint),
            report=str(run.report_html),
            verdict=verdict,
            message=message,
            summary=self.saver.summary(),
        )
