"""Telling when a text that is taken for lyrics is something else that musicians keep beside a song."""

import re

_CHORD = r"[A-H][#b♯♭]?(?:maj|min|dim|aug|sus|add|[mM+°ø]|[#b]?\d{1,2}|\([#b\d]+\)){0,5}(?:/[A-H][#b♯♭]?)?"
_CHORD_WORD = re.compile(_CHORD)
_BRACKETED_CHORD = re.compile(rf"\[{_CHORD}\] ?\w")  # ChordPro, where a word follows; alone, [A] is a section
_NOT_A_WORD = re.compile(r"^[\w -]{1,20}:|\[[^\[\]]*\]|\(?\b(?:x\d+|\d+x|N\.C)\b\)?|[|%,.:*–-]|(?<!\S)/")
_TABLATURE = re.compile(r"[A-Ga-g]?[|:].*-{3}")
_STUDIO_TALK = re.compile(
    r"\d ?(?:db|k?hz|lufs|ms|bpm)\b|\b\d{1,2}:\d\d\b|\b(?:eq|reverb|compress(?:or|ion)|limiter|sidechain|de-?ess\w*"
    r"|automat(?:e|ion)|pann(?:ed|ing)|(?:high|low|hi|lo)[ -]?(?:pass|cut|end|mids?)|re-?record|re-?amp|overdubs?"
    r"|quanti[sz]e|plug-?ins?|faders?|mix(?:down| notes?| v?\d)|mastering|stems|vox|bvs?|snare|hi-?hats?|muddy|todo"
    r"|(?:vocals?|bass|kick|guitars?|drums) (?:is |are )?(?:up|down|too|louder|quieter))\b",
    re.IGNORECASE,
)


def what_else(lyrics: str) -> str | None:
    """What they look like, if not like words to sing: "chords" or "mix notes"."""
    lines = [line for line in map(str.strip, lyrics.split("\n")) if line and not re.fullmatch(r"\[[^\[\]]*\]", line)]
    chord_lines = sum(map(_holds_chords, lines))
    if chord_lines and 4 * chord_lines >= len(lines):
        return "chords"
    terms = [len(_STUDIO_TALK.findall(line)) for line in lines]
    if sum(terms) >= 2 and 3 * sum(map(bool, terms)) >= len(lines):
        return "mix notes"
    return None


def _holds_chords(line: str) -> bool:
    words = _NOT_A_WORD.sub(" ", line).split()
    only_chords = bool(words) and all(_CHORD_WORD.fullmatch(word) for word in words)
    return only_chords or bool(_BRACKETED_CHORD.search(line) or _TABLATURE.match(line))
