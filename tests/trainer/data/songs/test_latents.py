import os

import numpy as np
import pytest
import torch

from tests.trainer.data.folders import fill, labels_of, reasons, scan, warned
from woodshed_trainer.data.songs.latents import read_latents


def save_official(path, latents, valid=None, **metadata):
    mask = torch.arange(len(latents)) < (valid or len(latents))
    saved = {"target_latents": latents, "attention_mask": mask.float(), "metadata": metadata}
    torch.save({**saved, "encoder_hidden_states": torch.zeros(769, 4)}, path)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_acestep_tensors_give_their_latents_and_labels(tmp_path):
    latents = torch.randn(60, 64).bfloat16()
    labels = {"caption": "zz, jazz", "lyrics": "[Instrumental]", "bpm": 90, "is_instrumental": True}
    save_official(tmp_path / "1.pt", latents, 50, **labels, keyscale="", timesignature=None, language="unknown")
    save_official(tmp_path / "stale.pt", latents)
    fill(tmp_path, {"manifest.json": {"metadata": {"custom_tag": "zz"}, "samples": ["./out/1.pt", "out/gone.pt"]}})
    found = scan(tmp_path)
    (item,) = found.items
    assert (item.kind, item.seconds, item.prompt, found.warnings) == ("latents", 2, "zz, jazz", [])
    assert labels_of(item) == {"caption": "zz, jazz", "lyrics": "[Instrumental]", "bpm": 90, "instrumental": True}
    assert torch.equal(read_latents(item), latents[:50].float())
    assert "does not list it" in reasons(found)["stale.pt"]
    assert "not in the folder" in reasons(found)["out/gone.pt"]
    assert "acestep" in reasons(scan(tmp_path, "stable_audio"))["1.pt"]


def test_a_foreign_tensor_file_is_skipped_and_runs_no_code(tmp_path):
    torch.save({"target_latents": Trap(tmp_path / "ran")}, tmp_path / "trap.pt")
    torch.save(torch.zeros(3), tmp_path / "bare.pt")
    save_official(tmp_path / "nan.pt", torch.full((5, 64), torch.nan))
    save_official(tmp_path / "flat.pt", torch.zeros(5))
    found = scan(fill(tmp_path, {"junk.pt": b"junk"}))
    assert (found.items, len(found.skipped)) == ([], 5)
    assert "not finite" in reasons(found)["nan.pt"]
    assert not (tmp_path / "ran").exists()


def test_stable_audio_arrays_lose_their_padding_and_follow_their_json(tmp_path):
    arrays = np.random.default_rng(0).normal(size=(3, 8, 30)).astype(np.float16)
    for name, array in zip(("0", "1", "alone"), arrays, strict=True):
        np.save(tmp_path / f"{name}.npy", array)
    np.save(tmp_path / "silence.npy", np.zeros((1, 8, 30)))
    described = {"prompt": "rain", "path": "/songs/a.wav", "seconds_total": 200, "padding_mask": [1] * 20 + [0] * 10}
    found = scan(fill(tmp_path, {"0.json": described, "1.json": described}), "stable_audio")
    first, second = found.items
    assert (first.caption, first.sources["caption"]) == ("rain", "0.json")
    assert first.seconds == pytest.approx(20 * 4096 / 44_100)
    np.testing.assert_array_equal(read_latents(first).numpy(), arrays[0, :, :20].T)
    assert first.group == second.group, "two crops of one recording"
    assert warned(found, "duplicates")
    assert reasons(found).keys() == {"alone.npy"}

    fill(tmp_path, {"0.json": {**described, "prompt": "wind"}, "1.json": {**described, "padding_mask": [1] * 30}})
    edited = scan(tmp_path, "stable_audio").items
    assert (edited[0].caption, edited[0].digest) == ("wind", first.digest)
    assert edited[1].digest != second.digest
