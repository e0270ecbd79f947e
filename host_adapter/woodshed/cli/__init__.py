"""The `woodshed` command."""

import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from woodshed_schemas.errors import Exit, SettingsError, WoodshedError, system_failure
from woodshed_schemas.events import Error, Stopped

from ..jobs.checkup import version
from ..jobs.commands import CommandStopped
from ..jobs.revision import commit
from . import answers, demo, doctor, keeping, listing, training
from .parser import overview, parse
from .screen import complain, spoken


def _serve(**limits: Any) -> Exit:
    try:
        from ..tools.mcp_server import serve
    except ImportError:
        raise SettingsError("`woodshed mcp` needs version 2 of the MCP SDK; run `pip install -U mcp`.") from None
    from ..tools import Toolbox

    # All its state is on disk, and an exception would wait for ever on the thread that reads stdin.
    with (
        training.handling(dict.fromkeys((signal.SIGINT, signal.SIGTERM), signal.SIG_DFL)),
        Toolbox(**limits) as toolbox,
    ):
        serve(toolbox)
    return Exit.DONE


def _open_studio(**options: Any) -> Exit:
    try:
        from ..studio import serve  # the web server's imports would slow every other command
    except ModuleNotFoundError as error:
        remedy = "run `pip install .` at the top of a checkout"
        raise SettingsError(
            f"`woodshed studio` needs the whole of Woodshed, not the host alone ({error}); {remedy}."
        ) from None
    serve(**options)
    return Exit.DONE


_HANDLERS: dict[str, Callable[..., Exit]] = {
    "train": training.train,
    "resume": training.resume,
    "pause": training.pause,
    "stop": training.stop,
    "status": listing.status,
    "list": listing.list_folder,
    "inspect": answers.inspect,
    "label": answers.label,
    "plan": answers.plan,
    "prepare": answers.prepare,
    "sample": answers.sample,
    "compare": answers.compare,
    "evaluate": answers.evaluate,
    "blend": answers.blend,
    "export": answers.export,
    "cache": answers.cache,
    "pack": keeping.pack,
    "unpack": keeping.unpack,
    "disk": keeping.disk,
    "tidy": keeping.tidy,
    "demo": demo.demo,
    "doctor": doctor.doctor,
    "mcp": _serve,
    "studio": _open_studio,
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a console that lacks a character shows its code instead
            stream.reconfigure(errors="backslashreplace")
    try:
        return _run(words)
    finally:
        _discard_unread_output()


def _discard_unread_output() -> None:
    """Python flushes again at exit, where a closed pipe would bring a complaint and the exit code 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run(words: list[str]) -> Exit:
    ending: Error | Stopped
    try:
        with training.handling({signal.SIGTERM: signal.default_int_handler}):
            return _dispatch(words)
    except BrokenPipeError:  # as after `| head`: the reader stopped it, and nothing failed
        return Exit.STOPPED
    except (KeyboardInterrupt, CommandStopped):
        code = Exit.STOPPED
        ending = Stopped(reason="Interrupted.")
    except SettingsError as error:
        code = Exit.REFUSED
        ending = Error(message=str(error), refused=True, argument=error.argument)
    except WoodshedError as error:
        code = Exit.FAILED
        ending = Error(message=str(error))
    except OSError as error:
        code = Exit.FAILED
        ending = Error(message=system_failure(error))
    with suppress(OSError):
        complain(ending.message if isinstance(ending, Error) else ending.reason)
    with suppress(OSError):
        if "--json" in words:
            print(spoken(ending).as_json(), flush=True)
    return code


def _dispatch(words: list[str]) -> Exit:
    if words[:1] == ["--json"] and words[1:]:
        words = [words[1], "--json", *words[2:]]
    if words and not words[0].startswith("-"):
        arguments = parse(words[0], words[1:])
        return _HANDLERS[words[0]](**arguments)
    if overview().parse_args(words).version:
        print(f"woodshed {version('woodshed')} (commit {commit() or 'unknown'})", flush=True)
    else:
        overview().print_help()
    return Exit.DONE
