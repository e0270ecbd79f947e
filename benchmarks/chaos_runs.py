"""A run under chaos: starting it, following it, and checking everything that a start leaves."""

import json
import shutil
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from loopback_hub import Hub
from safetensors.numpy import load_file

import woodshed
from woodshed.guard.tree import alive, until
from woodshed_schemas.events import FINAL, Event, parse_event
from woodshed_schemas.runs.folder import FINAL_STATES, RunFolder

MARK = "WOODSHED_CHAOS_RUN"  # inherited by every process of a run, so that a stray is found wherever it went
PATIENCE = 600
_BEHIND = {"load": {"scan"}, "encode": {"download"}, "train": {"download", "encode"}}  # what is done, by each phase
HOST = """
import json, os, sys, woodshed
settings = json.loads(sys.argv[1])
job = woodshed.resume(settings["out"]) if os.path.exists(settings["out"]) else woodshed.start(**settings)
print(flush=True)
job.wait()
"""


class Broken(Exception):
    """A promise was not kept."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Broken(complaint)


def kill(*pids: int | None) -> None:
    for pid in filter(None, pids):  # psutil takes None for this process
        with suppress(psutil.Error):
            psutil.Process(pid).kill()


def require_own_paths(folder: Path) -> None:
    """Whatever an ended run's result and events name must lie in its own folder."""
    job = woodshed.attach(folder)
    result = job.wait(PATIENCE)
    named = [result.adapter, result.best, result.checkpoint, result.report]
    named += [getattr(event, name, None) for event in job.events() for name in ("path", "checkpoint", "adapter")]
    for path in filter(None, named):
        require(Path(path).is_relative_to(folder), f"the run in {folder} names {path}")


def phase_after(event: Event, before: str) -> str:
    """What the trainer is doing once it has sent `event`."""
    if event.event in ("phase", *FINAL):
        return event.phase if event.event == "phase" else "over"
    return "train" if event.event in ("pace", "step", "validation", "preview", "checkpoint") else before


