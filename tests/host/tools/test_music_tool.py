import threading
from pathlib import Path

import pytest

import woodshed
from tests.host.cli.scripted import FAILING
from tests.host.cli.support import until
from woodshed import tools
from woodshed_schemas.runs.folder import RunFolder


class App:
    """A context. `at_hold` runs when the scripted trainer holds before its last step."""

    root, job_id = ".", "1"

    def __init__(self, at_hold=lambda app: None):
        self.cancel_event, self.run_event, self.adjustment_event = (threading.Event() for _ in range(3))
        self.run_event.set()
        self.adjustment_request, self.at_hold = {"lr": 0.001}, at_hold
        self.lines, self.percents, self.previews = [], [], []
        self.log = self.lines.append

    def progress(self, percent, message, **details):
        self.percents.append(percent)
        if details.get("current_step") == 4:
            self.at_hold(self)

    def preview(self, path, **details):
        self.previews.append((Path(path).name, details["prompt"]))


@pytest.fixture
def run(tmp_path, scripted):
    tools.bind(output_root=tmp_path / "root", python=scripted)
    yield tmp_path / "root" / "mine"
    tools.bind()


def test_progress_reaches_100_only_with_the_adapter_and_a_pause_holds_meanwhile(run, songs):
    def pause_then_finish(app):
        app.run_event.clear()
        until(lambda: woodshed.status(run).state == "paused")
        (songs / "finish").touch()
        app.run_event.set()

    app = App(pause_then_finish)
    result = tools.train_music(app, songs, "mine", name="My band")
    assert app.percents == [1, 20, 40, 60, 80, 99, 100]
    assert result["assets"][0].items() >= {"name": "My band", "path": str(run / "adapter")}.items()
    assert app.previews == [("preview.wav", "a tune")] and len(app.lines) == 2


def test_a_cancel_while_paused_saves_and_the_run_carries_on_in_place(run, songs):
    def pause_then_cancel(app):
        app.run_event.clear()
        until(lambda: woodshed.status(run).state == "paused")
        app.cancel_event.set()

    with pytest.raises(tools.ToolCancelled, match="checkpoint-4"):
        tools.train_music(App(pause_then_cancel), songs, run)
    (songs / "finish").touch()
    app = App()
    tools.train_music(app, songs, run, resume_from=run)
    assert app.percents == [1, 99, 100]


def test_an_adjustment_hands_back_what_the_next_call_needs(run, songs):
    with pytest.raises(tools.ToolAdjustmentRequested) as request:
        tools.train_music(App(lambda app: app.adjustment_event.set()), songs, run, rank=8)
    details = request.value.details
    assert details == {"checkpoint": str(run / "checkpoint-4"), "completed_epochs": 1, "updates": {"lr": 0.001}}
    (songs / "finish").touch()
    tools.train_music(App(), songs, "next", resume_from=details["checkpoint"], **details["updates"])
    settings = RunFolder(run.with_name("next")).read_settings()
    assert (settings.lr, settings.rank, settings.resume_from) == (0.001, 8, run)


def test_refusals_and_failures_come_as_the_apps_own_class(run, songs, scripted):
    tools.bind(execution_error=LookupError, output_root=run.parent, python=scripted)
    with pytest.raises(LookupError, match="outside the output root"):
        tools.train_music(App(), songs, "../elsewhere")
    with pytest.raises(LookupError, match="It went wrong"):
        tools.train_music(App(), songs, run, seed=FAILING)


def test_a_context_that_raises_finds_the_job_stopped(run, songs):
    with pytest.raises(ZeroDivisionError):
        tools.train_music(App(lambda app: 1 / 0), songs, run)
    assert woodshed.status(run).state == "stopped"
