"""Other computers' answers, scripted: nvidia-smi, torch.mps, and each system's words for a lack of memory."""

import os
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file

from tests.cards import CARDS, script_nvidia_smi
from tests.host.scripted import posix
from tests.support import no_hub, train_here
from tests.trainer.conftest import named
from tests.trainer.devices.journey import tiny_settings
from tests.trainer.families.loading import costs_of
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_trainer.data.scan import usable
from woodshed_trainer.modeling import attention, mapped
from woodshed_trainer.runtime import hardware, nvidia, ranks
from woodshed_trainer.runtime.hardware import Hardware
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.runtime.wire import describe

GIB = 2**30


@pytest.fixture
def with_cards(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(hardware, "_gpu", lambda name: None)
    return lambda listing: script_nvidia_smi(tmp_path, listing)


@posix
@pytest.mark.parametrize(("cards", "build", "driver_too_old"), CARDS)
def test_an_unused_card_is_told_the_build_that_bootstrap_would_install(with_cards, cards, build, driver_too_old):
    with_cards(cards)
    advice = nvidia.unused_card()
    command = f"-m pip install torch==2.13.0+{build} --index-url https://download.pytorch.org/whl/{build}`"
    assert command in advice if build else "pip" not in advice
    assert ("update its driver" in advice) == driver_too_old


@pytest.mark.slow
@posix
def test_a_run_warns_of_an_unused_card_unless_the_cpu_was_asked_for(with_cards, job, tmp_path):
    with_cards(CARDS[0][0])
    for device, warned in (("auto", True), ("cpu", False)):
        events = train_here(**job | {"device": device, "steps": 1, "holdout": 0}, out=tmp_path / device)
        assert any("RTX 4070 goes unused" in event.message for event in named(events, "warning")) == warned
    with pytest.raises(SettingsError, match="cu130"):
        hardware.choose("cuda")
    with pytest.raises(SettingsError, match="no usable xpu device"):
        train_here(**job | {"device": "xpu"}, out=tmp_path / "xpu")


@pytest.mark.parametrize(
    ("chip", "precision"), [("M1 Pro", "fp16"), ("M2", "fp16"), ("M3 Max", "bf16"), ("M10", "bf16")]
)
def test_a_mac_gets_bf16_where_its_chip_has_it(monkeypatch, chip, precision):
    monkeypatch.setattr(hardware, "_device", torch.device)
    monkeypatch.setattr(torch.backends.mps, "get_name", lambda: f"Apple {chip}")
    monkeypatch.delenv("PYTORCH_MPS_LOW_WATERMARK_RATIO", raising=False)
    assert hardware.choose("mps").precision == precision
    assert 0 < float(os.environ["PYTORCH_MPS_LOW_WATERMARK_RATIO"]) < 1, "the allocator frees before it meets the cap"


def test_a_mac_takes_torchs_attention_only_where_no_gradient_is_needed():
    query = SimpleNamespace(device=torch.device("mps"))
    assert attention._lacks_fused_kernel(query)
    with torch.no_grad():
        assert not attention._lacks_fused_kernel(query)


def test_a_mac_goes_by_metals_own_limit_and_peak(monkeypatch):
    held, fractions = [GIB // 8], []
    monkeypatch.setattr(hardware, "_mps_peak", 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: GIB // 4)
    monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda: held[-1])
    monkeypatch.setattr(torch.mps, "empty_cache", lambda: held.append(0))
    monkeypatch.setattr(torch.mps, "set_per_process_memory_fraction", fractions.append)
    mac = Hardware(torch.device("mps"), torch.float32)
    assert mac.free_memory() == 0.75 * GIB / 4
    mac.cap_memory(mac.free_memory())
    hardware.release_memory()
    assert (held[-1], mac.peak_memory(), fractions) == (0, GIB // 8, [1.0])


@pytest.mark.parametrize("family", ["acestep", "stable_audio"])
def test_a_mac_is_planned_with_room_for_a_chunk_of_attention(family, tmp_path):
    settings = resolve_settings(tiny_settings(family, tmp_path), no_hub)
    items = usable(settings, Watch()).items
    card, mac = (
        costs_of(settings, items, Hardware(torch.device(kind), torch.bfloat16)).needs() for kind in ("cuda", "mps")
    )
    assert mac.scratch > card.scratch and mac.kept_block <= card.kept_block


@pytest.mark.parametrize(
    "words",
    [
        "DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes.",
        "bad allocation",
        "MPS backend out of memory (MPS allocated: 17.4 GiB)",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    ],
)
def test_a_lack_of_memory_is_known_in_any_words(words):
    assert "ran out of memory" in describe(RuntimeError(words)).message


def test_a_small_page_file_is_not_taken_for_a_damaged_model(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError("Die Auslagerungsdatei ist zu klein, um diesen Vorgang durchzuführen. (os error 1455)")

    save_file({"weight": torch.zeros(1)}, tmp_path / "model.safetensors")
    monkeypatch.setattr(mapped, "load_file", refuse)
    with pytest.raises(OSError) as failure:
        mapped.read_weights(tmp_path / "model.safetensors")
    assert "page file is too small" in describe(failure.value).message


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_several_gpus_ask_for_nccl_only_where_torch_has_it(monkeypatch, has_nccl, backend):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    assert ranks.backend(on_gpu=True) == backend