class Run:
    """A run folder, and the host process of its current start."""

    def __init__(self, settings: dict[str, Any], hub: Hub, folder: Path) -> None:
        self.folder = RunFolder(folder / "run")
        self.downloads = folder / "downloads"
        self.cache = folder / "cache"
        self.settings = {**settings, "out": self.folder.path, "cache": self.cache}
        self.environment = hub.environment(self.downloads) | {MARK: str(self.folder.path)}
        self.host: subprocess.Popen[bytes] | None = None
        self.got_past: set[str] = set()  # of the phases whose work is kept for later starts
        self.best_lost_at: int | None = None  # the byte of events.jsonl at which a fault last took best/ away

    def saved_step(self) -> int:
        return max((int(path.name.split("-")[1]) for path in self.folder.checkpoints()), default=0)

    def launch(self) -> None:
        self.began_at = self.saved_step()
        argv = [sys.executable, "-c", HOST, json.dumps(self.settings, default=str)]
        self.host = subprocess.Popen(argv, stdout=subprocess.PIPE, env=self.environment)
        assert self.host.stdout
        with self.host.stdout as line:
            require(line.readline(), "the run could not be started or resumed")
        self.job = woodshed.attach(self.folder)
        self.read_to = self.job.status.events_from
        self.phase = "start"
        self.launched = time.time()

    def bring_back(self, phase: str) -> None:
        """Make the next start scan, download or encode again. What a fault left half done stays."""
        if phase in self.got_past:
            self.got_past -= {phase} if phase == "download" else {"scan", "encode"}
            shutil.rmtree(self.downloads if phase == "download" else self.cache, ignore_errors=True)

    def news(self) -> Iterator[Event]:
        """The events that have come since the last look."""
        with self.folder.events_file.open("rb") as lines:
            lines.seek(self.read_to)
            while (line := lines.readline()).endswith(b"\n"):
                self.read_to += len(line)
                require(event := parse_event(line), f"events.jsonl has an unreadable line: {line[:200]!r}")
                assert event
                self.phase = phase_after(event, self.phase)
                self.got_past |= _BEHIND.get(self.phase, set())
                yield event

    def follow(self) -> Iterator[Event]:
        """Each event as it comes, until this start ends."""
        looked = time.monotonic()
        while True:
            for event in self.news():
                if event.event in FINAL:
                    return
                yield event
            time.sleep(0.002)
            if time.monotonic() - looked > 1:
                looked = time.monotonic()
                if self.job.state in FINAL_STATES:
                    return

    def phase_now(self) -> str:
        list(self.news())
        return self.phase

    def processes(self) -> list[psutil.Process]:
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error):
                if (process := psutil.Process(pid)).environ().get(MARK) == str(self.folder.path) and alive(process):
                    found.append(process)
        return found

    def settle(self, expected: str, struck: float = 0) -> str:
        """See this start end as `expected` of a fault at the time `struck`, and check everything that it left."""
        assert self.host
        result = self.job.wait(PATIENCE)
        self.host.wait(PATIENCE)
        self.host = None
        require(until(lambda: not self.processes(), 5, 0.05), f"stray processes: {self.processes()}")
        status = woodshed.status(self.folder)
        events = list(self.job.events())
        require(status.state == result.state, f"status says {status.state}, but the job ended {result.state}")
        # A fault may come too late to matter, but only at the very end: a guard needs a moment to miss its host.
        too_late = result.state == "done" and not any(e.event == "step" and e.time > struck + 1 for e in events)
        require(result.state == expected or too_late, f"it ended {result.state}, not {expected}: {result.error}")
        require(result.error or result.state in ("done", "stopped"), "it failed with no cause given")
        require(sum(event.event in FINAL for event in events) == 1, "there was not exactly one final event")
        self.phase_now()
        self._check_files()
        self._check_work(events, result.state)
        return result.state

    def _check_files(self) -> None:
        self.folder.read_settings()
        for checkpoint in self.folder.checkpoints():
            for name, checksum in json.loads((checkpoint / "checksums.json").read_bytes()).items():
                require(zlib.crc32((checkpoint / name).read_bytes()) == checksum, f"{checkpoint / name} is damaged")
        self.weights(with_best=self.best_lost_at is None)
        if self.folder.report_json.exists():
            json.loads(self.folder.report_json.read_bytes())

    def _check_work(self, events: list[Event], state: str) -> None:
        """A run that quietly began again would end with the right weights too, so the steps are counted."""
        steps = [event.global_step for event in events if event.event == "step"]
        expected = list(range(self.began_at + 1, self.began_at + 1 + len(steps)))
        require(steps == expected, f"with step {self.began_at} saved, it went on with {steps}")
        saved = [self.began_at, *(event.global_step for event in events if event.event == "checkpoint")]
        kept = max(saved + steps if state in ("stopped", "done") else saved)
        require(self.saved_step() >= kept, f"step {kept} should be saved, but the newest is {self.saved_step()}")

    def weights(self, with_best: bool = True) -> dict[str, bytes]:
        folders = [self.folder.adapter, self.folder.best] if with_best else [self.folder.adapter]
        files = [file for folder in folders for file in folder.rglob("*.safetensors")]
        return {
            f"{file.relative_to(self.folder.path)}/{name}": array.tobytes()
            for file in files
            for name, array in load_file(file).items()
        }

    def finish(self) -> dict[str, bytes]:
        if self.host is None and not self.finished():
            self.launch()
        if self.host:
            self.settle("done")
        require(weights := self.weights(), "it is done, but left no weights")
        return weights

    def verdict(self) -> str | None:
        return woodshed.attach(self.folder).wait(PATIENCE).verdict

    def warnings_since(self, offset: int) -> list[str]:
        events = map(parse_event, self.folder.events_file.read_bytes()[offset:].splitlines())
        return [event.message for event in events if event and event.event == "warning"]

    def finished(self) -> bool:
        return self.folder.path.exists() and woodshed.status(self.folder).state == "done"
