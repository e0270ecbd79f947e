"""What a verdict offers besides the step to keep: a later step, and a run that finishes on everything."""

import math
import os
from pathlib import Path

from woodshed_schemas.display.flags import as_typed
from woodshed_schemas.display.printing import shell_line
from woodshed_schemas.protocol.report import Finish, Verdict
from woodshed_schemas.runs.finishing import finishing_changes

from ..state.history import Account

_FURTHEST = 3  # times the safer step; adapters that people like are reported up to there
_FINISHING_SHARE = 0.25  # of the steps so far


def closer_step(account: Account, safer: int) -> int | None:
    """A later step that can still be played, and whose previews copy nothing and have no flaw."""
    history = account.history
    playable = {*account.kept_steps, account.step} if account.state == "done" else set(account.kept_steps)
    searched = {preview.step for preview in history.previews if preview.searched}
    flawed = {preview.step for preview in history.previews if preview.flaws}
    first_copy = min((copy.step for copy in history.copies), default=math.inf)
    clean = [step for step in (playable & searched) - flawed if safer < step < first_copy]
    within_reach = [step for step in clean if step <= _FURTHEST * safer]
    return max(within_reach) if within_reach else min(clean, default=None)


def finish(account: Account, verdict: Verdict) -> Finish | None:
    """None unless a finished run is worth keeping, and held out something that its owner did not ask it to."""
    asked_for = {item.group for item in account.held_out if item.use == "held out"}
    withheld = {item.group for item in account.held_out} - asked_for
    if account.state != "done" or verdict.keep != "best" or not withheld:
        return None
    from_best = account.medium == "songs" and verdict.verdict in ("overfit", "copies")
    start = (verdict.best_folder_step or 0) if from_best else account.step
    one_epoch = (len(account.trained) + len(account.held_out)) / account.draws_per_step
    more = math.ceil(max(_FINISHING_SHARE * start, one_epoch))
    return Finish(steps=more if from_best else start + more, more_steps=more, from_best=from_best)


def finish_command(run: Path, offer: Finish, *, private: bool = False) -> str:
    """A `private` one names no folder above the run, and so works only from the folder that holds it."""

    def spelled(word: str | Path) -> str:
        if not (private and isinstance(word, Path)):
            return str(word)
        name = str(word.relative_to(run.parent))
        return os.path.join(os.curdir, name) if name.startswith(("-", "~")) else name

    return shell_line(["woodshed", "resume", *map(spelled, [run, *as_typed(finishing_changes(run, offer))])])
