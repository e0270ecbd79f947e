"""The commands that move a run, and those that look after the disk."""

import sys
from typing import Any

from woodshed_schemas.display.printing import shell_line
from woodshed_schemas.display.units import size
from woodshed_schemas.errors import Exit, SettingsError
from woodshed_schemas.messages import counted, given, listed
from woodshed_schemas.protocol.disk import Disk, Tidying

from ..jobs import packing, tidying, usage
from .progress import side_progress
from .screen import command_line, console, near, place, print_json, say, table


def pack(as_json: bool, **values: Any) -> Exit:
    with side_progress() as on_event:
        packed = packing.pack(**values, on_event=on_event)
    if as_json:
        print_json(packed)
        return Exit.DONE
    standing = f"at step {packed.step:,}" if packed.step else "before its first step"
    say(f"Packed the run {standing} into {near(packed.path)} ({size(packed.bytes)}).")
    if packed.items:
        say(f"It has the labels and encodings of {counted(packed.items, 'file')}, and not the files themselves.")
    if packed.left_out:
        say(f"Left out, as no part of the run: {listed(packed.left_out)}.")
    say(f"On the other machine, run: {shell_line(['woodshed', 'unpack', packed.path.name, '--out', 'RUN'])}")
    return Exit.DONE


def unpack(as_json: bool, file: str, out: str) -> Exit:
    run = packing.unpack(file, out=out)
    if as_json:
        print_json(run)
        return Exit.DONE
    say(f"Unpacked {near(run.path)}, " + ("which is finished." if run.finished else f"at step {run.step:,}."))
    if run.left_behind:
        say("The other machine's limits stay behind: " + given(run.left_behind) + ".")
    say(*run.warnings, style="yellow")
    if run.finished:
        say(f"To try it, run: {command_line('compare', run.path, '--out', run.path / 'compared')}")
    else:
        say(f"To carry it on, run: {command_line('resume', run.path)}")
    return Exit.DONE


def disk(as_json: bool, root: str, python: str | None) -> Exit:
    found = usage.disk(place(root, "root"), python=python)
    if as_json:
        print_json(found)
    else:
        table(_disk_rows(found), ("What", "Size", ""))
        say("", *found.advice)
    return Exit.DONE


def _disk_rows(found: Disk) -> list[tuple[str, str, str]]:
    rows = [("Models", size(found.models_bytes), f"in {found.models[0].path.parent}" if found.models else "")]
    for model in found.models:
        rows.append((f"  {model.name}", size(model.bytes), "" if model.fetched_by_woodshed else "another program's"))
    rows.append(("Caches", size(found.cache_bytes), ""))
    rows += [(f"  {near(cache.folder)}", size(cache.bytes), "") for cache in found.caches]
    rows.append(("Runs", size(found.runs_bytes), ""))
    for run in found.runs:
        note = f"{run.state}; tidying frees {size(run.tidy_bytes)}" if run.tidy_bytes else run.state
        rows.append((f"  {near(run.path)}", size(run.bytes), note))
    rows.append(("In all", size(found.models_bytes + found.cache_bytes + found.runs_bytes), ""))
    return rows


def tidy(as_json: bool, run: str, yes: bool) -> Exit:
    folder = place(run, "run")
    plan = tidying.tidy(folder, dry_run=True)
    if plan.savings:
        _tell(plan, as_json)
        if yes or _agrees(plan):
            plan = tidying.tidy(folder)
    if as_json:
        print_json(plan)
    elif plan.done:
        say(f"Freed {size(plan.bytes)}.")
    else:
        say("Nothing was removed." if plan.savings else f"{near(folder)} is tidy already.")
    return Exit.DONE


def _tell(plan: Tidying, as_json: bool) -> None:
    lines = [f"  {one.path.relative_to(plan.run).as_posix()} ({size(one.bytes)}): {one.what}" for one in plan.savings]
    say(f"Tidying {near(plan.run)} removes:", *lines, *filter(None, [plan.loss]), on=console(stderr=as_json))


def _agrees(plan: Tidying) -> bool:
    print(f"Free {size(plan.bytes)}? [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        print(file=sys.stderr)
        raise SettingsError("Nothing was removed, since nobody answered; give --yes to go ahead.", "yes")
    return answer.strip().lower() in ("y", "yes")
