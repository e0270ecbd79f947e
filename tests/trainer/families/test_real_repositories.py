"""Every short name, against the real repositories' file lists, configs and tensor lists."""

import pytest
import torch

from tests.host.scripted import posix
from tests.hub import serving
from tests.support import no_hub
from tests.trainer.families.loading import assigned, costs_of
from tests.trainer.families.real import ACESTEP, MAIN, STABLE_AUDIO, make_true_size, repositories, tensors
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_schemas.settings import AceStepSettings, StableAudioSettings
from woodshed_trainer.families.acestep import load
from woodshed_trainer.families.acestep.locating import locate
from woodshed_trainer.families.stable_audio import load as stable_audio_load
from woodshed_trainer.families.stable_audio import locating as stable_audio
from woodshed_trainer.families.stable_audio import text, vae
from woodshed_trainer.runtime.hardware import META, Hardware
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.setup import budget

pytestmark = posix  # elsewhere a file of zeros takes its whole size on the disk

SONGS = [Item(path=f"/{n}", name=f"{n}", digest=f"{n}", group=f"{n}", seconds=180) for n in range(3)]
SHARED = 337_431_388 + 1_191_586_416 + 11_423_705 + 3_841_215  # the VAE, the text encoder, its tokenizer, silence
T5GEMMA = 1_183_022_944 + 34_362_429 + 4_241_003
BYTES = {"2b": 4_787_825_604 + SHARED, "xl": 19_949_340_504 + SHARED}
BYTES |= {"small": 2_270_384_940 + T5GEMMA, "medium": 9_222_116_660 + T5GEMMA}
UNNEEDED = ("5Hz-lm", "svd_bases", ".py", "README", "merges.txt", "vocab.json")


@pytest.fixture
def hub(tmp_path):
    with serving(repositories(), tmp_path) as server:
        yield server


def size_of(name):
    if name in AceStepSettings.short_names:
        return "xl" if "xl" in name else "2b"
    return "medium" if "medium" in name else "small"


def fetched_at_true_size(name):
    if name in AceStepSettings.short_names:
        layout = locate(name, Watch()).layout
        make_true_size(layout.folders.transformer, tensors(ACESTEP, size_of(name)))
        make_true_size(layout.folders.vae, tensors(ACESTEP, "vae"))
        make_true_size(layout.folders.text_encoder, tensors(ACESTEP, "qwen"))
    else:
        layout = stable_audio.locate(name, Watch()).layout
        make_true_size(layout.folder, tensors(STABLE_AUDIO, size_of(name)))
        make_true_size(layout.text_folder, tensors(STABLE_AUDIO, "t5gemma"))
    return layout


@pytest.mark.slow
@pytest.mark.parametrize("name", [*AceStepSettings.short_names, *StableAudioSettings.short_names])
def test_a_short_name_plans_its_download_and_its_memory_and_fetches_only_what_it_needs(hub, tmp_path, name):
    (tmp_path / "song.wav").touch()
    settings = resolve_settings({"data": tmp_path, "model": name, "memory": 64}, no_hub)

    def fit():
        """In float32, where the stored precision decides what the weights take."""
        return budget.fit(*assigned(settings, SONGS), Watch())

    before = fit()
    assert all(file.endswith("config.json") for _, file in hub.sent)
    assert before.needs.download == pytest.approx(BYTES[size_of(name)], abs=200_000)  # an index, and small JSON

    fetched_at_true_size(name)
    assert not [file for _, file in hub.sent if any(word in file for word in UNNEEDED)]
    assert ((MAIN, "acestep-v15-turbo/model.safetensors") in hub.sent) == (name == "acestep-turbo")

    hub.asked.clear()
    after = fit()
    assert (after.needs.download, hub.asked) == (0, [])
    assert before.needs.weights == after.needs.weights
    assert before.peak == pytest.approx(after.peak, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "memory"), [("acestep", 4), ("acestep-xl-turbo", 7.5)])
def test_acestep_fits_a_small_card_only_with_its_frozen_weights_in_int8(hub, tmp_path, name, memory):
    (tmp_path / "song.wav").touch()
    values = {"data": tmp_path, "model": name, "memory": memory, "clip_seconds": 60}
    settings = resolve_settings(values, no_hub)
    for int8 in (False, True):
        card = Hardware(torch.device("cuda"), torch.bfloat16, int8)
        fit = budget.tightest(costs_of(settings, SONGS, card))
        assert (fit.peak <= memory * 2**30) == int8


@pytest.mark.slow
@pytest.mark.parametrize("name", ["acestep", "acestep-turbo", "acestep-xl-turbo"])
def test_the_real_tensor_lists_of_acestep_load_strictly(hub, name):
    layout = fetched_at_true_size(name)
    decoder, _ = load.load_network(layout, META)
    assert len(decoder.layers) == (32 if "xl" in name else 24)
    load.load_conditioner(layout, META)
    if name == "acestep":
        load.load_text_encoder(layout, META)
        load._load_vae(layout)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stable-audio", "stable-audio-medium"])
def test_the_real_tensor_lists_of_stable_audio_load_strictly(hub, name, monkeypatch):
    layout = fetched_at_true_size(name)
    network = stable_audio_load.load_network(layout, META)
    assert len(network.transformer.transformer_blocks) == (24 if "medium" in name else 20)
    for part in ("encoder", "decoder"):
        vae.load_coder(layout, part, META)
    if name == "stable-audio":
        text.load_encoder(layout, META)
