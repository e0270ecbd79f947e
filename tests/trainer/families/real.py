"""The real repositories, from their recorded file lists, configs and tensor lists."""

import json
import math

from benchmarks.loopback_hub import Stub
from benchmarks.stable_audio_weights import Dimensions, text_config
from tests.support import REFERENCE

ACESTEP, STABLE_AUDIO = REFERENCE / "acestep" / "real", REFERENCE / "stable-audio" / "real"
MAIN = "ACE-Step/Ace-Step1.5"
_UNLISTED = {"README.md": Stub(9_000), "modeling.py": Stub(95_000), "configuration.py": Stub(13_000)}


def _read(path):
    return json.loads(path.read_bytes())


def _listed(folder):
    listed = _read(folder / "hub-files.json").items()
    return {repo: {name: Stub(size) for name, size in files.items()} | _UNLISTED for repo, files in listed}


def _acestep():
    """Only turbo's repositories were recorded. The others have the files of the turbo of their size."""
    listed = _listed(ACESTEP)
    configs = {f"{part}/config.json": ACESTEP / part / "config.json" for part in ("vae", "Qwen3-Embedding-0.6B")}
    configs["acestep-v15-turbo/config.json"] = ACESTEP / "acestep-v15-turbo" / "config.json"
    repos = {MAIN: listed[MAIN] | configs}
    weights = {name: listed[MAIN][f"acestep-v15-turbo/{name}"] for name in ("model.safetensors", "silence_latent.pt")}
    for variant in ("base", "sft", "turbo-shift1", "turbo-shift3", "turbo-continuous"):
        config = ACESTEP / f"acestep-v15-{'turbo' if 'turbo' in variant else 'base'}" / "config.json"
        repos[f"ACE-Step/acestep-v15-{variant}"] = weights | _UNLISTED | {"config.json": config}
    xl = listed["ACE-Step/acestep-v15-xl-turbo"]
    shards = [name for name in xl if name.endswith(".safetensors")]
    index = {name: shards[number % len(shards)] for number, name in enumerate(tensors(ACESTEP, "xl")["shapes"])}
    for variant in ("base", "sft", "turbo"):
        config = _read(ACESTEP / "acestep-v15-xl-turbo" / "config.json") | {"is_turbo": variant == "turbo"}
        repos[f"ACE-Step/acestep-v15-xl-{variant}"] = xl | {
            "config.json": json.dumps(config).encode(),
            "model.safetensors.index.json": json.dumps({"weight_map": index}).encode(),
        }
    return repos


def _stable_audio():
    """The recorded configs are the distilled models'. T5Gemma's was not recorded, so it has the known dimensions."""
    repos = {repo: files for repo, files in _listed(STABLE_AUDIO).items() if repo.endswith("-base")}
    for repo, files in repos.items():
        config = (STABLE_AUDIO / ("medium" if "medium" in repo else "small-music") / "model_config.json").read_bytes()
        files["model_config.json"] = config.replace(b"rf_denoiser", b"rectified_flow")
        files["t5gemma-b-b-ul2/config.json"] = json.dumps(text_config(Dimensions())).encode()
        files["svd_bases.pt"] = Stub(3_842_356_410 if "medium" in repo else 1_270_000_000)
    return repos


def repositories():
    return _acestep() | _stable_audio()


def tensors(folder, name):
    return _read(folder / "tensors" / f"{name}.json")


def write_sparse(path, listed, names=None):
    """A safetensors file of the listed tensors, or of those in `names`, whose zeros take no room on the disk."""
    header = {}
    end = 0
    for name, shape in listed["shapes"].items():
        if names is None or name in names:
            start = end
            end += math.prod(shape) * {"BF16": 2, "F32": 4}[listed["dtype"]]
            header[name] = {"dtype": listed["dtype"], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.unlink(missing_ok=True)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)


def make_true_size(folder, listed):
    """Replace the stubs of the weights in `folder`."""
    if (index := folder / "model.safetensors.index.json").exists():
        places = _read(index)["weight_map"]
        for shard in set(places.values()):
            write_sparse(folder / shard, listed, {name for name, place in places.items() if place == shard})
    else:
        write_sparse(next(folder.glob("*.safetensors")), listed)
