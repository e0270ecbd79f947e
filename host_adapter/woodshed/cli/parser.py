"""The commands and their flags. Every setting's flag and help come from its Pydantic model."""

import argparse
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from woodshed_schemas.display.descriptions import Setting, sample_sections, training_sections
from woodshed_schemas.display.flags import Parser, add_flags, fields_of, read_settings_file, unknown, with_file
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.blend import BlendRequest
from woodshed_schemas.protocol.evaluation import EvaluateRequest
from woodshed_schemas.protocol.requests import (
    PER_CLIP,
    CacheRequest,
    CheckupRequest,
    CompareRequest,
    ExportRequest,
    LabelRequest,
)
from woodshed_schemas.settings import FAMILIES
from woodshed_schemas.settings.names import nearest_name

COMMANDS = {
    "studio": "Open a local page for the whole job: label, train, listen and download.",
    "demo": "Train a miniature model on made-up tunes, to see everything work.",
    "inspect": "Show what would be used from each file, and why any is skipped.",
    "label": "Write your songs' labels into a folder, for you to correct in a spreadsheet.",
    "plan": "Estimate a run's time, memory, disk and download on this machine.",
    "prepare": "Encode the data into the cache, without training.",
    "train": "Teach a model your songs or pictures.",
    "status": "Show how a run is doing.",
    "pause": "Freeze a run, until `resume`.",
    "stop": "Save a run's work and end it, until `resume`.",
    "resume": "Wake a paused run, or carry on a stopped or interrupted one.",
    "sample": "Make a piece of music or a picture, with or without your adapter.",
    "compare": "Hear a run's steps, or several adapters, beside the base model, on one page.",
    "evaluate": "Rank runs and adapters on the same songs, without training.",
    "blend": "Mix several adapters, each at its strength, into one.",
    "export": "Write an adapter for the program that you make music in.",
    "list": "Show the runs and adapters under a folder.",
    "cache": "List or clear the encoded songs and pictures.",
    "pack": "Put a run into one file for another machine, without the recordings.",
    "unpack": "Make a run's folder from that file, to resume or to play.",
    "disk": "Total the models, caches and runs, and say what is safe to remove.",
    "tidy": "Shrink a finished run to what plays and exports.",
    "doctor": "Check this machine, and with --model, try a model's own weights on it.",
    "mcp": "Serve the training tools to an assistant, over stdio.",
}
_EXIT_CODES = "Exit codes: 0 done, 1 failed, 2 refused before starting, 3 stopped and resumable."

# `inspect` and `prepare` take every setting, so that one file serves all commands, but list only those that matter.
_CHOICE = ("skip", "min_seconds", "group_versions", "labels")
_SCAN = (*_CHOICE, "model", "trigger", "tag_position", "genre_ratio", "estimate", "tagged_labels", "cache")
_ENCODE = ("clip_seconds", "resolution", "aspect", "resize_mode", "device", "devices", "precision", "threads")
_LISTED = {"inspect": _SCAN, "prepare": (*_SCAN, *_ENCODE, "speech_model")}
_LISTED["pack"] = (*_SCAN, "data", "steps", "epochs", "hours", "device", "threads")
_LISTED["evaluate"] = (*_SCAN, "clip_seconds", "validation_levels", "seed", "device", "precision", "memory", "threads")


