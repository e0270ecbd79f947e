"""Models that people already have train as the official layout does, and only what they lack is downloaded."""

import json

import pytest
import soundfile
import torch
from safetensors.torch import load_file

from benchmarks.loopback_hub import files_in
from tests.hub import serving
from tests.support import no_hub, train_here
from tests.trainer.families import comfyui
from tests.trainer.families.acestep.support import write_tunes
from tests.trainer.families.comfyui import ACE, QWEN, STABLE, T5GEMMA, copy, save
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.events import Note
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import detect_family
from woodshed_trainer.families.acestep import load
from woodshed_trainer.families.acestep import locating as acestep_locating
from woodshed_trainer.families.stable_audio.locating import locate
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.state import checkpoints

MAIN, BASE, SFT = "ACE-Step/Ace-Step1.5", "ACE-Step/acestep-v15-base", "ACE-Step/acestep-v15-sft"
MUSIC = "stabilityai/stable-audio-3-small-music-base"
REPOS = {
    MAIN: {name: content for name, content in files_in(ACE).items() if not name.startswith("acestep-v15-base")},
    BASE: files_in(ACE / "acestep-v15-base"),
    SFT: files_in(ACE / "acestep-v15-base"),
    MUSIC: files_in(STABLE) | {f"{T5GEMMA}/tokenizer.model": b"pieces", "svd_bases.pt": b"bases"},
}
CONFIGS = {(BASE, "config.json"), (MAIN, "vae/config.json"), (MAIN, f"{QWEN}/config.json")}
SMALL = {(BASE, "silence_latent.pt"), (MAIN, f"{QWEN}/tokenizer.json")}
VAE, TEXT = (MAIN, "vae/diffusion_pytorch_model.safetensors"), (MAIN, f"{QWEN}/model.safetensors")


@pytest.fixture
def hub(tmp_path):
    with serving(REPOS, tmp_path) as server:
        yield server


@pytest.fixture(scope="module")
def songs(tmp_path_factory):
    return write_tunes(tmp_path_factory.mktemp("songs"), [0.4])


def trained(model, songs, out):
    """The adapter's tensors, and the run's notes."""
    values = {"steps": 2, "accumulate": 1, "rank": 2, "estimate": False, "preview_every": 0, "adapter": "dora"}
    events = train_here(data=songs, model=model, out=out, cache=out.with_name(f"{out.name}-cache"), **values)
    notes = [event.message for event in events if isinstance(event, Note)]
    return load_file(out / "adapter" / "adapter_model.safetensors"), " ".join(notes)


def exported(run):
    """DoRA for ComfyUI, which takes the model's own weights."""
    commands.export({"run": run, "target": "comfyui", "out": run.with_name("exported.safetensors")}, Watch())
    return load_file(run.with_name("exported.safetensors"))


def played(run, model):
    out = run.with_name("sample.wav")
    commands.sample({"model": model, "adapter": run, "seconds": 0.2, "steps": 1, "out": out}, Watch())
    return torch.from_numpy(soundfile.read(out)[0])


@pytest.fixture(scope="module")
def official(songs, tmp_path_factory):
    run = tmp_path_factory.mktemp("official") / "run"
    return trained(ACE / "acestep-v15-base", songs, run)[0], exported(run), played(run, ACE / "acestep-v15-base")


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("write", [comfyui.split_files, comfyui.all_in_one])
def test_comfyuis_files_train_export_and_play_as_the_official_ones_do(write, hub, songs, official, tmp_path):
    model = write(tmp_path / "models")
    adapter, notes = trained(model, songs, tmp_path / "run")
    assert hub.sent == CONFIGS | SMALL
    assert "taken for acestep-v15-base" in notes
    assert str(model) in notes

    hub.asked.clear()
    assert_same((adapter, exported(tmp_path / "run"), played(tmp_path / "run", model)), official)
    assert hub.asked == []


@pytest.mark.slow
def test_stable_audios_checkpoint_trains_as_the_official_folder_does(hub, songs, tmp_path):
    model = comfyui.stable_audio_files(tmp_path / "models")
    tokenizer = (MUSIC, f"{T5GEMMA}/tokenizer.json")
    assert locate(str(model), Watch(), weights=False).download == len(REPOS[MUSIC][tokenizer[1]])
    adapter, notes = trained(model, songs, tmp_path / "run")
    assert_same(adapter, trained(STABLE, songs, tmp_path / "official")[0])
    assert {sent for sent in hub.sent if not sent[1].endswith("config.json")} == {tokenizer}
    assert "t5gemma_b_b_ul2.safetensors" in notes

    (tmp_path / "models" / "text_encoders" / "t5gemma_b_b_ul2.safetensors").unlink()
    found = locate(str(model), Watch(), bases=True).layout
    assert (found.text_weights.path / "model.safetensors").is_file()
    assert (found.folder / "svd_bases.pt").is_file()
    assert (MUSIC, "model.safetensors") not in hub.sent


