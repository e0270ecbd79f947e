"""What a file's or a folder's name says: `03 Fantasma (radio edit).L` is a side of a version of `fantasma`."""

import re
from dataclasses import dataclass
from functools import lru_cache

from ..labels.matching import folded

_VERSION = (
    r"(?:(?:19|20)\d\d |(?:radio|single|album|extended|original|full|main|club|tv) )?"
    r"(?:(?:re|pre|un)?master(?:ed)?|(?:re)?mix(?:down|ed|ture)?|bounce|export|render|final|rough|draft|wip|demo|edit"
    r"|take|alt|version|ver|rev|copy|live|acoustic|instrumental|inst|a ?cap+el+a|karaoke|mono|stereo)\d*(?: \d+)*"
    r"|v ?\d+[a-z]?(?: \d+)*|(?:16|24|32) ?bit|(?:44 1|44|48|88 2|96|128|192|256|320) ?k(?:hz|bps)?"
)
_INSTRUMENT = (
    r"(?:(?:lead|backing|bg|rhythm|acoustic|electric|sub|no) )?"
    r"(?:drums?|bass|vocals?|vox|voice|bvs?|bgvs?|harmon(?:y|ies)|choir|guitars?|gtrs?|keys|piano|organ|synths?|pads?"
    r"|leads?|strings|brass|horns|perc|percussion|kick|snare|toms?|(?:hi ?)?hats?|overheads?|fx|sfx|melody|other"
    r"|accompaniment|instruments|click|stems?)\d*(?: \d+)?"
)
_ENDING = re.compile(rf"(?:^| )(?:(?P<version>{_VERSION})|(?P<stem>{_INSTRUMENT})|(?P<channel>l|r|left|right))$")
_NOTE = re.compile(rf"\b(?:{_VERSION}|feat|ft)\b")  # makes a bracket a note on the version
_NUMBERED = re.compile(r"(?:take|demo|live)? ?\d+|take|demo|live")  # each is a piece of its own, in any folder
_TRACK = re.compile(r"(?:\d{1,3} ){1,2}(?=\D)")
_ANYONES = re.compile(
    r"(?:intro|outro|interlude|skit|untitled|new recording|recording|voice memo|audio ?track|track|audio|sound|clip"
    r"|sample|loop|beat|idea|jam|take|demo|live|tune|test|piece|part)[ \d]*|song[ \d]+|[ \d]*[a-z]{0,2}[ \d]*"
)
_SORTING_FOLDER = re.compile(
    r"(?:(?:final|rough|old|new|my) )?(?:(?:mix(?:down)?|master|bounce|export|render|version|take|demo|project|sample"
    r"|loop|song|album|single|track|wav|flac|mp3|audio|music|backup|old|bounced file|dry|wet)(?:e?s)?)"
)
_REFERENCE = re.compile(r"^ref\b|^reference\b|(?<!of )\breference( track)?$")  # `Frame of Reference` is a title
_VOICE = re.compile(
    r"(?<!no )(?<!without )(?<!minus )"
    r"\b(?:(?:lead)?(?:vocals?|vox)|vocs?|voices?|bg?vs?|harmon(?:y|ies)|choir|a ?cap+el+a)\d*\b"
)
_STEMS_FOLDER = re.compile(r"(?:^| )(?<!and )(?<!with )(?:stems|stem$|multi ?tracks?|track ?outs?)\b")


@dataclass(frozen=True)
class Name:
    title: str  # as the title of a whole song; empty for `master` or `mix 2`
    bare: str  # without any instrument or side either
    part: str  # the instrument and side that `bare` lacks, unnumbered
    is_side: bool
    is_version: bool


def words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub("['’]", "", folded(text))))


def unnumbered(text: str) -> str:
    """Words, less a track's number."""
    track = _TRACK.match(text)
    return text[track.end() :] if track else text


@lru_cache(4096)
def read_name(name: str, *, keep_number: bool = False) -> Name:
    """`name` has no extension."""
    unnoted = re.sub(r"[(\[][^()[\]]*[)\]]", lambda note: " " if _NOTE.search(words(note[0])) else note[0], name)
    whole = words(unnoted) if keep_number else unnumbered(words(unnoted))
    if whole in ("l", "r"):  # in `01.L` the number is the title
        whole = words(unnoted)
    if _NUMBERED.fullmatch(whole):
        return Name(whole, whole, "", is_side=False, is_version=unnoted != name)
    title = bare = whole
    parts = []
    while ending := _ENDING.search(bare):
        bare = bare[: ending.start()]
        if ending.lastgroup != "version":
            parts.append(ending)
        elif not parts:
            title = bare
    return Name(
        title=title,
        bare=bare,
        part=" ".join(part[0].strip(" 0123456789") for part in reversed(parts)),
        is_side=bool(parts) and all(part.lastgroup == "channel" for part in parts),
        is_version=unnoted != name or title != whole,
    )


def is_distinctive(title: str) -> bool:
    """Whether two files of this title are likely one song, as two called `Intro` or `Track 01` are not."""
    return not _ANYONES.fullmatch(title)


def holds_stems(folder: str) -> bool:
    return bool(_STEMS_FOLDER.search(words(folder)))


def folder_title(folder: str) -> str:
    """The song that a folder may be named for. Empty for one like `Stems` or `Bounces`, which only sorts files."""
    text = unnumbered(words(re.sub(r"(?i)\.(logicx|band)$", "", folder)))
    text = re.sub(r" (?:project|mixes|masters|bounces|versions)$", "", _STEMS_FOLDER.sub("", text).strip())
    return "" if _SORTING_FOLDER.fullmatch(text) else read_name(text).title


def is_reference(folders: tuple[str, ...], name: str) -> bool:
    """Whether it is kept as someone else's record to compare a mix with."""
    in_folder = any(re.fullmatch(r"ref(erence)?s?( tracks| mixes| songs)?", words(folder)) for folder in folders)
    return in_folder or bool(_REFERENCE.search(unnumbered(words(name))))


def names_a_voice(name: str, title: str) -> bool:
    """Whether a stem of the song with this title holds the singing, as `no vocals` and `Voice of Reason` don't."""
    return bool(_VOICE.search(words(name).replace(title, "", 1)))
