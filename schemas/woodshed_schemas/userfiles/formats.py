"""The extensions that a scan takes, and what it says of those that it leaves."""

from pathlib import Path

from ..errors import SettingsError

# The usual formats, which are written too.
SUFFIXES = {
    "songs": (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aac", ".aiff", ".aif"),
    "pictures": (".jpg", ".jpeg", ".png", ".webp", ".bmp"),
}
ENCODED_SUFFIXES = (".pt", ".npy")  # latents from the official preprocessors
LABEL_SUFFIXES = (
    ".txt", ".json", ".jsonl", ".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".caption", ".lyrics", ".lrc", ".srt", ".vtt",
    ".ttml", ".xls", ".ods", ".numbers", ".rtf", ".doc", ".docx", ".odt", ".pages",
)  # fmt: skip
# A folder within LABELS. Its copies of the label files beside the songs are read in place of those.
AS_QUEUED = ".as-queued"
PLAYLISTS = (".m3u", ".m3u8")
VIDEOS = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".3gp", ".wmv")
HEIC = (".heic", ".heif", ".hif")
NO_HEIC = "it is a HEIC (HEIF) photo, which is not read; save it as JPEG or PNG"

_ONLY_READ = {
    "songs": (
        ".w64", ".rf64", ".bwf", ".wave", ".caf", ".aifc", ".au", ".wma", ".wv", ".ape", ".alac",
        ".oga", ".mka", ".weba", ".mp2", ".m4b", ".m4r", ".ac3", *VIDEOS,
    ),
    "pictures": (".jfif", ".jpe", ".avif", ".tif", ".tiff"),
}  # fmt: skip
_NOT_READ = {
    "songs": (".m4p", ".amr", ".dsf", ".dff", ".mpc", ".tta", ".sd2", ".avi", ".flv", ".mpg", ".mpeg", ".mts"),
    "pictures": (".gif", ".jxl", ".psd", ".svg", ".dng"),
}
_REMEDY = {"songs": "export it as WAV or FLAC", "pictures": "save it as JPEG or PNG"}


def read_suffixes(medium: str) -> tuple[str, ...]:
    return SUFFIXES[medium] + _ONLY_READ[medium]


def why_not_read(suffix: str, medium: str) -> str | None:
    """None if it is read, or is nothing of that medium."""
    if medium == "pictures" and suffix in HEIC:
        return NO_HEIC
    if suffix in _NOT_READ[medium]:
        return f"{suffix} files are not read; {_REMEDY[medium]}"
    return None


def is_heic(head: bytes) -> bool:
    """From a file's first bytes. AVIF is the same container, and says so among its brands."""
    brands = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
    return head[4:8] == b"ftyp" and head[8:12] in brands and b"avif" not in head[8:64]


def check_writable(path: Path) -> None:
    """Refuse a name under which no sound can be written. Call it before the slow work that makes the sound."""
    if path.suffix.lower() not in SUFFIXES["songs"]:
        endings = ", ".join(SUFFIXES["songs"])
        raise SettingsError(f"Audio can't be written as {path.name}; end the name in {endings}.", "out")
