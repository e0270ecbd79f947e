"""What happens when two things happen at once, in a real browser. The tests share one studio and two tabs."""

import os
import re
import threading
from pathlib import Path

import psutil
import pytest

import woodshed
from tests.host.cli.support import reaches, until
from tests.host.scripted import interpreter, kill
from tests.host.studio.support import PHONE, InProcess, await_sound, await_text, click, tab, visiting, write_song
from tests.support import no_hub
from woodshed.jobs.exports import Export
from woodshed.jobs.overview import find_runs
from woodshed.studio.work.studio import Studio
from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.events import Preview
from woodshed_schemas.protocol.items import Timing
from woodshed_schemas.protocol.requests import ComparedClip, Comparison, Written
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_schemas.settings.songs import SPEECH_MODEL_VARIABLE
from woodshed_schemas.userfiles.lyrics.rows import Line
from woodshed_trainer.data.scan import scan
from woodshed_trainer.runtime.watch import Watch

pytestmark = pytest.mark.slow
TRIGGER = "`my` <b>band"
SECOND_CLICK = "button => button.dispatchEvent(new MouseEvent('click', {detail: 2, bubbles: true, cancelable: true}))"


class Scripted(InProcess):
    """Its scans are real, and its plans and runs are the scripted trainer's."""

    def ask(self, task, command, values, answer):
        self.asked.append(command)
        return (Studio.ask if command == "plan" else InProcess.ask)(self, task, command, values, answer)


@pytest.fixture(scope="module")
def visitor(tmp_path_factory):
    home = tmp_path_factory.mktemp("studio")
    (home / "music").mkdir()
    python = interpreter(home, Path(__file__).parents[1] / "cli" / "scripted.py")
    studio = Scripted(home / "root", [home / "music"], python=python)
    studio.asked = []
    with visiting(studio) as visitor:
        yield visitor


@pytest.fixture(scope="module")
def tabs(browser, visitor):
    with tab(browser, visitor.address) as page:
        page.context.set_default_timeout(60_000)
        yield page, page.context.new_page()


@pytest.fixture
def album(visitor, request):
    folder = visitor.studio.limits.readable[0] / request.node.name[5:40]
    for number, name in enumerate(("a.wav", "b.wav", "c.wav")):
        write_song(folder / name, pitch=220 * 1.3**number, caption="")
    return folder


@pytest.fixture
def page(tabs, visitor):
    tabs[0].bring_to_front()  # Firefox gives a tab that is behind no focus
    yield tabs[0]
    for one in tabs:
        if one.url.startswith("http") and not one.url.endswith(".css"):
            one.goto(f"{visitor.base_url}/look.css")
        one.set_viewport_size({"width": 1280, "height": 720})
    studio = visitor.studio
    for name, job in studio.queue.every()[0].items():
        if job["state"] == "queued":
            studio.queue.stop(name, after_epoch=False, force=True)
    for run in filter(lambda run: (run / "status.json").exists(), find_runs(studio.limits.root)):
        job = woodshed.attach(run)
        job.stop(force=True)
        job.wait()


def show(page, visitor, album, address="/songs?"):
    page.goto(f"{visitor.base_url}{address}&folder={visitor.open_folder(album)}")


def type_in(page, label, text):
    page.get_by_label(label).fill(text)
    with page.expect_response("**/songs/edit*"):
        page.keyboard.press("Enter")


def send(page, button):
    with page.expect_response(lambda response: response.request.method == "POST"):
        click(page, button)


def taught(album, labels, label="caption"):
    items = scan(resolve_settings({"data": album, "labels": labels}, no_hub), Watch()).items
    return {item.name: getattr(item, label) for item in items}


def edited(visitor, album, label="caption"):
    return taught(album, visitor.studio.catalogues.edits.labels_for(album), label)


def start(visitor, album, out, **typed):
    answer = visitor.send_form("/new/start", folder=visitor.open_folder(album), model="acestep", out=out, **typed)
    assert "go" in answer, answer
    return visitor.studio.limits.root / out


