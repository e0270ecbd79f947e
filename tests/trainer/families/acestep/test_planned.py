"""Codes, hints and planned samples against the official ones, and the runs and commands that use them."""

import csv
import json

import pytest
import torch
from diffusers import AceStepAudioTokenDetokenizer, AceStepAudioTokenizer
from safetensors.torch import load_file, save_file

from tests.support import REFERENCE, train_here
from tests.trainer.conftest import named, stop_at, weights
from tests.trainer.families.acestep import stock, support
from tests.trainer.families.acestep.planner_cases import CASES, PLANNER, SONG, TENSORS, planner_with, write_lora
from tests.trainer.families.acestep.support import FOLDER, assert_close, clips, prepared, variant, write_tunes
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import Item
from woodshed_trainer.families.acestep import codes
from woodshed_trainer.families.acestep.conditioning import context_latents
from woodshed_trainer.families.acestep.keys import to_diffusers
from woodshed_trainer.families.acestep.load import read_silence
from woodshed_trainer.families.acestep.locating import locate
from woodshed_trainer.families.acestep.planner.preview import PLANNED, UNPLANNED
from woodshed_trainer.families.acestep.text import Text, as_planned
from woodshed_trainer.process import commands, labelling
from woodshed_trainer.runtime.hardware import CPU, Hardware
from woodshed_trainer.runtime.watch import Watch

LABELS = {name: SONG[name] for name in ("lyrics", "language", "bpm", "keyscale", "timesignature")}
GREEDY = TENSORS["greedy.guided.codes"].view(1, -1)


def layout_of(model):
    return locate(str(model), Watch()).layout


def sample(out, watch=None, **values):
    asked = {"model": variant("turbo"), "planner": PLANNER, "planner_temperature": 0, "prompt": SONG["caption"]}
    commands.sample({**asked, **LABELS, **values, "out": out}, watch or Watch())
    return load_file(out)


def assert_official_codes_and_hints(layout, name, hardware):
    found = codes.open_audio_tokenizer(layout, hardware)(TENSORS["codes.latents"][0])
    assert found.tolist() == TENSORS[f"{name}.codes"].flatten().tolist()
    assert_close(codes.open_detokenizer(layout, hardware)(found), TENSORS[f"{name}.hints"][0])


@pytest.mark.parametrize("name", ["base", "turbo"])
def test_codes_and_hints_are_the_official_ones_in_pieces_and_in_a_bf16_run(name, monkeypatch):
    monkeypatch.setattr(codes, "_CODES_AT_ONCE", 8)
    layout = layout_of(variant(name))
    assert_official_codes_and_hints(layout, name, Hardware(torch.device("cpu"), torch.bfloat16))

    tokenizer = codes._load(AceStepAudioTokenizer, layout, CPU)
    padded = torch.cat([TENSORS["codes.latents"][0], read_silence(layout)[:2]]).view(1, -1, 5, 64)
    pooled = tokenizer.attention_pooler(tokenizer.audio_acoustic_proj(padded))
    assert_close(tokenizer.quantizer.project_in(pooled).flatten(), TENSORS[f"{name}.fsq_input"].flatten())


def test_the_diffusers_layout_needs_its_two_optional_parts(tmp_path):
    stock.pipeline(variant("base")).save_pretrained(tmp_path)
    with pytest.raises(SettingsError, match="lacks its audio tokenizer"):
        codes.fetch_code_weights(str(tmp_path), layout_of(tmp_path), Watch())
    config = json.loads((variant("base") / "config.json").read_text()) | {"layer_types": None}
    stored = load_file(variant("base") / "model.safetensors")
    parts = {"tokenizer.": AceStepAudioTokenizer, "detokenizer.": AceStepAudioTokenDetokenizer}
    for (prefix, kind), name in zip(parts.items(), ("audio_tokenizer", "audio_token_detokenizer"), strict=True):
        part = kind.from_config({name: value for name, value in config.items() if name != "dtype"})
        part.load_state_dict(
            {to_diffusers(k.removeprefix(prefix)): t for k, t in stored.items() if k.startswith(prefix)}
        )
        part.save_pretrained(tmp_path / name)
    assert_official_codes_and_hints(layout_of(tmp_path), "base", CPU)


