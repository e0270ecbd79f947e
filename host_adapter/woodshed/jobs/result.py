"""How a job ended."""

import os
from dataclasses import dataclass
from pathlib import Path

from woodshed_schemas.errors import NO_CHECKPOINT, Exit
from woodshed_schemas.events import Done, Error, Stopped
from woodshed_schemas.protocol.report import Kind, Summary
from woodshed_schemas.runs.folder import RunFolder, State, Status
from woodshed_schemas.runs.remedies import in_python

from .refusals import remedy_of


@dataclass(frozen=True)
class Result:
    state: State  # done, stopped, failed or interrupted
    run: Path
    global_step: int = 0
    completed_epochs: int = 0
    checkpoint: Path | None = None  # what a resume would start from
    adapter: Path | None = None  # the last step's; only when done
    best: Path | None = None
    report: Path | None = None
    verdict: Kind | None = None
    message: str = ""  # the verdict in plain words, or the reason for a stop
    summary: Summary | None = None
    error: str | None = None  # the cause in words; after a crash, the log's tail follows on further lines
    refused: bool = False  # the request was at fault, and no training was done
    argument: str | None = None  # the setting to change, after a refusal
    rung: str = "none"  # how far a stop had to go: none, request, terminate or kill

    @property
    def exit_code(self) -> Exit:
        if self.refused:
            return Exit.REFUSED
        return {"done": Exit.DONE, "stopped": Exit.STOPPED}.get(self.state, Exit.FAILED)


def newest_checkpoint(run: RunFolder, cause: str | None) -> Path | None:
    return None if cause == NO_CHECKPOINT else max(run.checkpoints()[-1:], default=None)


def result_of(run: RunFolder, status: Status, final: Done | Stopped | Error) -> Result:
    def existing(recorded: str | Path | None) -> Path | None:
        path = run.own_path(recorded, status.folder) if recorded and isinstance(recorded, str) else recorded
        return Path(path) if path and os.path.exists(path) else None

    done = final if isinstance(final, Done) else Done()
    error = final if isinstance(final, Error) else Error()
    state = "failed" if status.refusal else status.state  # of this job, whatever the run's
    cause = error.message or status.error or ""
    remedy = remedy_of(status.refusal)
    if remedy:
        cause = in_python(cause, remedy)
    return Result(
        state=state,
        run=run.path,
        global_step=status.global_step,
        completed_epochs=0 if isinstance(final, Error) else final.completed_epochs,
        checkpoint=newest_checkpoint(run, status.cause)
        or existing(None if isinstance(final, Error) else final.checkpoint),
        adapter=(existing(done.adapter) or existing(run.adapter)) if state == "done" else None,
        best=existing(done.best) or existing(run.best),
        report=existing(done.report) or existing(run.report_html),
        verdict=done.verdict,
        message=final.reason if isinstance(final, Stopped) else done.message,
        summary=done.summary,
        error=(cause or None) if isinstance(final, Error) else None,
        refused=error.refused,
        argument=error.argument,
        rung=status.rung,
    )