def bare_file(models):
    return copy(ACE / "acestep-v15-base" / "model.safetensors", models / "acestep-v15-base" / "model.safetensors")


def lone_variant(models):
    for file in (ACE / "acestep-v15-base").iterdir():
        copy(file, models / "mine" / file.name)
    return models / "mine"


def older_folders(models):
    return comfyui.split_files(models, decoders="unet/audio", encoders="clip/ace")


def one_folder(models):
    comfyui.split_files(models)
    for file in list(models.glob("*/*")):
        file.rename(models / file.name)
    return models / "acestep_v1.5_base.safetensors"


def beside_an_all_in_one(models):
    comfyui.all_in_one(models, "turbo")
    return save(comfyui.decoder(), models / "diffusion_models" / "acestep_v1.5_base.safetensors")


def only_lookalikes(models):
    other_vae = {
        key: w[..., :8] if key == "encoder.layers.1.layers.4.weight_v" else w for key, w in comfyui.vae().items()
    }
    model = comfyui.split_files(models)
    save(other_vae, models / "vae" / "ace_1.5_vae.safetensors")
    save(comfyui.planner(), models / "text_encoders" / "qwen_0.6b_ace15.safetensors")
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "needed"),
    [
        (bare_file, CONFIGS | SMALL | {VAE, TEXT}),
        (lone_variant, {sent for sent in CONFIGS | SMALL | {VAE, TEXT} if sent[0] == MAIN}),
        (older_folders, CONFIGS | SMALL),
        (one_folder, CONFIGS | SMALL),
        (beside_an_all_in_one, CONFIGS | SMALL),
        (only_lookalikes, CONFIGS | SMALL | {VAE, TEXT}),
    ],
)
def test_only_what_is_lacking_is_planned_and_fetched(write, needed, hub, tmp_path):
    _, model = detect_family(str(write(tmp_path / "models")), no_hub)
    assert acestep_locating.locate(model, Watch(), weights=False).download == sum(
        len(REPOS[repo][name]) for repo, name in needed - CONFIGS
    )
    assert hub.sent == needed & CONFIGS
    load.check_weights(acestep_locating.locate(model, Watch()).layout)
    assert hub.sent == needed


def test_an_official_folders_files_beside_the_weights_need_no_hub(hub, tmp_path):
    for file in ACE.glob("*/*"):
        copy(file, tmp_path / "models" / file.relative_to(ACE))
    folder = tmp_path / "models" / "acestep-v15-turbo"
    assert detect_family(str(folder / "model.safetensors"), no_hub) == ("acestep", str(folder))
    renamed = (folder / "model.safetensors").rename(folder / "mine.safetensors")
    found = acestep_locating.locate(str(renamed), Watch()).layout
    assert found.turbo
    assert found.sources.vae.path.parent == tmp_path / "models" / "vae"
    assert hub.asked == []


@pytest.mark.parametrize(("variant", "steps"), [("base", 32), ("sft", 50), ("turbo", 8)])
def test_the_files_name_decides_how_it_is_played(variant, steps, hub, tmp_path):
    model = save(comfyui.decoder(), tmp_path / "diffusion_models" / f"acestep_v1.5_{variant}.safetensors")
    assert acestep_locating.locate(str(model), Watch(), weights=False).layout.playback.steps == steps


@pytest.mark.parametrize(("variant", "steps", "shift"), [("sft", 50, 3), ("turbo-shift1", 8, 1)])
def test_a_snapshot_in_the_hubs_cache_is_played_as_its_repository_says(variant, steps, shift, hub, tmp_path):
    snapshot = tmp_path / f"models--ACE-Step--acestep-v15-{variant}" / "snapshots" / "0a1b2c"
    for file in (ACE / f"acestep-v15-{'base' if variant == 'sft' else 'turbo'}").iterdir():
        copy(file, snapshot / file.name)
    playback = acestep_locating.locate(str(snapshot), Watch(), weights=False).layout.playback
    assert (playback.steps, playback.shift) == (steps, shift)


