"""Stands where the trainer's interpreter goes, for tests of what surrounds the trainer. It starts in milliseconds.

It holds before its last step until a file named `finish` lies in the data folder. The seed picks a misbehaviour.
It says nothing for as long as a file named `slow to load` lies beside the run.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

STUBBORN, FAILING, REFUSING = 1, 2, 3
HOSTILE = "[bold red]x[/] \x1b[2J :smile: 夜"


def emit(event, **fields):
    print("PROGRESS_JSON:" + json.dumps({"event": event, **fields}), flush=True)


def answer(values):
    emit("phase", phase="scan", detail=str(os.getpid()))
    while values.get("seed") == STUBBORN:
        time.sleep(1)
    counts = "items held_out steps epochs trainable_parameters seconds_per_step prepare_seconds seconds"
    counts += " peak_memory_bytes memory_budget_bytes recomputed_blocks disk_bytes download_bytes"
    emit("done", answer={"device": "cpu", "precision": "fp32", **dict.fromkeys(counts.split(), 120)})


def train(run, settings):
    signal.signal(signal.SIGTERM, lambda *_: (run / "terminated").touch())
    total, seed = settings["steps"] or 5, settings["seed"]
    step = max((int(path.name.split("-")[1]) for path in run.glob("checkpoint-*")), default=0)
    while (run.parent / "slow to load").exists():
        time.sleep(0.005)
    emit("note", message=f"Readable: {os.environ.get('WOODSHED_READABLE')}")
    emit("warning", message=HOSTILE)
    emit("phase", phase="encode", done=1, total=4, detail=HOSTILE, seconds_left=125)
    if seed in (FAILING, REFUSING):
        emit("error", message="It went wrong; mend it.", refused=seed == REFUSING, argument="seed")
        return 1
    if Path(settings["data"], "edited").exists() and not settings["accept_changed_data"]:
        opening = "The data differs; continue into a new folder with "
        message = f"{opening}accept_changed_data."
        wordings = {message: [opening, ["setting", "accept_changed_data", None], "."]}
        retry = {"accept_changed_data": True}
        emit("error", message=message, wordings=wordings, refused=True, argument="data", retry=retry)
        return 2
    limit = settings["max_hours"]
    while step < total:
        if seed != STUBBORN and step and (limit or (run / "stop").exists()):
            break
        if step < total - 1 or Path(settings["data"], "finish").exists():
            step += 1
            emit("step", global_step=step, total_steps=total, epoch=1, total_epochs=1, loss=1 / step, seconds_left=4000)
            if step == 1:
                emit("preview", global_step=1, epoch=1, path=str(run / "preview.wav"), prompt="a tune")
        time.sleep(0.005)
    saved = run / f"checkpoint-{step}"
    for folder in (saved, *([run / "adapter"] if step == total else [])):
        folder.mkdir(exist_ok=True)
        (folder / "adapter_model.safetensors").write_text("weights")
    ending = {"global_step": step, "completed_epochs": 1, "checkpoint": str(saved)}
    emit("done" if step == total else "stopped", **ending, reason="the time limit was reached" * bool(limit))
    return 0 if step == total else 3


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if "--serve" in sys.argv:
        sys.exit(answer(json.loads(sys.stdin.readline())["values"]))
    if "--command" in sys.argv:
        sys.exit(answer(json.load(sys.stdin)))
    spec = Path(sys.argv[sys.argv.index("--spec") + 1])
    sys.exit(train(spec.parent, json.loads(spec.read_text())["settings"]))
