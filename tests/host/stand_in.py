"""A scripted trainer. It runs the `play.py` that lies in the job's data folder, with these names in scope."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

SPEC = Path(sys.argv[sys.argv.index("--spec") + 1])
RUN = SPEC.parent
SETTINGS = json.loads(SPEC.read_text(encoding="utf-8"))["settings"]
DATA = Path(SETTINGS["data"])


def raw(data, descriptor=1):
    while data:
        data = data[os.write(descriptor, data) :]


def emit(event, **fields):
    raw(b"PROGRESS_JSON:" + json.dumps({"event": event, **fields}).encode() + b"\n")


def wait_for(path, seconds=0.01):
    while not path.exists():
        time.sleep(seconds)


def hang():
    while True:
        time.sleep(1)


def ignore_terminate():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def spawn(code="import time; time.sleep(600)", **options):
    """Start a descendant, and report its pid as a note."""
    child = subprocess.Popen([sys.executable, "-S", "-c", code], **options)
    emit("note", message=str(child.pid))
    return child


def save(step):
    (RUN / f"checkpoint-{step}").mkdir(exist_ok=True)
    (RUN / f"checkpoint-{step}" / "state").write_text(str(step))
    return str(RUN / f"checkpoint-{step}")


def deliver(step=1):
    (RUN / "adapter").mkdir(exist_ok=True)
    (RUN / "adapter" / "adapter_model.safetensors").write_text("weights")
    emit("done", global_step=step, adapter=str(RUN / "adapter"))


def train(steps=10**6, seconds=0.01, per_epoch=5, until=None):
    """Behave as the real trainer does: continue from a checkpoint, and take a signal or a lost reader as a stop."""
    reasons = []
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: reasons.append("signal"))
    folders = [*RUN.glob("checkpoint-*")] or [*Path(SETTINGS["resume_from"] or RUN).glob("checkpoint-*")]
    step = max((int(folder.name.split("-")[1]) for folder in folders), default=0)
    while step < steps and not (until and (DATA / until).exists()):
        time.sleep(seconds)
        step += 1
        try:
            emit("step", global_step=step, total_steps=steps, loss=SETTINGS["lr"])
        except OSError:
            reasons.append("no reader")
        request = (RUN / "stop").read_text() if (RUN / "stop").exists() else None
        if reasons or (request is not None and (request != "after_epoch" or step % per_epoch == 0)):
            emit("stopped", global_step=step, completed_epochs=step // per_epoch, checkpoint=save(step))
            sys.exit(3)
    save(step)
    deliver(step)


exec((DATA / "play.py").read_text(encoding="utf-8"))
