import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from woodshed_trainer.modeling.cross_entropy import fused_token_losses

BATCH, TOKENS, WIDTH, VOCABULARY = 2, 25, 8, 301


def inputs(ignore_index=-100, ignored=slice(3, 9), spread=1):
    generator = torch.Generator().manual_seed(0)
    hidden = spread * torch.randn(BATCH, TOKENS, WIDTH, generator=generator)
    head = torch.randn(VOCABULARY, WIDTH, generator=generator).bfloat16()
    targets = torch.randint(VOCABULARY, (BATCH, TOKENS), generator=generator)
    targets[:, ignored] = ignore_index
    return hidden.requires_grad_(), head, targets


@pytest.mark.parametrize("chunk_size", [0, 1, 16, 1000])
@pytest.mark.parametrize(("ignore_index", "spread"), [(-100, 1), (2, 40)])
def test_loss_and_gradient_are_those_of_torch(chunk_size, ignore_index, spread):
    hidden, head, targets = inputs(ignore_index, spread=spread)
    logits = (hidden @ head.float().T).flatten(0, 1)
    wanted = functional.cross_entropy(logits, targets.flatten(), ignore_index=ignore_index, reduction="none").mean()
    loss = fused_token_losses(hidden, head, targets, chunk_size=chunk_size, ignore_index=ignore_index).mean()
    torch.testing.assert_close(loss, wanted)
    torch.testing.assert_close(torch.autograd.grad(loss, hidden), torch.autograd.grad(wanted, hidden))


@pytest.mark.parametrize("chunk_size", [0, 16])
@pytest.mark.parametrize("tokens", [TOKENS, 0], ids=["all ignored", "none at all"])
def test_with_no_token_that_counts_the_loss_and_its_gradient_are_zero(chunk_size, tokens):
    hidden, head, targets = inputs(ignored=slice(None))
    loss = fused_token_losses(hidden[:, :tokens], head, targets[:, :tokens], chunk_size=chunk_size).sum()
    loss.backward()
    assert loss.item() == 0 and not hidden.grad.any()


class Largest(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if isinstance(result, torch.Tensor):
            self.elements = max(self.elements, result.numel())
        return result


def test_the_fused_form_never_holds_more_than_a_chunk_of_logits():
    hidden, head, targets = inputs()
    kept = []
    with Largest() as largest, torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        fused_token_losses(hidden, head, targets, chunk_size=16).sum().backward()
    assert largest.elements == BATCH * TOKENS * 16
    assert sum(tensor.numel() for tensor in kept) < 2 * hidden.numel()


def test_in_bf16_the_fused_form_stays_close_and_gives_float32():
    hidden, head, targets = inputs()
    with torch.autocast("cpu", torch.bfloat16):
        narrow = fused_token_losses(hidden, head, targets, chunk_size=64)
    exact = fused_token_losses(hidden, head, targets)
    torch.testing.assert_close(narrow, exact, atol=0.1, rtol=0)
    gradients = [torch.autograd.grad(losses.sum(), hidden)[0].flatten() for losses in (narrow, exact)]
    assert torch.cosine_similarity(*gradients, dim=0) > 0.999


def test_a_head_that_would_miss_its_gradient_is_refused():
    hidden, head, targets = inputs()
    with pytest.raises(ValueError, match="must be frozen"):
        fused_token_losses(hidden, head.requires_grad_(), targets)
