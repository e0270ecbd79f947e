"""All that is said about each song, and which source wins."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from woodshed_schemas.protocol.items import marks_instrumental
from woodshed_schemas.userfiles.labels.text import tidy
from woodshed_schemas.userfiles.labels.values import NAMING, Labels, copy_mark, listed_genres
from woodshed_schemas.userfiles.lyrics.rows import letters, same_words

from ..lyrics.labelled import match_lines, with_lines
from ..lyrics.markup import is_document, is_for_a_program
from ..lyrics.reading import is_timed
from ..songs.findings import Findings
from .not_lyrics import what_else

ESTIMATED = ("bpm", "keyscale")


class Rank(IntEnum):
    """A later one wins, label by label. Text files, JSON and tables are in the official app's order."""

    COPY = -1  # a cell of the sheet that was filled in from another source, and not edited since
    FILE_NAME = 0
    TAG = 1
    VERSION_NAME = 2  # an instrumental's tags are often copied from the sung mix
    TENSOR = 3
    FOLDER = 4  # a table's row about a whole folder
    TRANSCRIPT = 5  # a speech model's, which any words that a person saved outrank
    PLAIN_TEXT = 6
    NAMED_TEXT = 7
    TIMED_IN_A_LANGUAGE = 8  # song.de.lrc, which beside song.lrc is a translation
    TIMED_TEXT = 9
    SONG_JSON = 10
    TABLE = 11
    DATASET = 12


@dataclass(frozen=True)
class _Claim:
    rank: Rank
    source: str
    labels: Labels  # a value of None says that the song has no such label
    depth: int  # of the folder that it is about
    corrects: bool  # it comes from LABELS

    @property
    def order(self) -> tuple[bool, Rank, int]:
        return self.corrects, self.rank, self.depth


