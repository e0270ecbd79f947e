"""One song: all of its labels, and its lyrics against the sound."""

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.userfiles.labels.sheet import LABEL_COLUMNS

from ..web import Page, Values
from ..work.catalogue import Catalogue
from ..work.edits import lyrics_to_edit, set_lyrics
from ..work.studio import Studio
from .songs import timing_task


def _named(studio: Studio, values: Values) -> tuple[Catalogue, Item]:
    catalogue = studio.catalogues.get(values["folder"])
    item = catalogue.item(values["name"])
    if item.kind == "picture":
        raise SettingsError("A picture has no labels or lyrics; go back to Songs.")
    return catalogue, item


def song(studio: Studio, values: Values) -> Page:
    catalogue, item = _named(studio, values)
    if not values.live:
        catalogue.refresh()
    items = catalogue.found.items if catalogue.found else []
    return Page(
        "song.html",
        catalogue=catalogue,
        item=item,
        before=next((other for other in reversed(items) if other.name < item.name), None),
        after=next((other for other in items if other.name > item.name), None),
        labels=LABEL_COLUMNS,
        lyrics=lyrics_to_edit(studio.limits, catalogue, item),
        timing=timing_task(studio, catalogue),
    )


def save_lyrics(studio: Studio, values: Values) -> None:
    set_lyrics(studio.limits, *_named(studio, values), values["lyrics"])
