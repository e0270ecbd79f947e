"""A musician's folder, as the items to train on."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import RootModel

from woodshed_schemas.messages import listed, setting
from woodshed_schemas.protocol.items import ODDITIES, Inspection, Item, Suggestion
from woodshed_schemas.settings.songs import SongSettings
from woodshed_schemas.userfiles.labels.text import tidy
from woodshed_schemas.userfiles.labels.values import Labels, read_labels
from woodshed_schemas.userfiles.walking import hidden_among

from ...runtime.watch import Watch
from ..catalogue.oddities import LEFT_OUT, mark_oddities
from ..catalogue.roles import File, with_roles
from ..catalogue.stems import inherit_labels
from ..catalogue.suggestions import suggest
from ..catalogue.versions import join_versions
from ..labels.files import TextRules
from ..labels.label_folder import read_label_folder
from ..labels.prompts import PromptRules, write_prompts
from ..labels.sources import LabelSources, Rank
from ..labels.trigger import inherited_trigger
from ..lyrics.reading import within
from . import duplicates, latents
from .analysis import EXCERPT_RATE, Song, read_excerpt
from .decoders import Unusable
from .facts import FactCache
from .findings import Findings
from .folder import find_songs
from .recording_labels import recording_labels


@dataclass(frozen=True)
class _Found:
    item: Item
    labels: Labels
    timbre: str = ""  # of a recording
    origin: str = ""  # of latents


class _Correlation(RootModel[float]):
    """Of two recordings."""


def scan_songs(settings: SongSettings, watch: Watch, kept: Collection[str] = ()) -> Inspection:
    """Returns even if nothing is usable. Refuses only a DATA that is beyond the limits or no dataset at all.

    `kept` names the songs of a run under way, which are read even where a new run would leave them out.
    """
    findings = Findings(settings.data.parent if settings.data.is_file() else settings.data, watch.check)
    text_rules = TextRules(settings.plain_text, settings.tagged_labels, needs_tables=not kept)
    label_sources = LabelSources(findings)
    fact_cache = FactCache(settings.cache, watch.check)
    paths = find_songs(settings, text_rules, label_sources, findings)
    paths = sorted([*paths, *hidden_among(kept, findings.root, paths)], key=findings.name)
    if settings.labels:
        known = [*paths, *findings.skipped, *findings.unlisted]
        read_label_folder(settings.labels, known, text_rules, label_sources, findings)
    paths = [path for path in paths if not _is_unwanted(path, kept, label_sources, findings)]
    found = []
    for done, path in enumerate(paths):
        watch.phase("scan", done, len(paths), findings.name(path))
        watch.check()
        try:
            if path.suffix.lower() in latents.FORMATS:
                found.append(_tensor(path, settings.latents_of or settings.family, label_sources, fact_cache, findings))
            else:
                found.append(_recording(path, settings, label_sources, fact_cache, findings))
        except Unusable as error:
            findings.skip(path, error.reason)
        except OSError as error:
            findings.skip(path, f"it can't be read ({error.strerror}); check it and its permissions")
    found = [one for one in found if not _is_too_short(one.item, settings.min_seconds, findings)]
    files = with_roles([one.item for one in found if one.item.kind == "audio"], findings.root)
    mark_oddities(files)
    files = [file for file in files if file.item.name in kept or not _is_no_song(file.item, findings)]
    found = [one for one in found if Path(one.item.path) not in findings.skipped]
    _group(found, fact_cache, findings, as_one=settings.group_versions)
    suggestions = _review(files, settings, fact_cache, findings)
    trigger = tidy(settings.trigger) if settings.trigger else None
    rules = PromptRules(
        trigger, settings.tag_position, settings.genre_ratio, settings.plain_text, inherited_trigger(settings)
    )
    write_prompts([(one.item, one.labels) for one in found], rules, findings)
    for one in found:
        one.item.problems = findings.problems(one.item)
    watch.phase("scan", len(paths), len(paths))
    return Inspection(
        items=[one.item for one in found],
        skipped=sorted(findings.skipped.values(), key=lambda skipped: skipped.name),
        warnings=findings.warnings,
        suggestions=suggestions,
        plain_text=settings.plain_text,
        label_files=findings.label_files,
    )


def _recording(
    path: Path, settings: SongSettings, label_sources: LabelSources, fact_cache: FactCache, findings: Findings
) -> _Found:
    song = Song(path, fact_cache, findings.check)
    name = findings.name(path)
    if song.facts.damage:
        findings.warn(f"{name}: {song.facts.damage}; that part is used, so copy it again to use it all.", name)
    labels, sources = recording_labels(path, song, settings, label_sources, findings)
    item = _item(path, labels, sources, findings, digest=song.digest, seconds=song.facts.seconds)
    return _Found(item, labels, timbre=song.facts.timbre)


def _tensor(
    path: Path, wanted_family: str, label_sources: LabelSources, fact_cache: FactCache, findings: Findings
) -> _Found:
    family = latents.FORMATS[path.suffix.lower()].family
    if family != wanted_family:
        short_name = family.replace("_", "-")
        raise Unusable(path, f"{path.suffix} latents are for {short_name} models; give one as the model, or use audio")
    encoded = latents.examine(path, fact_cache)
    name = findings.name(path)
    source = name if path.suffix.lower() == ".pt" else findings.name(path.with_suffix(".json"))
    label_sources.add(path, Rank.TENSOR, source, read_labels(encoded.fields.items(), findings.about(path)))
    labels, sources, _ = label_sources.merged(path)
    item = _item(path, labels, sources, findings, digest=encoded.digest, seconds=encoded.seconds, kind="latents")
    return _Found(item, labels, origin=encoded.origin)


def _item(path: Path, labels: Labels, sources: dict[str, str], findings: Findings, **facts: object) -> Item:
    name = findings.name(path)
    own = {label: value for label, value in labels.items() if label in Item.model_fields}
    fields = {"path": str(path), "name": name, "group": "", "sources": {label: sources[label] for label in own}}
    item = Item.model_validate(fields | own | facts)
    if item.lines:
        item.lines = within(item.lines, item.seconds or 0, findings.about(path))
    return item


def _is_unwanted(path: Path, kept: Collection[str], label_sources: LabelSources, findings: Findings) -> bool:
    use, source = label_sources.use(path) or ("", "")
    if use == "no" and findings.name(path) not in kept:
        findings.skip(path, f"its `use` is no ({source})", "use")
    return path in findings.skipped


def _is_too_short(item: Item, least: float, findings: Findings) -> bool:
    seconds = item.seconds or 0
    if seconds < least:
        findings.skip(
            Path(item.path),
            f"it lasts {seconds:.2f} s, under " + setting("min_seconds", int(least) if least.is_integer() else least),
            "min_seconds",
        )
    return seconds < least


def _is_no_song(item: Item, findings: Findings) -> bool:
    if item.looks_like not in LEFT_OUT:
        return False
    kind = ODDITIES[item.looks_like]
    findings.skip(Path(item.path), f"it is among what looks like {kind}; set its `use` to yes to train on it", "looks")
    findings.warn_of(f"These look like {kind}, and are left out: {{}}; a `use` of yes brings one back.", item.name)
    return True


def _review(files: list[File], settings: SongSettings, fact_cache: FactCache, findings: Findings) -> list[Suggestion]:
    """Say what does not look like a song, and join the versions of each song."""
    items = [file.item for file in files]
    suggestions = suggest(items)
    for suggestion in suggestions:
        findings.warn(suggestion.message)
        for name in suggestion.names:
            findings.add_problem(name, f"It is among what looks like {ODDITIES[suggestion.looks_like]}.")
    if settings.group_versions:
        recordings = len({item.group for item in items})
        join_versions(files, partial(_correlation, fact_cache, findings))
        inherit_labels(files)
        counts = Counter(item.version_of for item in items if item.version_of)
        if len({item.group for item in items}) < recordings:
            songs = listed([f"{name} ({count + 1} files)" for name, count in counts.most_common()])
            findings.warn(
                f"Each of these counts as one song with its versions, in the draws and the held-out split: {songs}; "
                + setting("group_versions", False)
                + " would count every file by itself."
            )
    held_out = {item.group for item in items if item.use == "held out"}
    for item in items:
        if item.use == "yes" and item.group in held_out:
            findings.warn_of(
                "Their `use` is yes, but they are held out with another version of their song: {}.", item.name
            )
    return suggestions


def _group(found: list[_Found], fact_cache: FactCache, findings: Findings, *, as_one: bool) -> None:
    group_of = duplicates.groups((one.item.digest for one in found), _links(found, fact_cache, findings))
    members = defaultdict(list)
    for one in found:
        one.item.group = group_of(one.item.digest)
        members[one.item.group].append(one.item.name)
    effect = "they count as one song"
    if not as_one or any(one.item.kind == "latents" for one in found):
        effect = "they stay on one side of the held-out split, but give it extra weight"
    for names in members.values():
        if len(names) > 1:
            findings.warn(f"These are duplicates of one recording: {listed(names)}; {effect}.", *names)


def _links(found: list[_Found], fact_cache: FactCache, findings: Findings) -> Iterator[tuple[str, str]]:
    """Pairs of digests that are one recording."""
    first_from: dict[str, str] = {}
    for one in found:
        if one.origin:
            yield first_from.setdefault(one.origin, one.item.digest), one.item.digest
    distinct = list({one.item.digest: one for one in found if one.timbre}.values())
    for index, others in duplicates.suspects([one.timbre for one in distinct]):
        for other in others:
            first, second = distinct[index].item, distinct[other].item
            if _correlation(fact_cache, findings, first, second) >= duplicates.SAME:
                yield first.digest, second.digest


def _correlation(fact_cache: FactCache, findings: Findings, one: Item, other: Item) -> float:
    first, second = sorted((one, other), key=lambda item: item.digest)

    def measure() -> _Correlation:
        excerpts = read_excerpt(Path(first.path)), read_excerpt(Path(second.path))
        return _Correlation(duplicates.correlation(*excerpts, EXCERPT_RATE))

    findings.check()
    return fact_cache.get_or_make(_Correlation, (first.digest, second.digest), measure).root
