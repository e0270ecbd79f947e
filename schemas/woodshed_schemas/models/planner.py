"""The files that make ACE-Step's planner, as far as they can be judged without a tensor library."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ..errors import SettingsError
from .acestep import MAIN_REPO, SILENCE, config_says, holds_whole_model
from .names import HUB_ID
from .weight_files import STEMS, weight_files

PREFIX = "acestep-5Hz-lm-"  # of every planner's folder and repository
USUAL_FOLDER = f"{PREFIX}1.7B"  # in the main repository; the other sizes have their own
SHORT_NAMES = {
    "acestep-planner": MAIN_REPO,
    "acestep-planner-0.6b": f"ACE-Step/{PREFIX}0.6B",
    "acestep-planner-1.7b": MAIN_REPO,
    "acestep-planner-4b": f"ACE-Step/{PREFIX}4B",
}
TOKENIZER = "tokenizer.json"
FIRST_CODE = "<|audio_code_0|>"


def holds_planner(folder: Path, argument: str = "model") -> bool:
    """The text encoder is a Qwen3 too, so the audio codes in the tokenizer tell. One that lacks a file is refused."""
    if config_says(folder, "model_type") != "qwen3":
        return False
    try:
        has_codes = FIRST_CODE.encode() in (folder / TOKENIZER).read_bytes()
    except OSError:
        if not folder.name.startswith(PREFIX):
            return False
        raise SettingsError(f"The planner lacks {folder / TOKENIZER}; download it again.", argument) from None
    if has_codes:
        try:
            weight_files(folder)
        except SettingsError as error:
            raise SettingsError(str(error), argument) from None
    return has_codes


def lists_planner(files: Collection[str]) -> bool:
    """As far as names can tell: a language model at the repository's top."""
    return {"config.json", TOKENIZER} <= set(files) and any(name.startswith(STEMS[0]) for name in files)


def _planners_near(path: Path) -> list[Path]:
    """Within it, or beside it, as the ACE-Step app keeps them."""
    near = [*path.glob(f"{PREFIX}*"), *path.glob(f"checkpoints/{PREFIX}*"), *path.parent.glob(f"{PREFIX}*")]
    planners = []
    for folder in sorted(near)[:5]:
        with suppress(SettingsError):
            if holds_planner(folder):
                planners.append(folder)
    return planners


def planner_name(model: str, argument: str) -> str:
    """A planner as a run stores it: a short name, a hub id, or the whole path of a folder that holds one."""
    if model in SHORT_NAMES:
        return model
    path = Path(os.path.abspath(os.path.expanduser(model)))
    if not os.path.exists(path):
        if HUB_ID.fullmatch(model) and not os.path.isdir(path.parent):
            return model
        names = ", ".join(SHORT_NAMES)
        raise SettingsError(f"The planner {model} is not a folder, a hub id or a short name ({names}).", argument)
    folder = path.parent if path.is_file() and path.name.startswith(STEMS[0]) else path
    if holds_planner(folder, argument):
        return str(folder)
    near = _planners_near(path)
    if near:
        raise SettingsError(f"{path} is not a planner; did you mean {' or '.join(map(str, near))}?", argument)
    raise SettingsError(
        f"{path} is not a planner; give a folder such as {USUAL_FOLDER}, which holds a language model with audio "
        "codes in its tokenizer, or the short name acestep-planner.",
        argument,
    )


def codes_model_beside(planner: Path, otherwise: str = "acestep") -> str:
    """The variant that lies beside a planner's folder, as the ACE-Step app keeps them."""
    if planner.is_absolute():
        for silence in sorted(planner.parent.glob(f"*/{SILENCE}")):
            with suppress(SettingsError):  # such as one whose download was stopped
                if holds_whole_model(silence.parent):
                    return str(silence.parent)
    return otherwise
