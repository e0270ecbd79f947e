"""The BPM and key that a file's name states, as in `loop_97_BPM_Ebm.wav`. A title's own words must not pass for one."""

import re
from contextlib import suppress

from woodshed_schemas.userfiles.labels.keys import parse_key
from woodshed_schemas.userfiles.labels.values import Labels

_TEMPOS = (40, 300)
_GAP = r"[\s_.,()\[\]=:–-]*"
_START = r"(?<![^\W_]|['’#])"
_END = r"(?![^\W_]|['’#♯♭])"
_NUMBER = r"([1-9]\d{1,2}(?:[.,]\d{1,2})?)"
_BPM = (
    re.compile(rf"(?<!\d){_NUMBER}[ _-]?bpm(?![a-z])", re.IGNORECASE),
    re.compile(rf"(?<![a-z])bpm{_GAP}{_NUMBER}(?!\d)", re.IGNORECASE),
)
_RANGE = re.compile(r"(?<!\d)(?:[6-9]\d|[12]\d\d)(?:-|–| to )\d{2,3}[ _]?bpm", re.IGNORECASE)
_SIGN = r"(?:[#♯♭b]|[ _-]?(?i:sharp|flat))"
_MODE = r"(?i:minor|major|min|maj|moll|dur)"
_KEY = re.compile(
    rf"{_START}(?:(?P<spelled>[A-Ga-g]{_SIGN}?[ _-]?{_MODE})"
    rf"|(?P<short>[A-G]{_SIGN}m|[a-g][#♯♭]m|[B-DFG]m)"
    rf"|(?P<wordlike>[AE]m|[a-g]b?m|[A-G]{_SIGN}|(?:0?[1-9]|1[0-2])[AB])"
    rf"|(?P<letter>[A-G])){_END}"
)
_BESIDE_TEMPO = re.compile(rf"(?:bpm|bpm{_GAP}\d+){_GAP}\0|\0{_GAP}(?:[\d.,]+[ _-]?bpm|bpm{_GAP}\d)", re.IGNORECASE)
_AFTER_KEY = re.compile(rf"{_START}key{_GAP}(?:of{_GAP})?\0", re.IGNORECASE)
_BEFORE_AM = re.compile(rf"{_START}(?:i|[1-9]|1[0-2])[ _]\0", re.IGNORECASE)
_SET_APART = re.compile(r"[(\[]\0[)\]]| - \0$|\d{2,3}_\0(?:_|$)|_\0_\d{2,3}(?:_|$)")
_PACK_TEMPO = re.compile(r"_([6-9]\d|1\d\d)_\0(?:_|$)|_\0_([6-9]\d|1\d\d)(?:_|$)")  # as in pad_128_Fm
_WORDLESS = r"(?:official )?inst(?:rumental|\.)?(?: (?:version|ver\.?|mix))?"
_INSTRUMENTAL = re.compile(rf"(?:[(\[（]{_WORDLESS}[)\]）]| [-–] {_WORDLESS}) *$", re.IGNORECASE)


def names_an_instrumental(stem: str) -> bool:
    """As `Mill (Instrumental)` does. The word elsewhere in a title means nothing."""
    return bool(_INSTRUMENTAL.search(stem))


def labels_in_name(stem: str) -> Labels:
    """A name that states two tempos or two keys gives neither of them."""
    keys = {}
    for match in _KEY.finditer(stem):
        around = f"{stem[: match.start()]}\0{stem[match.end() :]}"
        if _is_key(match, around):
            with suppress(ValueError):
                keys[parse_key(match[0])] = around
    tempos = _stated_tempos(stem)
    if "bpm" not in stem.lower():
        tempos = {float(found[1] or found[2]) for around in keys.values() if (found := _PACK_TEMPO.search(around))}
    return {label: next(iter(found)) for label, found in (("bpm", tempos), ("keyscale", keys)) if len(found) == 1}


def _stated_tempos(stem: str) -> set[float]:
    for pattern in () if _RANGE.search(stem) else _BPM:
        numbers = (float(number.replace(",", ".")) for number in pattern.findall(stem))
        tempos = {number for number in numbers if _TEMPOS[0] <= number <= _TEMPOS[1]}
        if tempos:
            return tempos
    return set()


def _is_key(match: re.Match[str], around: str) -> bool:
    """`around` is the name with a NUL in the match's place. The more it could be a word, the more must speak for it."""
    if match["short"] or _AFTER_KEY.search(around):
        return True
    if match["letter"] or (match[0].lower() == "am" and _BEFORE_AM.search(around)):  # "Take B", "Who I Am", "5 am"
        return False
    if _BESIDE_TEMPO.search(around):
        return True
    if match["spelled"]:  # but not "A Minor Incident"
        return not (re.fullmatch("(?i)a[ _-]m..or", match[0]) and re.search(r"\0[ _-][^\W\d_]", around))
    ends_a_loop = "bpm" in around.lower() and around.endswith("_\0")
    return not match[0][0].isdigit() and (ends_a_loop or bool(_SET_APART.search(around)))
