"""Saying which flags would leave out the stems and single sides that are trained on."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from woodshed_schemas.messages import NAMED, listed, setting
from woodshed_schemas.protocol.items import ODDITIES, Item, Oddity, Suggestion
from woodshed_schemas.userfiles.walking import literal

from .skips import composed


def suggest(items: Sequence[Item]) -> list[Suggestion]:
    present = {item.looks_like for item in items}
    return [_suggestion(oddity, items) for oddity in ODDITIES if oddity in present]


def _suggestion(oddity: Oddity, items: Sequence[Item]) -> Suggestion:
    names = [item.name for item in items if item.looks_like == oddity]
    skip = _patterns(names, [item.name for item in items if item.looks_like is None])
    flags = setting("skip", skip[:NAMED])
    share = "some of what looks" if len(skip) > NAMED else "what looks"
    message = flags + f" would leave out {share} like {ODDITIES[oddity]}: {listed(names)}."
    return Suggestion(looks_like=oddity, names=names, skip=skip, message=message)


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
