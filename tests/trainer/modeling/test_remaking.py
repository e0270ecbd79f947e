import torch

from woodshed_trainer.modeling.remaking import plain_call, remaking


def test_a_result_is_made_again_as_it_was_under_autocast_and_for_a_view_of_it():
    x = torch.randn(6, 6, generator=torch.Generator().manual_seed(0), requires_grad=True)
    made = []

    def gram(x):
        made.append(torch.is_autocast_enabled("cpu"))
        return x @ x.T

    def loss(call):
        with torch.autocast("cpu", torch.bfloat16):
            return call(gram, x)[1:, 2:].T.sin().sum()

    with remaking() as call:
        remade = loss(call)
    (found,) = torch.autograd.grad(remade, x)
    assert made == [True, True]
    assert torch.equal(found, torch.autograd.grad(loss(plain_call), x)[0])
