"""The studio as a musician meets it, in a real browser."""

import json
import re
import zipfile

import httpx
import pytest
import soundfile

import woodshed
from tests.host.studio.support import (
    HOSTILE,
    InProcess,
    await_sound,
    await_text,
    click,
    fits_a_phone,
    studio_command,
    tab,
    visiting,
    write_song,
)
from tests.support import REFERENCE, contents
from woodshed_schemas.runs.folder import RunFolder

MODEL = REFERENCE / "acestep" / "checkpoints" / "acestep-v15-base"
SMALL = {"rank": 2, "accumulate": 1, "preview_steps": 1, "preview_seconds": 1, "precision": "fp32"}


@pytest.mark.slow
def test_from_a_folder_through_a_blind_pick_to_a_downloaded_adapter(browser, root, album):
    before = contents(album)
    with visiting(InProcess(root, [album.parent], [MODEL])) as visitor, tab(browser, visitor.address) as page:
        click(page, album.name)
        click(page, "Use this folder")
        page.get_by_label("Caption of tide.wav").fill("waves on shingle")
        page.keyboard.press("Enter")
        await_text(page, "tr", "edited")
        click(page, "Train on these")
        page.get_by_label("Trigger word").fill("myband")
        page.get_by_label("How long it may take").fill("4")
        page.get_by_label("Counted in").select_option("steps")
        page.get_by_label("Name").fill("mine")
        page.locator("details.card").evaluate_all("all => all.forEach(one => one.open = true)")
        for name, value in (SMALL | {"rank": 0, "preview_every": 2, "lr": 0.01}).items():
            control = page.locator(f"#set-{name}")
            control.select_option(value) if name == "precision" else control.fill(str(value))
        click(page, "See the plan")
        await_text(page, "#field-rank .refusal", "can't be '0'")
        page.locator("#set-rank").fill("2")
        click(page, "See the plan")
        await_text(page, "#command", "--trigger myband")
        assert re.search("Time.*Passes.*Memory.*Download", page.inner_text("#plan"), re.DOTALL) and fits_a_phone(page)
        click(page, "Start")
        await_text(page, "h1", "Finished")
        assert page.locator("#training .curve").count() == 1
        assert page.locator("#previews button").all_inner_texts() == ["The base model", "Step 2", "Step 4"]
        assert "Without the planner" in page.inner_text("#previews")
        assert page.inner_text("#verdict h2") in visitor.page("/report/mine/report.html")
        click(page, "Listen and download")
        page.get_by_label("Prompt").fill(HOSTILE)
        page.get_by_label("Seconds").fill("0")
        click(page, "Make the takes")
        await_text(page, "[data-argument=seconds] .refusal", "seconds")
        page.get_by_label("Seconds").fill("2")
        page.get_by_label("Strengths").fill("0,6")
        click(page, "Make the takes")
        await_text(page, "#takes h3", HOSTILE)
        click(page, "Show the names")
        await_text(page, "#takes", "Listen blind")
        assert page.locator(".take b").all_inner_texts() == ["The base model", "Step 2", "Step 4"]
        assert fits_a_phone(page)

        click(page, "The base model")
        await_sound(page, "audio.readyState")
        page.locator("audio").evaluate(
            "audio => { audio.pause(); audio.currentTime = 1.25; audio.playbackRate = audio.defaultPlaybackRate = 0 }"
        )
        page.keyboard.press("3")
        await_sound(page, "audio.readyState && audio.src.includes('step-4') && !audio.paused")
        assert page.locator("audio").evaluate("audio => audio.currentTime") == pytest.approx(1.25, abs=0.01)

        click(page, "Listen blind")
        await_text(page, "#takes", "Show the names")
        assert page.locator(".take b").all_inner_texts() == ["Take 1", "Take 2", "Take 3"]
        assert not re.search("(?i)step|base", page.inner_text("#takes"))
        (sound,) = (root / "mine" / "comparisons").glob("*/*step-2*.wav")
        for take in page.locator(".take").all():
            if visitor.get(take.locator("[data-play]").get_attribute("data-play")).content == sound.read_bytes():
                take.get_by_text("Pick").click()
        await_text(page, "#pick", "You picked step 2")
        page.get_by_label("To play in").select_option("comfyui")
        click(page, "Make the file")
        with page.expect_download() as download:
            click(page, "Download mine")
        assert download.value.suggested_filename == "mine-step-2-comfyui.safetensors"
        assert page.get_by_label("To play in").input_value() == "comfyui"
        assert "models/loras" in page.inner_text("#download")
        assert "Play it at strength 0.6" in page.inner_text("#download")
        assert visitor.get("/download", params={"run": "mine", "file": "../settings.json"}).status_code == 404

        page.get_by_label("To play in").select_option("acestep")
        click(page, "Make the file")
        with page.expect_download() as download:
            click(page, "Download mine-step-2-acestep")
        advice = page.inner_text("#download")
        assert "LoRA path" in advice and "myband" in advice and "`" not in advice
        with zipfile.ZipFile(download.value.path()) as archive:
            files = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    assert json.loads(files["adapter_config.json"])["r"] == 2 and b"lora_B" in files["adapter_model.safetensors"]
    assert "waves on shingle" in (RunFolder(root / "mine").read_settings().labels / "labels.csv").read_text("utf-8")
    assert contents(album) == before


