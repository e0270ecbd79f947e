import json

import pytest

from tests.support import REFERENCE, no_hub
from woodshed_schemas.display.flags import with_file
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.events import Step, parse_event
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import check_output, resolve_settings


@pytest.fixture
def data(tmp_path):
    (tmp_path / "songs").mkdir()
    (tmp_path / "songs" / "one.WAV").touch()
    (tmp_path / "songs" / "cover.jpg").touch()
    return tmp_path / "songs"


@pytest.mark.parametrize(
    "bad",
    [
        {"epochs": 0.9},
        {"epochs": False},
        {"lr": float("nan")},
        {"rank": -1},
        {"devices": True},
        {"stpes": 1},
        {"out": ""},
    ],
)
def test_a_bad_setting_is_named_in_one_sentence(data, bad):
    with pytest.raises(SettingsError) as refusal:
        resolve_settings({"data": data, **bad}, no_hub)
    (name,) = bad
    assert refusal.value.argument == name
    assert name in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_the_family_follows_from_the_model_or_else_the_data(data):
    def family(model=None, hub_files=no_hub):
        return resolve_settings({"data": data, "model": model}, hub_files).family

    assert family() == family(REFERENCE / "acestep/checkpoints/acestep-v15-turbo") == "acestep"
    assert (
        family(REFERENCE / "stable-audio/checkpoint")
        == family("someone/theirs", lambda repo: ["model_config.json"])
        == "stable_audio"
    )
    with pytest.raises(SettingsError, match=r"did you mean .*acestep-v15-base"):
        family(REFERENCE / "acestep/checkpoints")
    (data / "one.WAV").unlink()
    assert family() == "ddpm"


def test_an_output_may_not_escape_its_root(tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    (root / "link").symlink_to(tmp_path)
    assert check_output(root / "a" / "b", root) == root / "a" / "b"
    for out in (root / ".." / "run", root / "link" / "run", root):
        with pytest.raises(SettingsError, match="outside the output root"):
            check_output(out, root)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_settings_file_reads_alike_however_it_was_saved(data, encoding):
    path = data.parent / "job.toml"
    path.write_bytes('data = "songs"\r\ntrigger = "café crème"\r\nclip-seconds = 30\r\nepochs = 2\r\n'.encode(encoding))
    settings = resolve_settings(with_file(path, {"steps": "5"}), no_hub)
    assert (settings.data, settings.trigger, settings.clip_seconds) == (data, "café crème", 30)
    assert (settings.steps, settings.epochs) == (5, None)


@pytest.mark.parametrize(
    "text",
    [
        r'data = "C:\Users\me\songs"',
        r'data = "D:\tracks\new"',
        'data = "D:\\\\songs\\"',
        'rank = 8\ndata = "songs\\"\nlr = 0.1',
        r'model = "..\base"',
        r'skip = ["live\takes"]',
        r'{"data": "C:\Music"}',
        r'{"labels": "C:\temp"}',
    ],
)
def test_a_windows_path_in_double_quotes_is_refused_with_its_remedy(tmp_path, text):
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(SettingsError, match=r"backslash.* /.*single quotes"):
        with_file(tmp_path / "job.toml", {})


def test_a_no_break_space_from_a_web_page_is_named_since_it_cannot_be_seen(tmp_path):
    (tmp_path / "job.toml").write_text('trigger = "né"\nrank =\xa08', encoding="utf-8")
    with pytest.raises(SettingsError, match=r"line 2.*no-break space"):
        with_file(tmp_path / "job.toml", {})


def test_an_escape_that_was_meant_is_no_windows_path(tmp_path):
    path = tmp_path / "job.toml"
    path.write_text(text := 'preview_prompt = "one\\ntwo"\n' + r"skip = ['a\tb']")
    assert with_file(path, {}) == {"preview_prompt": "one\ntwo", "skip": [r"a\tb"]}
    path.write_text(text + "\nrank = eight")
    with pytest.raises(SettingsError, match=r"line 3, column 8\)\.$"):
        with_file(path, {})


def test_a_run_from_a_newer_release_is_refused_by_name(data, tmp_path):
    run = RunFolder(tmp_path / "run")
    run.claim(settings := resolve_settings({"data": data, "out": run.path}, no_hub))
    assert run.read_settings() == settings
    run.settings_file.write_text(json.dumps(json.loads(run.settings_file.read_text()) | {"format_version": 99}))
    with pytest.raises(SettingsError, match="newer Woodshed"):
        run.read_settings()


def test_readers_keep_an_event_with_unknown_or_mistyped_fields():
    event = parse_event('{"event": "step", "global_step": 3, "loss": NaN, "epoch": "x", "later": 1}')
    assert isinstance(event, Step)
    assert (event.global_step, event.loss, event.epoch) == (3, None, 0)
    assert [parse_event(text) for text in ('{"event": "later"}', "[1]", '{"event": []}', "{")] == [None] * 4
