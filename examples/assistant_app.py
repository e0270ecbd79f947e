"""From a folder of songs to a finished file, as an assistant app would go: python assistant_app.py SONGS WORK

It needs only the host: `pip install ./host_adapter`. The trainer gets an environment of its own under WORK.
Each step is a call that your language model would make from `toolbox.schemas()`; a script stands in for it here.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import woodshed
from woodshed.tools import Toolbox

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("songs", type=Path)
parser.add_argument("work", type=Path, help="A folder for the trainer, the labels and the runs.")
parser.add_argument("--model", default="acestep")
parser.add_argument("--caption", default="a home recording", help="For each song that has none.")
parser.add_argument("--steps", type=int, help="Default: a length that suits the songs.")
parser.add_argument("--seconds", type=float, default=10, help="The sample's length.")
parser.add_argument("--target", default="comfyui", help="The program to export for.")
parser.add_argument("--python", help="An interpreter that has the trainer's libraries. Default: install one.")
options = parser.parse_args()

songs = str(options.songs.absolute())
python = options.python or woodshed.install_trainer(options.work / "trainer")


def open_toolbox() -> Toolbox:
    return Toolbox(options.work / "runs", allow=[songs], models=[options.model], python=python)


def use(toolbox: Toolbox, tool: str, **arguments: Any) -> dict[str, Any]:
    result = toolbox.call(tool, arguments)
    while result.get("still_working"):
        result = toolbox.call(tool, arguments)
    if result.get("is_error"):
        sys.exit(f"{tool}: {result['error']}")
    return result


def uncaptioned(toolbox: Toolbox) -> list[str]:
    found = use(toolbox, "inspect_data", data=songs)
    items = found["items"]
    while len(items) < found["item_count"]:
        items += use(toolbox, "inspect_data", data=songs, offset=len(items))["items"]
    return [item["path"] for item in items if "caption" not in item]


def follow(toolbox: Toolbox, job_id: str) -> dict[str, Any]:
    while True:
        status = use(toolbox, "job_status", job_id=job_id, wait_seconds=60)
        print(f"{job_id}: {status['state']}, step {status['global_step']} of {status['total_steps']}")
        if status["state"] == "done":
            return status
        if status["state"] in ("stopped", "failed", "interrupted"):
            sys.exit(status.get("error", status["state"]))


with open_toolbox() as toolbox:
    labels = [{"file": path, "caption": options.caption} for path in uncaptioned(toolbox)]
    if labels:
        print("Captioned:", use(toolbox, "set_labels", data=songs, labels=labels)["labelled"])
    plan = use(toolbox, "plan_training", data=songs, steps=options.steps)
    print(f"{plan['steps']} steps will take about {plan['seconds'] / 60:.1f} minutes.")
    name = f"take-{use(toolbox, 'list_jobs')['job_count'] + 1}"
    first = use(toolbox, "start_training", data=songs, out=name, steps=options.steps)["job_id"]

# The app may close here. The job goes on, and the next Toolbox finds it.
with open_toolbox() as toolbox:
    done = follow(toolbox, first)
    print(done["message"])
    print("Listen:", use(toolbox, "make_sample", job_id=first, prompt=options.caption, seconds=options.seconds)["path"])
    longer = use(toolbox, "extend_job", job_id=first, more_steps=max(1, done["global_step"] // 2))["job_id"]
    print(follow(toolbox, longer)["message"])
    print(json.dumps(use(toolbox, "export_adapter", job_id=longer, target=options.target), indent=2))
