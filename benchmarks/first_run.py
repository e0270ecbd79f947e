"""A first run, whole: from empty caches, through a stop in mid-download, to an adapter that stock diffusers plays.

A hub on the loopback interface serves random ACE-Step weights under the real repositories' names. At true size they
have the real configs and the real tensor list, which takes about 17 GB of disk and, to play them, as much memory.
"""

import argparse
import json
import runpy
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from loopback_hub import Content, Hub, Stub, hang_up, paths_in, sha256_of, size_of

from woodshed_schemas.display.units import size
from woodshed_schemas.events import Done, Event, parse_event
from woodshed_schemas.models.acestep import MAIN_REPO, TEXT_ENCODER, VAE
from woodshed_schemas.runs.folder import RunFolder

TESTS = Path(__file__).parent.parent / "tests"
REAL = TESTS / "reference" / "acestep" / "real"
VARIANT = "acestep-v15-base"
WEIGHTS = "model.safetensors"
BASE_REPO = f"ACE-Step/{VARIANT}"
WOODSHED = [sys.executable, "-m", "woodshed"]


def require(holds: object, failure: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {failure}")


def lay_out(checkpoint: Path, served: Path, miniature: bool) -> None:
    """Link `checkpoint`, made if it is absent, into `served`; at true size, with the real configs and cover parts."""
    from acestep_size import true_size

    from woodshed_trainer.families.acestep.miniature import MINIATURE
    from woodshed_trainer.families.acestep.synthetic import write_checkpoint

    if not checkpoint.exists():
        write_checkpoint(checkpoint, MINIATURE if miniature else true_size())
    for part in (VARIANT, VAE, TEXT_ENCODER):
        (served / part).mkdir(parents=True)
        for name, path in paths_in(checkpoint / part).items():
            real = name == "config.json" and not miniature
            (served / part / name).symlink_to(REAL / part / name if real else path.absolute())
    if not miniature:
        _add_covers(served / VARIANT / WEIGHTS, json.loads((REAL / "tensors" / "2b.json").read_bytes())["shapes"])


def _add_covers(link: Path, shapes: dict[str, list[int]]) -> None:
    import torch
    from safetensors.torch import load_file, save_file

    weights = load_file(link)
    covers = [name for name in shapes if name.startswith(("tokenizer.", "detokenizer.")) and name not in weights]
    weights |= {name: torch.randn(shapes[name]).bfloat16() for name in covers}
    found = {name: list(weight.shape) for name, weight in weights.items()}
    require(found == shapes, f"{link.resolve()} lacks the real dimensions; give a folder that does not exist yet")
    if covers:
        link.unlink()
        save_file(weights, link, {"format": "pt"})


def repositories(served: Path) -> dict[str, dict[str, Content]]:
    """The main one also lists turbo, the planner and the rest of the real one's files."""
    others = {
        name: Stub(count) for name, count in json.loads((REAL / "hub-files.json").read_bytes())[MAIN_REPO].items()
    }
    shared = paths_in(served / VAE, f"{VAE}/") | paths_in(served / TEXT_ENCODER, f"{TEXT_ENCODER}/")
    return {MAIN_REPO: others | shared, BASE_REPO: {**paths_in(served / VARIANT), "modeling.py": Stub(95_000)}}


def train_with_a_stop(hub: Hub, arguments: list[str], run: RunFolder, home: Path) -> None:
    """`woodshed train`, `woodshed stop` with half of the model's weights on the disk, and `woodshed resume`."""
    environment = hub.environment(home / "huggingface") | {"WOODSHED_CACHE": str(home / "woodshed")}
    weights = hub.repos[BASE_REPO][WEIGHTS]
    stopped = threading.Event()

    def stall(path: str) -> None:
        if BASE_REPO in path and path.endswith(WEIGHTS) and not stopped.is_set():
            stopped.wait()
            hang_up()

    def half_is_here() -> bool:
        parts = home.glob(f"huggingface/hub/*/blobs/{sha256_of(weights)}*.incomplete")
        return any(part.stat().st_size >= size_of(weights) // 2 for part in parts)

    hub.midway = stall
    with subprocess.Popen([*WOODSHED, "train", *arguments, "--out", run.path], env=environment) as first:
        while first.poll() is None and not half_is_here():
            time.sleep(0.2)
        require(first.poll() is None, "the run ended before half of the weights were downloaded")
        subprocess.run([*WOODSHED, "stop", run.path], env=environment, check=True)
    stopped.set()
    require(first.returncode == 3, f"the stopped run ended with code {first.returncode}")
    require(subprocess.run([*WOODSHED, "resume", run.path], env=environment).returncode == 0, "the resumed run failed")


def check_downloads(hub: Hub, home: Path) -> None:
    for (repo, name), count in hub.bytes_sent.items():
        content = hub.repos[repo][name]
        require(not isinstance(content, Stub), f"{repo}/{name} was fetched, and is not needed")
        require(count == size_of(content), f"{count} bytes of {repo}/{name} were sent, and it has {size_of(content)}")
    require(not list(home.rglob("*.incomplete")), "a part of a file was left in the cache")


def play_in_diffusers(variant: Path, adapter: Path) -> float:
    """How far the adapter moves two seconds of sound from the base model's, relative to that."""
    import torch

    pipeline = runpy.run_path(str(TESTS / "trainer" / "families" / "acestep" / "stock.py"))["pipeline"](variant)
    pipeline.set_progress_bar_config(disable=True)

    def play() -> Any:
        asked = {"prompt": "a song", "lyrics": "[Verse]\nla la la", "audio_duration": 2, "num_inference_steps": 2}
        return torch.as_tensor(pipeline(**asked, generator=torch.Generator().manual_seed(0)).audios)

    base = play()
    pipeline.load_lora_weights(adapter, weight_name="adapter_model.safetensors")
    return float((play() - base).norm() / base.norm())


def seconds_by_phase(events: list[Event]) -> Counter[str]:
    """The time up to an event belongs to the work that it reports on, or else to the work reported last."""
    spent: Counter[str] = Counter()
    phase = "start"
    for before, event in pairwise(events):
        if before.event == "stopped":
            phase = "start"
        if event.event in ("step", "pace"):
            phase = "train"
        spent[phase] += event.time - before.time
        if event.event == "phase":
            phase = event.phase
    return spent


def first_run(options: argparse.Namespace, folder: Path) -> None:
    served = folder / "served"
    home = folder / "caches"
    run = RunFolder(folder / "run")
    # In a process of its own, so that the run has all of the machine's memory.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(lay_out, options.checkpoint or folder / "checkpoint", served, options.miniature).result()
    with Hub(repositories(served)) as hub:
        for content in (content for files in hub.repos.values() for content in files.values()):
            sha256_of(content)  # now, or the first listing would time out
        began = time.monotonic()
        train_with_a_stop(hub, [str(options.data), "--model", "acestep", "--steps", str(options.steps)], run, home)
        seconds = time.monotonic() - began
    check_downloads(hub, home)
    events = [event for line in run.events_file.read_bytes().splitlines() if (event := parse_event(line))]
    done = events[-1]
    assert isinstance(done, Done) and done.summary
    require(done.report and Path(done.report).is_file(), "the run left no report")

    print(f"\nDownloaded {size(hub.bytes_sent.total())} in {len(hub.bytes_sent)} files, and no byte twice.")
    for phase, spent in seconds_by_phase(events).items():
        print(f"{phase:>10} {spent:8.1f} s")
    print(f"{'in all':>10} {seconds:8.1f} s for {done.global_step} steps")
    print(f"Peak memory: {size(done.summary.peak_memory_bytes)}", flush=True)
    change = play_in_diffusers(served / VARIANT, run.adapter)
    require(0 < change < float("inf"), f"in stock diffusers the adapter changes the sound by {change}")
    print(f"Stock diffusers plays the adapter, which changes the sound by {change:.2g} of its size.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of songs")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--miniature", action="store_true", help="serve a miniature instead of the true size")
    parser.add_argument("--checkpoint", type=Path, help="make_checkpoint.py's folder; written and kept if absent")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the run and the caches")
    options = parser.parse_args()
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists, and a first run starts from nothing; name a new folder")
    with tempfile.TemporaryDirectory() as scratch:
        first_run(options, (options.keep or Path(scratch)).absolute())


if __name__ == "__main__":
    main()
