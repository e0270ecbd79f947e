"""Sound and pictures over MCP. A client may have no way to open a path, so they go as content or as resources."""

import base64
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mcp import MCPError, types

from ..jobs.limits import Limits

_TYPES = {".wav": "audio/wav", ".flac": "audio/flac", ".mp3": "audio/mpeg", ".ogg": "audio/ogg", ".png": "image/png"}
_INLINE_BYTES = 700_000  # some clients refuse a result over a megabyte, and base64 adds a third


def _type_of(path: Path) -> str:
    return _TYPES.get(path.suffix, "application/octet-stream")


def _encoded(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()


def _link(path: Path) -> types.ResourceLink:
    return types.ResourceLink(name=path.name, uri=path.as_uri(), mime_type=_type_of(path), size=path.stat().st_size)


def media_of(tool: str, result: dict[str, Any]) -> list[types.ContentBlock]:
    """A preview is only linked to, since a status is asked for often."""
    if tool == "job_status":
        previews = (Path(preview["path"]) for preview in result.get("previews", ()))
        return [_link(path) for path in previews if os.path.isfile(path)]
    if tool != "make_sample" or not os.path.isfile(result.get("path", "")):
        return []
    path = Path(result["path"])
    if path.stat().st_size > _INLINE_BYTES:
        return [_link(path)]
    if path.suffix == ".png":
        return [types.ImageContent(data=_encoded(path), mime_type=_type_of(path)), _link(path)]
    return [types.AudioContent(data=_encoded(path), mime_type=_type_of(path)), _link(path)]


def read_media(limits: Limits, uri: str) -> types.ReadResourceResult:
    """What a link leads to. Nothing else is served, so the user's own songs never leave by this road."""
    address = urlsplit(uri)
    path = Path(url2pathname(address.path))
    if address.scheme != "file" or address.netloc or path.suffix not in _TYPES or not limits.is_rendering(path):
        raise MCPError(types.INVALID_PARAMS, "That is no preview or sample of a job; use a link that a tool gave.")
    contents = types.BlobResourceContents(uri=uri, mime_type=_type_of(path), blob=_encoded(path))
    return types.ReadResourceResult(contents=[contents])