def test_hints_replace_the_silence_and_short_ones_are_followed_by_its_start():
    layout = layout_of(variant("turbo"))
    detokenize, silence = codes.open_detokenizer(layout, CPU), read_silence(layout)
    assert_close(context_latents(silence, 150, detokenize(GREEDY[0])), TENSORS["turbo.planned_context"][0])
    short = detokenize(GREEDY[0, : CASES["sample"]["short_codes"]])
    assert_close(context_latents(silence, 128, short), TENSORS["turbo.short_context"][0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "given"),
    [
        ("turbo.planned_sample", {"dcw": False}),  # the official code that made these had no DCW
        ("turbo.planned_sample_half", {"codes_strength": 0.5, "dcw": False}),
        ("base.planned_sample", {"model": variant("base"), "steps": 4}),
    ],
)
def test_sample_gives_the_official_codes_and_latents(case, given, tmp_path):
    save_file({"noise": TENSORS["sample.noise"]}, tmp_path / "noise.safetensors")
    made = sample(tmp_path / "out.safetensors", noise=tmp_path / "noise.safetensors", **given)
    assert torch.equal(made["codes"], GREEDY.long())
    assert_close(made["latents"], TENSORS[case])


def test_sample_plays_a_planners_adapter(tmp_path):
    made = sample(tmp_path / "out.safetensors", seconds=6, steps=1, planner_adapter=write_lora(tmp_path / "lora"))
    assert made["codes"].flatten().tolist() == TENSORS["lora.greedy_codes"].flatten().tolist()


def test_the_transformer_is_told_the_users_caption_and_what_the_planner_chose(tmp_path, monkeypatch):
    from woodshed_trainer.families.acestep import sample as command

    told, events, real = [], [], command._latents
    monkeypatch.setattr(command, "_latents", lambda *given: told.append(as_planned(given[5]).prompt) or real(*given))
    left_open = {"bpm": None, "keyscale": None, "timesignature": None}
    made = sample(tmp_path / "out.safetensors", Watch(events.append), seconds=6.1, steps=1, **left_open)
    assert made["codes"].flatten().tolist() == TENSORS["greedy.open.codes"].flatten().tolist()
    assert made["latents"].shape == (1, 150, 64)
    given = "128\n- timesignature: 3\n- keyscale: F# major"
    assert told == [CASES["sample"]["prompt"].replace(given, "97\n- timesignature: 4\n- keyscale: C minor")]
    assert any("97 BPM, C minor" in note.message for note in named(events, "note"))


@pytest.mark.parametrize(
    ("given", "argument", "sentence"),
    [
        ({"planner": variant("base")}, "planner", "is not a planner; did you mean .*acestep-5Hz-lm-0.6B"),
        ({"planner": FOLDER / "checkpoints" / "Qwen3-Embedding-0.6B"}, "planner", "is not a planner"),
        ({"planner": FOLDER / "real"}, "planner", "is not a planner; give a folder such as"),
        ({"planner": "acestep"}, "planner", "is not a folder, a hub id or a short name"),
        ({"planner": None}, "planner", "planner_temperature needs a planner"),
        ({"model": REFERENCE / "stable-audio" / "checkpoint"}, "planner", "Only ACE-Step has a planner"),
        ({"planner_adapter": FOLDER / "lora"}, "planner_adapter", "transformer"),
        ({"planner_adapter": FOLDER / "absent"}, "planner_adapter", "absent"),
        ({"lyrics": "夜の歌 " * 20_000}, "lyrics", "the planner's context holds 40,960; shorten"),
    ],
)
def test_a_wrong_request_gets_one_sentence_before_any_planning(given, argument, sentence, tmp_path):
    events = []
    with pytest.raises(SettingsError, match=sentence) as refusal:
        sample(tmp_path / "out.safetensors", Watch(events.append), **given)
    assert refusal.value.argument == argument
    assert "\n" not in str(refusal.value)
    assert not any(event.phase == "plan" for event in named(events, "phase"))


def test_a_planners_adapter_given_to_the_transformer_is_refused_before_any_planning(tmp_path):
    events = []
    with pytest.raises(SettingsError, match="as planner_adapter"):
        sample(tmp_path / "out.safetensors", Watch(events.append), adapter=write_lora(tmp_path / "lora"))
    assert not any(event.phase == "plan" for event in named(events, "phase"))


def test_a_planner_whose_weights_belie_its_config_is_blamed_as_the_planner(tmp_path):
    with pytest.raises(SettingsError, match="shaped") as refusal:
        sample(tmp_path / "out.safetensors", planner=planner_with(tmp_path / "planner", intermediate_size=16))
    assert refusal.value.argument == "planner"


def hinted_family(name, folder, latents, seconds, **values):
    """One song with the cases' labels, whose latents are given."""
    torch.save({"target_latents": latents}, folder / "song.pt")
    identity = {"path": str(folder / "song.pt"), "name": "song", "digest": folder.name, "group": "song"}
    item = Item(**identity, kind="latents", seconds=seconds, prompt=SONG["caption"], **LABELS)
    return prepared(variant(name), folder, [item], cfg_dropout_prob=0, **values)[0], item


