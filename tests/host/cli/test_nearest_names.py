"""An unknown name is answered with the one that was meant, by every way in."""

import pytest

import woodshed
from tests.host.cli.support import call
from woodshed.tools import Toolbox
from woodshed_schemas.display.flags import Parser, add_flags, fields_of, flag
from woodshed_schemas.settings import FAMILIES
from woodshed_schemas.settings.names import nearest_name


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("learning_rate", "lr"), ("learningRate", "lr"), ("lora_rank", "rank"), ("num_epochs", "epochs"), ("sed", "seed")],
)
def test_each_way_in_suggests_the_setting_in_its_own_words(typed, meant, songs, tmp_path, capsys):
    with pytest.raises(woodshed.SettingsError, match=rf"did you mean {meant}\?"):
        woodshed.plan(songs, **{typed: 1})
    with Toolbox(tmp_path / "runs", [songs]) as tools:
        assert f"did you mean {meant}?" in tools.call("plan_training", {"data": str(songs), typed: 1})["error"]
    assert f"did you mean {flag(meant)}?" in call(capsys, "plan", songs, flag(typed), 1).err
    (tmp_path / "run.toml").write_text(f"{typed} = 1")
    assert f"did you mean {meant}?" in call(capsys, "plan", songs, "--config", tmp_path / "run.toml").err
    script = Parser(prog="train.py")
    add_flags(script, FAMILIES.values())
    with pytest.raises(woodshed.SettingsError, match=rf"did you mean {flag(meant)}\?"):
        script.parse_args([f"{flag(typed)}=1"])


def test_nothing_is_suggested_that_is_far_or_is_not_taken_here():
    assert nearest_name("kazoo", fields_of(FAMILIES.values())) is None
    assert nearest_name("learning_rate", ["job_id", "release"]) is None