def test_a_stale_tab_is_refused_and_a_change_is_undone(page, tabs, visitor, album):
    other = tabs[1]
    for one in tabs:
        show(one, visitor, album, "/song?name=a.wav")
    page.locator("#lyrics").fill("begun first")
    other.locator("#lyrics").fill("saved first")
    send(other, "Save the lyrics")
    await_text(page, "#last-change", "Lyrics of a.wav")
    send(page, "Save the lyrics")
    await_text(page, ".refusal", "changed elsewhere to 'saved first'")
    assert page.locator("#lyrics").input_value() == "begun first"
    assert edited(visitor, album, "lyrics")["a.wav"] == "saved first"
    send(page, "Save mine over it")
    assert edited(visitor, album, "lyrics")["a.wav"] == "begun first"
    await_text(page, "#earlier-changes:not([hidden])", "Lyrics")
    send(page, "Undo")
    await_text(other, "#lyrics", "saved first")

    page.locator("#lyrics").press("Control+Enter")
    await_text(page, ".refusal", "Play the song first")
    answer = visitor.send_form(
        "/song/lyrics", folder=visitor.open_folder(album), name="a.wav", lyrics="[00:00.00]one\n[00:00.00]two"
    )
    assert "same time" in answer["refusal"] and edited(visitor, album, "lyrics")["a.wav"] == "saved first"


def test_bulk_edits_touch_only_what_is_ticked(page, visitor, album, monkeypatch):
    monkeypatch.setattr("woodshed.studio.screens.songs.SONGS_ON_A_PAGE", 2)
    show(page, visitor, album)
    page.get_by_label("Tick a.wav").check()
    page.get_by_label("All 3").check()
    page.get_by_label("Tick b.wav").uncheck()
    page.get_by_label("The label to set").select_option("genre")
    send(page, "Set")
    await_text(page, "#bulk .refusal", "Type the Genre")
    page.get_by_label("Its value").fill("shanty")
    send(page, "Set")
    await_text(page, "#last-change", "Genre of 2 songs")
    assert edited(visitor, album, "genre") == {"a.wav": "shanty", "b.wav": None, "c.wav": "shanty"}
    assert page.get_by_label("The label to set").input_value() == "genre"
    show(page, visitor, album, "/songs?search=shanty")
    assert page.locator("#songs .name a").all_inner_texts() == ["a.wav", "c.wav"]


def test_the_earliest_change_can_be_undone_and_a_folder_that_is_gone_says_so_first(page, visitor, album, monkeypatch):
    monkeypatch.setattr("woodshed.studio.screens.songs._CHANGES", 2)
    for name in "abc":
        visitor.studio.catalogues.edits.save(album, [{"file": f"{name}.wav", "caption": name}])
    show(page, visitor, album)
    click(page, "Earlier edits")
    click(page, "Still earlier")
    page.locator(".change", has_text="Caption of a.wav").get_by_text("Undo").click()
    await_text(page, "#last-change", "Undo: Caption of a.wav")
    renamed = album.rename(album.with_name("renamed"))
    page.reload()
    assert page.locator("#scan-failure").bounding_box()["y"] < page.locator("#songs").bounding_box()["y"]
    show(page, visitor, renamed)
    assert [page.get_by_label(f"Caption of {name}.wav").input_value() for name in "abc"] == ["", "b", "c"]


def test_what_is_being_typed_outlasts_its_view_and_a_reload(page, visitor, album):
    show(page, visitor, album, "/songs?view=with no caption")
    page.get_by_label("Caption of a.wav").press_sequentially("low water")
    page.get_by_label("BPM of a.wav").fill("9")
    await_text(page, "#filters", "With no caption 2")
    page.keyboard.type("7\n")
    await_text(page, "#last-change", "BPM of a.wav")
    assert edited(visitor, album, "bpm")["a.wav"] == 97
    page.get_by_label("Caption of b.wav").fill("half a thou")
    page.reload()
    until(lambda: page.get_by_label("Caption of b.wav").input_value() == "half a thou")


def test_going_back_does_not_bring_back_a_label_that_has_changed_since(page, visitor, album):
    show(page, visitor, album)
    type_in(page, "Caption of a.wav", "earlier")
    click(page, "a.wav")
    page.locator("#lyrics").wait_for()
    type_in(page, "Caption of a.wav", "later")
    page.evaluate("history.back()")
    await_text(page, "#songs textarea", "later")
    until(lambda: page.get_by_label("Caption of a.wav").input_value() == "later")


