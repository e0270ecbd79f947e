"""Naming the files that may say something of a song, but are of a kind that is not read."""

import re
from collections.abc import Iterable
from pathlib import Path

from woodshed_schemas.userfiles.formats import ENCODED_SUFFIXES, HEIC, LABEL_SUFFIXES, PLAYLISTS, read_suffixes

from ...storage.cache_folder import FACTS_SUFFIX
from ..labels.matching import Names
from ..songs.findings import Findings
from .projects import PROJECT_FILES

_TIMED = (".ass", ".ssa", ".sbv", ".smi", ".sami", ".sub", ".dfxp", ".qrc", ".krc", ".yrc", ".lrcx", ".elrc", ".ksc")
_WAVEFORMS = (".asd", ".reapeaks", ".pkf", ".sfk", ".ovw")  # which audio editors keep beside what they have opened
# These are read or named elsewhere, or can hold no label.
_NO_NEWS = {
    *LABEL_SUFFIXES, *read_suffixes("songs"), *ENCODED_SUFFIXES, *PLAYLISTS,
    *read_suffixes("pictures"), *HEIC, *PROJECT_FILES, *_WAVEFORMS,
}  # fmt: skip
_LAST_PART = re.compile(r"(?:\.[^.]*|[\s_–-]+[(\[]?(?:lyrics?|caption)[)\]]?)$", re.IGNORECASE)


def name_unread(paths: Iterable[Path], names: Names, findings: Findings, folder: Path | None = None) -> None:
    """`folder` is that of the songs, where the files lie apart from them."""
    for path in paths:
        suffix = path.suffix.lower()
        if suffix in _NO_NEWS or path in findings.skipped or path.name.endswith(FACTS_SUFFIX):
            continue
        if suffix == ".cue":
            message = (
                "Cue sheets are not read, so each of their albums trains as one song: {}; "
                "split it into a file for each track."
            )
        elif suffix in _TIMED:
            message = "These timed lyrics are in a format that is not read: {}; save them as LRC, SRT, VTT or TTML."
        elif any(names.beside(folder or path.parent, stem) for stem in (path.stem, _LAST_PART.sub("", path.stem))):
            message = (
                "These bear a song's name, but are of a kind that is not read: {}; "
                "save any words in them as the song's .lyrics.txt or .caption.txt."
            )
        else:
            continue
        findings.warn_of(message, findings.name(path))
