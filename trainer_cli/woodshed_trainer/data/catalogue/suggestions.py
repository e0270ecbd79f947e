"""Saying what does not look like a song beside the rest, and which flag would leave it out."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from woodshed_schemas.items import ODDITIES, Item, Oddity, Suggestion
from woodshed_schemas.text.printing import NAMED, listed, shell_line

from .lengths import usual_seconds
from .roles import File
from .skips import composed, literal

_ROUND_SECONDS = (0.5, 1, 2, 5, 10, 15)


def suggest(files: Sequence[File]) -> list[Suggestion]:
    """Sets each item's `looks_like`. Where all are stems, or all are drum hits, they are what is to be learned."""
    wholes = [file for file in files if file.role is None]
    if not wholes:
        return []
    least = _least_seconds([file.seconds for file in wholes])
    for file in files:
        if file.item.use is None:  # or its owner has decided
            file.item.looks_like = file.role or ("one-shot" if file.seconds < least else None)
    items = [file.item for file in files]
    return [_suggestion(oddity, items, least) for oddity in ODDITIES if any(i.looks_like == oddity for i in items)]


def _least_seconds(lengths: Sequence[float]) -> float:
    """A round figure well below the usual length, or 0 if most of the audio is shorter than that."""
    quarter = max(usual_seconds(lengths), min(max(lengths), 2)) / 4
    least = max((seconds for seconds in _ROUND_SECONDS if seconds <= quarter), default=0)
    return least if sum(seconds for seconds in lengths if seconds < least) < sum(lengths) / 2 else 0


def _suggestion(oddity: Oddity, items: Sequence[Item], least: float) -> Suggestion:
    names = [item.name for item in items if item.looks_like == oddity]
    wanted = [item for item in items if item.looks_like is None]
    suggestion = Suggestion(looks_like=oddity, names=names, message="")
    if oddity == "one-shot" and all((item.seconds or 0) >= least for item in wanted):
        suggestion.min_seconds = least
        flags = f"--min-seconds {least:g}"
    else:
        suggestion.skip = _patterns(names, [item.name for item in wanted])
        flags = " ".join(shell_line(["--skip", pattern]) for pattern in suggestion.skip[:NAMED])
    share = "some of what looks" if len(suggestion.skip) > NAMED else "what looks"
    suggestion.message = f"{flags} would leave out {share} like {ODDITIES[oddity]}: {listed(names)}."
    return suggestion


def _patterns(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """For each name, the widest pattern that leaves out nothing that is wanted."""
    too_wide = {pattern for name in wanted for pattern in _matching(name)}
    return list(dict.fromkeys(next(one for one in _matching(name) if one not in too_wide) for name in names))


def _matching(name: str) -> Iterator[str]:
    """Patterns that match it, from the widest to the one that matches nothing else."""
    path = PurePosixPath(composed(name).lstrip("/"))
    for folder in reversed(path.parents[:-1]):
        if folder.name[0].isalnum():  # another start could read as a flag, a comment or an exception
            yield f"{literal(folder.name)}/"
        yield f"/{literal(str(folder))}/"
    # Each ending of the name, so that a wanted file forbids every such pattern that would match it.
    for separator in reversed(list(re.finditer(r"[ ._-]", path.stem))):
        yield f"*{literal(path.name[separator.start() :])}"
    yield f"/{literal(str(path))}"
