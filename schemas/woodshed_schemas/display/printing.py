"""Users' text as it is shown: it can't steer a terminal, nor reverse the words after it."""

import os
import re
import shlex
from collections.abc import Sequence

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: object, *, keep: str = "") -> str:
    """With control characters and direction overrides spelled out, other than those in `keep`."""
    return _UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], str(text))


def printable_page(text: str) -> str:
    return printable(text, keep="\n\t")


def shell_line(words: Sequence[object]) -> str:
    """Quoted for this system's shell, which on Windows is Command Prompt."""
    quote = command_prompt_word if os.name == "nt" else shlex.quote
    return " ".join(quote(str(word)) for word in words)


def command_prompt_word(word: str) -> str:
    """`subprocess.list2cmdline` quotes only for the program, so the shell would still end a command at `R&B`."""
    if re.fullmatch(r"[\w+:./\\-]+", word):
        return word
    # A variable is expanded even within quotation marks, unless one of them interrupts its name.
    pieces = word.split("%") if word.count("%") > 1 else [word]
    return "%".join(map(_in_quotation_marks, pieces))


def _in_quotation_marks(text: str) -> str:
    """Backslashes are doubled before a quotation mark. So is the mark itself, which keeps the shell within them."""
    doubled = re.sub(r'(\\+)(?="|\Z)', r"\1\1", text).replace('"', '""')
    return f'"{doubled}"'
