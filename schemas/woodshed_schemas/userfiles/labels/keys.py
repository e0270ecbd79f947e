"""Keys as musicians and DJ programs write them, spelled as the models know them: `F# minor`."""

import re

# Around the circle of fifths from C major and A minor, in their usual spellings.
_FIFTHS = {
    "major": ("C", "G", "D", "A", "E", "B", "F#", "Db", "Ab", "Eb", "Bb", "F"),
    "minor": ("A", "E", "B", "F#", "C#", "G#", "Eb", "Bb", "F", "C", "G", "D"),
}
_FLATS = {"C#": "Db", "D#": "Eb", "G#": "Ab", "A#": "Bb"}
_MODES = {
    **dict.fromkeys(("", "maj", "major", "ionian", "dur"), "major"),
    **dict.fromkeys(("m", "min", "minor", "aeolian", "moll"), "minor"),
    **{mode: mode for mode in ("dorian", "phrygian", "lydian", "mixolydian", "locrian")},
}
_GERMAN = {"h": "b", "b": "bb", "es": "eb", "as": "ab"}


def parse_key(text: str) -> str:
    words = re.sub(r"(?<=.)[\s_.-](?=.)", "", text.casefold())
    for spelled, sign in (("♯", "#"), ("sharp", "#"), ("♭", "b"), ("flat", "b")):
        words = words.replace(spelled, sign)
    wheel = re.fullmatch(r"0?([1-9]|1[0-2])([abdm])", words)
    if wheel:  # Camelot's C major is 8B, Open Key's 1d
        mode = "major" if wheel[2] in "bd" else "minor"
        return f"{_FIFTHS[mode][(int(wheel[1]) - (8 if wheel[2] in 'ab' else 1)) % 12]} {mode}"
    german = re.fullmatch(r"(\w+)(dur|moll)", words)
    if german:
        words = _GERMAN.get(german[1], re.sub("es$", "b", re.sub("is$", "#", german[1]))) + german[2]
    match = re.fullmatch(r"([a-g][#b]?)(.*)", words)
    if not match or match[2] not in _MODES:
        raise ValueError("write a note and major or minor, such as F# minor")
    if match[2] == "m" and text.endswith("M"):
        raise ValueError("a capital M may mean major or minor; write the word")
    return f"{match[1].capitalize()} {_MODES[match[2]]}"


def with_mode(key: str, mode: str) -> str:
    """A bare note with the mode that another field gives, where 1 is major and 0 minor. Any other key stays."""
    if not re.fullmatch(r"[a-h](?:[#b♯♭]|[ -]?(?:sharp|flat))?", key.strip(), re.IGNORECASE):
        return key
    numbered = {"1": "major", "0": "minor"}
    return f"{key.strip()} {numbered.get(mode.removesuffix('.0'), mode)}"


def usual_spelling(key: str) -> str:
    """A# major as Bb major: for estimates, since what the user wrote keeps its spelling."""
    note, mode = key.split()
    return key if note in _FIFTHS[mode] else f"{_FLATS.get(note, note)} {mode}"
