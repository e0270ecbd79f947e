import os
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.browser import browser  # noqa: F401
from tests.support import as_printed
from tests.trainer.report.accounts import account, item
from woodshed_schemas.protocol.items import Skipped
from woodshed_schemas.protocol.report import Copy
from woodshed_schemas.runs.folder import RunFolder
from woodshed_trainer.families.trainee import Rendering
from woodshed_trainer.report import players, write_report
from woodshed_trainer.report.previews import save_preview

MARKUP = "<script>document.title='ran'</script><img src=x> \"'&amp; {{ 7 * 7 }} 夜"
PLAY_ALL = """async () => {
    const all = [...document.querySelectorAll('audio')];
    for (const audio of all) {
        audio.muted = audio.loop = true;
        await audio.play();
    }
    return all.map(audio => audio.duration);
}"""


@pytest.fixture
def page(browser):  # noqa: F811
    with browser.new_context(offline=True) as context:
        yield context.new_page()


@pytest.fixture
def run(tmp_path):
    (tmp_path / "my run").mkdir()
    return RunFolder(tmp_path / "my run")


def with_previews(run, history, steps, name="demo", rate=48000, prompt="a music box"):
    for step in steps:
        audio = np.sin(np.arange(rate) * (0.05 + step / 1000))[None].repeat(2, 0)
        history.history.previews.append(save_preview(run, Rendering(name, prompt, audio, rate), step))
    return history


@pytest.mark.slow
def test_the_page_sent_alone_plays_before_and_after_with_no_other_request(run, page, tmp_path):
    history = with_previews(run, account([0.02, 0.04, 0.02, -0.01]), (0, 10, 20, 40))
    verdict = write_report(run, with_previews(run, history, (0, 40), "odd rate", 12345))
    alone = run.report_html.rename(tmp_path / "alone.html")
    shutil.rmtree(run.path)
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(alone.as_uri())
    finish = page.inner_text("#finish")
    assert page.inner_text("#verdict").split() == f"{as_printed(verdict.message)} {finish}".split()
    assert page.locator("figcaption").all_inner_texts()[:4] == [
        "Before: the base model", "Step 10", "After: step 20 (best/)", "After: step 40 (latest)",
    ]  # fmt: skip
    assert page.evaluate(PLAY_ALL) == pytest.approx([1] * 6, abs=0.1)
    assert page.locator("audio").evaluate_all("all => all.map(audio => audio.paused)") == [True] * 5 + [False]
    assert page.evaluate("[...document.images].map(image => image.naturalHeight)") == [128] * 6
    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]
    assert errors == []


def test_previews_beyond_the_budget_play_from_the_run_folder(run, page, monkeypatch):
    monkeypatch.setattr(players, "BUDGET", 100_000)
    history = with_previews(run, account([0.02]), (0, 10))
    write_report(run, with_previews(run, history, (0, 10), "夜 2"))
    page.goto(run.report_html.as_uri())
    sources = page.evaluate("[...document.querySelectorAll('audio')].map(audio => audio.src.slice(0, 4))")
    assert sources == ["data", "data", "file", "file"]
    assert page.evaluate(PLAY_ALL) == pytest.approx([1] * 4, abs=0.1)
    assert page.evaluate("[...document.images].every(image => image.naturalHeight)")


def test_the_pages_policy_lets_no_other_script_run(run, page):
    write_report(run, with_previews(run, account([0.02]), (0,)))
    intruders = "<script>document.title='ran'</script><img src=data:, onerror=document.title='ran'>"
    run.report_html.write_text(run.report_html.read_text("utf-8") + intruders, "utf-8")
    page.goto(run.report_html.as_uri())
    assert page.title().startswith("my run")


def test_only_warnings_about_single_files_are_folded_away(run, page):
    of_files = [f"Skipped {number}.wav: it is silent." for number in range(300)]
    others = [f"The held-out loss at step {step} was not finite." for step in range(8)]
    write_report(run, account([0.02], warnings=of_files + others, file_warnings=of_files))
    page.goto(run.report_html.as_uri())
    shown = page.inner_text("#warnings")
    assert all(warning in shown for warning in others)
    assert "300 warnings about single files" in shown and "Skipped" not in shown


