"""Telling runs apart in the studio, and finishing one on all its songs."""

import json
import os
import re
from html import unescape

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.host.studio.support import words, write_song
from tests.support import no_hub
from woodshed.jobs.exports import Export, Exported
from woodshed.jobs.records import write_record
from woodshed_schemas.messages import figure
from woodshed_schemas.protocol.report import Change, Finish, Gain, Report
from woodshed_schemas.protocol.requests import ComparedClip, Comparison
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_schemas.scratch import scratch_beside


def write_lora(file):
    file.parent.mkdir(exist_ok=True)
    lora = {"A": np.ones((2, 8), "float32"), "B": np.ones((8, 2), "float32")}
    save_file({f"layers.0.self_attn.q_proj.lora_{part}.weight": value for part, value in lora.items()}, file)
    return file


@pytest.fixture
def finished(root, album):
    def make(name, share, held_out="tide.wav", from_best=False, **settings):
        run = RunFolder(root / name)
        run.claim(resolve_settings({"data": album, "out": run.path, **settings}, no_hub))
        run.events_file.touch()
        run.status_file.write_text(json.dumps({"state": "done", "global_step": 40, "total_steps": 40}))
        for step in (10, 20, 30, 40):
            run.kept(step).mkdir(parents=True)
        run.checkpoint(40).mkdir()
        gain = Gain(share=share, margin=0, chance=0, items=1, items_better=1, probes=1, probes_better=1)
        finish = Finish(steps=50, more_steps=10, from_best=from_best)
        offers = {"best_folder_step": 10, "closer_step": 30, "finish": finish}
        measured = {"gain": gain, "held_out_by_item": {held_out: Change(base_loss=1, best_loss=1 - share)}}
        report = Report(state="done", step=40, verdict="learned", keep="best", **offers, **measured)
        run.report_json.write_text(report.model_dump_json())
        return run

    return make


def test_runs_show_their_gains_and_recipes_and_are_marked_once_their_tests_differ(visitor, finished):
    finished("a", 0.025)
    finished("b", 0.031, lr=1e-3)
    page = words(visitor.page("/runs"))
    assert "Gain 3.10% ·" in page and "Learning rate: 0.001" in page and "can't be compared" not in page
    finished("c", 0.095, held_out="harbour.wav")
    page = words(visitor.page("/runs"))
    assert "Gain 9.50% (test" in page and "can't be compared" in page


def test_listen_starts_with_both_offered_steps_and_plays_other_runs_blind(visitor, finished, monkeypatch):
    own = finished("own", 0.03)
    rival = finished("rival", 0.02)
    page = visitor.page("/listen", run="own")
    assert [step for step in (10, 20, 30, 40) if f'value="{step}" checked' in page] == [10, 30]
    asked = []

    def ask(task, command, values, answer):
        asked.extend(values["run"])
        values["out"].mkdir(parents=True)
        take = {"prompt": "", "seed": 1, "step": 10, "strength": 0.6, "title": "", "path": "take.wav"}
        clip = ComparedClip(**take, adapter=str(rival.path), name="rival, step 10")
        return Comparison(path="", page="", clips=[clip])

    monkeypatch.setattr(visitor.studio, "ask", ask)
    address = visitor.send_form("/listen/compare", run="own", steps_kept=["10", "30"], others="rival")["go"]
    visitor.settle()
    assert asked == [own.kept(10), own.kept(30), rival.path]
    assert "rival, step 10" not in visitor.page(address)
    visitor.post(unescape(re.search(r'action="(/listen/pick[^"]*)', visitor.page(address))[1]))
    picked = unescape(visitor.page(address))
    assert "You picked rival, step 10" in picked and 'href="/listen?run=rival">Make its file' in picked

    rival.report_json.unlink()  # so that the step which was picked is no longer the suggested one
    export = Export(rival, 10, "comfyui")
    advice = "Play it at strength " + figure("strength", 1) + "."
    names = {"name": export.out.name, "download": export.out.name}
    write_record(export.record, Exported(target="comfyui", step=10, instructions=[advice], **names))
    export.out.touch()
    page = visitor.page("/listen", run="rival")
    assert '<option value="10" selected' in page and "Play it at strength 0.6." in page


