"""Progressive stages with no model to start from."""

import json

import pytest
import torch

from tests.host.tools.test_train_ddpm import App
from tests.support import train_here
from tests.trainer.families.ddpm.support import draw_pictures, weights
from woodshed.tools import train_ddpm
from woodshed.tools.app import ddpm_stages


@pytest.mark.slow
def test_stages_from_scratch_grow_one_network_that_suits_the_last_canvas(tmp_path, monkeypatch):
    def run_here(context, settings, share):
        """The real trainer, spared its imports, and a narrow network where a new one is made."""
        train_here(**settings | ({"channels": 8} if settings["model"] == "ddpm" else {}))

    monkeypatch.setattr(ddpm_stages, "run_job", run_here)
    data = draw_pictures(tmp_path / "pictures", 2, (256, 64))
    stages = [{"resolution": 64, "epochs": 1}, {"resolution": 256, "epochs": 1}]
    out = tmp_path / "out"
    train_ddpm(App(tmp_path), data, "Mine", 1, out, preview_enabled=False, progressive_stages=stages)

    small, _ = sorted((tmp_path / ".out.progressive").iterdir())
    first, last = (json.loads((folder / "unet" / "config.json").read_text()) for folder in (small, out))
    assert len(first["block_out_channels"]) == 5, "64 pixels alone would get four levels"
    assert last["sample_size"] == [64, 256]
    before, after = weights(small), weights(out)
    moved = torch.stack([(after[name] - before[name]).abs().max() for name in before]).max()
    assert 0 < moved < 0.01, "the second stage trains on from the first one's weights"
