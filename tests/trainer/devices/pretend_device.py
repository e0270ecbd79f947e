"""A pretend accelerator, `npu:0`. It computes on the CPU and refuses what CUDA or MPS would.

Its tensors are ordinary torch.Tensors on PyTorch's spare device type, so autograd, .numpy(), Module.to and
safetensors treat them as they would a GPU's. Each operator runs on a CPU alias of the same memory.
Importing this changes torch for good, so only a process of its own may.
"""

import re
import weakref
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME = "npu"  # diffusers spares a device of this name float64, as it does "mps"
aten = torch.ops.aten
Key = torch._C.DispatchKey
Keys = torch._C.DispatchKeySet


class Card(_DummyBackendModule):
    """The calls of `torch.cuda` that the trainer makes."""

    def __init__(self):
        self.held = 0
        self.reset()

    def reset(self):
        self.total = 8 * 2**30
        self.capacity = self.total  # lower it to have the card fill up before its stated size
        self.fraction = 1.0
        self.peak = self.held
        self.name = "Pretend card"
        self.bf16 = True
        self.has_kernels = True
        self.products = set()  # the precisions of the products and convolutions so far

    def take(self, size):
        if self.held + size > min(self.capacity, self.fraction * self.total):
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
        self.held += size
        self.peak = max(self.peak, self.held)

    def give_back(self, size):
        self.held -= size

    def mem_get_info(self, device):
        return self.total - self.held, self.total

    def get_device_properties(self, index):
        return SimpleNamespace(name=self.name, uuid="0a1b", total_memory=self.total)

    def memory_reserved(self, device):
        return self.held

    def max_memory_reserved(self, device):
        return self.peak

    def set_per_process_memory_fraction(self, fraction, device):
        self.fraction = fraction

    def is_bf16_supported(self, including_emulation=True):
        return self.bf16 or including_emulation

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def device(self, index):
        return nullcontext()

    def _nothing(self, *arguments):
        pass

    set_rng_state = synchronize = set_device = empty_cache = _nothing


card = Card()
_setup_privateuseone_for_python_backend(NAME, card)
torch.autograd.set_multithreading_enabled(False)
_set_storage = partial(aten.set_.source_Storage_storage_offset.redispatch, Keys(Key.CPU))


def _map(function, value):
    """torch's own pytree would take most of the time."""
    if isinstance(value, dict):
        return {key: _map(function, inner) for key, inner in value.items()}
    if type(value) in (list, tuple):
        return type(value)([_map(function, inner) for inner in value])
    return function(value)


def _leaves(value):
    found = []
    _map(found.append, value)
    return found


def _on_card(value):
    return isinstance(value, torch.Tensor) and not value.is_cpu


def _alias(tensor, onto):
    old = tensor.untyped_storage()
    new = torch._C._construct_storage_from_data_pointer(old.data_ptr(), onto.untyped_storage().device, old.nbytes())
    new.owner = old
    _set_storage(onto, new, tensor.storage_offset(), tensor.shape, tensor.stride())
    return onto


def _to_cpu(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not _on_card(value):
        return value
    if not value.numel():
        return torch.empty(value.shape, dtype=value.dtype)
    return _alias(value, torch.empty(0, dtype=value.dtype))


def _to_card(value, onto=None):
    if not isinstance(value, torch.Tensor):
        return value
    if value.dtype == torch.float64:
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64.")
    size = value.untyped_storage().nbytes()
    card.take(size)
    weakref.finalize(value.untyped_storage(), card.give_back, size)
    return _alias(value, torch._C._acc.create_empty_tensor((0,), value.dtype) if onto is None else onto)


_generator_devices = {}


class Generator(torch.Generator):
    """torch can't make one for a device written in Python, so this is the CPU's with a label."""

    def __new__(cls, device="cpu"):
        made = super().__new__(cls)
        _generator_devices[made._cdata] = torch.device(device).type
        return made

    def __init__(self, device="cpu"):
        pass


def _deepcopy(tensor, memo, on_cpu=torch.Tensor.__deepcopy__):
    """torch would allocate a bare storage, for which a device written in Python has no allocator."""
    return tensor.detach().clone().requires_grad_(tensor.requires_grad) if _on_card(tensor) else on_cpu(tensor, memo)


torch.Generator = Generator
torch.Tensor.__deepcopy__ = _deepcopy
_VIEWS = {aten.as_strided, aten.view, aten._reshape_alias, aten.unfold, aten.set_}
_VIEWS |= {aten.view_as_real, aten.view_as_complex}
_ARITHMETIC = {aten.add, aten.sub, aten.mul, aten.div, aten.add_, aten.sub_, aten.mul_, aten.div_}
_INDEXED = {aten.index, aten.index_put_, aten._index_put_impl_}
_PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten.convolution}


