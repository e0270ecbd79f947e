import json
import os
import re
import shlex
import threading
import zipfile

import httpx
import psutil
import pytest

import woodshed
from tests.host.cli.support import reaches, until
from tests.host.scripted import posix
from tests.host.studio.support import studio_command, visiting, words, write_song
from tests.support import REFERENCE, no_hub
from woodshed.cli.parser import parse
from woodshed.jobs.timeline import timeline_of
from woodshed.studio.work.form import checked_settings, equal_command
from woodshed.studio.work.studio import Studio
from woodshed_schemas.events import Note, Pace, Preview, Step, Stopped, Validation, Warn
from woodshed_schemas.messages import packed, setting
from woodshed_schemas.protocol.requests import ComparedClip, Comparison, Written
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.listening import resolve_compare
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_schemas.settings import FAMILIES

EMPTY = Comparison(path="", page="", clips=[])


@pytest.fixture
def start(visitor, album):
    folder = visitor.open_folder(album)
    return lambda out, **typed: visitor.send_form("/new/start", folder=folder, model="acestep", out=out, **typed)


def state(visitor, name):
    return re.search(r'class="state (\w+)"', visitor.page("/run", run=name))[1]


@pytest.mark.parametrize("kind", FAMILIES.values())
def test_the_form_has_every_setting_of_each_family_with_its_description(visitor, album, kind):
    page = visitor.page("/new", folder=visitor.open_folder(album), model=next(iter(kind.short_names)))
    own_places = {"family", "kept_rules", "data", "labels", "steps", "epochs", "hours"}
    assert set(re.findall(r'id="set-(\w+)"', page)) == kind.model_fields.keys() - own_places | {"length"}
    assert kind.model_fields["save_minutes"].description in words(page)
    assert kind.players


@posix
def test_the_command_that_is_shown_makes_the_same_settings(visitor, album):
    typed = {"data": str(album), "model": "acestep", "out": "my run", "hours": "0.5", "trigger": "-it's me"}
    typed |= {"estimate": "off", "skip": "a,b\nStems/", "betas": "0.8, 0.9", "optimizer_args": '{"eps": 1e-6}'}
    settings = checked_settings(visitor.studio.limits, typed)
    assert (settings.skip, settings.estimate) == (("a,b", "Stems/"), False)
    _, name, *flags = shlex.split(equal_command("train", settings))
    parsed = {key: value for key, value in parse(name, flags).items() if key in type(settings).model_fields}
    assert resolve_settings(parsed, no_hub) == settings


def test_a_decimal_comma_is_a_point_but_a_pair_and_thousands_are_not(visitor, album):
    typed = {"data": str(album), "model": "acestep", "hours": "0,5", "lr": "0,001", "betas": "0,0"}
    settings = checked_settings(visitor.studio.limits, typed | {"preview_every": "1,000"})
    assert (settings.hours, settings.lr, settings.betas, settings.preview_every) == (0.5, 0.001, (0, 0), 1000)


def test_a_refusal_names_its_field_and_makes_nothing(start, root):
    mistakes = {"rank": "0", "hours": "soon", "optimizer_args": "{", "precision": "fp4"}
    assert [start("run", **{name: text})["argument"] for name, text in mistakes.items()] == list(mistakes)
    assert [start(name)["argument"] for name in ("", "con", ".hidden")] == ["out"] * 3
    assert not (root / "run").exists()


@pytest.mark.slow
def test_a_second_run_waits_and_one_started_elsewhere_is_listed_and_steered(visitor, start, album, root, scripted):
    woodshed.start(data=album, out=root / "from" / "terminal", python=scripted, detach=True)
    reaches(root / "from" / "terminal", 4)
    start("second")
    assert state(visitor, "second") == "queued" and not (root / "second").exists()
    assert re.search("The queue .* second Number 1 .* from/terminal .* Training", words(visitor.page("/runs")))
    for order, expected in (("pause", "paused"), ("resume", "running")):
        visitor.send_form(f"/run/{order}", run="from/terminal")
        assert state(visitor, "from/terminal") == expected
    visitor.send_form("/run/stop", run="from/terminal")
    until(lambda: state(visitor, "second") == "running")
    assert state(visitor, "from/terminal") == "stopped"


