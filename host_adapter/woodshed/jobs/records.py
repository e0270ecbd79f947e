"""The small JSON files of the studio and the tools. Each can be made again, so a damaged one counts as absent."""

import hashlib
import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from woodshed_schemas.files import read_text, write_text
from woodshed_schemas.messages import packed, unpacked

_M = TypeVar("_M", bound=BaseModel)


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def read_record(path: Path, kind: type[_M]) -> _M | None:
    try:
        return kind.model_validate(unpacked(json.loads(read_text(path))))
    except (ValueError, RecursionError):
        return None


def write_record(path: Path, record: BaseModel) -> None:
    """Through `json`, since Pydantic's own writer refuses a file name that isn't Unicode."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, json.dumps(packed(record.model_dump(), record), default=str), durable=False)
