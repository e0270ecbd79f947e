"""`woodshed doctor`."""

from collections.abc import Iterator

from woodshed_schemas.display.units import duration, size
from woodshed_schemas.display.wordings import in_terminal
from woodshed_schemas.errors import Exit
from woodshed_schemas.protocol.requests import Finding, ModelCheckup

from ..jobs.checkup import examine
from .plain import Styled
from .progress import side_progress
from .screen import print_json, say, table

_STYLES = {
    "ok": "green",
    "lack": "yellow",
    "warning": "yellow",
    "problem": "bold red",
    "failed": "bold red",
    "error": "bold red",
    "skipped": "dim",
}


def doctor(as_json: bool, python: str | None, model: str | None = None, **arithmetic: str) -> Exit:
    """`arithmetic` is the device and the precision, where they were given."""
    with side_progress() as show:
        checkup = examine(model, python, arithmetic, on_event=show, wording=in_terminal)
    if as_json:
        print_json({"ok": checkup.ok, **checkup.model_dump(exclude=None if model else {"model"})})
    else:
        table(row for finding in checkup.findings for row in _rows(finding))
        if checkup.model:
            _show_model(checkup.model)
    return Exit.DONE if checkup.ok else Exit.FAILED


def _show_model(tried: ModelCheckup) -> None:
    say("", f"{tried.model}, on {tried.device} in {tried.precision}", style="bold")
    rows: list[tuple[object, ...]] = [
        (check.name, Styled(check.status, _STYLES[check.status]), duration(check.seconds), check.text)
        for check in tried.checks
    ]
    if tried.seconds_per_clip is not None:
        rows.append(("Speed", "", "", f"{tried.seconds_per_clip:.3g} s per {tried.clip}, forward and backward"))
    if tried.peak_memory_bytes:
        rows.append(("Peak memory", "", "", size(tried.peak_memory_bytes)))
    table(rows)
    say("", tried.verdict, style="bold")


def _rows(finding: Finding) -> Iterator[tuple[object, ...]]:
    yield finding.topic, Styled(finding.level, _STYLES[finding.level]), finding.text
    if finding.remedy:
        yield "", "", Styled(finding.remedy, "bold")