@pytest.mark.slow
def test_a_run_outlives_a_studio_that_is_killed_and_the_next_shows_it_live(root, album, scripted):
    flags = ("--output-root", root, "--allow", album, "--python", scripted, "--port", 0)
    with studio_command(*flags) as (process, address), httpx.Client(trust_env=False, timeout=120) as web:
        web.get(address)
        web.base_url = address.partition("/?")[0]
        folder = web.post("/folders/choose", data={"path": str(album)}).json()["go"].partition("=")[2]
        web.post("/new/start", data={"folder": folder, "model": "acestep", "out": "night"})
        reaches(root / "night", 4)
        process.kill()
    with visiting(Studio(root, [album])) as visitor:
        assert re.search(r"Training .* Step 4 of 5 1 h .* left", words(visitor.page("/run")))
        (album / "finish").touch()
        until(lambda: state(visitor, "night") == "done")


@pytest.mark.slow
def test_heavy_work_and_training_take_turns(visitor, start, root):
    start("first")
    reaches(root / "first", 4)
    began = threading.Event()
    finish = threading.Event()
    task = visitor.studio.tasks.start("heavy", "Comparing", "heavy", lambda task: began.set() or finish.wait())
    until(lambda: task.blocking_run == ("first", False))
    assert "needs the memory that first is using" in words(visitor.page("/runs")) and not began.is_set()
    visitor.send_form("/run/pause", run="first", release=1)
    began.wait()
    assert "needs the memory" in visitor.send_form("/run/resume", run="first")["refusal"]
    visitor.send_form("/run/stop", run="first")
    until(lambda: state(visitor, "first") == "stopped")
    start("second")
    assert state(visitor, "second") == "queued"
    finish.set()
    until(lambda: state(visitor, "second") == "running")


@pytest.mark.slow
def test_training_longer_makes_a_new_run_from_the_old(visitor, start, album, root):
    (album / "finish").touch()
    start("short", steps="3")
    until(lambda: state(visitor, "short") == "done")
    assert visitor.send_form("/run/continue", run="short", steps="3", out="long")["argument"] == "steps"
    assert visitor.send_form("/run/continue", run="short", steps="9", out="long") == {"go": "/run?run=long"}
    until(lambda: state(visitor, "long") == "done")
    settings = RunFolder(root / "long").read_settings()
    assert (settings.steps, settings.resume_from) == (9, root / "short")


@pytest.mark.parametrize("change", ["tide.wav has gone", "tide.json has gone", "old.wav has come", None])
def test_training_longer_is_refused_before_it_makes_a_run_that_would_fail(visitor, root, album, change):
    outside = write_song(album.parent / "old.wav")
    run = stored_run(root, album, [])
    run.checkpoint(2).mkdir()
    items = {"harbour.wav": {}, "tide.wav": {}}
    data = {"items": items, "label_files": {"tide.json": ""}, "passed_over": ["side b/lantern.wav"]}
    (run.checkpoint(2) / "state.json").write_text(json.dumps({"data": data}))
    until(lambda: (root / "clock").touch() or (root / "clock").stat().st_mtime > run.settings_file.stat().st_mtime)
    (album / "side b" / "lantern.wav").chmod(0o644)
    if change == "old.wav has come":
        if os.name == "nt":
            pytest.skip("a move leaves no time on Windows")
        outside.rename(album / "old.wav")
    elif change:
        (album / change.split()[0]).unlink()
    answer = visitor.send_form("/run/continue", run="night", steps="30,000", out="longer")
    assert answer.get("refusal", "").partition(" since")[0] == (change or "")
    assert (root / "longer").exists() == (change is None)


