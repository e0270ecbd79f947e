"""The arithmetic by which ComfyUI applies a LoRA file."""

import torch


def patched(weights, file, *, adapted_norm):
    """`weights`, by the names that ComfyUI matches, with the file applied. Each of its tensors must be used.

    With `adapted_norm`, DoRA is as in pull request 15458.
    """
    unused, result = dict(file), {}
    for name, weight in weights.items():
        own = {key.removeprefix(f"{name}."): unused.pop(key) for key in list(unused) if key.startswith(f"{name}.")}
        result[name] = _layer(weight.float(), own, adapted_norm)
        assert not own, f"ComfyUI would ignore {list(own)} of {name}"
    assert not unused, f"ComfyUI would ignore {list(unused)}"
    return result


def _layer(weight, own, adapted_norm):
    if "diff" in own:
        assert own["diff"].shape == weight.shape, "ComfyUI would skip it"
        return weight + own.pop("diff")
    if "lokr_w1" in own:
        large = own.pop("lokr_w2") if "lokr_w2" in own else own.pop("lokr_w2_a") @ own.pop("lokr_w2_b")
        change = torch.kron(own.pop("lokr_w1"), large)
    elif "lora_A.weight" in own:
        change = own.pop("lora_B.weight") @ own.pop("lora_A.weight")
    else:
        return weight
    adapted = weight + change.view(weight.shape)
    if "dora_scale" not in own:
        return adapted
    within_a_row = tuple(range(1, weight.ndim))
    norms = torch.linalg.vector_norm(adapted if adapted_norm else weight, dim=within_a_row, keepdim=True)
    assert own["dora_scale"].shape == norms.shape, "it would broadcast wrongly"
    return adapted * own.pop("dora_scale") / (norms + torch.finfo(torch.float32).eps)
