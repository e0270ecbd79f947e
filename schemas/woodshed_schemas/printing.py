"""Users' text as it is shown: it can't steer a terminal, nor reverse the words after it."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence

NAMED = 12  # things in one message; the rest are counted
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: object, *, keep: str = "") -> str:
    """With control characters and direction overrides spelled out, other than those in `keep`."""
    return _UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], str(text))


def printable_page(text: str) -> str:
    return printable(text, keep="\n\t")


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:NAMED]) + (f" and {len(names) - NAMED:,} more" if len(names) > NAMED else "")


def shell_line(words: Sequence[object]) -> str:
    """Quoted for this system's shell."""
    parts = [str(word) for word in words]
    return subprocess.list2cmdline(parts) if os.name == "nt" else shlex.join(parts)
