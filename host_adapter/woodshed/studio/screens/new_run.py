"""New run: the few choices that matter, then the plan, then Start. The address holds all that was typed."""

import re
from dataclasses import dataclass

from woodshed_schemas.display.flags import fields_of
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.requests import Plan
from woodshed_schemas.runs.resolve import check_output
from woodshed_schemas.settings import FAMILIES, Settings
from woodshed_schemas.settings.common import LENGTHS

from ...jobs.records import digest
from ...jobs.tasks import Task
from ..web import Go, Page, Values, link
from ..work.catalogue import Catalogue
from ..work.form import checked_settings, equal_command, folded_fields, model_choices
from ..work.studio import Studio

_A_NIGHT = "8"  # hours


@dataclass(frozen=True)
class Planned:
    plan: Plan
    command: str


def _typed(values: Values) -> dict[str, str]:
    """The text of each setting that the form gives."""
    typed = {name: values[name] for name in fields_of(FAMILIES.values()) if name not in ("data", "labels", "family")}
    if values["unit"] in LENGTHS:
        typed[values["unit"]] = values["length"]
    typed["model"] = values["other_model"].strip() or values["model"]
    return {name: text for name, text in typed.items() if text.strip()}


def _suggested(studio: Studio, catalogue: Catalogue) -> dict[str, str]:
    suggested = catalogue.opened.suggested or {"hours": _A_NIGHT}
    name = suggested.get("out") or re.sub(r"[^\w-]+", "-", catalogue.name).strip("-").lower() or "run"
    return suggested | {"model": catalogue.opened.model, "out": studio.unused_name(name)}


def _plan_key(catalogue: Catalogue, typed: dict[str, str]) -> str:
    return f"plan {digest(catalogue.key, sorted(typed.items()))}"


def new_run(studio: Studio, values: Values) -> Page:
    catalogue = studio.catalogues.named_or_latest(values["folder"])
    if catalogue is None:
        return Page("empty.html", screen="New run")
    typed = _typed(values) if values["model"].strip() else _suggested(studio, catalogue)
    task = studio.tasks.get(_plan_key(catalogue, typed)) if "planned" in values else None
    refusal = task.error if task and isinstance(task.error, SettingsError) else None
    try:
        kind = FAMILIES[studio.limits.family(typed["model"])]
    except SettingsError as error:
        refusal = error
        kind = next(iter(FAMILIES.values()))
    return Page(
        "new_run.html",
        catalogue=catalogue,
        typed=typed,
        unit=next((unit for unit in LENGTHS if unit in typed), "hours"),
        models=model_choices(studio.limits, typed["model"], catalogue.opened.model),
        kind=kind,
        folded=folded_fields(kind),
        task=task,
        refusal=refusal,
        training=studio.training() if task else None,
        root=studio.limits.root,
    )


def _checked(studio: Studio, catalogue: Catalogue, typed: dict[str, str]) -> Settings:
    if "out" not in typed:
        raise SettingsError("Give the run a name.", "out")
    settings = checked_settings(studio.limits, {"model": catalogue.opened.model, **typed, **catalogue.sources()})
    check_output(settings.out, studio.limits.root)
    return settings


def plan(studio: Studio, values: Values) -> Go:
    catalogue = studio.catalogues.get(values["folder"])
    typed = _typed(values)
    settings = _checked(studio, catalogue, typed)

    def estimate(task: Task) -> Planned:
        answer = studio.ask(task, "plan", settings.model_dump(exclude_unset=True), Plan)
        return Planned(answer, equal_command("train", settings))

    studio.tasks.start(_plan_key(catalogue, typed), "Working out the plan", "short", estimate)
    return Go(link("/new", folder=catalogue.key, planned=1, **typed) + "#plan")


def start(studio: Studio, values: Values) -> Go:
    catalogue = studio.catalogues.get(values["folder"])
    settings = _checked(studio, catalogue, _typed(values))
    job_id = studio.limits.job_id(str(settings.out), "out")
    studio.queue.start(job_id, settings)
    catalogue.remember(model=settings.model)
    return Go(link("/run", run=job_id))
