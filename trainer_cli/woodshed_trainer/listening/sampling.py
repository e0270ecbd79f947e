"""`woodshed sample`, for every family: which step, its trigger, and each take."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from woodshed_schemas.inputs.kept_steps import choose
from woodshed_schemas.requests import SampleRequest, Written

from ..families import family_class
from ..runtime.watch import Watch
from .batch import Batch, sample_hardware
from .chosen import Prompting, adapter_of, file_prompting, run_prompting
from .words import with_trigger


def triggered(request: SampleRequest, prompting: Prompting) -> str:
    """The prompt as the model is to be given it."""
    if request.add_trigger and prompting.trigger:
        return with_trigger(request.prompt, prompting.trigger, last=prompting.trigger_last)
    return request.prompt


@contextmanager
def with_adapters(request: SampleRequest, watch: Watch) -> Iterator[tuple[SampleRequest, list[str]]]:
    """The request with each adapter's exported folder and trigger, and what to say of that."""
    remarks = []
    with ExitStack() as stack:
        for index, (name, (path, step)) in enumerate(request.adapters.items()):
            choice = choose(path, step, name)
            prompting = run_prompting(choice.run) if choice else file_prompting(path)
            if choice:
                remarks.append(choice.words)
                if choice.doubt:
                    watch.warn(choice.doubt)
                folder = stack.enter_context(adapter_of(choice, watch, name))
                request = request.model_copy(update={name: folder, "step": request.step if index else choice.step})
            if (prompt := triggered(request, prompting)) != request.prompt:
                remarks.append(f"Added the trigger {prompting.trigger!r}, so the prompt is {prompt!r}.")
                request = request.model_copy(update={"prompt": prompt})
        yield request, remarks


def sample(asked: SampleRequest, watch: Watch) -> Written:
    with with_adapters(asked, watch) as (request, remarks):
        takes = _takes(request, watch)
    remarks += dict.fromkeys(take.message for take in takes)
    if request.takes > 1:
        remarks.append(f"The takes have the seeds {request.take_seeds[0]} to {request.take_seeds[-1]}, in order.")
    paths = [take.path for take in takes]
    return Written(path=paths[0], paths=paths, step=request.step, message="\n".join(filter(None, remarks)))


def _takes(request: SampleRequest, watch: Watch) -> list[Written]:
    device = sample_hardware(request, watch)
    if request.takes == 1:
        return [family_class(request.family).sample(request, device, watch)]
    batch = Batch("sample", request.takes, device, watch)
    return [
        batch.sample(request.model_copy(update={"out": out, "seed": seed, "takes": 1}), out.name)
        for out, seed in zip(request.take_paths, request.take_seeds, strict=True)
    ]
