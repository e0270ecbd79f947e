"""Faults that strike a run's files instead of its processes. They return what those of chaos_faults do."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

from chaos_faults import Fault, freeze, stop
from chaos_runs import PATIENCE, Run, require, require_own_paths

import woodshed
from woodshed.guard.tree import until
from woodshed.tools import Toolbox
from woodshed_schemas.runs.folder import FINAL_STATES

# In a process of its own, because other runs share this one's descriptors.
_STARVED_READER = """
import resource, sys, woodshed
job = woodshed.attach(sys.argv[1])
limits = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
starved = job.state
resource.setrlimit(resource.RLIMIT_NOFILE, limits)
print(starved, job.state)
"""


def _paused(run: Run) -> bool:
    """Freeze it, so that its true state is known. False if it finished first."""
    freeze(run)
    return woodshed.status(run.folder).state == "paused"


def _require_paused(run: Run, what: str) -> None:
    states = {run.job.state, woodshed.status(run.folder).state}
    require(states == {"paused"}, f"with {what}, a paused job is said to be {states}")


def _stopped(run: Run, dice: random.Random) -> bool:
    """Stop it and see it end. False if it finished first."""
    struck = time.time()
    stop(run, dice)
    return run.settle("stopped", struck) == "stopped"


def swap_for_a_copy(run: Run, dice: random.Random) -> str | None:
    """The run is renamed and a copy takes its place, and it is the copy that carries on."""
    _stopped(run, dice)
    old = run.folder.path.rename(run.folder.path.with_name("old"))
    shutil.copytree(old, run.folder.path)
    require_own_paths(old)
    shutil.rmtree(old)
    return None


def move_and_return(run: Run, dice: random.Random) -> str | None:
    if _paused(run):
        away = run.folder.path.rename(run.folder.path.with_name("away"))
        time.sleep(dice.uniform(0, 0.6))
        state = run.job.state
        away.rename(run.folder.path)
        require(state == "paused", f"with its folder away, a paused job is said to be {state}")
        _require_paused(run, "its folder back")
        run.job.resume()
    return None


def starve_a_reader(run: Run, dice: random.Random) -> str | None:
    if _paused(run):
        reader = subprocess.run(
            [sys.executable, "-c", _STARVED_READER, run.folder.path], capture_output=True, text=True
        )
        require(reader.stdout.split() == ["paused"] * 2, f"out of descriptors: {reader.stdout} {reader.stderr}")
        run.job.resume()
    return None


def delete_a_record(run: Run, dice: random.Random) -> str | None:
    if _paused(run):
        record = dice.choice((run.folder.status_file, run.folder.lock_file, run.folder.events_file))
        record.unlink()
        _require_paused(run, f"{record.name} deleted")
        run.job.resume()
        require(until(lambda: record.exists() or run.job.state in FINAL_STATES, 10), f"{record.name} stays away")
    return None


def damage_best(run: Run, dice: random.Random) -> str | None:
    """What the next start makes of it is checked once the run is finished."""
    if _stopped(run, dice) and (files := sorted(run.folder.best.rglob("*.safetensors"))):
        if dice.random() < 0.5:
            shutil.rmtree(run.folder.best)
        else:
            os.truncate(files[0], files[0].stat().st_size // 2)
        run.best_lost_at = run.read_to
    return None


def _spoil_the_root(root: Path, dice: random.Random) -> None:
    unknown = json.dumps({"other": {"settings": {"family": "kazoo"}}, "next": {"settings": None}})
    (root / ".woodshed-queue.json").write_text(
        unknown[: dice.randrange(len(unknown))] if dice.random() < 0.5 else unknown
    )
    (neighbour := root / "neighbour").mkdir(exist_ok=True)
    records = {
        "settings.json": "{",
        "events.jsonl": "",
        "status.json": '{"state": "done"}',
        "report.json": '{"verdict": 5}',
    }
    for name, text in records.items():
        (neighbour / name).write_text(text)


def spoil_records(run: Run, dice: random.Random) -> str | None:
    """With its settings, the queue and a neighbour all damaged, the tools must still see it and stop it."""
    if not _paused(run):
        return None
    root = run.folder.path.parent
    job = {"job_id": run.folder.path.name}
    settings = run.folder.settings_file.read_bytes()
    _spoil_the_root(root, dice)
    with Toolbox(root) as toolbox:
        run.folder.settings_file.write_bytes(settings[: dice.randrange(len(settings) - 2)])
        listed = toolbox.call("list_jobs")
        states = {entry["job_id"]: entry["state"] for entry in listed.get("jobs", ())}
        require(states.get(job["job_id"]) == "paused", f"list_jobs has lost it: {listed}")
        require(str(run.folder.settings_file) in " ".join(listed.get("warnings", ())), f"no damage is named: {listed}")
        require(toolbox.call("job_status", job).get("state") == "paused", "job_status has lost it")
        run.folder.settings_file.write_bytes(settings)  # which a trainer that is just starting has yet to read
        require("is_error" not in (answer := toolbox.call("stop_job", job)), f"stop_job failed: {answer}")
        run.job.wait(PATIENCE)
    return "stopped"


FILE_FAULTS: tuple[Fault, ...] = (
    *(swap_for_a_copy, move_and_return, starve_a_reader),
    *(delete_a_record, damage_best, spoil_records),
)