class LabelSources:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._claims: dict[Path, list[_Claim]] = defaultdict(list)
        self._cleared: dict[Path, set[str]] = defaultdict(set)
        self.corrects = False

    @contextmanager
    def correcting(self) -> Iterator[None]:
        """What is added meanwhile comes from LABELS, and outranks all else."""
        self.corrects = True
        try:
            yield
        finally:
            self.corrects = False

    def add(
        self, song: Path, rank: Rank, source: str, labels: Labels, depth: int = 0, *, verbatim: bool = False
    ) -> None:
        """Every source's labels come this way, and are cleaned here unless they are to be taken `verbatim`."""
        own = {label: value for label, value in labels.items() if label not in (*NAMING, "guessed", "copied")}
        copied = [label for label, value in own.items() if copy_mark(label, value) in labels.get("copied", ())]
        own = {label: tidy(value) if isinstance(value, str) else value for label, value in own.items()}
        if not verbatim:
            own = self._with_descriptions(song, source, own)
        if own.get("lyrics") and not verbatim:
            own = self._with_sung_lyrics(song, with_lines(own, self._findings.about(song, source)))
        if own.get("genre"):
            own["genre"] = listed_genres(own["genre"])
            if not own["genre"]:
                del own["genre"]
        self._cleared[song].update(label for label in labels.get("guessed", ()) if label not in own)
        copies = {label: own.pop(label) for label in copied if label in own}
        self._claims[song].append(_Claim(rank, source, own, depth, self.corrects))
        if copies:
            self._claims[song].append(_Claim(Rank.COPY, source, copies, depth, corrects=False))

    def _with_descriptions(self, song: Path, source: str, labels: Labels) -> Labels:
        """Without a caption that is no description. Timed words are lyrics, whatever they were called."""
        labels = dict(labels)
        is_no_description = is_document if self.corrects else is_for_a_program  # a correction is meant as it was typed
        for label in ("caption", "text"):
            text = labels.get(label) or ""
            if is_timed(text) and "\n" in text and "lyrics" not in labels:
                labels["lyrics"] = labels.pop(label)
            elif is_no_description(text):
                del labels[label]
                warn = self._findings.about(song, source)
                warn("the caption is not used: it is mostly times, markup or JSON; describe the sound in words")
        return labels

    def _with_sung_lyrics(self, song: Path, labels: Labels) -> Labels:
        """Without lyrics that are something else, so that a lower source's are used, or the song is heard."""
        kind = what_else(labels.get("lyrics", ""))
        if kind is None:
            return labels
        message = f"What was given as these songs' lyrics is not used, since its lines look like {kind}: {{}}; "
        self._findings.warn_of(message + "keep only the words that are sung.", self._findings.name(song))
        return {label: value for label, value in labels.items() if label not in ("lyrics", "lines")}

    def use(self, song: Path) -> tuple[str, str] | None:
        """The song's `use` and its source, which can be known before it is decoded."""
        claims = [claim for claim in self._ranked(song) if "use" in claim.labels]
        return (claims[-1].labels["use"], claims[-1].source) if claims else None

    def merged(self, song: Path) -> tuple[Labels, dict[str, str], list[str]]:
        """The song's labels, where each came from, and those that are left to an estimate."""
        name = self._findings.name(song)
        winners = dict[str, _Claim]()
        for claim in self._ranked(song):
            for label in claim.labels:
                if label in winners and _disagree(label, claim, winners[label]):
                    both = f"{name} ({label}: {claim.source} over {winners[label].source})"
                    self._findings.warn_of("Where two sources disagree, only one is used: {}.", both)
                winners[label] = claim
        labels = {label: claim.labels[label] for label, claim in winners.items()}
        if "text" in labels and "caption" not in labels:
            labels["caption"] = labels["text"]
            winners["caption"] = winners["text"]
        # An estimate that was deleted from the sheet must not come back.
        unknown = [label for label in ESTIMATED if label not in labels and label not in self._cleared[song]]
        labels = {label: value for label, value in labels.items() if value is not None}
        if "lyrics" in labels:
            self._drop_sung_caption(name, labels)
            self._reconcile(name, labels, winners)
        match_lines(labels)
        return labels, {label: winners[label].source for label in labels}, unknown

    def _ranked(self, song: Path) -> list[_Claim]:
        return sorted(self._claims.get(song, []), key=lambda claim: claim.order)

    def _drop_sung_caption(self, name: str, labels: Labels) -> None:
        """A speech model leaves the same words in song.txt as in its timed files."""
        if "lines" in labels and "caption" in labels and letters(labels["caption"]) == letters(labels["lyrics"]):
            message = "These songs' captions are only their lyrics, and are not used: {}; describe their sound."
            self._findings.warn_of(message, name)
            del labels["caption"]

    def _reconcile(self, name: str, labels: Labels, winners: dict[str, _Claim]) -> None:
        """Lyrics say whether a song is instrumental, unless a higher source says otherwise.

        The official app marks every song instrumental by default, and trains on its lyrics all the same.
        """
        text = labels["lyrics"]
        wordless = marks_instrumental(text)
        lyrics = winners["lyrics"]
        if labels.get("instrumental") and not wordless:
            if winners["instrumental"].order > lyrics.order:
                self._findings.warn_of("Marked instrumental, so their lyrics are not used: {}.", name)
                del labels["lyrics"]
                return
            if winners["instrumental"].rank is not Rank.COPY:
                self._findings.warn_of("Marked instrumental but given lyrics, which are used: {}.", name)
        if labels.get("instrumental") != wordless:
            labels["instrumental"] = wordless
            winners["instrumental"] = lyrics


def _disagree(label: str, winner: _Claim, loser: _Claim) -> bool:
    """Whether it deserves a warning. A correction, or an exception to what a folder's row says, is meant to differ."""
    if winner.corrects != loser.corrects or loser.rank <= Rank.VERSION_NAME:
        return False
    if label == "lines" and not same_words(winner.labels.get("lyrics", ""), loser.labels.get("lyrics", "")):
        return False  # it is said of the lyrics
    if loser.rank is Rank.TRANSCRIPT:  # other words are a correction of it
        return False
    # In the sheet, though, a song's cell may have been filled in before its folder's row was written.
    filled_in = winner.corrects and winner.rank is Rank.TABLE and label != "use"
    if loser.rank is Rank.FOLDER and winner.order != loser.order and not filled_in:
        return False
    if label == "lyrics" and "lines" in winner.labels | loser.labels:  # a timed file has its own layout
        return not same_words(winner.labels[label] or "", loser.labels[label] or "")
    return str(loser.labels[label]).strip() != str(winner.labels[label]).strip()