def overview() -> Parser:
    """The parser for what comes before a command."""
    parser = Parser(
        prog="woodshed",
        usage="%(prog)s COMMAND ...",
        description="Teach a generative model your own songs or pictures.\n\n"
        + "\n".join(f"  {name:9}{text}" for name, text in COMMANDS.items()),
        epilog=f"`woodshed COMMAND --help` lists a command's flags.\n{_EXIT_CODES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="Print the version and the commit.")
    return parser


def parse(command: str, arguments: Sequence[str]) -> dict[str, Any]:
    """One command's arguments. A setting that was not given is absent."""
    if command not in COMMANDS:
        raise unknown("command", command, COMMANDS, "woodshed")
    parser = Parser(prog=f"woodshed {command}", description=COMMANDS[command])
    if command not in ("mcp", "studio"):
        parser.add_argument("--json", dest="as_json", action="store_true", help="Print JSON, for a program to read.")
    if command not in ("status", "pause", "stop", "list", "unpack", "tidy"):  # which start no trainer
        parser.add_argument("--python", metavar="EXE", help="Another interpreter for the trainer.")
    if command in ("status", "pause", "stop", "resume", "tidy"):
        parser.add_argument("run", metavar="RUN", help="The run's folder.")
    if command in ("train", "resume", "plan", "prepare", "inspect"):
        _add_training(parser, command)
    elif command == "label":
        _add_label(parser)
    else:
        _add_own(parser, command)
    given = vars(parser.parse_args(arguments))
    config = given.pop("config", None)
    return _under(config, given) if config else given


def _under(config: Path, flags: dict[str, Any]) -> dict[str, Any]:
    """A file holds settings alone, so one that was shared can't name an interpreter."""
    known = fields_of(FAMILIES.values())
    for name in read_settings_file(config):
        if name not in known:
            close = nearest_name(name, known)
            remedy = f"did you mean {close}?" if close else "settings go at the top level, named as the flags are."
            raise SettingsError(f"{config} has {name[:80]!r}, which is no setting; {remedy}", name)
    return with_file(config, flags)


def _add_training(parser: Parser, command: str) -> None:
    if command == "resume":
        parser.usage = "%(prog)s RUN [--out NEW] [settings]"
        parser.description = (
            f"{parser.description} --memory, --device, --threads, --cache and a moved --data or --model change "
            "in place. Other changes need --out NEW, and leave RUN as it is."
        )
    else:
        parser.usage = f"%(prog)s DATA {'--out RUN ' if command == 'train' else ''}[--model MODEL] [settings]"
        text = "A folder of songs or pictures, a dataset JSON, or an m3u playlist."
        parser.add_argument("data", nargs="?", default=argparse.SUPPRESS, metavar="DATA", help=text)
    if command == "train":
        parser.description = f"{parser.description} Ctrl-C saves and stops; a second one forces it. {_EXIT_CODES}"
        parser.add_argument("--resume", choices=["auto"], help="Carry on --out if it exists, else start it.")
    if command in ("train", "resume"):
        parser.add_argument("--detach", action="store_true", help="Return at once, and leave the run going.")
    parser.add_argument("--config", type=Path, metavar="FILE", help="Settings in TOML. Flags override them.")
    _add_settings(parser, training_sections(), _LISTED.get(command), skip=() if command == "resume" else ("data",))


def _add_label(parser: Parser) -> None:
    parser.usage = "%(prog)s DATA --out LABELS [settings]"
    parser.add_argument("data", nargs="?", default=argparse.SUPPRESS, metavar="DATA", help="A folder of songs.")
    parser.add_argument("--out", required=True, metavar="LABELS", help=LabelRequest.model_fields["out"].description)
    for action in add_flags(parser, [LabelRequest], skip={"out"}):
        action.metavar = "MODEL" if action.dest.endswith("_model") else action.metavar
    parser.add_argument("--config", type=Path, metavar="FILE", help="Settings in TOML. Flags override them.")
    listed = set(_SCAN) - {"trigger", "tag_position", "genre_ratio"}  # those word the prompt, which is not written
    listed |= {"speech_model", "time_lyrics", "device", "threads"}
    _add_settings(parser, training_sections(), listed, skip=("data", "labels", *LabelRequest.model_fields))


def _add_settings(
    parser: Parser, sections: Mapping[str, list[Setting]], listed: Collection[str] | None, skip: Collection[str] = ()
) -> None:
    for title, settings in sections.items():
        wanted = {setting.name: setting for setting in settings if setting.name not in skip}
        models = dict.fromkeys(model for setting in settings for model in setting.owners.values())
        others = fields_of(models).keys() - wanted.keys()
        for action in add_flags(parser.add_argument_group(title), models, skip=others):
            setting = wanted[action.dest]
            action.metavar = setting.metavar if action.metavar == "X" else action.metavar
            shown = listed is None or setting.name in listed
            action.help = setting.help.replace("%", "%%") if shown else argparse.SUPPRESS


def _add_own(parser: Parser, command: str) -> None:
    add = parser.add_argument
    match command:
        case "pause":
            add("--release", action="store_true", help="Save, and give the memory back until `resume`.")
        case "stop":
            add = parser.add_mutually_exclusive_group().add_argument
            add("--after-epoch", action="store_true", help="Finish this pass over the data first.")
            add("--force", action="store_true", help="End it now, losing the work since the last checkpoint.")
        case "sample":
            parser.usage = "%(prog)s [--model MODEL] [--adapter RUN [--step N]] --prompt TEXT --out FILE [settings]"
            _add_settings(parser, sample_sections(), None)
        case "compare":
            parser.usage = (
                "%(prog)s ADAPTER... --out DIR [--prompt TEXT] [--steps-kept N,N] [--strengths X,X] [settings]"
            )
            helps = {name: field.description for name, field in CompareRequest.model_fields.items()}
            add("run", nargs="+", metavar="ADAPTER", help=helps["run"])
            add("--out", required=True, metavar="DIR", help=helps["out"])
            add("--prompt", action="append", metavar="TEXT", help=helps["prompt"])
            add("--steps-kept", metavar="N,N", help=helps["steps_kept"])
            add("--strengths", metavar="X,X", help=helps["strengths"])
            _add_settings(parser, sample_sections(), None, skip=PER_CLIP)
        case "evaluate":
            parser.usage = "%(prog)s ADAPTER... --data DIR [--model MODEL] [settings]"
            fields = EvaluateRequest.model_fields
            add("adapters", nargs="+", metavar="ADAPTER", help=fields["adapters"].description)
            add("--data", required=True, metavar="DIR", help=fields["data"].description)
            _add_settings(parser, training_sections(), _LISTED[command], skip=("data",))
        case "blend":
            helps = {name: field.description for name, field in BlendRequest.model_fields.items()}
            add("adapters", nargs="+", metavar="ADAPTER", help=helps["adapters"])
            add("--strengths", metavar="X,X", help=helps["strengths"])
            add("--out", required=True, metavar="DIR", help=helps["out"])
            add("--model", metavar="MODEL", help=helps["model"])
        case "export":
            run, target, out = (ExportRequest.model_fields[name] for name in ("run", "target", "out"))
            add("run", metavar="ADAPTER", help=run.description)
            add("--for", dest="target", required=True, choices=get_args(target.annotation), help=target.description)
            add("--out", required=True, metavar="PATH", help=out.description)
            add("--step", metavar="N", help=ExportRequest.model_fields["step"].description)
            add("--model", metavar="MODEL", help=ExportRequest.model_fields["model"].description)
            add("--compact", action="store_true", help=ExportRequest.model_fields["compact"].description)
        case "list":
            add("folder", nargs="?", default=".", metavar="DIR", help="Default: the working folder.")
        case "cache":
            add("action", nargs="?", choices=["list", "clear"], default="list", help="Default: list.")
            add("--cache", metavar="DIR", help=CacheRequest.model_fields["cache"].description)
        case "pack":
            parser.usage = "%(prog)s RUN --out FILE.zip\n       %(prog)s DATA --out FILE.zip [--model MODEL] [settings]"
            text = "A stopped or finished run. Or a folder of songs or pictures, for a run that is to begin elsewhere."
            add("run", metavar="RUN", help=text)
            add("--out", required=True, metavar="FILE.zip", help="The file to create.")
            add("--config", type=Path, metavar="FILE", help="Settings in TOML. Flags override them.")
            _add_settings(parser, training_sections(), _LISTED[command], skip=("out",))
        case "unpack":
            add("file", metavar="FILE.zip", help="What `pack` wrote.")
            add("--out", required=True, metavar="RUN", help="The run folder to create.")
        case "disk":
            add("root", nargs="?", default=".", metavar="ROOT", help="Where the runs are. Default: the working folder.")
        case "tidy":
            add("--yes", action="store_true", help="Go ahead without asking.")
        case "doctor":
            for action in add_flags(parser, [CheckupRequest], skip={"folder"}):
                action.metavar = action.dest.upper() if action.metavar == "X" else action.metavar
        case "demo":
            text = "songs, the default, downloads nothing; images fine-tunes a small real picture model."
            add("kind", nargs="?", choices=["songs", "images"], default="songs", help=text)
            add("--out", metavar="DIR", help="The folder to create. Default: a new one under runs/.")
        case "studio":
            add("--output-root", default="runs", metavar="DIR", help="Runs and edits are kept here. Default: runs.")
            text = "Songs, pictures and models may come from here. Default: your home folder."
            add("--allow", action="append", default=[], metavar="DIR", help=text)
            text = "Offer this model first, wherever it lies."
            add("--model", dest="models", action="append", default=[], metavar="MODEL", help=text)
            add("--port", type=int, metavar="N", help="0 takes any free one. Default: 8733, if it is free.")
            add("--no-browser", dest="browser", action="store_false", help="Only print the address.")
        case "mcp":
            add("--output-root", required=True, metavar="DIR", help="Every run is made under this folder.")
            add("--allow", action="append", default=[], metavar="DIR", help="Data and models may come from here.")
            add("--model", dest="models", action="append", metavar="MODEL", help="Permit only the models so named.")
            add("--max-jobs", type=int, default=1, metavar="N", help="How many train at once. Default: 1.")