def test_runs_gives_a_failure_in_the_studios_words(visitor, root, album):
    status = {"state": "failed", "error": "Lower " + setting("lr") + ".\nThe details."}
    stored_run(root, album, []).status_file.write_text(json.dumps(packed(status, status)))
    page = words(visitor.page("/runs"))
    assert "Lower “Learning rate”." in page and "details" not in page


def test_a_comparison_that_waited_takes_the_best_step_in_place_of_one_that_is_gone(visitor, root, album, monkeypatch):
    run = stored_run(root, album, [])
    for step in (10, 20):
        run.kept(step).mkdir(parents=True)
    asked = []
    monkeypatch.setattr(visitor.studio, "ask", lambda task, command, values, answer: asked.append(values) or EMPTY)
    free = threading.Event()
    visitor.studio.tasks.start("before", "Other work", "heavy", lambda task: free.wait())
    answer = visitor.send_form("/listen/compare", run="night", steps_kept=["10", "20"])
    run.kept(20).rename(run.kept(30))
    free.set()
    visitor.settle()
    assert answer == {"go": "/listen?run=night"} and asked[0]["steps_kept"] == "10,30"
    assert "no longer keeps step 20" in visitor.page("/listen")


def test_listen_passes_on_the_choice_of_fast_with_the_tempo_key_and_language(visitor, root, album, monkeypatch):
    stored_run(root, album, []).kept(10).mkdir(parents=True)
    asked = []
    monkeypatch.setattr(visitor.studio, "ask", lambda task, command, values, answer: asked.append(values) or EMPTY)
    typed = {"fast": "true", "bpm": "96", "keyscale": "Am", "language": "French", "seconds": "7,5"}
    assert all(f'name="{name}"' in visitor.page("/listen") for name in typed)
    visitor.send_form("/listen/compare", run="night", steps_kept="10", **typed)
    visitor.settle()
    played = resolve_compare(asked[0], lambda repo: []).sample
    assert (played.model, played.bpm, played.keyscale, played.language) == ("acestep-turbo", 96, "A minor", "fr")
    assert played.seconds == 7.5


def test_strengths_may_mix_decimal_commas_and_points(visitor, root, album, monkeypatch):
    stored_run(root, album, []).kept(10).mkdir(parents=True)
    asked = []
    monkeypatch.setattr(visitor.studio, "ask", lambda task, command, values, answer: asked.append(values) or EMPTY)
    for typed in ("0,6, 1.0", "0.6,1", "0,6, 1"):
        visitor.send_form("/listen/compare", run="night", steps_kept="10", strengths=typed)
        visitor.settle()
    assert [list(resolve_compare(values, no_hub).request.strengths) for values in asked] == [[0.6, 1]] * 3


def test_fast_plays_a_neighbour_outside_the_allowed_folders_only_if_it_is_offered(root, album, monkeypatch):
    base, turbo = (REFERENCE / "acestep" / "checkpoints" / f"acestep-v15-{name}" for name in ("base", "turbo"))
    stored_run(root, album, [], model=base).kept(10).mkdir(parents=True)
    monkeypatch.setattr(Studio, "ask", lambda *asked: EMPTY)
    form = {"run": "night", "steps_kept": "10", "fast": "true"}
    with visiting(Studio(root, [album], [base])) as visitor:
        refusal = visitor.send_form("/listen/compare", **form)
        assert refusal["argument"] == "fast" and turbo.name not in str(refusal)
    with visiting(Studio(root, [album], [base, turbo])) as visitor:
        assert "go" in visitor.send_form("/listen/compare", **form)
        visitor.settle()