def test_a_part_added_beside_the_model_in_mid_run_is_passed_over(hub, songs, tmp_path):
    model = save(comfyui.decoder(), tmp_path / "models" / "diffusion_models" / "acestep_v1.5_base.safetensors")
    trained(model, songs, tmp_path / "run")
    save(comfyui.vae(), tmp_path / "models" / "vae" / "ace_1.5_vae.safetensors")
    events = train_here(out=tmp_path / "run")
    assert events[-1].event == "done"
    assert not any("ace_1.5_vae" in event.message for event in events if event.event == "note")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("published", "renamed", "fetched"),
    [
        ("vae/ace_1.5_vae", "vae/other", VAE),
        ("vae/ace_1.5_vae", "vae/space_vae", VAE),
        ("vae/ace_1.5_vae", "vae/diffusion_pytorch_model", VAE),
        ("text_encoders/qwen_0.6b_ace15", "text_encoders/qwen3_06b_tuned", TEXT),
        ("text_encoders/t5gemma_b_b_ul2", "text_encoders/t5gemma_b_b_ul2_it", (MUSIC, f"{T5GEMMA}/model.safetensors")),
    ],
)
def test_a_file_that_only_has_a_parts_shapes_is_not_taken_for_it(published, renamed, fetched, hub, tmp_path):
    models = tmp_path / "models"
    acestep, stable_audio = comfyui.split_files(models), comfyui.stable_audio_files(models)
    (models / f"{published}.safetensors").rename(models / f"{renamed}.safetensors")
    acestep_locating.locate(str(acestep), Watch())
    locate(str(stable_audio), Watch())
    assert {sent for sent in hub.sent if sent[1].endswith(".safetensors")} == {fetched}


def test_a_tokenizer_in_a_folder_that_many_models_share_is_not_taken(hub, tmp_path):
    models = tmp_path / "models"
    acestep, stable_audio = comfyui.split_files(models), comfyui.stable_audio_files(models)
    for source, folder in ((ACE / QWEN, "text_encoders"), (STABLE / T5GEMMA, "clip")):
        for file in source.glob("*.json"):
            copy(file, models / folder / file.name)
    acestep_locating.locate(str(acestep), Watch())
    locate(str(stable_audio), Watch())
    assert {(MAIN, f"{QWEN}/tokenizer.json"), (MUSIC, f"{T5GEMMA}/tokenizer.json")} <= hub.sent


@pytest.mark.slow
def test_a_stored_run_keeps_the_part_that_was_guessed_for_it_and_a_new_run_guesses_none(hub, songs, tmp_path):
    model = comfyui.split_files(tmp_path / "models")
    run = tmp_path / "run"
    trained(model, songs, run)
    (tmp_path / "models" / "vae" / "ace_1.5_vae.safetensors").rename(tmp_path / "models" / "vae" / "other.safetensors")
    for state in run.glob("checkpoint-*/state.json"):
        record = json.loads(state.read_text())
        assert record["parts"]["VAE"]
        record["parts"] = None  # as the migration of an earlier format has it
        state.write_text(json.dumps(record))
        sums = state.with_name(checkpoints._CHECKSUMS)
        sums.write_text(json.dumps(json.loads(sums.read_text()) | {state.name: checkpoints.checksum(state)}))

    values = {"resume_from": run, "steps": 3, "out": tmp_path / "longer"}
    assert train_here(**RunFolder(run).read_settings().model_dump() | values)[-1].event == "done"
    assert train_here(out=tmp_path / "longer")[-1].event == "done"
    assert exported(run)
    assert VAE not in hub.sent
    trained(model, songs, tmp_path / "new")
    assert VAE in hub.sent


def test_a_half_copied_vae_is_named_and_the_official_one_fetched(hub, tmp_path):
    model, vae = comfyui.split_files(tmp_path / "models"), tmp_path / "models" / "vae" / "ace_1.5_vae.safetensors"
    vae.write_bytes(vae.read_bytes()[:-1])
    acestep_locating.locate(str(model), watch := Watch())
    assert f"{vae} is cut short" in watch.warnings[0]
    assert VAE in hub.sent


def test_a_file_of_other_dimensions_than_its_name_says_is_refused(hub, tmp_path):
    shallower = {key: tensor for key, tensor in comfyui.decoder().items() if not key.startswith("decoder.layers.3.")}
    with pytest.raises(SettingsError, match=r"has a depth of 3 where .* says 4"):
        acestep_locating.locate(str(save(shallower, tmp_path / "acestep_base.safetensors")), Watch(), weights=False)


def test_a_sibling_that_cannot_be_downloaded_is_named(tmp_path):
    with serving({}, tmp_path), pytest.raises(SettingsError, match="comes without its VAE"):
        acestep_locating.locate(str(lone_variant(tmp_path / "models")), Watch())
