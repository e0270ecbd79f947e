"""Every change of a job's state, in one table. There is no I/O here, and no clock.

The guard reports what happened and carries out the actions that come back. What the table leaves
out is ignored, which is why any command may be given at any time, any number of times.

Stopping climbs a ladder: *request* (the stop file), *terminate*, *kill*. The real trainer takes the
first two alike, as a reason to save and leave. So a repeated stop can go straight to the second rung
and cost a healthy trainer nothing, while one that ignores it is killed 3 s later. `force` differs only
in making no allowance for a slow clip or a save. `leave` is a stop that never counts as a repeated one.

A job ends only when its trainer has exited and the tree is reaped, never on the trainer's word alone.
"""

from dataclasses import dataclass
from typing import Literal, get_args

Final = Literal["done", "stopped", "failed", "interrupted"]
Order = Literal["pause", "release", "resume", "after_epoch", "stop", "leave", "force"]
Said = Literal["said_done", "said_stopped", "said_error"]
Happening = Order | Said | Final | Literal["overdue", "silent"]
Action = Literal["freeze", "thaw", "launch", "request", "request_after_epoch", "terminate", "kill"]
Rung = Literal["none", "request", "terminate", "kill"]
Mode = (
    Final
    | Literal[
        "running",
        "paused",
        "finishing",  # told to stop after this epoch, which may take hours, so it has no deadline
        "finishing_paused",
        "releasing",  # saving and leaving, to give its memory back
        "restarting",  # the same, but already told to resume
        "released",  # paused, with no trainer process
        "stopping",
        "terminating",
        "forcing",
        "killing",
        "closing",  # the trainer has said its last, and should now exit
    ]
)

FINALS: tuple[Final, ...] = get_args(Final)
KILL_AFTER = 3.0
_EXIT_AFTER = 10.0

_Row = dict[Happening, tuple[Mode, tuple[Action, ...]]]
_EXITS: _Row = {final: (final, ()) for final in FINALS}
_FORCE: _Row = {"force": ("forcing", ("request", "terminate", "thaw"))}
_ALIVE: _Row = {
    **_EXITS,
    **_FORCE,
    "stop": ("stopping", ("request", "thaw")),
    "leave": ("stopping", ("request", "thaw")),
    "said_done": ("closing", ("thaw",)),
    "said_error": ("closing", ("thaw",)),
}
_WORKING: _Row = {**_ALIVE, "said_stopped": ("closing", ("thaw",))}
_SILENT: _Row = {"silent": ("terminating", ("request", "terminate", "thaw"))}
_UNASKED: _Row = {
    **_WORKING,
    "release": ("releasing", ("request", "thaw")),
    "after_epoch": ("finishing", ("request_after_epoch", "thaw")),
}

TABLE: dict[Mode, _Row] = {
    "running": {**_UNASKED, **_SILENT, "pause": ("paused", ("freeze",))},
    "paused": {**_UNASKED, "resume": ("running", ("thaw",))},
    # A new process would not know that it should stop at the epoch's end, so here a release only freezes.
    "finishing": {
        **_WORKING,
        **_SILENT,
        "pause": ("finishing_paused", ("freeze",)),
        "release": ("finishing_paused", ("freeze",)),
    },
    "finishing_paused": {**_WORKING, "resume": ("finishing", ("thaw",))},
    "releasing": {
        **_ALIVE,
        "resume": ("restarting", ()),
        "after_epoch": ("stopping", ()),
        "overdue": ("releasing", ("kill",)),
        "stopped": ("released", ()),
    },
    "restarting": {
        **_ALIVE,
        "pause": ("releasing", ()),
        "release": ("releasing", ()),
        "after_epoch": ("stopping", ()),
        "overdue": ("restarting", ("kill",)),
        "stopped": ("running", ("launch",)),
    },
    "released": {
        "resume": ("running", ("launch",)),
        "after_epoch": ("finishing", ("launch", "request_after_epoch")),
        "stop": ("stopped", ()),
        "leave": ("stopped", ()),
        "force": ("stopped", ()),
    },
    "stopping": {
        **_EXITS,
        **_FORCE,
        "stop": ("terminating", ("terminate",)),
        "overdue": ("terminating", ("terminate",)),
        "said_error": ("closing", ()),
    },
    "terminating": {**_EXITS, "force": ("forcing", ()), "overdue": ("killing", ("kill",))},
    "forcing": {**_EXITS, "overdue": ("killing", ("kill",))},
    "killing": {**_EXITS, "overdue": ("killing", ("kill",))},
    "closing": {**_EXITS, **_FORCE, "overdue": ("forcing", ("terminate",))},
}


@dataclass(frozen=True)
class Machine:
    mode: Mode = "running"
    rung: Rung = "none"  # the highest that this trainer process has been taken to
    said: Said | None = None
    silenced: bool = False  # ended for showing no sign of life


@dataclass(frozen=True)
class Death:
    """How a trainer process ended."""

    kind: Literal["clean", "crash", "killed"]
    delivered: bool = False  # the files that its `done` named are there
    host_gone: bool = False


def advance(machine: Machine, happening: Happening) -> tuple[Machine, tuple[Action, ...]]:
    if machine.mode in FINALS:
        return machine, ()
    mode, actions = TABLE[machine.mode].get(happening, (machine.mode, ()))
    if "launch" in actions:
        machine = Machine()
    said = machine.said
    for word in get_args(Said):
        if happening == word and (said is None or word == "said_error"):
            said = word
    reached = {machine.rung, *(action.removesuffix("_after_epoch") for action in actions)}
    rung = next(rung for rung in reversed(get_args(Rung)) if rung in reached)
    return Machine(mode, rung, said, machine.silenced or (happening == "silent" and bool(actions))), actions


def judge(machine: Machine, death: Death) -> Final:
    """What a trainer's exit amounts to. The table decides whether it ends the job."""
    forced = machine.rung in ("terminate", "kill")
    if machine.said == "said_error":
        return "failed"
    if machine.said == "said_done":
        return "done" if death.delivered and (forced or death.kind != "crash") else "failed"
    if machine.silenced:
        return "failed"
    if machine.said == "said_stopped" or forced:
        return "stopped"
    return "interrupted" if death.kind == "killed" and death.host_gone else "failed"


def patience(machine: Machine, grace: float, work: float, saving: bool) -> float | None:
    """Seconds from entering this mode until it is overdue. `work` is the measured time of a clip and a save."""
    stretched = max(grace, 3 * work)
    to_finish = stretched if saving else 2 * work
    limits: dict[Mode, float] = {
        "stopping": stretched,
        "releasing": stretched + to_finish,  # as long as a stop gets on its two rungs
        "restarting": stretched + to_finish,
        "terminating": KILL_AFTER + to_finish,
        "forcing": KILL_AFTER,
        "killing": KILL_AFTER,
        "closing": 1.0 if machine.said == "said_error" else min(grace, _EXIT_AFTER),
    }
    return limits.get(machine.mode)


def public_state(machine: Machine, sent_event: bool) -> str:
    """The state that callers see. `sent_event` is whether this trainer process has sent any event."""
    if machine.mode in FINALS:
        return machine.mode
    if machine.mode in ("paused", "finishing_paused", "released"):
        return "paused"
    if machine.rung != "none" and machine.mode not in ("releasing", "restarting"):
        return "stopping"
    return "running" if sent_event else "starting"
