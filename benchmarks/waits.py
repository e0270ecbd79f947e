"""How long each command, tool and screen makes its user wait, on small inputs and on large ones.

    python benchmarks/waits.py [--songs 2000]

The model is the miniature, so a figure is the wait that comes on top of a real model's arithmetic. CPU seconds are of
this process and all that it started, and other work on the machine sways them less than the wait. A screen's time
here is the server's; `studio.py` adds the browser's.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import studio as inputs
from tests.host.studio.support import visiting
from tests.stored.make import write_data
from tests.support import REFERENCE
from woodshed.studio.work.studio import Studio
from woodshed.tools import Toolbox
from woodshed_schemas.runs.folder import RunFolder

MODELS = REFERENCE / "acestep" / "checkpoints"
MODEL = MODELS / "acestep-v15-base"
LORA = REFERENCE / "acestep" / "lora"
EXPORT_SECONDS = 2
REFUSAL_SECONDS = 1


class Work(NamedTuple):
    title: str
    do: Callable[[], object]
    limit: float | None = None  # in CPU seconds


def cpu_seconds() -> float:
    total = sum(os.times()[:4])
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def command(*words: object, code: int = 0) -> Callable[[], None]:
    def run() -> None:
        argv = [sys.executable, "-m", "woodshed", *map(str, words)]
        ended = subprocess.run(argv, capture_output=True, text=True, check=False)
        if ended.returncode != code:
            sys.exit(f"`woodshed {words[0]}` ended with {ended.returncode}: {ended.stderr}")

    return run


def on_songs(size: str, songs: Path, scratch: Path) -> Iterator[Work]:
    yield Work(f"`inspect`, {size}", command("inspect", songs, "--model", MODEL))
    yield Work(f"`inspect` again, {size}", command("inspect", songs, "--model", MODEL))
    yield Work(f"`label`, {size}", command("label", songs, "--model", MODEL, "--out", scratch / f"labels of {size}"))
    yield Work(f"`plan`, {size}", command("plan", songs, "--model", MODEL))
    yield Work(f"`plan` with no hub, {size}", command("plan", songs, "--model", "acestep", code=2))


def on_adapters(run: Path, songs: Path, scratch: Path) -> Iterator[Work]:
    short = "--seconds", 1, "--fast"
    yield Work("`sample`", command("sample", "--adapter", run, *short, "--out", scratch / "one.wav"))
    yield Work(
        "`sample`, 10 takes", command("sample", "--adapter", run, *short, "--takes", 10, "--out", scratch / "t.wav")
    )
    yield Work("`compare`", command("compare", run, *short, "--out", scratch / "compared"))
    yield Work("`evaluate`", command("evaluate", run, "--data", songs))
    yield Work("`blend`", command("blend", run, LORA, "--strengths", "1,1", "--out", scratch / "blended"))
    for target in ("acestep", "comfyui", "diffusers"):
        export = command("export", run, "--for", target, "--out", scratch / target)
        yield Work(f"`export --for {target}`", export, EXPORT_SECONDS)
    damaged = scratch / "damaged.safetensors"
    damaged.write_bytes(b"not tensors")
    other = REFERENCE / "stable-audio" / "adapters" / "lora.safetensors"
    refused = {
        "a damaged adapter": ("--adapter", damaged, "--out", scratch / "no.wav"),
        "another family's adapter": ("--adapter", other, "--out", scratch / "no.wav"),
        "a name that is no audio file's": ("--out", scratch / "no.txt"),
    }
    for what, flags in refused.items():
        yield Work(f"`sample` refuses {what}", command("sample", "--model", MODEL, *flags, code=2), REFUSAL_SECONDS)
    wrong = command("export", other, "--for", "acestep", "--out", scratch / "no", code=2)
    yield Work("`export` refuses another family's program", wrong, REFUSAL_SECONDS)


def of_tools(root: Path, folders: dict[str, Path]) -> Iterator[Work]:
    with Toolbox(root, allow=[*folders.values(), MODELS], models=[MODEL]) as tools:

        def call(name: str, **arguments: object) -> None:
            answer = {"still_working": True}
            while answer.get("still_working"):
                answer = tools.call(name, arguments)
            if answer.get("is_error"):
                sys.exit(f"{name}: {answer['error']}")

        for size, songs in folders.items():
            yield Work(f"inspect_data, {size}", partial(call, "inspect_data", data=str(songs)))
            yield Work(f"plan_training, {size}", partial(call, "plan_training", data=str(songs)))
        for job in ("short", "night"):
            yield Work(f"job_status, {job}", partial(call, "job_status", job_id=job))
        yield Work("list_jobs", partial(call, "list_jobs"))
        for prompt in ("first", "second"):
            yield Work(f"make_sample, {prompt}", partial(call, "make_sample", job_id="short", prompt=prompt, seconds=1))
        yield Work("export_adapter", partial(call, "export_adapter", job_id="short", target="comfyui"), EXPORT_SECONDS)


def of_screens(root: Path, folders: dict[str, Path]) -> Iterator[Work]:
    with visiting(Studio(root, [*folders.values(), MODELS])) as visitor:
        for size, songs in folders.items():
            visitor.open_folder(songs)
            for screen in ("/", "/songs", "/new"):
                yield Work(f"{screen}, {size}", partial(visitor.page, screen))
        for run in ("short", "night"):
            for screen in ("/run", "/listen"):
                yield Work(f"{screen}, {run}", partial(visitor.page, screen, run=run))
        yield Work("/runs", partial(visitor.page, "/runs"))


def everything(scratch: Path, count: int) -> Iterator[Work]:
    """The run `short` has two steps, and `night` 20,000."""
    root = scratch / "runs"
    few = write_data(scratch / "few", "acestep")
    inputs.write_songs(scratch / "many", count)
    inputs.write_run(RunFolder(root / "night"), scratch / "many")
    folders = {"7 songs": few, f"{count:,} songs": scratch / "many"}
    yield Work("`--help`", command("--help"))
    yield Work("`doctor`", command("doctor"))
    for size, songs in folders.items():
        yield from on_songs(size, songs, scratch)
    yield Work("`prepare`, 7 songs", command("prepare", few, "--model", MODEL))
    yield Work("`train`, 2 steps", command("train", few, "--model", MODEL, "--steps", 2, "--out", root / "short"))
    for run in ("short", "night"):
        yield Work(f"`status`, {run}", command("status", root / run))
    yield Work("`list`", command("list", root))
    yield Work("`cache`", command("cache"))
    yield from on_adapters(root / "short", few, scratch)
    yield from of_tools(root, folders)
    yield from of_screens(root, folders)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--songs", type=int, default=inputs.SONGS, help="in the large folder")
    options = parser.parse_args()
    over = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"WOODSHED_CACHE": f"{scratch}/cache", "HF_HOME": f"{scratch}/hub", "HF_HUB_OFFLINE": "1"}
        print("| Work | Wait | CPU | Limit |\n|---|---|---|---|")
        for work in everything(Path(scratch), options.songs):
            spent = cpu_seconds()
            began = time.monotonic()
            work.do()
            wait = time.monotonic() - began
            spent = cpu_seconds() - spent
            print(f"| {work.title} | {wait:.2f} s | {spent:.2f} s | {work.limit or ''} |", flush=True)
            if work.limit and spent > work.limit:
                over.append(work.title)
    sys.exit(f"Over the limit: {', '.join(over)}." if over else 0)


if __name__ == "__main__":
    main()