def _refuse_as_a_gpu_would(op, args, kwargs):
    if not card.has_kernels:
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    leaves = _leaves((args, kwargs))
    placed = _leaves((args[0], args[2:], kwargs)) if op.overloadpacket in _INDEXED else leaves
    strays = [x for x in placed if isinstance(x, torch.Tensor) and x.is_cpu and x.ndim]
    if strays and op is not aten._copy_from.default:
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {NAME}:0 and cpu, in {op}")
    if any(isinstance(x, torch._C.Generator) and _generator_devices.get(x._cdata) != NAME for x in leaves):
        raise RuntimeError(f"Expected a {NAME} device type for generator but found 'cpu', in {op}")


@cache
def _tensor_places(op):
    if op.overloadpacket in _ARITHMETIC:
        return []
    return [place for place, argument in enumerate(op._schema.arguments) if str(argument.type) == "Tensor"]


def _run(op, *args, **kwargs):
    if op.overloadpacket in _VIEWS:
        return op.redispatch(Keys(Key.CPU), *args, **kwargs)
    _refuse_as_a_gpu_would(op, args, kwargs)
    if op.overloadpacket in _PRODUCTS:
        card.products.add(args[0].dtype)
    originals = {}

    def down(value):
        alias = _to_cpu(value)
        if _on_card(value):
            originals[id(alias)] = value
        return alias

    def up(result):
        original = originals.get(id(result))
        if original is not None and original.shape == result.shape:
            return original
        return _to_card(result, original)  # new, or an out= that was resized

    args, kwargs = _map(down, (list(args), kwargs))
    for place in _tensor_places(op):  # a number that stood for a tensor comes back to Python as a number
        if place < len(args) and isinstance(args[place], int | float):
            args[place] = torch.tensor(args[place])
    if op is aten._copy_from.default:
        copied = args[1].copy_(args[0])
        return originals.get(id(copied), copied)
    return _map(up, op(*args, **kwargs))


def _resize(tensor, size, memory_format=None):
    if list(tensor.shape) == list(size):
        return tensor
    return _to_card(torch.empty(size, dtype=tensor.dtype, memory_format=memory_format), tensor)


def _autocast(op, policy, *args, **kwargs):
    floats = [x for x in _leaves((args, kwargs)) if _on_card(x) and x.is_floating_point()]
    low = torch.get_autocast_dtype(NAME)
    narrow = policy == "LOWER_PRECISION_FP" or (policy == "PROMOTE" and all(x.dtype == low for x in floats))

    def cast(value):
        return value.to(low if narrow else torch.float32) if any(value is x for x in floats) else value

    with torch._C._ExcludeDispatchKeyGuard(Keys(Key.AutocastPrivateUse1)):
        args, kwargs = _map(cast, (args, kwargs))
        return op(*args, **kwargs)


def _register_operators():
    _every_library.fallback(_run, "PrivateUse1")
    _aten_library.impl("resize_", _resize, "PrivateUse1")
    for packet in (aten.convolution, aten.convolution_backward, aten.native_group_norm, aten.native_layer_norm):
        _aten_library.impl(packet.default, partial(_run, packet.default), "PrivateUse1")
    # Or each of these would come to Python twice: to allocate, and to compute.
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("aten::") and has(name, "CPU") and has(name, "CompositeExplicitAutogradNonFunctional"):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            op = getattr(getattr(aten, packet), overload or "default")
            _aten_library.impl(op, partial(_run, op), "PrivateUse1")


def _register_autocast():
    """CUDA's own lists, from the header that every wheel ships."""
    _every_library.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text(encoding="utf-8")
    for policy in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
        listed = header.split(f"#define AT_FORALL_{policy}(_)")[1].split("\n\n")[0]
        for name, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", listed):
            if op := getattr(getattr(aten, name), overload or "default", None):
                _aten_library.impl(op, partial(_autocast, op, policy), "AutocastPrivateUse1")


_every_library = torch.library.Library("_", "IMPL")
_aten_library = torch.library.Library("aten", "IMPL")
_register_operators()
_register_autocast()