@pytest.mark.slow
def test_a_tab_follows_a_run_through_a_stop_and_a_restart_of_the_studio(browser, root, album, scripted):
    flags = ("--output-root", root, "--allow", album.parent, "--python", scripted)
    woodshed.start(data=album, out=root / "mine", python=scripted, detach=True)
    with studio_command(*flags, "--port", 0) as (first, address), tab(browser, address) as page:
        click(page, "Run$")
        await_text(page, "#steps", "Step 4 ")
        click(page, "Stop")
        await_text(page, "h1", "Stopped")

        first.kill()
        page.locator("#offline").wait_for()
        with studio_command(*flags, "--port", httpx.URL(address).port) as (_, address):
            other = page.context.new_page()
            other.goto(address)
            click(other, "Runs")
            click(other, "mine")
            await_text(other, "#steps", "Step 4 ")
            click(other, "Resume")
            await_text(page, "h1", "Training")  # the old tab has caught up by itself
            click(page, "Stop")
            await_text(other, "h1", "Stopped")
            await_text(page, "h1", "Stopped")
            assert page.locator("#history li", has_text="Stopped at").count() == 2 and fits_a_phone(page)


@pytest.mark.slow
def test_labels_and_lyrics_are_edited_by_keyboard_and_stay_text_in_every_tab(browser, visitor, album):
    write_song(album / "<b onclick=x>&.wav", seconds=4, pitch=500)
    soundfile.write(album / "tide.wav", *soundfile.read(album / "tide.wav"), subtype="MS_ADPCM")  # no browser plays it
    folder = visitor.open_folder(album)
    with tab(browser, visitor.address) as page:
        other = page.context.new_page()
        for one in (page, other):
            one.goto(f"{visitor.base_url}/songs?folder={folder}")
        other.get_by_label("BPM of harbour.wav").fill("12")  # half typed
        page.bring_to_front()
        page.get_by_label("Caption of tide.wav").fill(HOSTILE + "x")
        page.keyboard.press("Backspace")  # Firefox saves only what a key has changed
        for _ in ("genre", "bpm", "key"):
            page.keyboard.press("Tab")
        page.keyboard.type("banana\n")
        await_text(page, ".keyscale .refusal", "major or minor")
        await_text(other, ".caption textarea", HOSTILE)
        assert other.get_by_label("Caption of tide.wav").input_value() == HOSTILE
        assert other.locator("main").evaluate("() => document.activeElement.value") == "12"
        assert page.locator("main img, main [onclick]").count() == 0 and fits_a_phone(page)
        page.keyboard.press("Escape")
        assert page.get_by_label("Key of tide.wav").input_value() == "C major"

        page.get_by_label("Play tide.wav").click()
        await_sound(page, "audio.currentTime > 0 && audio.src.includes('converted')")
        page.locator("#tick-all").check()
        page.get_by_label("The label to set").select_option("genre")
        page.get_by_label("Its value").fill("shanty")
        page.keyboard.press("Enter")
        other.locator(".genre input[value=shanty]").nth(3).wait_for()

        click(page, "<b onclick")
        page.locator("#lyrics").fill("[Verse]\n[00:00.00]low water\n\n[Chorus]\nhigh water")
        page.locator("h1").locator("../..").get_by_role("button").click()
        await_sound(page, "audio.readyState")
        page.locator("audio").evaluate("audio => { audio.pause(); audio.currentTime = 2.5 }")
        page.locator("#lyrics").press("Control+Enter")
        click(page, "Save the lyrics")
        await_text(page, "#lines li", "0:02 high water")
        page.locator("#lines button").last.click()
        await_text(page, "#lines [data-current]", "high water")
        assert fits_a_phone(page)