def test_a_comparison_that_lacks_a_take_fails_and_shows_the_rest(visitor, root, album, monkeypatch):
    stored_run(root, album, []).kept(10).mkdir(parents=True)
    asked = []

    def ask(task, command, values, answer):
        asked.append(values)
        values["out"].mkdir(parents=True)
        base = ComparedClip(prompt="", seed=1, step=0, strength=0, title="Base", path=str(values["out"] / "1-base.wav"))
        broken = ComparedClip(prompt="", seed=1, step=10, strength=1, title="Step 10", error="It is not finite.")
        return Comparison(path=str(values["out"]), page="", clips=[base, broken])

    monkeypatch.setattr(visitor.studio, "ask", ask)
    for lyrics in ("", "la la"):
        visitor.send_form("/listen/compare", run="night", steps_kept="10", lyrics=lyrics)
        visitor.settle()
    page = visitor.page("/listen")
    assert visitor.studio.tasks.get("compare night").state == "failed"
    assert "1 of 2 could not be made" in page and "1-base.wav" in page
    assert [values.get("seconds") for values in asked] == [10, None]  # typed lyrics decide the length


def test_sampling_shows_progress_and_cancelling_ends_its_trainer(root, album, scripted, monkeypatch):
    monkeypatch.setattr("woodshed.jobs.warm_child._GRACE_SECONDS", 0.1)
    monkeypatch.setattr("woodshed.jobs.warm_child._STOP_SECONDS", 0.1)
    run = stored_run(root, album, [])
    run.kept(10).mkdir(parents=True)
    with visiting(Studio(root, [album], python=scripted)) as visitor:
        ask = visitor.studio.ask
        visitor.studio.ask = lambda task, command, values, answer: ask(task, command, {"seed": 1}, answer)  # it hangs
        visitor.send_form("/listen/compare", run="night", steps_kept="10")
        pid = until(lambda: re.search(r"· (\d+) Cancel", words(visitor.page("/listen"))))[1]
        visitor.send_form("/tasks/cancel", task="compare night")
        visitor.settle()
        assert "was cancelled" in visitor.page("/listen") and not psutil.pid_exists(int(pid))


def test_an_export_whose_zip_failed_can_be_made_again(visitor, root, album, monkeypatch):
    run = stored_run(root, album, [])
    run.kept(10).mkdir(parents=True)

    def export(task, command, values, answer):
        values["out"].mkdir(parents=True)  # which, like the trainer, refuses one that exists
        (values["out"] / "adapter_config.json").write_text("{}")
        return Written(path="", message="Using step 10.\nPlay it.")

    def page_after_export():
        visitor.send_form("/listen/export", run="night", step="10", target="acestep")
        visitor.settle()
        return words(visitor.page("/listen"))

    monkeypatch.setattr(visitor.studio, "ask", export)
    (archive := run.path / "exports" / "night-step-10-acestep.zip").mkdir(parents=True)  # in the zip's way
    assert "Download" not in page_after_export()
    archive.rmdir()
    assert f"Download {archive.name}" in page_after_export()
    with zipfile.ZipFile(archive) as zipped:
        assert zipped.namelist() == ["night-step-10-acestep/adapter_config.json"]


@pytest.mark.slow
def test_a_resume_that_was_refused_for_changed_labels_offers_to_carry_on_with_them(visitor, root, album):
    run = stored_run(root, album, [])
    run.checkpoint(2).mkdir()
    refusal = {"message": "A caption has changed.", "run": str(run.path), "retry": {"accept_changed_data": True}}
    run.status_file.write_text(json.dumps({"state": "stopped", "global_step": 2, "refusal": refusal}))
    page = visitor.page("/run")
    assert "A caption has changed." in page and 'name="accept_changed_data" checked' in page
    visitor.send_form("/songs/edit", folder=visitor.open_folder(album), song="tide.wav", label="genre", value="folk")
    visitor.send_form("/run/continue", run="night", steps="", out="night-2", accept_changed_data="on")
    settings = RunFolder(root / "night-2").read_settings()
    assert (settings.accept_changed_data, settings.resume_from) == (True, run.path)
    assert "folk" in (settings.labels / "labels.csv").read_text("utf-8")


def stored_run(root, album, events, **settings):
    run = RunFolder(root / "night")
    run.claim(resolve_settings({"data": album, "out": run.path, **settings}, no_hub))
    run.events_file.write_text("".join(event.as_json() + "\n" for event in events))
    run.status_file.write_text(json.dumps({"state": "stopped", "global_step": 20_000, "total_steps": 20_000}))
    return run


