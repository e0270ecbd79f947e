"""What a block keeps for the backward pass, and which weights are in memory."""

import sys
from dataclasses import replace

import psutil
import pytest
import torch
from safetensors.torch import save_file
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.trainer.families.acestep.support import gradients, unsettle
from woodshed_trainer import adapters
from woodshed_trainer.families.acestep.planner.adapter_file import planner_layers
from woodshed_trainer.families.acestep.planner.model import empty_planner
from woodshed_trainer.families.acestep.synthetic import random_weights
from woodshed_trainer.families.acestep_planner import paging
from woodshed_trainer.families.acestep_planner.costs import kept_per_token
from woodshed_trainer.families.acestep_planner.loss import token_losses
from woodshed_trainer.modeling import frozen, int8_kernels, products
from woodshed_trainer.modeling.cross_entropy import HEAD_ROWS
from woodshed_trainer.runtime.hardware import CPU

RANK = 2
TOKENS = torch.arange(200)[None] % 50
_NO_INT8 = pytest.mark.skipif(not int8_kernels.available(), reason="torch has no int8 kernels here")
PRECISIONS = [
    pytest.param(CPU, id="fp32"),
    pytest.param(replace(CPU, dtype=torch.bfloat16), id="bf16"),
    pytest.param(replace(CPU, int8=True), id="int8", marks=_NO_INT8),
]


def planner(layers, width=64, tokens=50):
    """In the proportions of the 1.7B, and with no weights."""
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "head_dim": width // 4, "vocab_size": tokens}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": True}
    return empty_planner({"model_type": "qwen3", "num_hidden_layers": layers, **sizes, **heads})


def adapted(layers, hardware):
    model = planner(layers)
    frozen.fill(model, random_weights(model), hardware)
    torch.manual_seed(0)
    adapters.attach(planner_layers(model), adapters.Recipe("lora", RANK, RANK, 0.1))
    unsettle(model)
    if hardware.int8:
        products.quantise_blocks(model.layers)
    return model.train()


class Alive(TorchDispatchMode):
    """Autograd's own hooks can't count what is kept, since the block has hooks of its own."""

    def __init__(self):
        super().__init__()
        self.sizes = {}

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and not tensor.is_mkldnn and TOKENS.numel() in tensor.shape:
                self.sizes[StorageWeakRef(tensor.untyped_storage())] = tensor.untyped_storage().nbytes()
        return result

    def total(self):
        return sum(size for storage, size in self.sizes.items() if not storage.expired())


def kept_bytes(layers, hardware):
    model = adapted(layers, hardware)
    with Alive() as alive, hardware.autocast():
        hidden = model(TOKENS)
    kept = alive.total()
    del hidden
    assert alive.total() == 0, "a pass that is given up frees all that it kept"
    return kept


@pytest.mark.parametrize("hardware", [PRECISIONS[0], PRECISIONS[2]])
def test_a_block_keeps_what_is_planned_for_it(hardware):
    planned = TOKENS.numel() * kept_per_token(planner(1), RANK, hardware)
    assert kept_bytes(2, hardware) - kept_bytes(1, hardware) == pytest.approx(planned, rel=0.03)


@pytest.mark.parametrize("hardware", PRECISIONS)
def test_the_memory_on_offer_does_not_change_a_gradient(hardware):
    def found(*, checkpointed):
        model = adapted(2, hardware)
        for block in model.layers:
            block.checkpointed = checkpointed
        with hardware.autocast():
            hidden = model(TOKENS)
        hidden[..., 0].sum().backward()
        return gradients(model)

    torch.testing.assert_close(found(checkpointed=False), found(checkpointed=True), rtol=0, atol=0)


def resident_share(file):
    return sum(each.rss for each in psutil.Process().memory_maps() if each.path == str(file)) / file.stat().st_size


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux drops mapped pages")
def test_the_vocabulary_is_in_memory_only_a_part_at_a_time(tmp_path):
    model = planner(1, width=256, tokens=2**16)
    file = tmp_path / "model.safetensors"
    save_file(random_weights(model), file)
    frozen.fill(model, tmp_path)
    paging.page(model)
    shares = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            if function is torch.ops.aten.amax.default:
                shares.append(resident_share(file))
            return function(*arguments, **options or {})

    spread = list(range(0, 2**16, 2**7))
    with Watching():
        token_losses(model, spread[:1], spread, CPU)
    assert len(shares) == 2**16 // HEAD_ROWS
    assert max(*shares, resident_share(file)) < 0.5


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux drops mapped pages")
def test_weights_stay_in_memory_only_while_a_plan_is_drawn(tmp_path):
    model = planner(2, width=512)
    file = tmp_path / "model.safetensors"
    save_file(random_weights(model), file)
    frozen.fill(model, tmp_path)

    def share_after_a_pass():
        model(TOKENS[:, :3])
        return resident_share(file)

    paging.page(model)
    paged = share_after_a_pass()
    with paging.resident(model):
        assert paged < 0.5 < 0.9 < share_after_a_pass()
    assert share_after_a_pass() < 0.5
