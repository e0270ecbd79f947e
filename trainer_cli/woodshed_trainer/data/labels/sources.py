"""All that is said about each song, and which source wins."""

from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from woodshed_schemas.labels.values import INSTRUMENTAL, Labels

from ..songs.findings import Findings


class Rank(IntEnum):
    """A later one wins, label by label. Text files, JSON and tables are in the official app's order."""

    TAG = 1
    TENSOR = 2
    PLAIN_TEXT = 3
    NAMED_TEXT = 4
    SONG_JSON = 5
    TABLE = 6
    DATASET = 7


@dataclass(frozen=True)
class _Claim:
    rank: Rank
    source: str
    labels: Labels


class LabelSources:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._claims: dict[Path, list[_Claim]] = defaultdict(list)

    def add(self, song: Path, rank: Rank, source: str, labels: Labels) -> None:
        self._claims[song].append(_Claim(rank, source, {k: v for k, v in labels.items() if k != "file"}))

    def merged(self, song: Path) -> tuple[Labels, dict[str, str]]:
        """The song's labels, and where each came from."""
        name = self._findings.name(song)
        winners = dict[str, _Claim]()
        for claim in sorted(self._claims.pop(song, []), key=lambda claim: claim.rank):
            for label, value in claim.labels.items():
                loser = winners.get(label)
                if loser and loser.rank > Rank.TAG and str(loser.labels[label]).strip() != str(value).strip():
                    both = f"{name} ({label}: {claim.source} over {loser.source})"
                    self._findings.gather("Where two sources disagree, only one is used: {}.", both)
                winners[label] = claim
        labels = {label: claim.labels[label] for label, claim in winners.items()}
        if "lyrics" in winners:
            self._reconcile(name, labels, winners)
        return labels, {label: claim.source for label, claim in winners.items()}

    def _reconcile(self, name: str, labels: Labels, winners: dict[str, _Claim]) -> None:
        """Lyrics say whether a song is instrumental, unless a higher source says otherwise.

        The official app marks every song instrumental by default, and trains on its lyrics all the same.
        """
        wordless = labels["lyrics"].strip().casefold() == INSTRUMENTAL
        lyrics = winners["lyrics"]
        flag = winners.get("instrumental")
        if flag and flag.labels["instrumental"] and not wordless:
            if flag.rank > lyrics.rank:
                self._findings.gather("Marked instrumental, so their lyrics are not used: {}.", name)
                del labels["lyrics"], winners["lyrics"]
                return
            self._findings.gather("Marked instrumental but given lyrics, which are used: {}.", name)
        if not flag or labels["instrumental"] != wordless:
            labels["instrumental"] = wordless
            winners["instrumental"] = lyrics