def test_no_control_takes_an_edit_before_the_script_that_sends_it_has_come(page, visitor, album):
    held = []
    page.route("**/static/studio.js", lambda request: held.append(request), times=1)
    page.goto(f"{visitor.base_url}/song?name=a.wav&folder={visitor.open_folder(album)}", wait_until="commit")
    page.locator("#player").wait_for(state="attached")
    until(lambda: page.locator("#caption").count() and held)
    usable = page.locator("main :is(input, textarea, select, button):enabled").count()
    held[0].continue_()
    assert usable == 0
    type_in(page, "Caption of a.wav", "in good time")
    assert edited(visitor, album)["a.wav"] == "in good time"


def test_choosing_another_model_keeps_the_focus_on_the_menu(page, visitor, album):
    show(page, visitor, album, "/new?model=acestep")
    with page.expect_navigation():
        page.locator("#set-model").select_option(index=1)
    page.locator("#set-model:focus").wait_for()


def test_a_left_out_song_shows_its_labels_and_is_put_back(page, visitor, album):
    (album / "mine.csv").write_text("File,Use,Caption\na.wav,no,the first\nb.wav,no,the second\n")
    (album / "broken.mp3").write_text("no sound")
    show(page, visitor, album, "/song?name=a.wav")
    assert [page.locator(label).input_value() for label in ("#caption", "#bpm", "#use")] == ["the first", "100", "no"]
    page.locator("#use").select_option("")
    await_text(page, "#last-change", "Use of a.wav")
    show(page, visitor, album)
    assert page.locator("#skipped").bounding_box()["y"] < page.locator("#songs").bounding_box()["y"]
    page.locator("#tick-all").check()
    send(page, "Put back")
    assert edited(visitor, album, "use") == {"a.wav": "yes", "b.wav": "yes", "c.wav": None}
    assert edited(visitor, album) == {"a.wav": "the first", "b.wav": "the second", "c.wav": None}


def test_an_edit_in_a_large_folder_shows_without_a_scan(page, visitor, album, monkeypatch):
    monkeypatch.setattr("woodshed.studio.work.catalogue._RESCANNED", 2)
    monkeypatch.setattr("woodshed.studio.screens.song.SONGS_ON_A_PAGE", 2)
    visitor.send_form("/songs/edit", folder=visitor.open_folder(album), song="a.wav", label="bpm", value="80")
    visitor.send_form("/songs/scan", folder=visitor.open_folder(album))
    show(page, visitor, album)
    visitor.settle()
    visitor.studio.asked.clear()
    type_in(page, "BPM of a.wav", "")
    type_in(page, "Key of c.wav", "Am")
    await_text(page, "#rescan", "Check again")
    page.get_by_label("Use of b.wav").select_option("no")
    await_text(page, ".heading", re.compile(r"2 songs, 2(\.0)? s in"))
    assert page.locator("#filters a").all_text_contents()[-2:] == ["With no caption 2", "Left out 1"]
    show(page, visitor, album)
    assert [page.get_by_label(one).input_value() for one in ("BPM of a.wav", "Key of c.wav")] == ["100", "A minor"]
    click(page, "c.wav")
    assert "page=2#row-c.wav" in page.locator(".heading p a").get_attribute("href")
    assert visitor.studio.asked == []


def test_timing_keeps_a_correction_and_says_what_it_could_not_do(page, visitor, album, monkeypatch):
    listening = threading.Event()
    corrected = threading.Event()

    def hear(items, settings, watch):
        listening.set()
        corrected.wait()
        for item in items:
            lines = [Line(start=0.5, end=0.9, text=item.lyrics)]
            yield item, Timing(outcome="mismatched") if item.name == "c.wav" else Timing(outcome="timed", lines=lines)

    monkeypatch.setattr("woodshed_trainer.speech.lrc_files._timed", hear)
    for name in "abc":
        (album / f"{name}.txt").write_text("old words")
    show(page, visitor, album)
    send(page, "Time the lyrics")
    listening.wait()
    folder = page.url.rpartition("=")[2]
    visitor.send_form("/song/lyrics", folder=folder, name="a.wav", lyrics="new words")
    corrected.set()
    await_text(page, "#timed", "a.wav were changed meanwhile")
    assert "c.wav are not the words that are sung" in page.inner_text("#timed")
    assert edited(visitor, album, "lyrics") == {"a.wav": "new words", "b.wav": "old words", "c.wav": "old words"}
    assert [name for name, lines in edited(visitor, album, "lines").items() if lines] == ["b.wav"]
    page.reload()
    assert page.locator("#timed").count() == 0


