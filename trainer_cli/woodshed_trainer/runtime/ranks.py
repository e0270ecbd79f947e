"""Several processes training as one. With a single process every method here is trivial."""

import functools
import shutil
import subprocess
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.messages import setting

from . import torchrun
from .hardware import choose
from .watch import Stop, Watch

T = TypeVar("T")
# A rank may wait hours for another's download or preview. One that dies breaks its connections at once.
_TIMEOUT = timedelta(days=1)


class Ranks:
    def __init__(self, rank: int = 0, size: int = 1, control: Any = None) -> None:
        self.rank = rank
        self.size = size
        self.leads = rank == 0
        self.sharded = False
        self._control = control  # a CPU group, so that agreeing never waits for a GPU

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        _communicate(dist.all_gather_object, values, value, group=self._control)
        return values

    def any(self, flag: bool) -> bool:
        if self.size == 1:
            return flag
        votes = torch.tensor(int(flag))
        _communicate(dist.all_reduce, votes, group=self._control)
        return bool(votes)

    def lead(self, work: Callable[[], T]) -> T:
        """The first rank does the work, and all get its result or its error."""
        if self.size == 1:
            return work()
        try:
            outcome = (work() if self.leads else None, None)
        except WoodshedError as error:
            outcome = (None, error)  # type: ignore[assignment]
        result, failure = self.gather(outcome)[0]
        if failure:
            raise failure
        return result  # type: ignore[return-value]

    def independently(self, watch: Watch, work: Callable[[], T]) -> T:
        """Each rank works at its own pace. If one was stopped, all are."""
        agree = watch.agree
        watch.agree = bool
        stopped = False
        try:
            result = work()
        except Stop:
            stopped = True
        finally:
            watch.agree = agree
        if self.any(stopped):
            raise Stop
        return result

    def first(self, watch: Watch, work: Callable[[], T]) -> T:
        """The first rank works at its own pace, and its result stands for all."""
        result = self.independently(watch, lambda: work() if self.leads else None)
        return cast(T, self.gather(result)[0])

    def sum_gradients(self, parameters: Sequence[torch.nn.Parameter]) -> None:
        """Once per step, in one message. A parameter that no rank used keeps no gradient, as with one rank."""
        if self.size == 1:
            return
        used = torch.tensor([p.grad is not None for p in parameters], dtype=torch.int32)
        _communicate(dist.all_reduce, used, group=self._control)
        parameters = [p for p, count in zip(parameters, used.tolist(), strict=True) if count]
        flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).reshape(-1) for p in parameters])
        _communicate(dist.all_reduce, flat)
        for parameter, part in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(part.view(parameter.shape))

    def deal(self, draws: Sequence[T], batch_size: int) -> list[Sequence[T]]:
        """This rank's pass in each round. The passes are those that one rank would make; the last may be empty."""
        starts = range(self.rank * batch_size, len(draws) + self.rank * batch_size, self.size * batch_size)
        return [draws[start : start + batch_size] for start in starts]

    def shard(self, blocks: Sequence[torch.nn.Module], device: torch.device) -> None:
        """Split the frozen weights among the ranks. What is trained is small, and stays whole on each."""
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        blocks = [block for block in blocks if not all(p.requires_grad for p in block.parameters())]
        if not blocks:
            raise SettingsError(
                "This model has no frozen weights to shard; use " + setting("strategy", "replicate") + ".", "strategy"
            )
        mesh = init_device_mesh(device.type, (self.size,))
        for block in blocks:
            whole = {p for p in block.parameters() if p.requires_grad}
            fully_shard(block, mesh=mesh, ignored_params=whole, reshard_after_forward=True)
        self.sharded = True


def _communicate(collective: Callable[..., object], *arguments: object, **options: object) -> None:
    try:
        collective(*arguments, **options)
    except RuntimeError as error:
        raise WoodshedError(
            "Another rank died or can't be reached; the log says why, and the run can be resumed."
        ) from error


def backend(*, on_gpu: bool) -> str:
    """Windows has no NCCL. Gloo can sum a GPU's tensors too, more slowly."""
    return "nccl" if on_gpu and dist.is_nccl_available() else "gloo"


@functools.cache
def join(device: str) -> Ranks:
    """Meet the other ranks, if torchrun started any."""
    if not torchrun.inside():
        return Ranks()
    from accelerate import PartialState

    on_gpu = choose(device).device.type == "cuda"
    state = PartialState(cpu=not on_gpu, backend=backend(on_gpu=on_gpu), timeout=_TIMEOUT)
    return Ranks(state.process_index, state.num_processes, dist.new_group(backend="gloo", timeout=_TIMEOUT))


def slow_links(topology: str) -> bool:
    """Whether the table of `nvidia-smi topo -m` or `rocm-smi --showtopotype` joins any two GPUs by less than
    NVLink or XGMI."""
    rows = [line.split() for line in topology.splitlines() if line.startswith("GPU")]
    return any(
        not link.startswith(("NV", "XGMI"))
        for i, row in enumerate(rows)
        for j, link in enumerate(row[1 : len(rows) + 1])
        if i != j
    )


def warn_of_slow_links(watch: Watch) -> None:
    command = ["rocm-smi", "--showtopotype"] if torch.version.hip else ["nvidia-smi", "topo", "-m"]
    if shutil.which(command[0]) and slow_links(subprocess.run(command, capture_output=True, text=True).stdout):
        watch.warn(
            "These GPUs are not all joined by NVLink or XGMI, so sharing gradients may be slow; "
            "a larger accumulate shares them less often, and fsdp suffers most."
        )
