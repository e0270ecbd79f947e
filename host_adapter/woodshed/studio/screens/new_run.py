"""New run: the few choices that matter, then the plan, then Start. The address holds all that was typed."""

import re
from dataclasses import dataclass

from woodshed_schemas.display.flags import fields_of
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.requests import Plan
from woodshed_schemas.settings import FAMILIES, Settings
from woodshed_schemas.settings.common import LENGTHS

from ...jobs.records import digest
from ...jobs.tasks import Task
from ..web import Go, Page, Values, link, pasted_path
from ..work.catalogue import Catalogue
from ..work.form import checked_settings, equal_command, folded_fields, model_choices
from ..work.studio import Studio

_A_NIGHT = "8"  # hours


@dataclass
class Planned:
    plan: Plan
    command: str
    basis: str  # stands for the songs and labels that it was made from
    as_of: int  # the latest change to any labels by then
    is_outdated: bool = False


def _typed(values: Values) -> dict[str, str]:
    """The text of each setting that the form gives."""
    typed = {name: values[name] for name in fields_of(FAMILIES.values()) if name not in ("data", "labels", "family")}
    if values["unit"] in LENGTHS:
        typed[values["unit"]] = values["length"]
    typed["model"] = pasted_path(values["other_model"]) or values["model"]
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
    is_outdated = bool(task and task.state == "done" and _is_outdated(studio, catalogue, task.result, values))
    if is_outdated:
        task = None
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
        is_outdated=is_outdated,
        ahead=studio.queue.ahead() if task else None,
        is_busy=bool(studio.tasks.active("heavy")),
        root=studio.limits.root,
    )


def _basis(catalogue: Catalogue, sources: dict[str, str]) -> str:
    return digest(catalogue.fingerprint(), sources)


def _is_outdated(studio: Studio, catalogue: Catalogue, planned: Planned, values: Values) -> bool:
    """An open page sees only edits, since a look at every file is dear. Start looks at them all."""
    if not values.live and _basis(catalogue, catalogue.fixed_sources()) != planned.basis:
        planned.is_outdated = True
    return planned.is_outdated or bool(studio.catalogues.edits.since(catalogue.data, planned.as_of))


def _checked(studio: Studio, catalogue: Catalogue, typed: dict[str, str], sources: dict[str, str]) -> Settings:
    if "out" not in typed:
        raise SettingsError("Give the run a name.", "out")
    settings = checked_settings(studio.limits, {"model": catalogue.opened.model, **typed, **sources})
    studio.check_new_run(studio.limits.job_id(str(settings.out), "out"), catalogue.data)
    return settings


def plan(studio: Studio, values: Values) -> Go:
    catalogue = studio.catalogues.get(values["folder"])
    typed = _typed(values)
    _, as_of = catalogue.updated_labels()
    sources = catalogue.fixed_sources()
    settings = _checked(studio, catalogue, typed, sources)
    basis = _basis(catalogue, sources)

    def estimate(task: Task) -> Planned:
        answer = studio.ask(task, "plan", settings.model_dump(exclude_unset=True), Plan)
        return Planned(answer, equal_command("train", settings), basis, as_of)

    studio.tasks.start(_plan_key(catalogue, typed), "Working out the plan", "short", estimate)
    return Go(link("/new", folder=catalogue.key, planned=1, **typed) + "#plan")


def start(studio: Studio, values: Values) -> Go:
    catalogue = studio.catalogues.get(values["folder"])
    sources = catalogue.fixed_sources()
    if values["basis"] and values["basis"] != _basis(catalogue, sources):
        task = studio.tasks.get(_plan_key(catalogue, _typed(values)))
        if task and task.result and task.result.basis == values["basis"]:
            task.result.is_outdated = True
        raise SettingsError("The songs or their labels have changed since this plan; see the plan again.")
    settings = _checked(studio, catalogue, _typed(values), sources)
    job_id = studio.limits.job_id(str(settings.out), "out")
    studio.queue.start(job_id, settings)
    catalogue.remember(model=settings.model)
    return Go(link("/run", run=job_id))
