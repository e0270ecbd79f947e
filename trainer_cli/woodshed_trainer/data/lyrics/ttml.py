"""TTML, the XML in which streaming services keep timed lyrics. Each `p` is a line."""

import math
import re
from xml.etree import ElementTree

from woodshed_schemas.userfiles.lyrics.rows import Cue

_ROOT = re.compile(r"\s*(?:<\?[^<>]*>\s*|<!--[^<>]*>\s*)*<(?:\w+:)?tt[\s>]")
_CLOCK = re.compile(r"(?:(?:(\d{1,3}):)?(\d{1,3}):)?(\d{1,12}(?:\.\d+)?)(h|m|s|ms|t)?")
_NOT_SUNG = ("x-translation", "x-roman")  # roles of a span


def is_ttml(text: str) -> bool:
    """One that declares a document type is not taken, since that could define entities of any size."""
    return bool(_ROOT.match(text))


def read_cues(text: str) -> list[Cue] | str:
    """Only the words, if a line has no time. Raises ValueError."""
    try:
        root = ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        raise ValueError(f"it is damaged TTML ({error}); save it again") from None
    for element in root.iter():
        element.tag = _local(element.tag)
        element.attrib = {_local(name): value for name, value in element.items()}
        if element.tag == "br":
            element.text = " "
        elif element.get("role") in _NOT_SUNG:
            element.text = ""
            del element[:]
    tick = 1 / max(1, _seconds(root.get("tickRate", "1"), 1))
    lines = root.findall("body//p")
    words = [" ".join("".join(line.itertext()).split()) for line in lines]
    times = [_times(line, tick) for line in lines]
    cues = [Cue(*time, row) for time, row in zip(times, words, strict=True) if time]
    return cues if len(cues) == len(lines) else "\n".join(words)


def _local(name: str) -> str:
    """Without its namespace, of which several are in use."""
    return name.rpartition("}")[2]


def _times(line: ElementTree.Element, tick: float) -> tuple[float, float] | None:
    """Its own, or else those of its spans."""
    timed = [line] if line.get("begin") else line.findall(".//*[@begin]")
    if not timed:
        return None
    start = _seconds(timed[0].attrib["begin"], tick)
    last = timed[-1].attrib
    if "end" in last:
        return start, _seconds(last["end"], tick)
    if "dur" in last:
        return start, round(_seconds(last["begin"], tick) + _seconds(last["dur"], tick), 3)
    return start, math.inf


def _seconds(time: str, tick: float) -> float:
    clock = _CLOCK.fullmatch(time.strip())
    if not clock:
        raise ValueError(f"its time {time[:20]!r} can't be read; write it like 1:02.500")
    hours, minutes, number, unit = clock.groups()
    length = {"h": 3600, "m": 60, "ms": 0.001, "t": tick}.get(unit, 1)
    return round(3600 * int(hours or 0) + 60 * int(minutes or 0) + length * float(number), 3)
