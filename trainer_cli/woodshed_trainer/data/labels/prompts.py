"""What the model is told about each song."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from woodshed_schemas.messages import action, setting
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.userfiles.labels.values import Labels

from ..songs.findings import Findings
from .trigger import Trigger, with_trigger

Labelled = Sequence[tuple[Item, Labels]]

_PLACEHOLDER = re.compile(r"\[trigger\]", re.IGNORECASE)  # as other trainers mark its place in a caption


@dataclass(frozen=True)
class PromptRules:
    """What the user asked for. Where a value is None, a song's own labels decide."""

    trigger: str | None
    tag_position: str | None
    genre_ratio: int | None
    plain_text: str  # what a song.txt is taken for
    inherited: Trigger | None = None  # the starting adapter's, which counts where no song has a trigger of its own


def write_prompts(songs: Labelled, rules: PromptRules, findings: Findings) -> None:
    if rules.inherited and not any("trigger" in labels for _, labels in songs):
        inherited_position = "append" if rules.inherited.last else "prepend"
        rules = replace(rules, trigger=rules.inherited.word, tag_position=rules.tag_position or inherited_position)
    by_genre = _drawn_for_genre(songs, rules.genre_ratio)
    for item, labels in songs:
        trigger = (rules.trigger or labels.get("trigger", "")).strip()
        position = rules.tag_position or labels.get("tag_position", "prepend")
        wish = labels.get("prompt_override", "genre" if item.name in by_genre else "caption")
        text = ((item.genre if wish == "genre" else None) or item.caption or item.genre or "").strip()
        item.trigger = trigger or None
        if _PLACEHOLDER.search(text) and not (trigger and position == "replace"):
            text = " ".join(trigger.join(_PLACEHOLDER.split(text)).split()).strip(" ,")
            if not trigger:
                message = "There is no trigger, so [trigger] is left out of these songs' captions: {}; give one with "
                findings.warn_of(message + setting("trigger") + ".", item.name)
        elif trigger:
            text = with_trigger("" if position == "replace" else text, Trigger(trigger, last=position == "append"))
        item.prompt = text or ("instrumental music" if item.instrumental else "music")
        if not item.caption and not (trigger and position == "replace"):
            sidecar = "song.txt" if rules.plain_text == "caption" else "song.caption.txt"
            if item.sources.get("lyrics", "").lower().endswith(f"{PurePath(item.name).stem.lower()}.txt"):
                sidecar += ", since this model takes a plain song.txt for lyrics"
            stand_in = "their genre" if item.genre else repr(item.prompt)
            remedy = "describe each by way of " + action("describe") + f", or in its own {sidecar}"
            message = f"Songs with no caption are prompted with {stand_in}: {{}}; " + remedy + "."
            findings.warn_of(message, item.name, item.genre)
    if rules.genre_ratio and not by_genre:
        findings.warn(
            setting("genre_ratio") + " changes no prompt, since too few songs have both a genre and a caption."
        )
    if rules.tag_position and not rules.trigger and not any("trigger" in labels for _, labels in songs):
        findings.warn(setting("tag_position") + " changes no prompt, since there is no trigger; give one.")


def _drawn_for_genre(songs: Labelled, ratio: int | None) -> set[str]:
    """That share of the songs which have the choice, in an order that their content fixes.

    So the share is exact, no random state is touched, and a new song changes at most one other's prompt.
    """
    pools = defaultdict(list)
    for item, labels in songs:
        if item.genre and item.caption and "prompt_override" not in labels:
            place = hashlib.sha256(f"genre {item.digest}".encode()).digest()
            pools[labels.get("genre_ratio", 0) if ratio is None else ratio].append((place, item.name))
    return {name for share, pool in pools.items() for _, name in sorted(pool)[: (len(pool) * share + 50) // 100]}