def test_timing_says_that_the_speech_model_could_not_be_downloaded(page, visitor, album, monkeypatch):
    monkeypatch.setenv(SPEECH_MODEL_VARIABLE, "nobody/whisper")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (album / "a.txt").write_text("low water")
    show(page, visitor, album)
    send(page, "Time the lyrics")
    await_text(page, "#timed.warn", "the lyrics of a.wav are not timed")
    assert "nobody/whisper" in page.inner_text("#timed") and "nothing new" not in page.inner_text("#timed")


def test_one_song_of_over_a_thousand_is_timed(page, visitor, album, monkeypatch):
    def hear(items, settings, watch):
        return ((item, Timing(outcome="timed", lines=[Line(start=0.5, end=0.9, text=item.lyrics)])) for item in items)

    monkeypatch.setattr("woodshed_trainer.speech.lrc_files._timed", hear)
    for name in "ab":
        (album / f"{name}.txt").write_text("low water")
    show(page, visitor, album, "/song?name=a.wav")
    for number in range(1001):  # they come after the scan, which spares it decoding them
        (album / f"take {number}.wav").touch()
    send(page, "Time ")
    await_text(page, "#timed", "Timed the lyrics of 1 song")
    assert visitor.studio.catalogues.edits.since(album, 0).keys() == {"a.wav"}
    await_text(page, "#lines li", "low water")


def test_a_transcript_is_not_saved_over_by_a_box_that_was_touched_before(page, visitor, album, monkeypatch):
    def hear(items, settings, watch):
        lines = [Line(start=0.5, end=0.9, text="as it was heard")]
        return ((item, Timing(outcome="transcribed", lines=lines, lyrics=lines[0].text)) for item in items)

    monkeypatch.setattr("woodshed_trainer.speech.lrc_files._timed", hear)
    write_song(album / "a.wav", seconds=5)
    show(page, visitor, album, "/song?name=a.wav")
    page.locator("#lyrics").fill("a guess")
    send(page, "Transcribe it")
    await_text(page, "#lines li", "as it was heard")
    send(page, "Save the lyrics")
    click(page, "Keep the other")
    until(lambda: "[00:00.50]as it was heard" in page.locator("#lyrics").input_value())
    assert edited(visitor, album, "lyrics") == {"a.wav": "as it was heard", "b.wav": None, "c.wav": None}


def test_a_run_is_what_its_plan_showed(page, visitor, album):
    first = start(visitor, album, "first")
    reaches(first, 4)
    visitor.send_form("/run/pause", run="first", release=1)
    folder = visitor.open_folder(album)
    show(page, visitor, album, "/new?model=acestep&out=second")
    send(page, "See the plan")
    await_text(page, "#ahead", "first is paused and keeps its place")
    stale_start = page.locator("#planned form").get_attribute("action")
    visitor.send_form("/songs/edit", folder=folder, song="a.wav", use="no")
    await_text(page, "#outdated", "have changed")
    assert "since this plan" in visitor.post(stale_start).json()["refusal"]
    send(page, "See the plan")
    send(page, "Add to the queue")
    await_text(page, "#doing", "first is paused")

    for name, reason in (("second", "already waiting"), ("Labels", "holds the label edits")):
        assert reason in visitor.send_form("/new/plan", folder=folder, model="acestep", out=name)["refusal"]
    visitor.send_form("/songs/edit", folder=folder, song="b.wav", label="caption", value="too late")
    write_song(album / "late.wav", pitch=900)
    (album / "c.caption.txt").write_text("too late as well")
    visitor.send_form("/run/stop", run="first")
    reaches(first.with_name("second"), 1)
    labels = RunFolder(first.with_name("second")).read_settings().labels
    assert taught(album, labels) == {"b.wav": None, "c.wav": None}


