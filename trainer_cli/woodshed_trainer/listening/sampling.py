"""`woodshed sample`, for every family: which step, its trigger, and each take."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from woodshed_schemas.errors import NameTakenError
from woodshed_schemas.protocol.requests import SampleRequest, Written
from woodshed_schemas.runs.any_adapter import find_adapter
from woodshed_schemas.runs.kept_steps import choose
from woodshed_schemas.runs.takes import takes_of
from woodshed_schemas.settings import FAMILIES

from ..data.labels.trigger import adapter_trigger, with_trigger
from ..families.shelf import Shelf
from ..runtime.watch import Watch
from .batch import Batch, sample_hardware
from .chosen import playable
from .length import fitted_to_lyrics


def triggered(request: SampleRequest, prompts: Sequence[str]) -> tuple[list[str], list[str]]:
    """The prompts as the model is to be given them, and the triggers that were added."""
    sources = [path for path, _ in request.adapters.values()]
    # A merged planner is a model with an adapter in it.
    planner = request.model if request.family == "acestep_planner" else request.planner
    if planner and Path(planner).is_absolute():
        sources.append(Path(planner))
    triggers = filter(None, map(adapter_trigger, sources)) if request.add_trigger else ()
    added = []
    for trigger in triggers:
        worded = [with_trigger(prompt, trigger) for prompt in prompts]
        if worded != list(prompts):
            added.append(trigger.word)
        prompts = worded
    return list(prompts), added


@contextmanager
def with_adapters(request: SampleRequest, watch: Watch) -> Iterator[tuple[SampleRequest, list[str]]]:
    """The request with each adapter's exported folder, and what to say of that."""
    remarks = []
    with ExitStack() as stack:
        for index, (name, (path, step)) in enumerate(request.adapters.items()):
            if FAMILIES[request.family].medium == "pictures" and choose(path, step, name) is None:
                continue  # a whole model's folder
            found = find_adapter(path, step, name)
            model = request.planner if name == "planner_adapter" else request.model
            request = request.model_copy(update={name: stack.enter_context(playable(found, watch, name, model))})
            if found.choice:
                remarks.append(found.choice.words)
                request = request.model_copy(update={"step": request.step if index else found.choice.step})
        yield request, remarks


def sample(asked: SampleRequest, watch: Watch, shelf: Shelf | None = None) -> Written:
    """`shelf` is a player's, which outlasts the request."""
    asked, of_length = fitted_to_lyrics(asked)
    with with_adapters(asked, watch) as (request, remarks):
        takes = takes_of(request, watch.warn)
        prompts, added = triggered(asked, [take.prompt for take in takes])
        takes = [take.model_copy(update={"prompt": prompt}) for take, prompt in zip(takes, prompts, strict=True)]
        written = _made(takes, watch, shelf)
    where = " to each prompt that lacked it" if request.prompts_file else f", so the prompt is {prompts[0]!r}"
    remarks += [f"Added the trigger {word!r}{where}." for word in added]
    remarks += of_length
    remarks += dict.fromkeys(take.message for take in written)
    if request.takes > 1:
        whose = "Each prompt's" if request.prompts_file else "The"
        remarks.append(f"{whose} takes have the seeds {request.take_seeds[0]} to {request.take_seeds[-1]}, in order.")
    paths = [take.path for take in written]
    return Written(path=paths[0], paths=paths, step=request.step, message="\n".join(filter(None, remarks)))


def _made(takes: list[SampleRequest], watch: Watch, shelf: Shelf | None) -> list[Written]:
    batch = Batch("sample", len(takes), sample_hardware(takes[0], watch), watch, shelf)
    if len(takes) == 1:
        return [batch.sample(takes[0], "")]
    written = []
    refusals = []
    for take in takes:
        try:
            written.append(batch.sample(take, take.out.name))
        except NameTakenError as error:  # one name that is taken must not cost the other takes
            watch.warn(str(error))  # in case a stop comes before the end
            refusals.append(str(error))
    if refusals:
        raise NameTakenError(" ".join(refusals), "out")
    return written
