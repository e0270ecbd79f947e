"""Under a host's limits, a model's parts are gathered only from where the trainer may read."""

import pytest
import torch
from safetensors.torch import save_file

from woodshed_schemas.userfiles.walking import confinement
from woodshed_trainer.families.part_search import Part, PartSearch
from woodshed_trainer.runtime.watch import Watch

VAE = Part("VAE", ["vae"], ["encoder.bias"], "vae")


@pytest.mark.parametrize(
    ("allowed", "found"),
    [("models", True), ("models/diffusion_models", False), ("songs", True)],
    ids=["the whole tree", "the model's folder alone", "a model that the host listed"],
)
def test_a_sibling_file_is_used_only_within_the_readable_folders(tmp_path, monkeypatch, allowed, found):
    files = {"diffusion_models/model.safetensors": "decoder.bias", "vae/vae.safetensors": "encoder.bias"}
    for name, key in files.items():
        (tmp_path / "models" / name).parent.mkdir(parents=True)
        save_file({key: torch.zeros(1)}, tmp_path / "models" / name)
    for name, value in confinement([tmp_path / allowed]).items():
        monkeypatch.setenv(name, value)
    search = PartSearch(tmp_path / "models" / "diffusion_models" / "model.safetensors", Watch())
    assert (search.nearby(VAE, lambda shapes: True) is not None) == found
    assert bool(search.watch.warnings) != found
