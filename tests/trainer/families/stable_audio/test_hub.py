"""A Stable Audio model from the hub, when the hub is of no help."""

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load, save

from benchmarks.loopback_hub import files_in
from tests.hub import serving
from tests.trainer.families.loading import costs_of
from tests.trainer.families.stable_audio.cases import MODEL, settings
from woodshed_schemas.protocol.items import Item
from woodshed_trainer.families.stable_audio.locating import locate
from woodshed_trainer.runtime.watch import Watch

REPO, FILES = "stabilityai/stable-audio-3-small-music-base", files_in(MODEL)


@pytest.fixture
def hub(tmp_path):
    with serving({REPO: FILES | {"svd_bases.pt": b"bases"}}, tmp_path) as server:
        yield server


@pytest.mark.parametrize("ours", [True, False], ids=["our download", "another program's"])
def test_an_older_snapshot_is_used_without_a_request(hub, ours):
    if ours:
        locate("stable-audio", Watch())
    else:
        for name in FILES:
            hf_hub_download(REPO, name)
    hub.commit = "b" * 40
    hf_hub_download(REPO, "model_config.json")
    hub.asked.clear()
    assert locate("stable-audio", Watch(), weights=False).download == 0
    assert files_in(locate("stable-audio", Watch()).layout.folder) == FILES
    assert hub.asked == []


def test_the_bases_are_fetched_once_an_adapter_needs_them(hub):
    locate("stable-audio", Watch())
    assert locate("stable-audio", Watch(), weights=False, bases=True).download == len(b"bases")
    assert (locate("stable-audio", Watch(), bases=True).layout.folder / "svd_bases.pt").read_bytes() == b"bases"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_stored_precision_is_known_before_the_download(hub, dtype):
    weights = {name: weight.to(dtype) for name, weight in load(FILES["model.safetensors"]).items()}
    hub.repos[REPO]["model.safetensors"] = save(weights)
    items = [Item(path="/song", name="song", digest="0", group="song", seconds=3)]
    chosen = settings(model="stable-audio", base_precision="stored")
    before = costs_of(chosen, items).needs()
    locate("stable-audio", Watch())
    after = costs_of(chosen, items).needs()
    assert before.download > after.download == 0
    assert before.weights == after.weights
