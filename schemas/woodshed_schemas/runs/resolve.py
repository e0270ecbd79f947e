"""From what a person gave to checked settings, refusing what can be refused without loading a model."""

import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import SettingsError
from ..files import check_unused
from ..messages import setting
from ..models.few_step import few_step_model
from ..models.names import HUB_ID
from ..models.planner import codes_model_beside, planner_name
from ..protocol.requests import LabelRequest, SampleRequest
from ..settings import FAMILIES, PlannerSettings, Settings, SongSettings, validated
from ..settings.changes import Change, change_of
from ..settings.common import LENGTHS, Checked, Location, Model
from ..settings.paths import path_settings
from ..userfiles.folders import media_in
from ..userfiles.formats import PLAYLISTS, SUFFIXES
from ..userfiles.labels.values import parse_label
from .any_adapter import Found, find_adapter
from .folder import OR_RESUME, RunFolder, stored_values
from .kept_steps import choose, run_around
from .local_model import model_in_file, model_in_folder
from .migrations import former_defaults
from .packed import is_pack, read_manifest
from .places import found_elsewhere, refuse_missing
from .planned_sample import trained_codes_model, with_planner
from .reworking import check_rework
from .starting_shape import LAYER_SETTINGS, SHAPE_SETTINGS, starting_shape
from .takes import takes_of

# Lists a hub repository's files. It is passed in so that this package needs only Pydantic.
HubFiles = Callable[[str], Collection[str]]

# By its look alone, since asking the disk would tell an assistant what lies outside its folders.
_FILE_NAME = re.compile(r".+\.(txt|lrc|srt|vtt|md|rtf|docx?)|(~|\.\.?|[a-z]:)?[/\\]\S.*", re.IGNORECASE)
_RESERVED = re.compile(r"(con|prn|aux|nul|com[1-9]|lpt[1-9])(\..*)?", re.IGNORECASE)


class _Sources(Checked):
    data: Location | None = None
    model: Model | None = None
    out: Location | None = None
    resume_from: Location | None = None
    init_adapter: Location | None = None
    codes_model: Model | None = None


class _Played(Checked):
    model: Model | None = None
    adapter: Location | None = None
    planner_adapter: Location | None = None
    codes_model: Model | None = None


def detect_family(model: str, hub_files: HubFiles) -> tuple[str, str]:
    """The model's family, and its name as a run stores it: a path is made absolute."""
    path = Path(os.path.abspath(os.path.expanduser(model)))
    for family, kind in FAMILIES.items():
        if model in kind.short_names:
            return family, model
    if os.path.isdir(path) or os.path.isfile(path):
        family, path = model_in_folder(path) if os.path.isdir(path) else model_in_file(path)
        return family, str(path)
    if path.suffix.lower() == ".safetensors":
        raise SettingsError(f"The model file {path} does not exist; check the path.", "model")
    names = ", ".join(name for kind in FAMILIES.values() for name in kind.short_names)
    unknown = f"The model {model} is not a folder, a hub id that can be read, or a short name ({names})."
    if not HUB_ID.fullmatch(model) or os.path.isdir(path.parent):
        raise SettingsError(unknown, "model")
    for family, kind in FAMILIES.items():
        if re.search(kind.hub_hint, model, re.IGNORECASE):
            return family, model
    try:
        files = hub_files(model)
    except SettingsError as error:
        raise SettingsError(f"{unknown} {error}", "model") from error
    for family, kind in FAMILIES.items():
        if kind.lists_model(files):
            return family, model
    raise SettingsError(f"{model} holds no ACE-Step, Stable Audio 3 or DDPM model; name one that does.", "model")


def codes_model_name(model: str, hub_files: HubFiles) -> str:
    """As a run stores it. Only an ACE-Step variant has the audio tokenizer that a planner's codes come from."""
    try:
        family, name = detect_family(model, hub_files)
    except SettingsError as error:
        raise SettingsError(str(error), "codes_model") from error
    if family != "acestep":
        remedy = "give an ACE-Step variant, such as acestep"
        raise SettingsError(f"{model} can't turn songs into codes; {remedy}.", "codes_model")
    return name


def model_for(adapter: Found, model: str | None, hub_files: HubFiles) -> str | None:
    """The name of a model that was given with an adapter, which must be of that adapter's family."""
    if model is None:
        return None
    family, name = detect_family(model, hub_files)
    if family != adapter.family:
        problem = f"{adapter.path} is for {FAMILIES[adapter.family].family_title}, which {model} is not"
        raise SettingsError(f"{problem}; name the model that it was trained on.", "model")
    return name