def test_the_users_text_stays_text_wherever_it_appears(run, page):
    history = account([0.02], model=MARKUP, warnings=[MARKUP], skipped=[Skipped(path="x", name=MARKUP, reason=MARKUP)])
    history.trained.append(item(MARKUP, caption=MARKUP, sources={"caption": MARKUP}))
    history.history.copies = [Copy(step=10, preview="demo", item=MARKUP, seconds=3, similarity=0.9)]
    write_report(run, with_previews(run, history, (0, 10), prompt=MARKUP))
    page.goto(run.report_html.as_uri())
    parts = {"verdict": 1, "warnings": 1, "previews": 1, "skipped": 2, "trained": 3, "cost": 1}
    assert {part: page.inner_text(f"#{part}").count(MARKUP) for part in parts} == parts
    assert (page.locator("script").count(), page.locator("img").count()) == (0, 2)


def test_each_song_is_accounted_for_with_its_labels_and_their_sources(run, page):
    history = account([0.03], noise=0, skipped=[Skipped(path="x", name="quiet.wav", reason="It is silent.")])
    history.trained[0] = item("song 0.flac", caption="warm", bpm=92.5, sources={"caption": "a.txt", "bpm": "estimate"})
    history.trained.append(item("late.flac", prompt="music"))
    history.history.bucket_sums[2], history.history.bucket_counts[2] = 3.0, 4
    write_report(run, history)
    page.goto(run.report_html.as_uri())

    def words(selector):
        return " ".join(page.inner_text(selector).split())

    assert words("#trained li") == "song 0.flac 1:35 used 8 times Caption warm (from a.txt) BPM 92.5 (estimated)"
    assert words("#trained li:last-child") == "late.flac 1:35 never reached Caption none found Prompt music"
    assert words("#held-out .line") == "held 0.flac 1:35 3% better"
    assert words("#skipped li") == "quiet.wav It is silent."
    assert words("#levels").count("3% better") == 5
    assert words("#buckets tr:last-child") == "20–30% 4 0.75"
    assert "Time 2 h 5 min Peak memory 6.00 GiB" in words("#cost")


def test_it_fits_a_phone_and_follows_dark_mode(run, page):
    history = account([0.0001, 0.02], model="/a/long/path" * 20)
    history.trained.append(item("unbroken" * 30, caption="word" * 100))
    write_report(run, with_previews(run, history, (0, 20)))
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(run.report_html.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    shades = {}
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        shades[scheme] = page.evaluate(
            "['backgroundColor', 'color'].map(part => +getComputedStyle(document.body)[part].match(/\\d+/)[0])"
        )
    assert shades["light"][0] > 200 > 60 > shades["light"][1] and shades["dark"][1] > 200 > 60 > shades["dark"][0]


def test_thousands_of_pictures_make_a_small_page_that_still_shows_the_copied_one(run):
    many = [item(f"{number}.png", kind="picture", seconds=None, width=64, height=48) for number in range(5000)]
    history = account([0.1] * 20, songs=32, medium="pictures", trained=many)
    history.history.curve = [(step, 1 / step) for step in range(1, 20000)]
    history.history.copies = [Copy(step=200, preview="preview", item="4999.png", seconds=None, similarity=0.99)]
    history.history.previews = [
        save_preview(run, Rendering("preview", picture=Image.new("RGB", (64, 64))), step) for step in (0, 200)
    ]
    write_report(run, history)
    text = run.report_html.read_text(encoding="utf-8")
    assert len(text) < 150_000 and text.count("data:image/") == 2
    assert "4,800 more" in text and "<b>4999.png</b>" in text


@pytest.mark.parametrize("state", ["running", "stopped", "failed"])
@pytest.mark.parametrize("gains", [[], [0], [-1e9]])
def test_a_run_that_is_unfinished_says_so_however_little_or_wild_its_history(run, state, gains):
    write_report(run, account(gains, noise=0, state=state, total_steps=800))
    text = run.report_html.read_text(encoding="utf-8")
    assert "So far" in text and f"step {10 * len(gains)} of 800" in text
    assert sorted(os.listdir(run.path)) == ["report.html", "report.json"]


def test_a_deleted_or_damaged_preview_does_not_cost_the_report(run):
    history = with_previews(run, with_previews(run, account([0.02]), (0, 10)), (0, 10), "other")
    (run.path / history.history.previews[0].path).unlink()
    (run.path / history.history.previews[2].path).write_bytes(b"RIFF")
    assert write_report(run, history).verdict == "learned"
    assert run.report_html.read_text(encoding="utf-8").count("data:audio/") == 1


def test_a_file_name_that_is_not_unicode_is_shown_escaped(run):
    history = account([0.02], warnings=["caf\udce9.wav is odd."])
    history.trained[0].name = "caf\udce9.wav"
    write_report(run, history)
    assert run.report_html.read_text(encoding="utf-8").count("caf\\udce9.wav") == 2
