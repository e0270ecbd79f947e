"""Sound and pictures, served by ranges, and converted where a browser can't play or show them."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from starlette.responses import FileResponse, HTMLResponse, Response

from woodshed_schemas.display.one_at_a_time import ON_PLAY, ON_PLAY_SOURCE
from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.protocol.requests import Written
from woodshed_schemas.userfiles.formats import read_suffixes

from ..jobs.records import digest
from ..jobs.tasks import Task
from .web import Values, link
from .work.limits import Absent, OutOfBounds
from .work.studio import Studio

CONVERTED_BYTES = 2**30  # that are kept; the least lately used go first

# What browsers usually take. One that can't, as with Apple Lossless in .m4a, asks again for a conversion.
_TYPES = {
    ".wav": "audio/wav", ".flac": "audio/flac", ".mp3": "audio/mpeg", ".ogg": "audio/ogg", ".opus": "audio/ogg",
    ".m4a": "audio/mp4", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".png": "image/png", ".webp": "image/webp",
    ".bmp": "image/bmp",
}  # fmt: skip
_CONVERTED_SUFFIXES = {"songs": ".flac", "pictures": ".jpg"}
# A report may have come from anywhere with its run, so no script of its own may run but the one that we know.
_REPORT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data: 'self'; media-src data: 'self'; "
    "form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)
_ONE_AT_A_TIME = f"addEventListener('play', (event) => {{ {ON_PLAY} }}, true)"  # a stored report may lack its own


def media_link(path: str | Path) -> str:
    return link("/media", path=path)


def media(studio: Studio, values: Values) -> Response:
    return media_file(studio, Path(values["path"]), convert="converted" in values)


def report(studio: Studio, name: str) -> Response:
    """A run's report.html, or a preview that it links to."""
    path = studio.limits.root / name
    if path.name != "report.html":
        return media_file(studio, path, convert=False)
    nonce = secrets.token_urlsafe(16)
    # It goes before the report's own policy, which would forbid it.
    script = f'<!doctype html><script nonce="{nonce}">{_ONE_AT_A_TIME}</script>'.encode()
    headers = {"content-security-policy": f"{_REPORT_POLICY}; script-src 'nonce-{nonce}' {ON_PLAY_SOURCE}"}
    return HTMLResponse(script + _existing(studio, path).read_bytes(), headers=headers)


def _existing(studio: Studio, path: Path) -> Path:
    real = studio.limits.inside(path)
    if not os.path.isfile(real):
        raise Absent(f"There is no file at {path}; it may have been moved or deleted.")
    return real


def media_file(studio: Studio, path: Path, *, convert: bool) -> Response:
    suffix = path.suffix.lower()
    medium = next((medium for medium in _CONVERTED_SUFFIXES if suffix in read_suffixes(medium)), None)
    if medium is None:
        raise OutOfBounds("The studio serves only songs and pictures.")
    file = _existing(studio, path)
    if convert or suffix not in _TYPES:
        suffix = _CONVERTED_SUFFIXES[medium]
        file = _converted(studio, file, suffix)
    return FileResponse(file, media_type=_TYPES[suffix])


def _converted(studio: Studio, source: Path, suffix: str) -> Path:
    stat = source.stat()
    out = studio.own_folder / "converted" / f"{digest(source, stat.st_size, stat.st_mtime_ns)}{suffix}"

    def convert(task: Task) -> None:
        out.parent.mkdir(parents=True, exist_ok=True)
        _make_room(out.parent)
        studio.ask(task, "convert", {"source": source, "out": out}, Written)

    if not out.exists():
        task = studio.tasks.start(f"convert {out.name}", f"Converting {source.name}", "convert", convert)
        task.ended.wait()
        if task.state != "done":
            raise task.error or WoodshedError("The conversion was cancelled; play it again to start over.")
    out.with_suffix(".used").touch()  # not the file itself, whose time tells a browser that its ranges still fit
    return out


def _make_room(folder: Path) -> None:
    total = 0
    for mark in sorted(folder.glob("*.used"), key=os.path.getmtime, reverse=True):
        files = list(folder.glob(f"{mark.stem}.*"))
        total += sum(map(os.path.getsize, files))
        if total > CONVERTED_BYTES:
            for file in files:
                with suppress(OSError):  # Windows keeps one that is being played
                    file.unlink()