@pytest.mark.slow
@pytest.mark.parametrize("name", ["base", "turbo"])
def test_a_hinted_clip_has_the_official_context_condition_and_loss(name, tmp_path):
    latents, noise, noisy = (support.TENSORS[f"train.{part}"][0] for part in ("latents", "noise", "noisy"))
    family, item = hinted_family(name, tmp_path, latents, SONG["duration"], hint_prob=1)
    ((clean, _, _, condition, hints),) = clips(family, item, 1)
    del family.loss
    assert torch.equal(clean, latents)
    assert_close(condition, TENSORS[f"{name}.planned_condition"][0])
    planned = Text(CASES["sample"]["prompt"], CASES["sample"]["lyrics_prompt"])
    assert torch.equal(condition, family.encodings.condition(planned).read("rows"))
    context = context_latents(family.silence, len(clean), hints)
    assert_close(context, TENSORS[f"{name}.hinted_context"][0])
    timestep = support.CASES["train"]["t"]
    assert_close(family.network(noisy, torch.tensor(timestep), condition, context), TENSORS[f"{name}.hinted_output"][0])
    loss = family.loss(clean, noise, timestep, condition, hints)
    assert loss.item() == pytest.approx(CASES["variants"][name]["hinted_loss"], abs=1e-4)

    songs = codes.SongCodes(family.encodings)
    songs.fill([item])
    assert songs.entry(item).read("codes").tolist() == TENSORS[f"{name}.train_codes"].flatten().tolist()


def test_a_share_of_windows_get_the_hints_of_their_own_frames_and_held_out_ones_never(tmp_path):
    latents = TENSORS["codes.latents"][0]
    family, item = hinted_family("base", tmp_path, latents, len(latents) / 25, hint_prob=0.25, clip_seconds=1.28)
    hinted = [(clip[0], clip[4]) for clip in clips(family, item, 100) if clip[4:]]
    assert 15 <= len(hinted) <= 35
    for clean, hints in hinted:
        start = int((latents == clean[0]).all(1).nonzero())
        assert start % 5 == 0
        assert_close(hints, TENSORS["base.hints"][0, start : start + 32])
    assert not any(clip[4:] for clip in clips(family, item, 20, timestep=0.5))


@pytest.mark.slow
def test_a_hinted_run_previews_both_ways_names_the_switches_and_resumes_exactly(tmp_path):
    values = {"data": write_tunes(tmp_path / "songs", [0.4]), "model": variant("turbo"), "estimate": False}
    values |= {"steps": 2, "accumulate": 2, "rank": 4, "hint_prob": 0.5, "preview_planner": PLANNER}
    values |= {"preview_every": 2, "preview_steps": 1, "preview_seconds": 0.2}
    events = train_here(**values, out=tmp_path / "run")
    assert not any("preview" in each.message for each in named(events, "warning"))
    plain, planned = (tmp_path / "run" / "previews" / f"{name}_00000002.wav" for name in ("sample", "planned"))
    assert [event.path for event in named(events, "preview")] == [str(plain), str(planned)]
    assert plain.read_bytes() != planned.read_bytes()
    page = (tmp_path / "run" / "report.html").read_text(encoding="utf-8").replace("&#39;", "'")
    assert UNPLANNED in page
    assert PLANNED in page
    assert "50% of its clips" in (tmp_path / "run" / "adapter" / "README.md").read_text(encoding="utf-8")

    unpreviewed = values | {"preview_every": 0, "out": tmp_path / "stopped"}
    train_here(stop_at(tmp_path / "stopped", 1), **unpreviewed)
    train_here(out=tmp_path / "stopped")
    assert_close(weights(tmp_path / "stopped"), weights(tmp_path / "run"), tolerance=0)


@pytest.mark.slow
def test_label_drafts_only_the_missing_captions_and_marks_them(tmp_path):
    songs = write_tunes(tmp_path / "songs", [0.4, 0.4])
    (songs / "tune1.caption.txt").unlink()
    sheet = tmp_path / "labels" / "labels.csv"

    def label():
        values = {"data": songs, "out": sheet.parent, "caption_model": PLANNER, "estimate": False}
        notes = labelling.command(values, Watch()).notes
        with sheet.open(encoding="utf-8-sig", newline="") as file:
            return " ".join(notes), {row["File"]: row for row in csv.DictReader(file)}

    notes, rows = label()
    assert "drafted 1 caption" in notes
    drafted = rows["tune1.wav"]
    assert drafted["Caption"].isprintable() and drafted["Caption"] and "<|" not in drafted["Caption"]
    assert (drafted["Guessed"], drafted["BPM"], drafted["Key"]) == ("Caption", "", "")
    assert (rows["tune0.wav"]["Caption"], rows["tune0.wav"]["Guessed"]) == ("tune number 0", "")

    sheet.write_text("File,Caption,Guessed\ntune0.wav,,\ntune1.wav,,Caption\n")
    assert label()[1]["tune1.wav"]["Caption"] == ""