@pytest.mark.parametrize("step", [None, 20])
def test_someone_elses_adapter_is_played_blind_and_is_not_this_runs_pick(visitor, finished, album, monkeypatch, step):
    own = finished("own", 0.03)
    gift = write_lora(album / "a gift.safetensors")
    asked = []

    def ask(task, command, values, answer):
        asked.extend(values["run"])
        values["out"].mkdir(parents=True)
        take = {"prompt": "", "seed": 1, "step": step, "strength": 0.6, "title": "", "path": "take.wav"}
        return Comparison(path="", page="", clips=[ComparedClip(**take, adapter=str(gift), name="the gift")])

    monkeypatch.setattr(visitor.studio, "ask", ask)
    refusal = visitor.send_form("/listen/compare", run="own", steps_kept="10", adapter=__file__)
    assert "must lie inside a readable folder" in str(refusal)
    refusal = visitor.send_form("/listen/compare", run="own", steps_kept="10", adapter=str(album / "tide.wav"))
    assert refusal["argument"] == "adapter"
    address = visitor.send_form("/listen/compare", run="own", steps_kept="10", adapter=f'"{gift}" ')["go"]
    visitor.settle()
    assert asked == [own.kept(10), gift] and "the gift" not in visitor.page(address)
    visitor.post(unescape(re.search(r'action="(/listen/pick[^"]*)', visitor.page(address))[1]))
    page = visitor.page(address)
    assert "You picked the gift, at strength 0.6.</p>" in page and '<option value="20" selected' not in page
    assert "before training" not in page


def test_finishing_on_changed_songs_is_refused_before_there_is_a_run_to_fail(visitor, finished, album, root):
    run = finished("a", 0.03)
    later = run.settings_file.stat().st_mtime + 1
    os.utime(write_song(album / "late.wav"), (later, later))
    assert "has changed since this run began" in str(visitor.send_form("/run/finish", run="a"))
    assert not (root / "a-all").exists()


def test_one_button_finishes_on_all_the_songs(visitor, finished, album, root):
    run = finished("a", 0.03)
    (album / "finish").touch()
    assert "/run/finish?run=a" in visitor.page("/run", run="a")
    assert visitor.send_form("/run/finish", run="a") == {"go": "/run?run=a-all"}
    settings = RunFolder(root / "a-all").read_settings()
    assert (settings.holdout, settings.steps, settings.resume_from) == (0, 50, run.path)


def test_an_overfit_run_finishes_from_its_best_step(visitor, finished, album, root):
    run = finished("a", 0.03, from_best=True)
    write_lora(run.best / "adapter_model.safetensors")
    (album / "finish").touch()
    assert visitor.send_form("/run/finish", run="a") == {"go": "/run?run=a-all"}
    settings = RunFolder(root / "a-all").read_settings()
    assert (settings.holdout, settings.init_adapter, settings.resume_from) == (0, run.best, None)


def test_an_export_whose_record_is_still_being_written_is_not_listed(visitor, finished):
    export = Export(finished("own", 0.03), 10, "comfyui")
    record = Exported(target="comfyui", step=10, name=export.out.name, download=export.out.name)
    write_record(scratch_beside(export.record), record)
    export.out.touch()
    assert export.out.name not in visitor.page("/listen", run="own")


def test_a_file_that_goes_while_a_page_is_drawn_does_not_turn_it_into_an_error(visitor, finished, monkeypatch):
    export = Export(finished("own", 0.03), 10, "comfyui")
    write_record(export.record, Exported(target="comfyui", step=10, name=export.out.name, download=export.out.name))
    may_read = visitor.studio.limits.may_read

    def removed_once_listed(path):
        if path == export.record:
            path.unlink()
        return may_read(path)

    monkeypatch.setattr(visitor.studio.limits, "may_read", removed_once_listed)
    assert "Make the file" in visitor.page("/listen", run="own")
    assert not export.record.exists()
