"""Labels embedded in the audio file."""

from pathlib import Path

from tinytag import TinyTag, TinyTagException

from woodshed_schemas.labels.text import plain
from woodshed_schemas.labels.values import MAX_TEXT, label_named

# Titles and comments are not captions: they name the song or advertise its shop.
_NOT_LABELS = ("file", "title", "folder", "use", "guessed", "text", "trigger", "prompt_override")


def read_tags(path: Path) -> dict[str, str]:
    """The tags that stand for a label, unparsed. Damaged tags don't make the sound unusable."""
    try:
        with path.open("rb") as file:
            tags = TinyTag.get(file_obj=file, duration=False).as_dict()
    except (TinyTagException, OSError):
        return {}
    found = {}
    for name, values in tags.items():
        label = label_named(name)
        if label and label not in _NOT_LABELS and name not in ("description", "prompt") and isinstance(values, list):
            texts = [str(value).strip() for value in values]
            found[name] = plain((", ".join(texts) if label == "genre" else texts[0])[: MAX_TEXT + 1])
    return found