def test_training_longer_takes_edits_only_when_asked(page, visitor, album):
    (album / "finish").touch()
    run = start(visitor, album, "short", steps="3")
    until(lambda: woodshed.status(run).state == "done")
    visitor.send_form("/songs/edit", folder=visitor.open_folder(album), song="a.wav", label="caption", value="later")
    page.goto(f"{visitor.base_url}/run?run=short")
    await_text(page, "#edited", "keeps those that it began with")
    click(page, "Train longer")
    page.get_by_label("Or more hours").fill("0,5")
    click(page, "Carry on")
    await_text(page, "h1", re.compile(r"short-2\s+Finished"))
    settings = RunFolder(run.with_name("short-2")).read_settings()
    assert (settings.hours, settings.labels) == (0.5, None)

    write_song(album / "new.wav", pitch=900)
    asked = {"run": "short", "steps": "1,000", "out": "short-3"}
    assert "tick the box" in visitor.send_form("/run/continue", **asked)["refusal"]
    visitor.send_form("/run/continue", **asked, accept_changed_data="on")
    settings = RunFolder(run.with_name("short-3")).read_settings()
    assert settings.steps == 1000 and taught(album, settings.labels)["a.wav"] == "later"


def test_after_a_crash_the_saved_step_is_shown_and_moved_songs_are_asked_for(page, visitor, album):
    run = start(visitor, album, "crashed")
    reaches(run, 4)
    RunFolder(run).checkpoint(2).mkdir()
    status = woodshed.status(run)
    guard = psutil.Process(status.guard_pid)
    guard.suspend()  # so that nobody sees one death before the other, and has the trainer save or calls it a failure
    kill(psutil.Process(status.pid), guard)
    until(lambda: woodshed.status(run).state == "interrupted")
    with RunFolder(run).events_file.open("a") as events:
        for step in (1, 4):
            path = write_song(RunFolder(run).previews / f"tune_{step}.wav")
            print(Preview(global_step=step, path=str(path)).as_json(), file=events)
    moved = album.rename(album.with_name("moved songs"))
    page.goto(f"{visitor.base_url}/run?run=crashed")
    assert page.inner_text("#steps") == "Step 2 of 5" and "had reached step 4" in page.inner_text("#doing")
    assert len(page.locator("#training .raw").get_attribute("points").split()) == 2
    assert page.locator("#previews button").all_inner_texts() == ["Step 1"]
    (run.parent / "slow to load").touch()
    page.get_by_label("Where are they now?").fill(f' "{moved}" ')
    click(page, "Resume")
    await_text(page, "#doing", "You can close this tab")
    assert page.inner_text("#steps") == "Step 2 of 5" and "Training" not in page.inner_text("#doing")
    assert page.locator("#previews button").all_inner_texts() == ["Step 1"]
    (run.parent / "slow to load").unlink()
    await_text(page, "#steps", "Step 4 of 5")
    await_text(page, "h1", "Training")


def test_a_run_that_lent_its_memory_resumes_and_a_double_click_removes_one_run(page, visitor, album):
    reaches(start(visitor, album, "lender"), 4)
    for name in ("waits-1", "waits-2"):
        start(visitor, album, name)
    finish = threading.Event()
    visitor.studio.tasks.start("heavy", "Comparing", "heavy", lambda task: finish.wait())
    page.set_viewport_size(PHONE)
    page.goto(f"{visitor.base_url}/runs")
    assert page.locator("#queue").bounding_box()["y"] < page.locator("#runs").bounding_box()["y"]
    send(page, "Pause it until")
    await_text(page, "#run-lender", "Paused")
    finish.set()
    await_text(page, "#run-lender", "Training")

    send(page, "Take off the queue")
    page.locator("#queued-waits-1").wait_for(state="detached")
    # Firefox's driver counts clicks by the clock, and so can't make a second one that waits for the rows to shift.
    page.locator("#queued-waits-2 button").evaluate(SECOND_CLICK)
    visitor.send_form("/run/pause", run="lender")
    task = visitor.studio.tasks.start("heavy", "Comparing", "heavy", lambda task: None)
    await_text(page, ".task", "stays paused until you resume it")
    send(page, "Free its memory")
    task.ended.wait()
    visitor.studio.loans.close()
    assert visitor.studio.queue.status("lender")["state"] == "paused"
    assert visitor.studio.queue.status("waits-2")["state"] == "queued"


def test_a_pasted_path_may_have_quotes_and_spaces(visitor, album):
    album = album.rename(album.with_name("my songs"))
    pasted = [f"'{album}' ", f' "{album}"', f"{album} ", *([str(album).replace(" ", "\\ ")] * (os.name != "nt"))]
    assert {visitor.open_folder(path) for path in pasted} == {visitor.open_folder(album)}


