"""ai-toolkit's label file: `<CAPTION>…</CAPTION>`, and likewise for the other labels."""

import re

from woodshed_schemas.userfiles.labels.text import Warn

_TAG = re.compile(r"<(/?(?:caption|lyrics|bpm|keyscale|timesignature|duration|language))>", re.IGNORECASE)


def is_tagged(text: str) -> bool:
    """A tag's name in passing, as in a line of lyrics, is not enough."""
    return bool(_TAG.match(text)) or any(name.startswith("/") for name in _TAG.findall(text))


def tagged_fields(text: str, warn: Warn) -> list[tuple[str, str]]:
    """Each tag's name and text. The duration is left out, since it is measured from the sound."""
    leading, *pieces = _TAG.split(text)
    tags = [tag.upper() for tag in pieces[::2]]
    texts = pieces[1::2]
    fields = []
    outside = [leading]
    for tag, following, value in zip(tags, [*tags[1:], ""], texts, strict=True):
        if tag.startswith("/"):
            outside.append(value)
            continue
        if following != f"/{tag}":
            warn(f"its <{tag}> is not closed, and was read up to the next tag or the end; add </{tag}>")
        if tag != "DURATION":
            fields.append((tag, value.strip()))
    stray = " ".join(" ".join(outside).split())
    if stray:
        warn(f"{stray[:40]!r} is in no tag that is known, and is not used; move it into <CAPTION> or <LYRICS>")
    return fields
