import csv
import json
import os
import shutil
import subprocess
import sys

import pytest

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.settings import DdpmSettings
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.training.loggers import check_loggers, open_loggers


def settings(*loggers):
    return DdpmSettings(family="ddpm", data="pictures", model="ddpm", loggers=loggers)


def log_steps(folder, start, end, *loggers, loss=1.0):
    watch = Watch()
    with open_loggers(
        loggers, RunFolder(folder), start, settings(*loggers).model_dump(mode="json"), watch=watch
    ) as logger:
        for step in range(start + 1, end + 1):
            logger.log(step, {"train/loss": loss / step})
            if step % 2 == 0:
                logger.log(step, {"val/avg_loss": float(step)})
    return watch.warnings


def rows(folder):
    with (folder / "metrics.csv").open(newline="") as file:
        return list(csv.reader(file))


def test_csv_has_one_row_per_step_and_gains_a_column_for_a_new_metric(tmp_path):
    assert log_steps(tmp_path, 0, 4) == []
    assert rows(tmp_path) == [
        ["step", "train/loss", "val/avg_loss"],
        ["1", "1.0", ""],
        ["2", "0.5", "2.0"],
        ["3", str(1 / 3), ""],
        ["4", "0.25", "4.0"],
    ]


def test_a_resume_after_a_cut_at_any_byte_gives_the_csv_of_an_unbroken_run(tmp_path):
    log_steps(tmp_path, 0, 12)
    whole = (tmp_path / "metrics.csv").read_bytes()
    for cut in range(whole.index(b"\n9,") + 1, len(whole) + 1):
        (tmp_path / "metrics.csv").write_bytes(whole[:cut] + b"\0" * (cut % 3))
        log_steps(tmp_path, 8, 12)
        assert (tmp_path / "metrics.csv").read_bytes() == whole


def test_a_measurement_after_a_resume_joins_the_row_of_its_step(tmp_path):
    log_steps(tmp_path, 0, 3)
    with open_loggers((), RunFolder(tmp_path), 3, {}) as logger:
        logger.log(3, {"val/avg_loss": 7})
    assert rows(tmp_path)[3:] == [["3", str(1 / 3), "7.0"]]


def test_a_failing_logger_warns_once_and_carries_on_when_it_can(tmp_path):
    watch, path = Watch(), tmp_path / "metrics.csv"
    with open_loggers((), RunFolder(tmp_path), 0, {}, watch=watch) as logger:
        logger.log(1, {"loss": 1})
        path.rename(tmp_path / "away")
        path.mkdir()
        logger.log(2, {"loss": 2})
        logger.log(3, {"loss": 3})
        path.rmdir()
        (tmp_path / "away").rename(path)
        logger.log(4, {"loss": 4})
    assert len(watch.warnings) == 1 and "csv logger failed" in watch.warnings[0]
    assert rows(tmp_path) == [["step", "loss"], ["1", "1.0"], ["4", "4.0"]]


@pytest.mark.parametrize("left", [None, b"", b"step,train/loss\r\n1,1\r\n"])
def test_a_csv_deleted_or_saved_over_in_mid_run_stays_a_table(tmp_path, left):
    path = tmp_path / "metrics.csv"
    with open_loggers((), RunFolder(tmp_path), 0, {}) as logger:
        for step in (1, 2, 3):
            logger.log(step, {"train/loss": step})
        path.unlink() if left is None else path.write_bytes(left)
        logger.log(4, {"train/loss": 4})
    assert rows(tmp_path) == [["step", "train/loss"], *([["1", "1"]] if left else []), ["4", "4.0"]]


@pytest.mark.parametrize("name", ["tensorboard", "wandb"])
def test_a_missing_extra_is_refused_with_the_remedy(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    check_loggers(())
    with pytest.raises(SettingsError, match=f"pip install {name}") as refusal:
        check_loggers([name])
    assert refusal.value.argument == "loggers"


def test_tensorboard_reads_back_each_step_once_after_a_resume(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    assert log_steps(tmp_path, 0, 4, "tensorboard") + log_steps(tmp_path, 2, 4, "tensorboard", loss=12) == []
    events = reader.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [(event.step, event.value) for event in events.Scalars("train/loss")] == [(1, 1), (2, 0.5), (3, 4), (4, 3)]
    assert [event.step for event in events.Scalars("val/avg_loss")] == [2, 4]


def test_a_logger_that_cannot_start_leaves_the_others_working(tmp_path):
    pytest.importorskip("tensorboard")
    (tmp_path / "tensorboard").touch()
    (warning,) = log_steps(tmp_path, 0, 2, "tensorboard")
    assert "tensorboard logger failed" in warning
    assert len(rows(tmp_path)) == 3


@pytest.mark.slow
def test_wandb_reads_back_one_run_across_a_resume(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for kind in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path / "home"))
    wandb = pytest.importorskip("wandb")
    starts = []
    for step in (0, 2):
        try:
            assert log_steps(tmp_path, step, step + 2, "wandb") == []
        finally:
            wandb.teardown()
        (folder,) = tmp_path.glob("wandb/offline-run-*")
        reader = [sys.executable, "-m", "wandb", "leet", "history", folder, "--keys", "train/*,val/*"]
        starts.append(json.loads(subprocess.check_output(reader)))
        shutil.rmtree(folder)
    logged = [(row["_step"], row["train/loss"], row.get("val/avg_loss")) for start in starts for row in start["rows"]]
    assert logged == [(1, 1, None), (2, 0.5, 2), (3, 1 / 3, None), (4, 0.25, 4)]
    assert starts[0]["run_id"] == starts[1]["run_id"]