@pytest.fixture
def finished(visitor, album, monkeypatch, request):
    """A run with two kept steps, whose takes and exports take no model."""
    run = RunFolder(visitor.studio.limits.root / request.node.name[5:30])
    run.claim(resolve_settings({"data": album, "out": run.path, "trigger": TRIGGER}, no_hub))
    run.events_file.touch()
    run.status_file.write_text('{"state": "stopped", "global_step": 20, "total_steps": 40}')
    for step in (10, 20):
        run.kept(step).mkdir(parents=True)

    def ask(task, command, values, answer):
        out = values["out"]
        if command == "export":
            out.parent.mkdir(exist_ok=True)
            out.touch(exist_ok=False)
            return Written(path=str(out), message="", instructions=["Set `shift`.", f"Its trigger is {TRIGGER}."])
        if values["prompt"] == "endless":
            task.cancel.wait()
            raise WoodshedError("It was cancelled.")
        paths = {step: str(write_song(out / f"step-{step}.wav")) for step in (0, 10, 20)}
        same = {"prompt": values["prompt"], "seed": 1, "strength": 1, "title": ""}
        clips = [ComparedClip(**same, step=step, path=path) for step, path in paths.items()]
        return Comparison(path=str(out), page="", clips=clips)

    monkeypatch.setattr(visitor.studio, "ask", ask)
    return run


def test_listening_is_blind_at_first_and_keeps_what_was_typed_and_picked(page, visitor, finished):
    page.set_viewport_size(PHONE)
    page.goto(f"{visitor.base_url}/listen?run={finished.path.name}")
    page.get_by_label("Prompt").fill("first")
    click(page, "Make the takes")
    await_text(page, "#takes h3", "first")
    assert not re.search("(?i)step|base|wav", page.inner_html("#takes"))
    assert page.locator(":focus").inner_text() == "Make the takes"
    finished.kept(30).mkdir()
    click(page, "Take 1")
    await_sound(page, "audio.readyState")
    page.get_by_label("Prompt").fill("endless")
    page.get_by_label("Pick Take 1").click()
    await_text(page, "#pick", "You picked")
    assert page.get_by_label("Prompt").input_value() == "endless" and not page.is_checked("#step-30 input")

    click(page, "Listen blind")
    page.locator("#player").wait_for(state="hidden")
    click(page, "Make the takes")
    await_text(page, ".task", "Cancel")
    until(lambda: 0 < page.locator(".task").bounding_box()["y"] < PHONE["height"])
    click(page, "Cancel")
    await_text(page, "#results", "was cancelled")
    page.reload()
    assert page.get_by_label("Prompt").input_value() == "first" and "cancelled" not in page.inner_text("#results")
    click(page, "Show the names")
    page.locator(".take.picked").wait_for()


def test_an_export_that_was_killed_is_made_again(page, visitor, finished):
    Export(finished, 20, "comfyui").record.parent.mkdir()
    Export(finished, 20, "comfyui").out.touch()
    page.goto(f"{visitor.base_url}/listen?run={finished.path.name}")
    page.get_by_label("To play in").select_option("comfyui")
    for step in ("10", "20"):
        page.locator("#step").select_option(step)
        click(page, "Make the file")
        await_text(page, ".exported a", f"step-{step}-comfyui")
    newest = page.locator(".exported").first
    assert newest.locator("li").all_inner_texts() == ["Set shift.", f"Its trigger is {TRIGGER}."]
    assert newest.locator("code").all_inner_texts() == ["shift"]


def test_a_report_plays_one_sound_at_a_time_and_runs_no_script_of_its_own(page, visitor, finished):
    write_song(finished.path / "one.wav")
    own_script = "<script>document.title = 'ran'</script>"
    policy = """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; media-src 'self'">"""
    finished.report_html.write_text(own_script + policy + '<audio loop muted src="one.wav"></audio>' * 2)
    with page.context.browser.new_context(storage_state=page.context.storage_state()) as context:
        report = context.new_page()
        report.goto(f"{visitor.base_url}/report/{finished.path.name}/report.html")
        play_all = "async all => { for (const one of all) await one.play(); return all.map(one => one.paused) }"
        paused = report.locator("audio").evaluate_all(play_all)
        assert paused == [True, False] and report.title() == ""
