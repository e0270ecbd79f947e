"""Versions count as one song, and what is held out is a fair share."""

from collections import Counter

import pytest

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import Item
from woodshed_trainer.data.order import Order, choose_held_out

SEEDS = range(200)


def item(name, seconds=180, **fields):
    return Item(path=name, name=name, digest=name, group=fields.get("version_of", name), seconds=seconds, **fields)


def album(count, seconds=180):
    return [item(f"{number}", seconds * (1 + number / 50)) for number in range(count)]


def stems(song, count):
    return [item(f"{song} stem {number}", version_of=song, looks_like="stem") for number in range(count)]


def ever_held_out(items, count, **options):
    return set().union(*(choose_held_out(items, count, seed, **options) for seed in SEEDS))


@pytest.mark.parametrize("count", [None, 1, 2, 3])
@pytest.mark.parametrize(("seconds", "mix"), [(180, 7200), (6, 7200), (3, 120)])
def test_neither_a_mix_nor_a_drum_hit_is_held_out_in_place_of_a_song(count, seconds, mix):
    songs = album(8, seconds)
    items = [*songs, item("mix", mix), *(item(f"kick {number}", 0.3) for number in range(12))]
    assert ever_held_out(items, count) == {song.name for song in songs}


def test_among_mixes_alone_the_shortest_is_held_out():
    assert ever_held_out([item(f"{hours} h", 3600 * hours) for hours in (3, 1, 2)], 1) == {"1 h"}


def test_the_default_count_is_of_songs_and_not_of_files():
    hits = [item(f"kick {number}", 0.3, looks_like="one-shot") for number in range(30)]
    assert choose_held_out([*album(4), *stems("0", 9), *hits], None, 0) == set()


def test_the_use_label_decides_before_the_seed_does():
    items = [*album(6), item("a", use="held out"), *stems("a", 1), item("b", use="yes")]
    assert ever_held_out(items, None) == ever_held_out(items, 0) == {"a", "a stem 0"}
    assert {len(choose_held_out(items, 3, seed)) for seed in SEEDS} == {4}
    assert "b" not in ever_held_out(items, 3)
    with pytest.raises(SettingsError, match="Every song's `use` is held out"):
        choose_held_out(items[6:8], None, 0)


def test_no_version_of_what_was_trained_on_before_is_held_out():
    assert ever_held_out([*album(3), *stems("0", 1)], 2, trained_before={"0 stem 0", "1"}) == {"2"}


def test_a_song_with_nine_versions_is_drawn_as_often_as_any_other_and_half_the_time_whole():
    order = Order([*album(3), item("0 edit", version_of="0"), *stems("0", 8)], 42, 3)
    epochs = [[draw.item for draw in order.draws(epoch, 0, 0)] for epoch in range(32)]
    assert order.per_epoch == 3
    assert all(sorted(one.group for one in drawn) == ["0", "1", "2"] for drawn in epochs)
    counts = Counter(one.name for drawn in epochs for one in drawn if one.group == "0")
    assert counts == {"0": 8, "0 edit": 8} | {stem.name: 2 for stem in stems("0", 8)}
