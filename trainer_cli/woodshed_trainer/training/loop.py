"""The one loop: steps, what follows each, stopping, and the closing check."""

import math
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.events import Done, EpochEnd, Pace, Step, Stopped, Validation

from ..data.draw import Draw
from ..runtime.watch import Stop, now
from ..setup import lengths
from ..setup.from_settings import schedule_of
from ..state.derived import newest_best
from ..state.history import Measurement
from . import closing, previewing, scaling, validation
from .context import Context
from .saving import Saver
from .stepping import Stepper, Update

_MOST_SKIPPED = 10  # non-finite steps in a row
_SLOW_MACHINE = 15e9  # FLOP/s assumed until a pass has been timed, so that a stop's grace errs on the long side


class Loop:
    def __init__(
        self, context: Context, stepper: Stepper, saver: Saver, log: Callable[[int, dict[str, float]], None]
    ) -> None:
        self.context = context
        self.stepper = stepper
        self.saver = saver
        self.log = log
        self.settings = context.settings
        self.watch = context.watch
        self.progress = context.record.progress
        self.history = context.record.history
        self._paced = -math.inf
        self._timed_steps = 0
        self._most_effort = self.settings.batch_size * max(map(context.family.effort, context.trained))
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
            traceback.clear_frames(error.__traceback__)  # or the failed pass would still fill the device
            self._save_after_failure()
            self.saver.refresh_report("failed")
            raise

    def _save_after_failure(self) -> None:
        """Keep the steps made before a failure, unless it came within an update. Ranks can only save together."""
        if self.progress.position and not self._updating and self.context.ranks.size == 1:
            with suppress(Exception):
                self.saver.save()

    def _finished(self) -> bool:
        return self.progress.step >= self.progress.total_steps

    def _step(self) -> None:
        context = self.context
        progress = self.progress
        draws = context.order.draws(progress.epoch, progress.offset, progress.position)
        rounds = context.ranks.deal(draws, self.settings.batch_size)
        seconds = 0.0
        timed = len(rounds) - progress.rounds
        for mine in rounds[progress.rounds :]:
            self.watch.check()
            self.saver.save_if_overdue(context.times.longest_pass)
            self._emit_pace(
                min(len(draws), progress.rounds * self.settings.batch_size * context.ranks.size), len(draws)
            )
            self._pass(mine, draws)
            seconds += context.times.one_pass
            progress.training_seconds += context.times.one_pass

        began = now()
        if self.settings.hours:
            self._fit_to_hours(seconds * len(rounds) / timed)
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
            context.family.updated(progress.step)
        self._updating = False
        progress.training_seconds += now() - began
        seconds += now() - began
        # A running mean that forgets the first steps, which pay for paging the weights in.
        self._timed_steps += 1
        context.times.step += (seconds * len(rounds) / timed - context.times.step) * max(
            2 / (self._timed_steps + 1), 0.05
        )
        if update.applied:
            self.history.add_step(progress.step, update.loss, update.errors, [draw.item.name for draw in draws])
            self._emit_step(update, lr, epoch)
        if not self._finished():
            self._rest(seconds * (100 / self.settings.training_intensity - 1))

    def _pass(self, mine: Sequence[Draw], draws: Sequence[Draw]) -> None:
        times = self.context.times
        progress = self.progress
        began = now()
        try:
            # A family may give up a long pass, but not at the cost of those before it.
            with self.watch.unstoppable() if progress.rounds else nullcontext():
                self.stepper.accumulate(mine, draws, progress.loss_scale or 1)
                self.context.family.hardware.synchronize()  # or a GPU's pass would seem to take no time
        except BaseException:  # the gradients are now of no whole number of passes
            progress.rounds = 0
            self.stepper.optimizer.zero_grad()
            raise
        progress.rounds += 1
        times.one_pass = now() - began
        # Scaling up overrates, since a pass has fixed costs, so the longest yet timed is the one to go by.
        if mine and (effort := sum(map(self.context.family.draw_effort, mine))) >= self._timed_effort:
            self._timed_effort = effort
            times.longest_pass = times.one_pass * self._most_effort / effort
        times.longest_pass = max(times.longest_pass, times.one_pass)

    def _advance(self, drawn: int, update: Update) -> None:
        """Move past the step's draws. One that was skipped uses them up, but does not count as a step."""
        progress = self.progress
        order = self.context.order
        progress.position += drawn
        progress.offset += drawn
        progress.rounds = 0
        progress.settled = False
        if progress.offset == order.per_epoch:
            progress.epoch += 1
            progress.offset = 0
        progress.step += update.applied
        progress.skipped_in_a_row = 0 if update.applied else progress.skipped_in_a_row + 1
        if update.applied:
            return
        self.watch.warn(f"An update after step {progress.step} was skipped: its loss or gradient was not finite.")
        if self.settings.epochs:
            progress.total_steps = progress.step + order.steps_until(
                self.settings.epochs, progress.epoch, progress.offset
            )
        if progress.skipped_in_a_row >= _MOST_SKIPPED or progress.total_steps == 0:
            raise WoodshedError(
                f"{progress.skipped_in_a_row} updates in a row were not finite; lower lr, or set precision to fp32."
            )

    def _fit_to_hours(self, this_step: float) -> None:
        """Refit the length before every update, so the schedule ends with the time even if the pace changes."""
        context = self.context
        progress = self.progress
        context.times.step = context.times.step or this_step
        left = (
            (self.settings.hours or 0) * 3600 - (context.elapsed() - progress.hours_start) - context.closing_seconds()
        )
        if not context.times.preview and self.settings.preview_every != 0:
            one = context.preview_seconds()
            if previewing.affordable(one, context.elapsed() + left, previewing.allowance(self.settings)):
                left -= one * (2 + self.settings.checked_by_previews)
        reached = progress.step + 1 + max(0, int(left / context.step_with_duties()))
        steps = lengths.within_hours(reached, progress, self.settings, context.order)
        progress.total_steps = context.ranks.gather(steps)[0]

    def _emit_step(self, update: Update, lr: float, epoch: int) -> None:
        context = self.context
        progress = self.progress
        to_go = progress.total_steps - progress.step
        self.watch.emit(
            Step(
                global_step=progress.step,
                total_steps=progress.total_steps,
                epoch=epoch,
                total_epochs=context.order.epochs_after(to_go, progress.epoch, progress.offset),
                loss=update.loss,
                lr=lr,
                grad_norm=update.grad_norm,
                seconds_per_step=context.times.step,
                seconds_left=context.seconds_left(),
                metrics=update.metrics,
            )
        )
        measured = {"loss": update.loss, "lr": lr, "grad_norm": update.grad_norm, **update.metrics}
        self.log(progress.step, {f"train/{name}": value for name, value in measured.items()})

    def _emit_pace(self, done: int, total: int) -> None:
        if now() - self._paced >= 1:
            times = self.context.times
            fit = self.context.fit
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
            self.context.ranks.independently(self.watch, wait)

    def _after_step(self) -> None:
        """What follows a step. Each part knows if it is done, so a stop may come between any two."""
        context = self.context
        settings = self.settings
        progress = self.progress
        last = self._finished()
        epoch_over = progress.position > 0 and progress.offset == 0 and not progress.rounds
        if self.history.probes and not self.history.measurements:
            self._validate(base=True)
        if not (self.history.probes or progress.step or progress.settled):
            self._check_base_loss()
        if self.history.probes and (since := progress.step - self.history.measurements[-1].step):
            regular = (
                progress.step % context.validate_every() == 0
                if settings.validate_every
                else since >= context.steps_to_next_measurement()
            )
            if last or (regular and not progress.settled):
                self._validate(base=False)
        if progress.settled:
            return
        preview = ""
        if context.ranks.gather(previewing.due(context, epoch_over=epoch_over, last=last))[0]:
            self.saver.save_if_overdue(2 * context.preview_seconds())
            preview = previewing.make(context, progress.step)
            self.saver.keep_step()
            self.saver.refresh_report()
        progress.settled = True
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

    def _check_base_loss(self) -> None:
        """With nothing held out, a broken model would otherwise show only as ten skipped updates."""
        context = self.context
        probe = validation.lone_probe(context.trained, context.family)
        with context.family.evaluating(base=True):
            (loss,) = validation.measure(context.family, context.ranks, context.trained, [probe])
        if not math.isfinite(loss):
            raise self._base_not_finite()

    def _base_not_finite(self) -> Exception:
        if self.progress.loss_scale:
            return scaling.Overflow()
        return validation.not_finite(self.stepper.model, self.settings.model, self.context.family.hardware.precision)

    def _validate(self, *, base: bool) -> None:
        context = self.context
        history = self.history
        step = 0 if base else self.progress.step
        self.saver.save_if_overdue(context.times.validation)
        began = now()
        with context.family.evaluating(base=base and not history.from_adapter):
            measured = Measurement(
                step=step, losses=validation.measure(context.family, context.ranks, context.held_out, history.probes)
            )
        context.times.validation = now() - began
        if not math.isfinite(measured.loss):
            if base:
                raise self._base_not_finite()
            if self.progress.loss_scale:
                raise scaling.Overflow
            self.watch.warn(f"The held-out loss at step {step} was not finite.")
            return
        if base and history.from_adapter and context.family.hardware.int8:
            history.exact_start = closing.measure_exact_start(context)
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
            self.log(step, {"val/avg_loss": measured.loss} | {f"val/loss_{level}": v for level, v in levels.items()})
        self.saver.refresh_report()

    def _close(self) -> Done:
        context = self.context
        run = self.context.run
        self.saver.restore_best(run)
        self.saver.save()
        self.saver.export(run.adapter)
        reloaded = closing.check_exported(context)
        previewing.check_best(context)
        if spare := context.needed_less():
            self.watch.note(spare)

        def finish() -> tuple[str, str]:
            context.family.finished(run.path)
            verdict = self.saver.report("done", reloaded)
            return verdict.verdict, verdict.message

        verdict, message = context.ranks.lead(finish)
        return Done(
            global_step=self.progress.step,
            completed_epochs=self.progress.epoch,
            adapter=str(run.adapter),
            best=str(newest_best(run)) if newest_best(run).is_dir() else None,
            checkpoint=str(self.saver.checkpoint),
            report=str(run.report_html),
            verdict=verdict,
            message=message,
            summary=self.saver.summary(),
        )
