"""Each verdict on a real run that deserves it."""

import csv
import dataclasses
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.support import as_printed, train_here
from woodshed_trainer.families.acestep.miniature import write_miniature
from woodshed_trainer.families.acestep.trainee import AceStep
from woodshed_trainer.process.demo import write_tunes


@pytest.fixture(scope="module")
def songs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    write_tunes(folder / "songs")
    settings = {"steps": 6, "lr": 3e-3, "rank": 4, "accumulate": 1, "clip_seconds": 1, "preview_every": 0}
    return settings | {"data": folder / "songs", "model": write_miniature(folder / "model"), "estimate": False}


def report_of(out, settings, **changes):
    done = train_here(**settings | changes, out=out)[-1]
    report = json.loads((out / "report.json").read_text(), parse_constant=pytest.fail)
    assert (done.verdict, as_printed(done.message)) == (report["verdict"], report["message"])
    return report


@pytest.mark.slow
def test_a_run_that_learns_says_so_and_its_previews_copy_nothing(songs, tmp_path):
    report = report_of(tmp_path / "run", songs, preview_every=6, preview_steps=2)
    assert (report["verdict"], report["best_step"], report["file_agrees"]) == ("learned", 6, True)
    assert (tmp_path / "run" / "report.html").read_text(encoding="utf-8").count("data:audio/") == 2
    with (tmp_path / "run" / "metrics.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["step"]) for row in rows] == list(range(7))
    assert float(rows[0]["val/avg_loss"]) == report["base_loss"] > report["best_loss"] == float(rows[6]["val/avg_loss"])


def test_a_vanishing_rate_has_no_effect(songs, tmp_path):
    assert report_of(tmp_path / "run", songs, lr=1e-9)["verdict"] == "no_effect"


@pytest.mark.slow
def test_an_export_that_loses_the_training_is_caught_by_the_closing_check(songs, tmp_path, monkeypatch):
    monkeypatch.setattr(AceStep, "exported", lambda self, folder: self.evaluating(base=True))
    report = report_of(tmp_path / "run", songs)
    assert (report["verdict"], report["file_agrees"]) == ("no_effect", False)


@pytest.mark.slow
def test_a_preview_that_repeats_a_song_is_named_with_nothing_held_out(songs, tmp_path, monkeypatch):
    """The miniature is too small to memorise a tune, so its preview is handed a stretch of one."""
    assert report_of(tmp_path / "own", songs, holdout=0, steps=1)["verdict"] == "unmeasured"
    family = AceStep
    real = family.preview

    def preview(self, *, base):
        (tune,) = (item for item in self.costs.trained if item.name == "tune in G.wav")
        stretch = self.features(tune)[round(2 * self.frames_per_second) :]
        return (dataclasses.replace(made, features=[stretch]) for made in real(self, base=base))

    monkeypatch.setattr(family, "preview", preview)
    report = report_of(tmp_path / "run", songs, holdout=0, steps=1, preview_every=1, preview_steps=1)
    assert report["verdict"] == "copies" and "tune in G.wav at 0:02" in report["message"]


@pytest.mark.slow
def test_a_model_drilled_on_one_picture_overfits_and_then_copies_it(tmp_path):
    folder = tmp_path / "pictures"
    folder.mkdir()
    for number, blocks in enumerate(np.random.default_rng(0).integers(0, 2, (9, 4, 4, 3), np.uint8)):
        Image.fromarray(255 * blocks.repeat(2, 0).repeat(2, 1)).save(folder / f"{number}.png")
    settings = {"data": folder, "model": "ddpm", "resolution": 8, "channels": 16, "levels": 2, "holdout": 8}
    report = report_of(tmp_path / "early", settings, steps=10, lr=4e-3, preview_every=10, preview_steps=10)
    assert report["verdict"] == "learned"

    (drilled,) = (path for path in folder.iterdir() if path.name not in report["held_out_by_item"])
    for number in range(7):  # to fill a batch
        shutil.copy(drilled, folder / f"{drilled.stem} again {number}.png")
    drill = {"steps": 200, "lr": 6e-3, "validate_every": 25, "preview_every": 200, "preview_steps": 25}
    report = report_of(tmp_path / "late", settings | drill, preview_count=12)
    assert (report["verdict"], report["verdict_by_loss"]) == ("copies", "overfit")
    assert 0 < report["best_step"] < 200
    assert {copy["item"][0] for copy in report["copies"]} == {drilled.stem}
