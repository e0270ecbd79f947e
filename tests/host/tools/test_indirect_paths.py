"""The limits hold for every path that a job reaches, not only for those in a tool's arguments."""

import json

import pytest

import woodshed
from tests.host.cli.support import reaches, until
from tests.host.scripted import posix
from tests.host.tools.support import start, state
from woodshed.jobs.limits import Limits
from woodshed_schemas.models.weight_files import weight_files
from woodshed_schemas.settings import FAMILIES, StableAudioSettings, validated
from woodshed_schemas.settings.paths import model_settings, path_settings
from woodshed_schemas.userfiles.walking import is_readable


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "private").write_text('{"verdict": "secret"}')
    return tmp_path / "outside"


@pytest.fixture
def limits(root, songs):
    return Limits(root, [songs], None)


@pytest.fixture
def box(open_box, root, songs):
    """With the job `a` under way."""
    box = open_box()
    start(box, songs, "a")
    reaches(root / "a", 4)
    return box


def stop(box):
    state(box, "a", "stop_job")
    until(lambda: state(box, "a") == "stopped")


def resume(box):
    return box.call("resume_job", {"job_id": "a"})


def store(run, **changes):
    stored = json.loads((run / "settings.json").read_text())
    stored["settings"] |= {name: str(value) for name, value in changes.items()}
    (run / "settings.json").write_text(json.dumps(stored))


@posix
def test_a_run_with_a_link_that_leaves_it_is_not_resumed(box, root, songs, outside):
    stop(box)
    links = {"previews": outside, "events.jsonl": outside / "private", "metrics.csv": songs / "one.wav"}
    for name, target in (links | {"checkpoint-4/new": outside / "absent", ".previous-best": outside}).items():
        link = root / "a" / name
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        assert f"{link} is a link" in resume(box)["error"]
        link.unlink()
    logs = root / "a" / "wandb" / "offline-run-1" / "logs"  # as Weights & Biases leaves them
    logs.mkdir(parents=True)
    (logs / "debug-core.log").symlink_to(outside / "private")
    (root / "a" / "wandb" / "latest-run").symlink_to(logs.parent)
    assert resume(box)["state"] in ("starting", "running")


def test_a_released_job_is_checked_before_it_gets_a_new_trainer(box, root, songs, outside):
    box.call("pause_job", {"job_id": "a", "release": True})
    store(root / "a", data=outside)
    assert "data must lie inside" in resume(box)["error"]
    assert "data must lie inside" in box.call("stop_job", {"job_id": "a", "after_epoch": True})["error"]
    store(root / "a", data=songs)
    assert resume(box)["state"] in ("starting", "running")


def test_a_released_job_whose_dataset_json_would_not_be_confined_is_not_woken(open_box, root, songs, scripted):
    (songs / "dataset.json").write_text("[]")
    with woodshed.start(data=songs / "dataset.json", out=root / "a", python=scripted) as job:
        job.pause(release=True)
        assert "began under other limits" in resume(open_box())["error"]


@posix
def test_a_status_reads_no_report_through_a_link(box, root, songs, outside):
    (songs / "finish").touch()
    until(lambda: state(box, "a") == "done")
    (root / "a" / "report.json").symlink_to(outside / "private")
    assert "secret" not in json.dumps([box.call("job_status", {"job_id": "a"}), box.call("list_jobs")])


def test_the_settings_types_say_which_lead_to_files():
    assert {"data", "out", "cache", "resume_from", "init_adapter"} <= set(path_settings(StableAudioSettings))
    assert {"model", "teacher"} <= set(model_settings(StableAudioSettings))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_stored_path_is_refused_by_name_if_it_lies_outside(limits, songs, outside, family):
    kind = FAMILIES[family]
    settings = validated(kind, {"family": family, "data": songs, "model": next(iter(kind.short_names))})
    limits.check(settings)
    changes = [(name, outside) for name in path_settings(kind) if name != "out"]
    changes += [(name, value) for name in model_settings(kind) for value in (str(outside), "someone/fork", "one.wav")]
    for name, value in changes:
        with pytest.raises(woodshed.SettingsError) as refusal:
            limits.check(settings.model_copy(update={name: value}))
        assert refusal.value.argument == name


def test_a_path_that_a_run_no_longer_needs_may_be_gone(box, root, tmp_path):
    stop(box)
    store(root / "a", resume_from=root / "deleted", init_adapter=tmp_path / "deleted too")
    assert resume(box)["state"] in ("starting", "running")


@posix
@pytest.mark.parametrize("shard", ["../../outside/private", "{outside}/private", ".hidden"])
def test_a_shard_index_leads_nowhere_outside(limits, songs, outside, shard):
    (model := songs / "model").mkdir()
    (model / ".hidden").symlink_to(outside / "private")
    index = {"weight_map": {"weight": shard.format(outside=outside)}}
    (model / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(woodshed.SettingsError, match="outside"):
        limits.model(str(model))
    if shard != ".hidden":  # a link is the owner's to make, but an index comes with a download
        with pytest.raises(woodshed.SettingsError, match="outside its folder"):
            weight_files(model)


@posix
def test_a_link_inside_a_run_that_serves_as_a_model_is_found(limits, root, outside):
    (root / "run").mkdir()
    (root / "run" / "settings.json").touch(), (root / "run" / "events.jsonl").touch()
    (root / "run" / "unet").symlink_to(outside)
    with pytest.raises(woodshed.SettingsError, match="unet is a link"):
        limits.model("run")


@posix
def test_a_models_siblings_may_lie_beside_an_allowed_folder_but_not_lead_elsewhere(root, tmp_path, outside):
    variant = tmp_path / "models" / "acestep-v15-base"
    variant.mkdir(parents=True)
    (variant / "silence_latent.pt").touch(), (variant / "base.safetensors").touch()
    (vae := variant.with_name("vae")).mkdir()
    limits = Limits(root, [variant], None)
    assert limits.model(str(variant)) == str(variant)
    for model, link in ((variant, vae / "config.json"), (variant / "base.safetensors", variant / "config.json")):
        link.symlink_to(outside / "private")
        with pytest.raises(woodshed.SettingsError, match=r"config\.json is a link"):
            limits.model(str(model))


def test_an_allowed_folder_may_have_the_separator_in_its_name(root, tmp_path, outside, monkeypatch):
    (allowed := tmp_path / "outside: live, 100%3A").mkdir()
    for name, value in Limits(root, [allowed], None).environment.items():
        monkeypatch.setenv(name, value)
    assert (is_readable(allowed / "song.wav"), is_readable(outside / "private")) == (True, False)


@posix
def test_too_many_files_are_refused_without_resolving_each(open_box, songs, monkeypatch):
    monkeypatch.setattr("woodshed.jobs.links.MAX_FILES", 50)
    box = open_box()
    for number in range(50):
        (songs / f"{number}.wav").symlink_to("one.wav")
    resolved = []
    monkeypatch.setattr(Limits, "may_read", lambda self, path: resolved.append(path) or True)
    for tool, more in (("inspect_data", {}), ("plan_training", {}), ("start_training", {"out": "a"})):
        answer = box.call(tool, {"data": str(songs), **more})
        assert (answer["argument"], "files; give a smaller folder" in answer["error"]) == ("data", True)
    assert set(resolved) == {songs}
