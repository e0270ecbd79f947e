"""report.html: one page that needs no script, no network and no other file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from woodshed_schemas import display
from woodshed_schemas.display.chart import averaged, chart_for, trend
from woodshed_schemas.display.flags import flag
from woodshed_schemas.display.one_at_a_time import ON_PLAY, ON_PLAY_SOURCE
from woodshed_schemas.display.printing import printable_page
from woodshed_schemas.display.units import clock, duration
from woodshed_schemas.messages import counted
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.protocol.report import Report
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.settings.recipe import value_in_words
from woodshed_schemas.userfiles.lyrics.rows import sung_rows

from ..families.export_files import model_name
from ..state.history import Account
from . import words
from .offers import finish_command
from .players import comparisons
from .privacy import Privacy

MOST_ROWS = 200  # of any one list
_LABELS = {
    "caption": "Caption",
    "genre": "Genre",
    "lyrics": "Lyrics",
    "instrumental": "Instrumental",
    "bpm": "BPM",
    "keyscale": "Key",
    "timesignature": "Time signature",
    "language": "Language",
}


@dataclass(frozen=True)
class Label:
    name: str
    value: str
    source: str | None


def _finite(curve: Sequence[tuple[int, float | None]]) -> list[tuple[int, float]]:
    return [(step, loss) for step, loss in curve if loss is not None]


def render(run: RunFolder, account: Account, report: Report) -> str:
    training = averaged(_finite(report.training_loss))
    held_out_loss = _finite(report.held_out_loss)
    gains = {name: change.gain for name, change in report.held_out_by_item.items()}
    copied = {copy.item for copy in report.copies}
    # What needs attention comes first, so that it survives the cut in a long list.
    held_out = sorted(account.held_out, key=lambda item: gains.get(item.name, 1))
    trained = sorted(account.trained, key=lambda item: item.name not in copied)
    of_files = set(account.file_warnings)
    private = Privacy(run, _file_names(account))
    shown = run.path.parent / private.text(run.path.name)  # A run may be named for its user.
    page = template("report.html").render(
        name=run.path.name,
        private=private,
        model=model_name(account.model),
        account=account,
        report=report,
        verdict=report,
        finish_command=finish_command(shown, report.finish, private=True) if report.finish else "",
        recipe={flag(name): value_in_words(value) for name, value in report.recipe.items()},
        noun=words.noun(account.medium),
        held_chart=chart_for(held_out_loss, account.total_steps) if len(held_out_loss) > 1 else None,
        training_chart=chart_for(training, account.total_steps) if len(training) > 1 else None,
        training=training,
        trend=trend(training),
        comparisons=comparisons(run, account.history.previews, report.best_folder_step),
        run_warnings=[warning for warning in account.warnings if warning not in of_files],
        kept_steps=run.kept_steps(),
        held_out=held_out,
        trained=trained,
        gains=gains,
        copied=copied,
    )
    return printable_page(page)


def _file_names(account: Account) -> list[str]:
    items = [*account.trained, *account.held_out]
    sources = [source for item in items for source in item.sources.values()]
    return [*(item.name for item in items), *(file.name for file in account.skipped), *sources]


def _labels(item: Item) -> list[Label]:
    found = []
    for field, name in _LABELS.items():
        value = getattr(item, field)
        if isinstance(value, bool):
            value = "yes" if value else "no"
        elif isinstance(value, float):
            value = f"{value:g}"
        elif value and field == "lyrics":
            value = counted(len(sung_rows(value)), "line") if item.sung else "none"
        if value:
            found.append(Label(name, str(value), item.sources.get(field)))
    if item.prompt and item.prompt != item.caption:
        found.insert(0, Label("Prompt", item.prompt, None))
    return found


def _total_seconds(items: Sequence[Item]) -> float:
    return sum(item.seconds or 0 for item in items)


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).parent / "templates", display.FOLDER]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(most=MOST_ROWS, on_play=ON_PLAY, on_play_source=ON_PLAY_SOURCE)
    environment.filters.update(
        percent=words.percent,
        clock=clock,
        duration=duration,
        counted=counted,
        labels=_labels,
        total_seconds=_total_seconds,
        number="{:,}".format,
        figure="{:.4g}".format,
    )
    return environment.get_template(name)
