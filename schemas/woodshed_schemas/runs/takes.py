"""The takes that a request for a sample comes to: each prompt with each seed."""

from collections.abc import Callable
from pathlib import Path

from ..errors import SettingsError
from ..messages import setting
from ..protocol.requests import SampleRequest
from ..userfiles.labels.text import Unreadable, read_text, tidy
from ..userfiles.walking import is_readable

MOST_TAKES = 1000
_LONGEST_FILE = 2**20  # bytes
_LONGEST_PROMPT = 20_000  # characters, as for `prompt`


def read_prompts(path: Path, warn: Callable[[str], None]) -> list[str]:
    """One to a line. A blank line is none."""
    try:
        if not is_readable(path):
            raise Unreadable("it lies outside the folders that may be read")
        text = read_text(path, _LONGEST_FILE, lambda problem: warn(f"{path}: {problem}."))
        prompts = list(filter(None, map(tidy, text.split("\n"))))
        if not prompts:
            raise Unreadable("it holds no prompts; write one on each line")
        if max(map(len, prompts)) > _LONGEST_PROMPT:
            raise Unreadable(f"a line has over {_LONGEST_PROMPT:,} characters; write one prompt on each line")
    except Unreadable as error:
        raise SettingsError(f"{path} can't be used: {error}.", "prompts_file") from None
    return prompts


def takes_of(request: SampleRequest, warn: Callable[[str], None] = lambda problem: None) -> list[SampleRequest]:
    """A request for each. Every prompt has the same seeds, so that only the words differ.

    They are numbered, try-1.wav and try-2.wav, unless there is one take of a prompt that was typed.
    """
    if request.prompts_file and request.prompt:
        both = setting("prompt") + " or " + setting("prompts_file")
        raise SettingsError("Give " + both + ", not both.", "prompts_file")
    if not request.out.name or (request.takes == 1 and not request.prompts_file):
        return [request]
    prompts = read_prompts(request.prompts_file, warn) if request.prompts_file else [request.prompt]
    count = len(prompts) * request.takes
    if count > MOST_TAKES:
        raise SettingsError(
            f"That is {count:,} takes, and the limit is {MOST_TAKES:,}; give fewer prompts or takes.", "prompts_file"
        )
    takes: list[SampleRequest] = []
    for prompt in prompts:
        for seed in request.take_seeds:
            out = request.out.with_stem(f"{request.out.stem}-{len(takes) + 1}")
            own = {"prompt": prompt, "prompts_file": None, "seed": seed, "takes": 1, "out": out}
            takes.append(request.model_copy(update=own))
    return takes
