"""`woodshed compare`: a run's steps or several adapters beside their base, from the same noise."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import soundfile

from woodshed_schemas.errors import SettingsError, WoodshedError, why_unwritten
from woodshed_schemas.files import new_output
from woodshed_schemas.messages import counted, joined, setting
from woodshed_schemas.protocol.requests import ComparedClip, CompareRequest, Comparison, SampleRequest
from woodshed_schemas.runs.any_adapter import Found
from woodshed_schemas.runs.entrants import Entrant
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.kept_steps import Choice, advised_step, choose, listed
from woodshed_schemas.runs.listening import ToCompare
from woodshed_schemas.settings import FAMILIES, SongSettings
from woodshed_schemas.userfiles.labels.text import plain

from ..data.labels.trigger import Trigger, adapter_trigger, with_trigger
from ..data.songs.audio import write_audio
from ..families.sample_files import tags_of
from ..families.shelf import Shelf
from ..runtime.watch import Watch
from . import loudness
from .batch import Batch, sample_hardware
from .chosen import adapter_of
from .length import fitted_to_lyrics
from .page import PAGE, write_page
from .previewed import as_previewed, previewed_prompt
from .sampling import triggered
from .steady import steady_copy


@dataclass(frozen=True)
class _Column:
    """What plays, in every row."""

    step: int | None  # 0 is the base model
    strength: float
    adapter: Path | None
    label: str = "The base model"
    stem: str = "base"
    entrant: Entrant | None = None  # where several adapters are compared
    trigger: Trigger | None = None  # its own, where the row's prompt lacks it

    @property
    def is_base(self) -> bool:
        return self.step == 0

    @property
    def title(self) -> str:
        return self.label if self.is_base else f"{self.label}, strength {self.strength:g}"

    @property
    def file_stem(self) -> str:
        return self.stem if self.is_base else f"{self.stem}-strength-{self.strength}".removesuffix(".0")


@dataclass(frozen=True)
class _Made:
    clip: ComparedClip
    request: SampleRequest  # whose `out` is a scratch file


def compare(asked: ToCompare, shared: SampleRequest, watch: Watch, shelf: Shelf | None = None) -> Comparison:
    """`out` appears whole or not at all."""
    request = asked.request
    songs = FAMILIES[shared.family].medium == "songs"
    # The first run lends its previews' prompt and labels to all.
    runs = [entrant.choice.run for entrant in asked.entrants if entrant.choice]
    run = RunFolder(request.run[0]) if asked.steps else next(iter(runs), None)
    if asked.entrants:  # Each then gets its own trigger, and no other's.
        shared = shared.model_copy(update={"adapter": None})
    prompts, remarks = _prompts(request, shared, run, watch)
    of_labels: list[str] = []
    if run:
        own_lyrics = not {"lyrics", "lyrics_file"}.isdisjoint(request.model_extra or {})
        shared, of_labels = as_previewed(shared, run, run.read_settings(), own_lyrics=own_lyrics)
    shared, of_length = fitted_to_lyrics(shared)
    remarks += [*of_labels, *of_length]
    try:
        request.out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=request.out.parent).close()
    except OSError as error:
        raise SettingsError(f"{request.out} can't be created {why_unwritten(error, 'choose another')}", "out") from None
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        if shared.planner_adapter and (planner := choose(shared.planner_adapter, None, "planner_adapter")):
            remarks.append(f"For the planner: {planner.words}")
            folder = stack.enter_context(adapter_of(planner, watch, "planner_adapter"))
            shared = shared.model_copy(update={"planner_adapter": folder})
        trained = (
            _of_entrants(asked, shared, stack, watch) if asked.entrants else _of_steps(asked, shared, stack, watch)
        )
        strengths = sorted(set(request.strengths))
        columns = [replace(column, strength=strength) for column in trained for strength in strengths]
        base = _base(shared, trained)
        if base:
            columns.insert(0, base)
        else:
            remarks.append("This run began from random weights, so there is no base model to show.")
        made = _render(shared, prompts, columns, scratch, songs=songs, watch=watch, shelf=shelf)
        comparison = _publish(request, run, made, watch)
    remarks += _choices(asked, trained)
    if asked.entrants:
        which = ", ".join(entrant.name for entrant in asked.entrants)
    else:
        which = f"{'steps' if len(asked.steps) > 1 else 'step'} {listed(kept.step for kept in asked.steps)}"
    level = "" if comparison.loudness is None else f", each at {comparison.loudness:.1f} LUFS"
    what = counted(len(made), "clip" if songs else "picture")
    whole = [clip for clip in comparison.clips if clip.path]
    if len(whole) < len(made):
        what = f"only {len(whole)} of {what}"
    return comparison.model_copy(
        update={"message": joined("\n", [f"Made {what} to compare {which}{level}.", *remarks])}
    )


def _choices(asked: ToCompare, trained: Sequence[_Column]) -> list[str]:
    """What to say of the steps that were offered, and of the triggers that were added."""
    if asked.entrants:
        return [
            f"{column.label} is given its trigger, {column.trigger.word!r}." for column in trained if column.trigger
        ]
    advised = advised_step(RunFolder(asked.request.run[0]))
    remarks = [f"The verdict says to keep step {advised}."] if advised else []
    return remarks + [
        f"It offers step {kept.step} too, as closer to what you gave it." for kept in asked.steps if kept.closer
    ]


def _prompts(
    request: CompareRequest, shared: SampleRequest, run: RunFolder | None, watch: Watch
) -> tuple[list[str], list[str]]:
    """The prompts, and what to say of them. The base gets the trigger too, so that only the adapter differs."""
    if FAMILIES[shared.family].medium == "pictures":
        if request.prompt:
            watch.warn("A picture model takes no prompt; for more rows, give " + setting("takes") + ".")
        return [""], []
    typed = [plain(prompt).strip() for prompt in request.prompt]
    if not typed:
        settings = run.read_settings() if run else None
        if not (run and isinstance(settings, SongSettings)):
            return [""], ["No prompt was given, and no run has one to lend; give one with " + setting("prompt") + "."]
        typed = [previewed_prompt(run, settings)]
    prompts, added = triggered(shared, typed)
    if request.prompt:
        remarks = [f"Added the trigger {word!r} to each prompt that lacked it." for word in added]
    else:
        remarks = [f"No prompt was given, so it is {prompts[0]!r}, from training."]
    return list(dict.fromkeys(prompts)), remarks


def _of_steps(asked: ToCompare, shared: SampleRequest, stack: ExitStack, watch: Watch) -> list[_Column]:
    run = RunFolder(asked.request.run[0])
    columns = []
    for kept in asked.steps:
        found = Found(kept.path, shared.family, shared.model, Choice(run, kept.path, kept.step))
        adapter = stack.enter_context(steady_copy(found, watch, "steps_kept", shared.model))
        columns.append(_Column(kept.step, 1, adapter, f"Step {kept.step}", f"step-{kept.step}"))
    return columns


def _of_entrants(asked: ToCompare, shared: SampleRequest, stack: ExitStack, watch: Watch) -> list[_Column]:
    columns = []
    for number, entrant in enumerate(asked.entrants, 1):
        adapter = stack.enter_context(steady_copy(entrant, watch, "run", shared.model))
        trigger = adapter_trigger(entrant.path) if shared.add_trigger else None
        columns.append(_Column(entrant.step, 1, adapter, entrant.name, f"adapter-{number}", entrant, trigger))
    return columns


def _base(shared: SampleRequest, trained: Sequence[_Column]) -> _Column | None:
    """A picture run may have another canvas than its base. At strength 0 it is the base on that canvas."""
    kind = FAMILIES[shared.family]
    if kind.medium == "songs":
        triggers = {column.trigger for column in trained}
        return _Column(0, 0, None, trigger=triggers.pop() if len(triggers) == 1 else None)
    return None if shared.model in kind.short_names else _Column(0, 0, trained[0].adapter)


def _render(
    shared: SampleRequest,
    prompts: list[str],
    columns: list[_Column],
    scratch: Path,
    *,
    songs: bool,
    watch: Watch,
    shelf: Shelf | None,
) -> list[_Made]:
    rows = [(prompt, seed) for prompt in prompts for seed in shared.take_seeds]
    batch = Batch("compare", len(rows) * len(columns), sample_hardware(shared, watch), watch, shelf)
    made = []
    for number, (row_prompt, seed) in enumerate(rows, 1):
        for column in columns:
            prompt = with_trigger(row_prompt, column.trigger)
            clip = ComparedClip(
                prompt=prompt, seed=seed, step=column.step, strength=column.strength, title=column.title, row=number
            )
            if column.entrant:
                clip.adapter = str(column.entrant.given)
                clip.name = column.entrant.name
            own = {"prompt": prompt, "seed": seed, "takes": 1, "step": column.step or None, "strength": column.strength}
            out = scratch / f"{number}-{column.file_stem}{'.flac' if songs else '.png'}"  # FLAC, for its 24 bits
            request = shared.model_copy(update={**own, "adapter": column.adapter, "out": out})
            try:
                batch.sample(request, column.title)
            except WoodshedError as error:  # one step or strength that breaks down must not cost all the others
                if column.is_base or (isinstance(error, SettingsError) and error.argument != "adapter"):
                    raise
                clip.error = str(error)
                watch.warn(f"{column.title} could not be made. {error}")
            made.append(_Made(clip, request))
    return made


def _publish(request: CompareRequest, run: RunFolder | None, made: list[_Made], watch: Watch) -> Comparison:
    out = request.out
    whole = [one for one in made if not one.clip.error]
    sounds = [one.request.out for one in whole if one.request.out.suffix == ".flac"]
    levels = {file: loudness.measure(*soundfile.read(file, always_2d=True)) for file in sounds}
    common = loudness.common_loudness(levels.values())
    clips = [one.clip for one in made]
    comparison = Comparison(path=str(out), page=str(out / PAGE), clips=clips, loudness=common if sounds else None)
    watch.check()
    try:
        with new_output(out, folder=True) as folder:
            for one in whole:
                source = one.request.out
                name = source.with_suffix(".wav").name if source in levels else source.name
                if source in levels:
                    audio, rate = soundfile.read(source, always_2d=True)
                    write_audio(
                        folder / name, audio.T * loudness.gain(levels[source], common), rate, tags_of(one.request)
                    )
                else:
                    shutil.copyfile(source, folder / name)
                one.clip.path = str(out / name)
            write_page(folder, run or RunFolder(out), comparison)
    except OSError as error:
        raise WoodshedError(f"{out} can't be written {why_unwritten(error)}") from None
    return comparison
