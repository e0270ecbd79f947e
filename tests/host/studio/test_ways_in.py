"""The same mistakes and warnings reach every way in, each in its own words."""

from html import unescape

import pytest

import woodshed
from tests.host.cli.support import call
from tests.host.studio.support import write_song
from woodshed.tools import Toolbox
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.events import Warn, parse_event
from woodshed_schemas.messages import setting
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import resolve_settings


@pytest.mark.parametrize(
    ("values", "terminal", "python", "studio"),
    [
        ({"lr": 5}, "--lr can't be", " lr can't be", "“Learning rate” can't be"),
        ({"steps": 5, "epochs": 5}, "not --steps and --epochs", "not steps and epochs", "not “Steps” and “Epochs”"),
    ],
)
def test_a_mistake(values, terminal, python, studio, visitor, album, root, capsys):
    flags = [word for name, value in values.items() for word in (f"--{name}", value)]
    assert terminal in call(capsys, "plan", album, *flags).err
    with pytest.raises(SettingsError, match=python):
        woodshed.plan(album, **values)
    with Toolbox(root / "tools", [album]) as tools:
        assert python in tools.call("plan_training", {"data": str(album), **values})["error"]
    form = {"folder": visitor.open_folder(album), "model": "acestep", "out": "mine", **values}
    assert studio in visitor.send_form("/new/plan", **form)["refusal"]


def test_a_warning_of_the_scan(visitor, album, root, capsys):
    write_song(album / "harbour (live).wav", pitch=500)
    (album / "harbour (live).json").unlink()
    printed = call(capsys, "inspect", album).out
    assert "--no-group-versions would count" in printed and "by way of `woodshed label`" in printed
    warnings = " ".join(woodshed.inspect(album).warnings)
    assert "group_versions=False would count" in warnings and "by way of `woodshed.label`" in warnings
    with Toolbox(root / "tools", [album]) as tools:
        warnings = " ".join(tools.call("inspect_data", {"data": str(album)})["warnings"])
    assert "group_versions=False would count" in warnings and "by way of set_labels" in warnings
    page = unescape(visitor.page("/songs", folder=visitor.open_folder(album)))
    assert "“Group versions” turned off would count" in page and "by way of the Songs screen" in page
    assert "--no-group-versions" not in page and "woodshed label" not in page


def test_a_warning_that_a_run_stored(visitor, album, root, capsys):
    run = RunFolder(root / "mine")
    run.claim(resolve_settings({"data": album}, None))
    line = Warn(message="Try a lower " + setting("lr") + ".").as_json()
    run.events_file.write_text(line + '\n{"event": "stopped"}\n')
    run.status_file.write_text('{"state": "stopped"}')
    assert parse_event(line).message == "Try a lower lr."
    assert woodshed.status(run.path).warnings == ["Try a lower lr."]
    assert "Try a lower --lr." in call(capsys, "status", run.path).out
    assert "Try a lower “Learning rate”." in unescape(visitor.page("/run", run="mine"))


def test_a_path_in_a_message_travels_as_text(tmp_path):
    line = Warn(message="It keeps " + setting("cache", tmp_path) + ".").as_json()
    assert parse_event(line).message == f"It keeps cache={str(tmp_path)!r}."
