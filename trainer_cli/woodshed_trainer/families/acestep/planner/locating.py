"""From a planner's name to its folder: on this computer, in the hub's cache, or downloaded."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.acestep import MAIN_REPO
from woodshed_schemas.models.planner import (
    SHORT_NAMES,
    TOKENIZER,
    USUAL_FOLDER,
    holds_planner,
    lists_planner,
    planner_name,
)

from ....runtime.watch import Watch
from ....storage import locating
from ....storage.locating import Located, Wanted

# Woodshed reads the first two. A merged planner carries them all, for the programs that load it.
DESCRIPTIONS = (
    "config.json",
    TOKENIZER,
    "generation_config.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
)
_WEIGHTS = ("model.safetensors*", "model-*.safetensors")


@contextmanager
def blaming(argument: str) -> Iterator[None]:
    """Code that reads any model blames `model` for a bad file. Here another setting named the model."""
    try:
        yield
    except SettingsError as error:
        if error.argument != "model":
            raise
        raise SettingsError(str(error), argument) from error


def _from_hub(model: str, watch: Watch, weights: bool) -> Located[Path]:
    repo = SHORT_NAMES.get(model, model)
    inner = Path(USUAL_FOLDER if repo == MAIN_REPO else "")
    refusal = SettingsError(f"{repo} holds no planner; name one that does, such as acestep-planner.", "model")

    def wanted(files: Mapping[str, int]) -> Wanted:
        if not lists_planner([Path(name).name for name in files if Path(name).parent == inner]):
            raise refusal
        patterns = [(inner / name).as_posix() for name in (*DESCRIPTIONS, *_WEIGHTS)]
        return Wanted(patterns[:2], patterns)

    found = locating.locate(repo, lambda root: holds_planner(root / inner), wanted, watch, weights=weights)
    if weights and not holds_planner(found.layout / inner):
        raise refusal
    return Located(found.layout / inner, found.download)


def locate_planner(model: str, watch: Watch, *, weights: bool = True, argument: str = "model") -> Located[Path]:
    """Without `weights`, only its config and tokenizer are downloaded."""
    name = planner_name(model, argument)
    if Path(name).is_absolute():
        return Located(Path(name))
    with blaming(argument):
        return _from_hub(name, watch, weights)