def _media_in(data: Path) -> list[str]:
    if not os.path.exists(data):
        raise SettingsError(f"The data folder {data} does not exist; check the path.", "data")
    if data.is_file():
        if data.suffix.lower() in (".json", *PLAYLISTS):  # the official dataset JSON
            return ["songs"]
        raise SettingsError(f"{data} is a file; give the folder that holds it, or an m3u playlist.", "data")
    if is_pack(data):
        items = read_manifest(data).inspection.items
        return sorted({"pictures" if item.kind == "picture" else "songs" for item in items})
    return media_in(data)


def _carried_on(family: str, *folders: Path | None) -> dict[str, Any]:
    """The stored settings of the run that a job carries on: the first of `folders` to be a run or a checkpoint."""
    for file in (folder / name for folder in folders if folder for name in ("settings.json", "state.json")):
        with suppress(OSError, ValueError, KeyError, TypeError):  # whoever opens the run says what is wrong with it
            stored = stored_values(json.loads(file.read_bytes()), file)
            return stored if stored["family"] == family else {}
    return {}


def _starting_shape(start: Path, family: str, given: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """A run that has begun keeps the shape that it has, and needs the file no more."""
    fields = FAMILIES[family].model_fields
    if given.keys() >= fields.keys() & {"adapter", "rank", *LAYER_SETTINGS}:
        return {}
    if stored.get("init_adapter") == str(start):
        shape = {name: stored[name] for name in SHAPE_SETTINGS if name in stored}
    else:
        shape = starting_shape(start, family)
    patterns = ("include", "exclude") if given.keys() & {"targets", "include"} else ()
    return {name: value for name, value in shape.items() if name not in patterns and name in fields}


def resolve_settings(values: Mapping[str, Any], hub_files: HubFiles) -> Settings:
    """Check a job's settings, its data folder and its model. A value of None means the default."""
    given = {name: value for name, value in values.items() if value is not None}
    sources = validated(_Sources, {name: given.get(name) for name in _Sources.model_fields})
    if sources.data is None:
        raise SettingsError("Name the folder of songs or pictures to train on.", "data")
    media = _media_in(sources.data)
    family, model = detect_family(sources.model or ("ddpm" if media[:1] == ["pictures"] else "acestep"), hub_files)
    if given.get("family", family) != family:
        raise SettingsError(f"{model} is of the {family} family, not {given['family']}; leave family out.", "family")
    if sources.codes_model:
        given["codes_model"] = codes_model_name(sources.codes_model, hub_files)
    stored = _carried_on(family, sources.out, sources.resume_from)
    inherited = former_defaults(stored) if stored else {}
    if sources.init_adapter and family in ("acestep", "acestep_planner"):  # Stable Audio's settings see to their own
        inherited = inherited | _starting_shape(sources.init_adapter, family, given, stored)
    settings = validated(FAMILIES[family], {**inherited, **given, "family": family, "model": model})
    if settings.medium not in media:
        what = "audio" if settings.medium == "songs" else "pictures"
        kinds = ", ".join(suffix[1:] for suffix in SUFFIXES[settings.medium])
        raise SettingsError(f"{sources.data} holds no {what} ({kinds} and others); choose a folder that does.", "data")
    labels = getattr(settings, "labels", None)
    if labels and not os.path.exists(labels) and not is_pack(settings.data):
        raise SettingsError(f"The labels folder {labels} does not exist; check the path.", "labels")
    planner = getattr(settings, "preview_planner", None)
    if planner and settings.preview_every != 0:
        return settings.model_copy(update={"preview_planner": planner_name(planner, "preview_planner")})
    return settings


def _played_model(sources: _Played, hub_files: HubFiles) -> tuple[str, str]:
    """An adapter's run, or else its file, says which model it needs, which spares downloading the wrong one."""
    run = run_around(sources.adapter) if sources.adapter else None
    if run is None:
        model = sources.model or trained_codes_model(sources.planner_adapter)
        if not model and sources.adapter and os.path.exists(sources.adapter):
            model = find_adapter(sources.adapter, None, "adapter").model
        return detect_family(model or "acestep", hub_files)
    trained = run.read_settings()
    if trained.medium == "pictures" and sources.model in (None, trained.model):
        return trained.family, trained.model  # such a run holds every weight, so it plays even if its base is gone
    return detect_family(sources.model or trained.model, hub_files)


def _typed_labels(given: Mapping[str, Any]) -> dict[str, Any]:
    """As training reads them, so that `Am` asks for what the model knows as `A minor`."""
    labels = {}
    for name in ("bpm", "keyscale", "timesignature", "language"):
        if isinstance(given.get(name), str):
            try:
                labels[name] = parse_label(name, given[name])
            except ValueError as error:
                raise SettingsError(
                    "The " + setting(name) + f" {given[name][:40]!r} can't be read; {error}.", name
                ) from None
    lyrics = given.get("lyrics")
    if isinstance(lyrics, str) and _FILE_NAME.fullmatch(lyrics.strip()):
        problem = f"The lyrics {lyrics[:200]!r} are a file's name, which would be sung"
        raise SettingsError(f"{problem}; give it with " + setting("lyrics_file") + ".", "lyrics")
    return labels


def resolve_sample(values: Mapping[str, Any], hub_files: HubFiles) -> SampleRequest:
    given = {name: value for name, value in values.items() if value is not None}
    sources = validated(_Played, {name: given.get(name) for name in _Played.model_fields})
    if sources.model and not sources.adapter and not any(sources.model in k.short_names for k in FAMILIES.values()):
        folder = Path(os.path.abspath(os.path.expanduser(sources.model)))
        if run_around(folder) == RunFolder(folder):  # a run that is given as the model means its step too
            sources = sources.model_copy(update={"model": None, "adapter": folder})
    family, model = _played_model(sources, hub_files)
    given |= _typed_labels(given)
    if sources.codes_model:
        given["codes_model"] = codes_model_name(sources.codes_model, hub_files)
    elif FAMILIES[family] is PlannerSettings:
        given["codes_model"] = trained_codes_model(sources.adapter)
    request = validated(SampleRequest, {**given, "family": family, "model": model, "adapter": sources.adapter})
    for name in path_settings(SampleRequest):
        if name != "out" and (path := getattr(request, name)) and not os.path.exists(path):
            raise SettingsError(f"The {name.replace('_', ' ')} {path} does not exist; check the path.", name)
    for name, (path, step) in request.adapters.items():
        if FAMILIES[family].medium == "songs":
            find_adapter(path, step, name)
        else:
            choose(path, step, name)
    if request.step and not request.adapters:
        raise SettingsError(
            setting("step") + " chooses among a run's adapters; name the run with " + setting("adapter") + ".", "step"
        )
    if request.lyrics is not None and request.lyrics_file:
        raise SettingsError(
            "Give " + setting("lyrics") + " or " + setting("lyrics_file") + ", not both.", "lyrics_file"
        )
    if request.noise and request.takes > 1:
        raise SettingsError("Takes differ by their seeds, and noise replaces the seed; give one or the other.", "takes")
    check_rework(request)
    for take in takes_of(request):
        check_unused(take.out)
    return with_planner(_on_few_step_model(request) if request.fast else request)


def _on_few_step_model(request: SampleRequest) -> SampleRequest:
    """A planner makes no sound, so there it is the variant that renders its plan."""
    name = "model"
    family = request.family
    model = request.model
    if FAMILIES[family] is PlannerSettings:
        name = "codes_model"
        family = "acestep"
        model = request.codes_model or codes_model_beside(Path(model))
    published = FAMILIES[family].short_names.get(model) or model
    found = few_step_model(family, published)
    return request.model_copy(update={name: model if found == published else found})


def resolve_label(values: Mapping[str, Any], hub_files: HubFiles) -> tuple[LabelRequest, SongSettings]:
    given = {name: value for name, value in values.items() if value is not None}
    request = validated(LabelRequest, {name: given.pop(name) for name in LabelRequest.model_fields if name in given})
    settings = resolve_settings(given | {"labels": None}, hub_files)  # `out` takes its place
    if not isinstance(settings, SongSettings):
        raise SettingsError("Pictures are trained without labels; give a folder of songs and a music model.", "data")
    if os.path.lexists(request.out) and not request.out.is_dir():
        raise SettingsError(f"{request.out} is a file; name a folder for the labels.", "out")
    if request.out.suffix.lower() in (".csv", ".xlsx"):
        raise SettingsError(f"Name a folder instead of {request.out.name}; labels.csv is written into it.", "out")
    out = Path(os.path.realpath(request.out))
    data = Path(os.path.realpath(settings.data))
    if out.is_relative_to(data) or data.is_relative_to(out):
        remedy = "name a folder that neither holds it nor lies in it"
        raise SettingsError(f"Woodshed writes nothing among your files in {settings.data}; {remedy}.", "out")
    if request.caption_model:
        request = request.model_copy(update={"caption_model": planner_name(request.caption_model, "caption_model")})
    if request.codes_model:
        request = request.model_copy(update={"codes_model": codes_model_name(request.codes_model, hub_files)})
    return request, settings


def check_inside(run: Path, root: Path | None, argument: str) -> None:
    if root and Path(os.path.realpath(root)) not in Path(os.path.realpath(run)).parents:
        raise SettingsError(f"{run} lies outside the output root {root}; choose a folder inside it.", argument)


def is_reserved(name: str) -> bool:
    """Whether some system can't give a file this name, or takes it for more than a name."""
    return bool(_RESERVED.fullmatch(name) or re.search(r'[<>:"|?*\\\x00-\x1f]|[. ]$', name))


def check_output(out: Path | None, root: Path | None = None) -> Path:
    """Refuse an output folder that exists, that some system can't name, or that lies outside `root`."""
    if out is None:
        raise SettingsError("Name the folder for the run with " + setting("out") + ".", "out")
    check_inside(out, root, "out")
    check_unused(out, OR_RESUME)
    for part in (path.name for path in (out, *out.parents) if not os.path.exists(path)):
        if is_reserved(part):
            raise SettingsError(f"The name {part!r} is reserved or invalid on Windows; choose another.", "out")
    return out


def _making_a_new_run(before: Settings, after: Settings) -> list[str]:
    """The settings that differ, other than those that may change in place."""
    changed = [name for name, value in after if value != getattr(before, name, value)]
    return [name for name in changed if change_of(type(after), name) is not Change.IN_PLACE]


def refuse_fixed(kind: type[Settings], changed: Iterable[str]) -> None:
    for name in changed:
        if change_of(kind, name) is Change.FIXED:
            raise SettingsError(
                "A run's " + setting(name) + " can't change once it has begun; train a new run instead.", name
            )


def begun(asked: Settings) -> RunFolder | None:
    """For `--resume auto`: the run that these same settings began earlier, if there is one."""
    if asked.out is None:
        return None
    with suppress(OSError):
        asked.out.rmdir()  # only if it is empty, as a scheduler's script may have made it
    if not asked.out.exists():
        return None
    stored = RunFolder(asked.out).read_settings()
    differing = _making_a_new_run(stored, asked)
    if asked.data != stored.data and os.path.exists(stored.data):  # not moved, so likely another job's by mistake
        differing.append("data")
    if differing:
        named = ", ".join(f"{name} {getattr(stored, name)} (now {getattr(asked, name)})" for name in differing)
        remedy = "give the same settings, or another output folder"
        raise SettingsError(f"{asked.out} was started with {named}; {remedy}.", differing[0])
    return RunFolder(asked.out)


def continuation(run: RunFolder, changes: Mapping[str, Any], hub_files: HubFiles) -> Settings:
    """The settings that carry `run` on: its own in place, or with `out` among the changes, a new run's."""
    before = run.read_settings()
    values = before.model_dump()
    given = {name: value for name, value in changes.items() if value is not None}
    if given.keys() & set(LENGTHS):
        values |= dict.fromkeys(LENGTHS)
    if run.is_tidied and "init_adapter" not in given:
        start = setting("init_adapter" if isinstance(before, SongSettings) else "model")
        problem = f"{run.path} was tidied, so it has no checkpoint to go on from"
        raise SettingsError(f"{problem}; train a new run that starts from its result, with " + start + ".", "run")
    refuse_missing(run, before, given)
    after = resolve_settings(values | given, hub_files)
    changed = _making_a_new_run(before, after)
    refuse_fixed(type(after), changed)
    if after.out == before.out:
        changed = [name for name in changed if name not in found_elsewhere(before, after)]
        if changed:
            raise SettingsError(
                "Changing "
                + setting(changed[0])
                + f" makes a new run, so that {run.path} stays as it is; give it a folder with "
                + setting("out")
                + ".",
                "out",
            )
        return after
    if not run.has_saved():  # so the new run begins where that one would have
        return after
    if "init_adapter" in changed and _starts_within(after, run):
        return after.model_copy(update={"resume_from": None, "completed_epochs": None, "accept_changed_data": False})
    if given.get("accept_changed_data") and not given.keys() & set(LENGTHS):
        after = _extended(after, run)
    # Changed data was accepted for one continuation, not for those that follow it.
    accepted = after.accept_changed_data and "accept_changed_data" in given
    return after.model_copy(update={"resume_from": run.path, "completed_epochs": None, "accept_changed_data": accepted})


def _starts_within(settings: Settings, run: RunFolder) -> bool:
    """Whether it asks for one of the run's own steps, whose weights the last checkpoint would replace."""
    start = settings.init_adapter if isinstance(settings, SongSettings) else None
    return start is not None and start.is_relative_to(run.path)


def _extended(settings: Settings, run: RunFolder) -> Settings:
    """A finished run has no steps left for the songs that join it, so it gets half as many again."""
    report = run.read_report()
    has_only_hours = settings.hours and not (settings.steps or settings.epochs)  # which it is given again
    if not (report and report.state == "done" and report.step) or has_only_hours:
        return settings
    return settings.model_copy(update={"steps": math.ceil(1.5 * report.step), "epochs": None})
