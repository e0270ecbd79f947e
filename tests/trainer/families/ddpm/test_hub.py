"""A picture model from the hub."""

import pytest
from huggingface_hub import hf_hub_download

from benchmarks.loopback_hub import files_in
from tests.hub import serving
from tests.trainer.families.ddpm.support import tiny_unet, write_pipeline
from woodshed_trainer.families.ddpm.locating import locate
from woodshed_trainer.runtime.watch import Watch

REPO, WEIGHTS = "someone/pictures", "unet/diffusion_pytorch_model.safetensors"


@pytest.fixture
def hub(tmp_path):
    files = files_in(write_pipeline(tmp_path / "model", tiny_unet(16, 2)))
    extras = {"unet/diffusion_pytorch_model.bin": b"the same weights", "modeling_ddpm.py": b"code"}
    with serving({REPO: files | extras}, tmp_path) as server:
        server.needed = files
        yield server


def test_one_copy_of_the_weights_is_planned_and_fetched_and_its_place_is_said(hub):
    locate(REPO, Watch(), weights=False)
    assert locate(REPO, Watch(), weights=False).download == len(hub.needed[WEIGHTS])
    assert (REPO, WEIGHTS) not in hub.sent
    found = locate(REPO, Watch())
    assert files_in(found.layout) == hub.needed
    assert found.sources == f"Using the model from {found.layout} (the hub cache)."


def test_another_programs_older_snapshot_is_used_without_a_request(hub):
    for name in hub.needed:
        hf_hub_download(REPO, name)
    hub.commit = "b" * 40
    hf_hub_download(REPO, "model_index.json")
    hub.asked.clear()
    assert files_in(locate(REPO, Watch()).layout) == hub.needed
    assert (locate(REPO, Watch(), weights=False).download, hub.asked) == (0, [])
