"""One song: all of its labels, and its lyrics against the sound."""

from bisect import bisect_left, bisect_right
from operator import attrgetter

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.userfiles.labels.sheet import LABEL_COLUMNS
from woodshed_schemas.userfiles.lyrics.lrc import as_lrc, is_lrc, read_cues
from woodshed_schemas.userfiles.lyrics.rows import is_sung

from ..web import Page, Saved, Values
from ..work.catalogue import Catalogue
from ..work.studio import Studio
from .songs import SONGS_ON_A_PAGE, listed_changes, matching, save, timing_task


def _named(studio: Studio, values: Values) -> tuple[Catalogue, Item]:
    catalogue = studio.catalogues.get(values["folder"])
    item = catalogue.item(values["name"])
    if item.kind == "picture":
        raise SettingsError("A picture has no labels or lyrics; go back to Songs.")
    return catalogue, item


def song(studio: Studio, values: Values) -> Page:
    catalogue, item = _named(studio, values)
    if not (values.live or catalogue.is_large):
        catalogue.refresh()
    scan = catalogue.scan
    assert scan  # which found the song
    seen = scan.shown
    item = catalogue.item(item.name)
    items = matching(scan.found.items, values)
    earlier = bisect_left(items, item.name, key=attrgetter("name"))
    later = bisect_right(items, item.name, key=attrgetter("name"))
    return Page(
        "song.html",
        catalogue=catalogue,
        item=item,
        seen=seen,
        view=values["view"],
        search=values["search"],
        page=earlier // SONGS_ON_A_PAGE + 1,
        before=items[earlier - 1] if earlier else None,
        after=items[later] if later < len(items) else None,
        labels=LABEL_COLUMNS,
        lyrics=_lyrics_to_edit(studio, catalogue, item),
        **listed_changes(studio, catalogue.data / item.name, values),
        timing=timing_task(studio, catalogue),
    )


def _lyrics_to_edit(studio: Studio, catalogue: Catalogue, item: Item) -> str:
    """With their stamps, if they are timed."""
    edit = studio.catalogues.edits.of(catalogue.data, [item.name])[item.name].get("lyrics")
    if edit and edit.text:
        return edit.text
    return as_lrc(item.lyrics or "", item.lines, {}) if item.lines else item.lyrics or ""


def save_lyrics(studio: Studio, values: Values) -> Saved:
    catalogue, item = _named(studio, values)
    _refuse_one_time(values["lyrics"])
    return save(catalogue, [{"file": item.name, "lyrics": values["lyrics"]}], values, "lyrics")


def _refuse_one_time(text: str) -> None:
    try:
        cues = read_cues(text, lambda problem: None) if is_lrc(text) else []
    except ValueError as error:
        raise SettingsError(f"That was not saved: {error}.", "lyrics") from None
    starts = [cue.start for cue in cues if is_sung(cue.text)]
    if len(starts) > 1 and len(set(starts)) == 1:
        raise SettingsError("Every line has the same time; play the song, and stamp each as it is sung.", "lyrics")