def test_the_timeline_counts_each_event_once_however_the_file_grows(root, album):
    run = stored_run(root, album, [Note(message="one"), Step(global_step=1, loss=3), Step(global_step=2, loss=2)])
    later = (Step(global_step=2, loss=1).as_json() + "\n" + Note(message="two").as_json() + "\n").encode()
    for byte in later:
        with run.events_file.open("ab") as file, timeline_of(run):
            file.write(bytes([byte]))
    with timeline_of(run) as timeline:
        assert timeline.training == {1: 3, 2: 1}
        assert [entry.text for entry in timeline.history] == ["one", "two"]
    run.events_file.write_text((Pace().as_json() + "\n") * 20 + Stopped(global_step=7).as_json() + "\n")
    with timeline_of(run) as timeline:
        assert (timeline.training, [entry.text for entry in timeline.history]) == ({}, ["Stopped at step 7."])


def test_a_run_shows_both_curves_each_warning_once_and_how_a_preview_was_played(visitor, root, album):
    losses = [kind(global_step=step, loss=1 / step) for step in (1, 2) for kind in (Step, Validation)]
    preview = Preview(global_step=2, path="planned_2.wav", prompt="a tune", note="With the planner.", inpainted=True)
    run = stored_run(root, album, [*losses, preview, *[Warn(message="One song is quiet.")] * 2])
    run.previews.mkdir()
    (run.previews / preview.path).touch()
    page = visitor.page("/run")
    assert page.count('class="curve"') == 2 and page.count("One song is quiet.") == 1
    assert "a tune Step 2 With the planner. The red parts" in words(page)


@pytest.mark.slow
def test_a_long_run_makes_a_small_page(visitor, root, album):
    stored_run(root, album, (Step(global_step=step, loss=1 / step) for step in range(1, 20_001)))
    page = visitor.page("/run", run="night")
    assert len(page) < 20_000 and len(re.search(r'class="raw" points="([^"]*)"', page)[1].split()) == 300


def test_a_reconnect_is_sent_nothing_that_it_has_and_all_that_it_missed(visitor, root, album):
    run = stored_run(root, album, [Note(message="first note")])

    def first_event(shown, meanwhile=lambda: None):
        headers = {"accept": "text/event-stream", "last-event-id": shown}
        with visitor.stream("GET", "/run?run=night", headers=headers) as stream:
            meanwhile()
            lines = stream.iter_lines()
            return next(lines).removeprefix("id: "), json.loads(next(lines).removeprefix("data: "))

    def add_notes():
        with run.events_file.open("a") as file:
            file.write("".join(Note(message=f"{which} note").as_json() + "\n" for which in ("second", "third")))

    shown, _ = first_event("")
    assert first_event("")[0] == shown
    _, page = first_event(shown, meanwhile=add_notes)
    assert re.findall(r"(\w+) note", page) == ["first", "second", "third"]


@pytest.mark.parametrize("screen", ["/run", "/listen"])
def test_a_page_that_names_no_run_goes_to_the_latest_by_name(visitor, root, album, screen):
    stored_run(root, album, [])
    assert visitor.get(screen).url.params["run"] == "night"
    with visitor.stream("GET", screen, headers={"accept": "text/event-stream"}) as stream:
        page = next(line for line in stream.iter_lines() if line.startswith("data: "))
    assert f'data-follow href="{screen}?run=night"' in json.loads(page.removeprefix("data: "))


def test_every_screen_says_what_to_do_when_there_is_nothing_yet(visitor):
    expected = {"/songs": "Try the demo", "/new": "Choose a folder", "/run": "Start a run", "/listen": "Start a run"}
    for address, advice in (expected | {"/runs": "Choose a folder"}).items():
        assert advice in words(visitor.page(address))
    assert "no run called gone" in visitor.get("/run", params={"run": "gone"}).text
