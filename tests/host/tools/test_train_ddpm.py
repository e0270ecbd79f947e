"""`woodshed.tools.train_ddpm`, called as the assistant app's executor calls it, on the real trainer."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch

import woodshed
from tests.support import contents
from tests.trainer.families.ddpm.support import draw_pictures, stock_picture, weights, write_pipeline
from woodshed.tools import ToolAdjustmentRequested, ToolCancelled, ToolExecutionError, bind, train_ddpm
from woodshed_schemas.runs.folder import RunFolder

QUICK = {"resolution": 64, "preview_enabled": False}


class App:
    """`at_step` is called with the app and the details of each step."""

    def __init__(self, root, at_step=lambda app, details: None):
        self.root, self.job_id, self.at_step = root, "job", at_step
        self.cancel_event, self.run_event, self.adjustment_event = (threading.Event() for _ in range(3))
        self.run_event.set()
        self.adjustment_request, self.lines, self.percents, self.steps, self.previews = None, [], [], [], []

    def log(self, text):
        self.lines.append(text)

    def progress(self, percent, message, **details):
        self.percents.append(percent)
        if details and details not in self.steps:
            self.steps.append(details)
            self.at_step(self, details)

    def preview(self, path, **details):
        self.previews.append((Path(path), details))

    def said(self, words):
        return any(words in line for line in self.lines)


@pytest.fixture
def data(tmp_path):
    return draw_pictures(tmp_path / "pictures", 2, (128, 96))


@pytest.fixture
def tiny(tmp_path):
    return write_pipeline(tmp_path / "tiny")


def cancel_once_paused(app, run):
    with woodshed.attach(run) as job:
        pid = job.pid
        while woodshed.status(run).state != "paused":
            assert not app.cancel_event.wait(0.02)
        app.cancel_event.set()
        job.wait()
    return pid


@pytest.mark.slow
def test_a_model_is_adjusted_cancelled_while_paused_finished_and_moved_to_another_canvas(data, tiny, tmp_path):
    def adjust(app, details):
        app.adjustment_request = {"batch_size": 2}
        app.adjustment_event.set()

    with pytest.raises(ToolAdjustmentRequested) as raised:
        train_ddpm(App(tmp_path, adjust), data, "Mine", 10_000, tmp_path / "a", tiny, **QUICK)
    checkpoint, done = Path(raised.value.details["checkpoint"]), raised.value.details["completed_epochs"]
    assert (checkpoint, raised.value.details["updates"]) == (tmp_path / f"a/checkpoint-{2 * done}", {"batch_size": 2})

    source, cancelling = contents(tmp_path / "a"), []

    def pause(app, details):
        app.run_event.clear()
        cancelling[:] = cancelling or [pool.submit(cancel_once_paused, app, tmp_path / "b")]

    # A stop within a preview would leave that preview to the next run, ahead of the ones that are expected there.
    later = {"completed_epochs": done, "preview_every": 1000}
    with ThreadPoolExecutor() as pool, pytest.raises(ToolCancelled):
        train_ddpm(app := App(tmp_path, pause), data, "Mine", 10_000, "b", checkpoint, 64, 2, **later)
    assert not psutil.pid_exists(cancelling[0].result())
    assert (app.steps[0]["epoch"], app.steps[0]["total_steps"]) == (done + 1, 2 * done + 10_000)
    assert contents(tmp_path / "a") == source

    app, done, out = App(tmp_path), app.steps[-1]["epoch"], tmp_path / "c"
    previews = {"preview_every": 1, "preview_steps": 2, "preview_prompt": "any", "preview_seed": 5}
    result = train_ddpm(app, data, " Mine ", 2, out, tmp_path / "b", 64, 2, **previews)
    asset = {"kind": "model", "name": "Mine", "path": str(out), "trainer": "ddpm", "dataset_path": str(data)}
    asset |= {"checkpoint": str(out / f"checkpoint-{app.steps[-1]['total_steps']}"), "epochs": done + 2}
    assert result == {"output_folder": str(out), "model_name": "Mine", "assets": [asset]}
    assert app.percents == sorted(app.percents)
    assert (app.percents[0], *app.percents[-2:]) == (1, 99, 100)
    assert app.previews[0][1] == {"epoch": done + 1, "next_epoch": done + 2, "prompt": "any", "seed": 5, "steps": 2}
    assert app.previews[0][0].is_file()

    app, wider = App(tmp_path), tmp_path / "d"
    train_ddpm(app, data, "Mine", 1, wider, asset["checkpoint"], 72, learning_rate=1e-7, completed_epochs=done + 2)
    assert app.said("fine-tune")
    assert app.steps[-1] == {"current_step": 2, "total_steps": 2, "epoch": 1, "total_epochs": 1, "unit": "step"}
    assert stock_picture(wider).size == (72, 64)
    assert all(torch.allclose(weight, weights(out)[name], atol=1e-5) for name, weight in weights(wider).items())


@pytest.mark.slow
def test_a_retry_skips_finished_stages_only_if_their_data_and_settings_are_unchanged(data, tiny, tmp_path):
    out, hidden = tmp_path / "out", tmp_path / ".out.progressive"
    stages = [{"resolution": 64, "epochs": 1}, {"resolution": 128, "epochs": 6}]

    def attempt(app, **changes):
        return train_ddpm(app, data, "Mine", 1, out, tiny, preview_enabled=False, progressive_stages=stages, **changes)

    def first_stage_is_skipped(**changes):
        app = App(tmp_path)
        app.log = lambda text: (app.lines.append(text), text.startswith("Stage") and app.cancel_event.set())
        with pytest.raises(ToolCancelled):
            attempt(app, **changes)
        return app.said("Stage 1 of 2: skipped")

    with pytest.raises(ToolCancelled):
        attempt(first := App(tmp_path, lambda app, details: details["epoch"] > 1 and app.cancel_event.set()))
    assert not out.exists()
    (small,), (large,) = hidden.glob("stage-1-64x64-*"), hidden.glob("stage-2-128x96-*")
    assert [RunFolder(stage).read_settings().batch_size for stage in (small, large)] == [3, 1]
    assert RunFolder(large).read_settings().model == str(small)

    finished, picture = contents(small), (data / "0.png").read_bytes()
    assert not first_stage_is_skipped(learning_rate=1e-3)
    shutil.copy(data / "1.png", data / "0.png")
    assert not first_stage_is_skipped()
    (data / "0.png").write_bytes(picture)

    result = attempt(retry := App(tmp_path))
    assert retry.said("Stage 1 of 2: skipped")
    assert contents(small) == finished
    assert [step["epoch"] for step in first.steps + retry.steps] == [1, *sorted([*range(2, 8)] * 2)]
    assert retry.percents == sorted(retry.percents)
    assert (result["progressive_stages"], result["assets"][0]["epochs"]) == (stages, 7)
    assert stock_picture(out).size == (128, 96)
    assert woodshed.status(out).state == "done"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("model_name", "  "),
        ("model_name", "a|b"),
        ("model_name", "x" * 97),
        ("epochs", 0.9),
        ("epochs", False),
        ("epochs", 100_001),
        ("resolution", 70),
        ("batch_size", 65),
        ("learning_rate", float("nan")),
        ("training_aspect_ratio", "5:4"),
        ("progressive_stages", [{"resolution": 128, "epochs": 1}, {"resolution": 64, "epochs": 1}]),
        ("progressive_stages", [{"resolution": 64}]),
        ("output_dir", ""),
    ],
)
def test_a_bad_argument_is_named_before_anything_is_created(data, tmp_path, name, value):
    arguments = {"dataset_dir": data, "model_name": "Mine", "epochs": 1, "output_dir": tmp_path / "out", name: value}
    with pytest.raises(ToolExecutionError, match=name):
        train_ddpm(App(tmp_path), **arguments)
    assert list(tmp_path.iterdir()) == [data]


@pytest.mark.slow
def test_refusals_come_as_the_bound_class_and_leave_no_folder(data, tmp_path):
    class Theirs(Exception):
        pass

    root, incomplete = tmp_path / "root", tmp_path / "old" / "checkpoint-4"
    write_pipeline(incomplete)
    bind(execution_error=Theirs, output_root=root)
    try:
        with pytest.raises(Theirs, match="outside the output root"):
            train_ddpm(App(tmp_path), data, "Mine", 1, root / ".." / "out", **QUICK)
        with pytest.raises(Theirs, match="no saved pipeline"):
            train_ddpm(App(tmp_path), data, "Mine", 1, root / "out", incomplete, **QUICK)
        (data / "1.png").write_bytes(b"text")
        with pytest.raises(Theirs, match=r"at least 2 .* has 1 \(1.png"):
            train_ddpm(App(tmp_path), data, "Mine", 1, root / "out", **QUICK)
    finally:
        bind()
    assert not root.exists()
