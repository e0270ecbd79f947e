"""report.json and report.html, drawn from a run's account."""

from woodshed_schemas.files import write_text
from woodshed_schemas.runs.folder import RunFolder

from ..state.history import Account
from .figures import figures
from .page import render
from .verdict import Verdict, judge

__all__ = ["Verdict", "write_report"]


def write_report(run: RunFolder, account: Account) -> Verdict:
    """Cheap enough to call all through the run. Only a finished run's report is synced to the disk."""
    verdict = judge(account)
    report = figures(account, verdict)
    durable = account.state == "done"
    write_text(run.report_json, report.as_json(), durable=durable)
    write_text(run.report_html, render(run, account, report), durable=durable)
    return verdict
