"""Command-line flags and settings files, derived from the models for the host and the script alike."""

import argparse
import json
import os
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from ..errors import SettingsError
from ..runs.any_adapter import is_hub_id
from ..runs.folder import stored_values
from ..settings import FAMILIES
from ..settings.common import LENGTHS, NOT_OFFERED, Repeated
from ..settings.names import nearest_name
from ..settings.paths import model_settings, path_settings
from ..userfiles.labels.decoding import decoded

_BACKSLASH = "a backslash in double quotes begins an escape; write the path with /, or in TOML in single quotes"


class _Once(argparse.Action):
    """A flag that takes one value. argparse would keep the last of several, and say nothing."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        if option and self.dest in parser.given:
            remedy = "give it once, and put commas between the entries of a list"
            raise SettingsError(f"{option} is given more than once, but takes one value; {remedy}.", self.dest)
        parser.given.add(self.dest)
        setattr(namespace, self.dest, values)


class _Switch(argparse.BooleanOptionalAction):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        before = getattr(namespace, self.dest, None)
        super().__call__(parser, namespace, values, option)
        if before not in (None, getattr(namespace, self.dest)):
            raise SettingsError(f"Both {' and '.join(self.option_strings)} are given; give one.", self.dest)


class Parser(argparse.ArgumentParser):
    """Reports a mistake as a SettingsError, in one sentence, instead of a usage screen. It parses one command line."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **{**options, "allow_abbrev": False})
        self.given: set[str] = set()
        self.register("action", None, _Once)
        # argparse would take a list that begins with a negative number, such as -0.5,1, for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        values, extra = self.parse_known_args(args, namespace)
        if extra and extra[0].startswith("-"):
            raise unknown("flag", extra[0].partition("=")[0], self._option_string_actions, self.prog)
        if extra:
            raise SettingsError(f"There is no place for {extra[0]!r}; put quotes around a value that holds spaces.")
        return values

    def print_help(self, file: Any = None) -> None:
        """argparse would hide a closed pipe."""
        print(self.format_help(), end="", file=file, flush=True)

    def error(self, message: str) -> NoReturn:
        raise SettingsError(f"{message[0].upper()}{message[1:]}; see `{self.prog} --help`.")


def unknown(what: str, word: str, known: Collection[str], prog: str) -> SettingsError:
    close = nearest_name(word, known)
    remedy = f"did you mean {close}?" if close else f"see `{prog} --help`."
    return SettingsError(f"`{prog}` has no {what} {word[:80]}; {remedy}")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(values: Mapping[str, Any]) -> list[str]:
    return [f"{flag(name)}={value}" for name, value in values.items() if value is not None]


def as_typed(values: Mapping[str, Any]) -> list[str | Path]:
    """The words that a person would type for these settings."""
    fields = fields_of(FAMILIES.values())
    words: list[str | Path] = []
    for name, value in values.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
            continue
        parts = value if isinstance(value, list | tuple) else [json.dumps(value) if isinstance(value, dict) else value]
        if isinstance(value, list | tuple) and not (name in fields and Repeated in fields[name].metadata):
            parts = [",".join(map(str, value))]
        for part in parts:
            if str(part).startswith("-"):
                words.append(f"{flag(name)}={part}")
            else:
                words += [flag(name), part if isinstance(part, Path) else str(part)]
    return words


def fields_of(models: Iterable[type[BaseModel]]) -> dict[str, FieldInfo]:
    """Each setting once, as the first model that has it declares it."""
    fields: dict[str, FieldInfo] = {}
    for model in models:
        fields |= {name: field for name, field in model.model_fields.items() if name not in fields}
    return fields


def add_flags(
    parser: argparse._ActionsContainer, models: Iterable[type[BaseModel]], *, skip: Collection[str] = ()
) -> list[argparse.Action]:
    """Add a flag per field. Values stay text for Pydantic to check, and absent flags stay absent."""
    added = []
    for name, field in fields_of(models).items():
        if name in skip or name in NOT_OFFERED:
            continue
        options: dict[str, Any] = {"metavar": "X"}
        if bool in (field.annotation, *get_args(field.annotation)):
            options = {"action": _Switch}
        elif Repeated in field.metadata:
            options = {"metavar": "PATTERN", "action": "append"}
        elif get_origin(field.annotation) is dict:
            options = {"metavar": "JSON", "type": json.loads}
        text = (field.description or "").replace("%", "%%")
        added.append(parser.add_argument(flag(name), dest=name, default=argparse.SUPPRESS, help=text, **options))
    return added


def read_settings_file(path: Path) -> dict[str, Any]:
    """The settings in a TOML or JSON file, or a run's settings.json. Its paths are relative to it."""
    try:
        text, _ = decoded(path.read_bytes())
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        values = _parsed(text)
        if "format_version" in values:
            values = stored_values(values, path)
    except SettingsError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise SettingsError(f"The settings file {path} can't be read: {cause}.", "config") from None
    values = {name.replace("-", "_"): value for name, value in values.items()}
    paths = {name for kind in FAMILIES.values() for name in path_settings(kind)}
    models = {name for kind in FAMILIES.values() for name in model_settings(kind)}
    for name, value in values.items():
        if name in (*paths, *models, "skip") and _holds_escape(value):
            raise SettingsError(f"The settings file {path} gives {name} as {value!r}, since {_BACKSLASH}.", name)
        if name in paths | models and isinstance(value, str) and value.strip():
            beside = path.parent / Path(value).expanduser()
            on_hub = name == "init_adapter" and is_hub_id(value, path.parent)
            if (name in paths and not on_hub) or os.path.exists(beside):
                values[name] = str(beside.absolute())
    return values


def _parsed(text: str) -> dict[str, Any]:
    try:
        return json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
        # A string that ends in a backslash runs on to the end of the file, where no line is named.
        number = re.search(r"\bline (\d+)", str(error))
        place = "".join(text.split("\n")[int(number[1]) - 1 :][:1]) if number else text
        if re.search(r'^[^"\n]*".*\\', place, re.MULTILINE):
            raise ValueError(f"{error}. There {_BACKSLASH}") from None
        if number and "\xa0" in place:
            raise ValueError(f"{error}. That line holds a no-break space; type its spaces again") from None
        raise


def _holds_escape(value: object) -> bool:
    """Whether a path has one of the characters that the backslash in `C:\\temp` or `C:\\new` turns into."""
    texts = value if isinstance(value, list) else [value]
    return any(isinstance(text, str) and re.search("[\b\t\n\f\r]", text) for text in texts)


def with_file(path: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    """Flags over the settings file, if there is one. A length among the flags replaces the file's."""
    values = read_settings_file(path) if path else {}
    if flags.keys() & set(LENGTHS):
        values |= dict.fromkeys(LENGTHS)
    return values | flags
