"""A speech model's JSON, whose `text` is what was sung and no description."""

from typing import Any

from woodshed_schemas.userfiles.labels.tables import Record
from woodshed_schemas.userfiles.labels.values import label_named

_SEGMENTS = ("segments", "chunks", "transcription")  # as Whisper, transformers and whisper.cpp call them
_LATEST = 100_000  # seconds


def is_segments(value: Any) -> bool:
    return isinstance(value, list) and any(_times(segment) for segment in value)


def is_transcript(record: Record) -> bool:
    return any(name.lower() in _SEGMENTS and is_segments(value) for name, value in record)


def with_transcript_as_lyrics(record: Record) -> Record:
    """The segments become printed rows, which then pass as any other lyrics do. The record's own lyrics come first."""
    if not is_transcript(record):
        return record
    segments: Any = next(value for name, value in record if name.lower() in _SEGMENTS and is_segments(value))
    rows = []
    for segment in segments:
        times = _times(segment)
        if times:
            rows.append(f"[{times[0]:.3f} --> {times[1]:.3f}] {' '.join(segment['text'].split())}")
        else:
            rows.append("-->")  # whoever reads the rows names this one as having no times
    return [*(field for field in record if label_named(field[0]) != "text"), ("raw lyrics", "\n".join(rows))]


def _times(segment: Any) -> tuple[float, float] | None:
    match segment:
        case {"text": str(), "start": start, "end": end} | {"text": str(), "timestamp": [start, end]}:
            unit = 1.0
        case {"text": str(), "offsets": {"from": start, "to": end}}:
            unit = 0.001
        case _:
            return None
    try:
        times = unit * float(start), _LATEST - 1 if end is None else unit * float(end)
    except (TypeError, ValueError, OverflowError):
        return None
    return times if all(0 <= time < _LATEST for time in times) else None
