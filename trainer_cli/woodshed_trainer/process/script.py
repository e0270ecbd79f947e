"""The trainer's command line: a training run, with or without a host, or one of the short commands."""

import argparse
import json
import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NoReturn

from woodshed_schemas.display.flags import Parser, add_flags, read_settings_file, with_file
from woodshed_schemas.display.wordings import in_terminal
from woodshed_schemas.errors import Exit
from woodshed_schemas.events import Error, Event
from woodshed_schemas.messages import worded
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_schemas.settings import FAMILIES, Settings, validated
from woodshed_schemas.settings.changes import Change, settings_with

from ..runtime import torchrun
from ..runtime.awake import awake
from ..runtime.importing import heavy_imports
from ..runtime.watch import Stop, Watch
from ..runtime.wire import Ending, describe, exit_code, stop_on_signals, take_stdout
from . import commands, standalone

_IN_PLACE = set(settings_with(Settings, Change.IN_PLACE))


def _parser() -> Parser:
    parser = Parser(prog="train.py", description="Train with no host. Events go to stdout, a line each.")
    parser.add_argument("data", nargs="?", metavar="DATA", help="The folder of songs or pictures.")
    parser.add_argument("--spec", "--config", type=Path, metavar="FILE", help="Settings, as JSON or TOML.")
    parser.add_argument("--resume", choices=["auto"], help="Continue the run in --out, if there is one.")
    parser.add_argument("--supervised", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--command", choices=commands.COMMANDS, help=argparse.SUPPRESS)
    parser.add_argument(
        "--data", dest="moved_data", metavar="PATH", help="With a run's settings: its data's new place."
    )
    add_flags(parser, FAMILIES.values(), skip={"data"})
    return parser


def _settings_of(run: RunFolder, changes: dict[str, Any]) -> Settings:
    stored = run.read_settings()
    return validated(type(stored), stored.model_dump() | changes) if changes else stored


def _train(settings: Settings, watch: Watch) -> Ending:
    if (
        settings.devices != 1
        and not torchrun.inside()
        and (count := torchrun.device_count(settings.device, settings.devices)) > 1
    ):
        return torchrun.launch(settings, count, watch)
    with heavy_imports():
        from ..training.session import train

    return train(settings, watch, began=0)  # the clock started with the process


def _run(argv: list[str], watch: Watch, folder: standalone.StandaloneRun) -> Ending:
    if standalone.called_by_app(argv):
        return _train(folder.adopt_for_app(argv), watch)
    flags = {name: value for name, value in vars(_parser().parse_args(argv)).items() if value is not None}
    spec = flags.pop("spec", None)
    resume = flags.pop("resume", None)
    supervised = flags.pop("supervised")
    command = flags.pop("command", None)
    if command:
        values = json.load(sys.stdin.buffer) if str(spec) == "-" else read_settings_file(spec) if spec else {}
        return commands.run(command, values | flags, watch)
    if "moved_data" in flags:
        flags["data"] = flags.pop("moved_data")
    if spec and spec.name == "settings.json" and (supervised or flags.keys() <= _IN_PLACE):
        run = RunFolder(spec.absolute().parent)
        if supervised:
            watch.stop_file = run.stop_file
            return _train(_settings_of(run, flags), watch)
        if run.events_file.exists():  # a run's own settings: carry that run on, wherever it now lies
            settings = _settings_of(run, flags)
            return folder.open(settings, resume=True) or _train(settings, watch)
    settings = resolve_settings(commands.with_hub_adapters(with_file(spec, flags), watch), commands.hub_files)
    return folder.open(settings, resume=bool(resume)) or _train(settings, watch)


def main(argv: list[str]) -> NoReturn:
    if {"-h", "--help"} & set(argv):
        _parser().print_help()
        sys.exit(Exit.DONE)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    write = take_stdout()
    if argv[:1] == ["--serve"]:
        from .serving import serve

        serve(write, idle_seconds=float(argv[1]))
    watch = Watch()
    hosted = "--supervised" in argv or "--command" in argv
    stop_on_signals(watch, second_interrupt_forces=not hosted)

    with ExitStack() as stack:
        folder = standalone.StandaloneRun(watch, stack)

        def emit(event: Event) -> None:
            if torchrun.rank() == 0:
                folder.record(event)
                try:
                    if folder.prints_events:
                        write(event if hosted else worded(event, in_terminal))
                except OSError:
                    watch.reason = "whoever started it has gone"

        watch.emit = emit
        if "--supervised" not in argv:  # else the guard does, which can let go during a pause
            stack.enter_context(awake())
        try:
            ending = _run(argv, watch, folder)
        except (Stop, KeyboardInterrupt):
            ending = folder.unsaved_stop()
        except Exception as error:
            ending = describe(error)
        emit(ending)

    code = exit_code(ending)
    # The app takes any other code for a failure, and torchrun would start the ranks again.
    if code == Exit.STOPPED and (standalone.called_by_app(argv) or torchrun.inside()):
        code = Exit.DONE
    with suppress(OSError):
        if isinstance(ending, Error) and not (hosted and torchrun.rank() == 0):
            print(folder.worded(ending), file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    # Everything is on disk. Tearing torch down takes a second, and can hang on an abandoned download or a dead rank.
    os._exit(code)
