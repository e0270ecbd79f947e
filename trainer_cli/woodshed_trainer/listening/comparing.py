"""`woodshed compare`: a run's steps and strengths beside its base, from the same noise."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import soundfile

from woodshed_schemas.errors import SettingsError, WoodshedError, why_unwritten
from woodshed_schemas.files import new_output
from woodshed_schemas.messages import counted, setting
from woodshed_schemas.protocol.requests import ComparedClip, CompareRequest, Comparison, KeptStep, SampleRequest
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.kept_steps import Choice, advised_step, choose, listed
from woodshed_schemas.settings import Settings, SongSettings
from woodshed_schemas.userfiles.labels.text import plain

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


@dataclass(frozen=True)
class _Column:
    """What plays, in every row."""

    step: int
    strength: float
    adapter: Path | None

    @property
    def title(self) -> str:
        return f"Step {self.step}, strength {self.strength:g}" if self.step else "The base model"

    @property
    def stem(self) -> str:
        return f"step-{self.step}-strength-{self.strength}".removesuffix(".0") if self.step else "base"


@dataclass(frozen=True)
class _Made:
    clip: ComparedClip
    request: SampleRequest  # whose `out` is a scratch file


def compare(
    request: CompareRequest, steps: Sequence[KeptStep], shared: SampleRequest, watch: Watch, shelf: Shelf | None = None
) -> Comparison:
    """`out` appears whole or not at all."""
    run = RunFolder(request.run)
    settings = run.read_settings()
    prompts, remarks = _prompts(request, shared, settings, watch)
    own_lyrics = not {"lyrics", "lyrics_file"}.isdisjoint(request.model_extra or {})
    shared, of_labels = as_previewed(shared, run, settings, own_lyrics=own_lyrics)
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
        adapters = {kept.step: _adapter(run, kept, scratch, stack, watch) for kept in steps}
        strengths = sorted(set(request.strengths))
        columns = [_Column(step, strength, adapter) for step, adapter in adapters.items() for strength in strengths]
        base = _base(settings, shared, columns[0])
        if base:
            columns.insert(0, base)
        else:
            remarks.append("This run began from random weights, so there is no base model to show.")
        made = _render(shared, prompts, columns, scratch, songs=settings.medium == "songs", watch=watch, shelf=shelf)
        comparison = _publish(request.out, run, made, watch)
    advised = advised_step(run)
    if advised:
        remarks.append(f"The verdict says to keep step {advised}.")
    which = f"{'steps' if len(adapters) > 1 else 'step'} {listed(adapters)}"
    timestep = "" if comparison.loudness is None else f", each at {comparison.loudness:.1f} LUFS"
    what = counted(len(made), "clip" if settings.medium == "songs" else "picture")
    whole = [clip for clip in comparison.clips if clip.path]
    if len(whole) < len(made):
        what = f"only {len(whole)} of {what}"
    return comparison.model_copy(
        update={"message": "\n".join([f"Made {what} to compare {which}{timestep}.", *remarks])}
    )


def _prompts(
    request: CompareRequest, shared: SampleRequest, settings: Settings, watch: Watch
) -> tuple[list[str], list[str]]:
    """The prompts, and what to say of them. The base gets the trigger too, so that only the adapter differs."""
    if not isinstance(settings, SongSettings):
        if request.prompt:
            watch.warn("A picture model takes no prompt; for more rows, give " + setting("takes") + ".")
        return [""], []
    typed = [plain(prompt).strip() for prompt in request.prompt] or [previewed_prompt(RunFolder(request.run), settings)]
    prompts, added = triggered(shared, typed)
    if request.prompt:
        remarks = [f"Added the trigger {word!r} to each prompt that lacked it." for word in added]
    else:
        remarks = [f"No prompt was given, so it is {prompts[0]!r}, from training."]
    return list(dict.fromkeys(prompts)), remarks


def _adapter(run: RunFolder, kept: KeptStep, scratch: Path, stack: ExitStack, watch: Watch) -> Path:
    """A copy, since a run that is going may replace or remove any of its folders before their turn comes."""
    if kept.kind == "checkpoint":
        return stack.enter_context(adapter_of(Choice(run, kept.path, kept.step), watch, "steps_kept"))
    try:
        return shutil.copytree(kept.path, scratch / "steps" / run.path.name / kept.path.relative_to(run.path))
    except OSError as error:
        cause = error.strerror or "some of its files were refused"
        raise WoodshedError(f"{kept.path} can't be copied to {scratch} ({cause}); make room and try again.") from None


def _base(settings: Settings, shared: SampleRequest, trained: _Column) -> _Column | None:
    """A picture run may have another canvas than its base. At strength 0 it is the base on that canvas."""
    if settings.medium == "songs":
        return _Column(0, 0, None)
    return None if shared.model in settings.short_names else replace(trained, step=0, strength=0)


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
    for number, (prompt, seed) in enumerate(rows, 1):
        for column in columns:
            clip = ComparedClip(
                prompt=prompt, seed=seed, step=column.step, strength=column.strength, title=column.title
            )
            own = {"prompt": prompt, "seed": seed, "takes": 1, "step": column.step or None, "strength": column.strength}
            out = scratch / f"{number}-{column.stem}{'.flac' if songs else '.png'}"  # FLAC, for its 24 bits
            request = shared.model_copy(update={**own, "adapter": column.adapter, "out": out})
            try:
                batch.sample(request, column.title)
            except WoodshedError as error:  # one step or strength that breaks down must not cost all the others
                if not column.step or (isinstance(error, SettingsError) and error.argument != "adapter"):
                    raise
                clip.error = str(error)
                watch.warn(f"{column.title} could not be made. {error}")
            made.append(_Made(clip, request))
    return made


def _publish(out: Path, run: RunFolder, made: list[_Made], watch: Watch) -> Comparison:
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
            write_page(folder, run, comparison)
    except OSError as error:
        raise WoodshedError(f"{out} can't be written {why_unwritten(error)}") from None
    return comparison
