"""report.json and report.html, drawn from a run's account."""

import json

from woodshed_schemas.display.wordings import in_terminal
from woodshed_schemas.files import write_text
from woodshed_schemas.messages import packed, worded
from woodshed_schemas.protocol.report import Report, Verdict
from woodshed_schemas.runs.folder import RunFolder

from ..state.history import Account
from .figures import figures
from .offers import finish_command
from .page import render
from .verdict import judge

__all__ = ["Verdict", "write_report"]


def write_report(run: RunFolder, account: Account) -> Verdict:
    """Cheap enough to call all through the run. Only a finished run's report is synced to the disk."""
    verdict = judge(account)
    report = figures(account, verdict)
    if verdict.finish:
        report.finish_command = finish_command(run.path, verdict.finish)
    durable = account.state == "done"
    write_text(run.report_json, _as_json(report), durable=durable)
    write_text(run.report_html, render(run, worded(account, in_terminal), worded(report, in_terminal)), durable=durable)
    return verdict


def _as_json(report: Report) -> str:
    """Strict and ASCII, in the words of the page beside it."""
    record = packed(worded(report, in_terminal).model_dump(), report, in_terminal)
    return json.dumps(json.loads(json.dumps(record), parse_constant=lambda _: None), indent=1) + "\n"
