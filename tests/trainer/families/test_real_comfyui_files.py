"""ComfyUI's files at their true sizes, from the real tensor lists."""

import json

import pytest

from tests.host.scripted import posix
from tests.hub import serving
from tests.support import no_hub
from tests.trainer.families.comfyui import under
from tests.trainer.families.real import ACESTEP, STABLE_AUDIO, repositories, tensors, write_sparse
from woodshed_schemas.runs.resolve import detect_family
from woodshed_trainer.families.acestep import load
from woodshed_trainer.families.acestep import locating as acestep_locating
from woodshed_trainer.families.acestep.keys import vae_names
from woodshed_trainer.families.stable_audio import text
from woodshed_trainer.families.stable_audio.locating import locate
from woodshed_trainer.runtime.hardware import META
from woodshed_trainer.runtime.watch import Watch

pytestmark = posix  # elsewhere a file of zeros takes its whole size on the disk


@pytest.fixture(autouse=True)
def hub(tmp_path):
    with serving(repositories(), tmp_path) as server:
        yield server


def write(file, folder, parts):
    """`parts` names the list that goes under each prefix."""
    shapes = {}
    for prefix, name in parts.items():
        shapes |= under(prefix, tensors(folder, name)["shapes"])
    file.parent.mkdir(exist_ok=True)
    write_sparse(file, {"dtype": "BF16", "shapes": shapes})
    return file


def test_the_vaes_names_are_the_recorded_ones():
    recorded = json.loads((ACESTEP / "comfyui-vae-names.json").read_bytes())
    assert vae_names(recorded) == recorded
    saved_by_comfyui = "decoder.layers.0.parametrizations.weight.original1"
    assert vae_names([saved_by_comfyui]) == {saved_by_comfyui: "decoder.conv1.weight_v"}


@pytest.mark.slow
def test_an_xl_file_finds_its_parts_in_an_all_in_one_and_loads_strictly(tmp_path):
    parts = {
        "model.diffusion_model.": "2b",
        "vae.": "comfyui-vae",
        "text_encoders.qwen3_06b.transformer.model.": "qwen",
    }
    all_in_one = write(tmp_path / "checkpoints" / "ace_step_1.5_turbo_aio.safetensors", ACESTEP, parts)
    xl = write(tmp_path / "diffusion_models" / "acestep_v1.5_xl_sft_bf16.safetensors", ACESTEP, {"": "xl"})
    for file, depth in ((all_in_one, 24), (xl, 32)):
        found = acestep_locating.locate(detect_family(str(file), no_hub)[1], Watch(), weights=False)
        layout = found.layout
        assert found.download == 11_423_705 + 3_841_215  # the tokenizer, and silence
        assert len(load.load_network(layout, META)[0].layers) == depth
    assert layout.sources.vae.path == layout.sources.text_encoder.path == all_in_one
    load.load_conditioner(layout, META)
    load.load_text_encoder(layout, META)
    load._load_vae(layout)


@pytest.mark.parametrize(("name", "size"), [("small_sfx_base", "small"), ("medium_base", "medium")])
def test_a_stable_audio_checkpoint_lacks_only_its_tokenizer(name, size, tmp_path):
    file = write(tmp_path / "checkpoints" / f"stable_audio_3_{name}.safetensors", STABLE_AUDIO, {"": size})
    write(tmp_path / "text_encoders" / "t5gemma_b_b_ul2.safetensors", STABLE_AUDIO, {"": "t5gemma"})
    found = locate(detect_family(str(file), no_hub)[1], Watch(), weights=False)
    layout = found.layout
    assert found.download == 34_362_429
    text.load_encoder(layout, META)
