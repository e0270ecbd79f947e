"""Where a song's windows begin and end."""

from itertools import accumulate, pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from woodshed_schemas.userfiles.lyrics.rows import Line, excerpt
from woodshed_trainer.data.lyrics.cutting import cut

RATE = 25


def sung(*spans):
    return [Line(start=start, end=end, text="la") for start, end in spans]


@st.composite
def songs(draw, longest_line):
    """The lines' spans in frames, and the song's frames."""
    pairs = draw(st.lists(st.tuples(st.sampled_from([0, 0, 10, 900]), st.integers(5, longest_line)), min_size=1))
    edges = list(accumulate(length for pair in pairs for length in pair))
    return list(zip(edges[::2], edges[1::2], strict=True)), edges[-1] + draw(st.integers(1600, 2000))


def cuts(spans, frames, most):
    return cut(sung(*((start / RATE, stop / RATE) for start, stop in spans)), frames, most, RATE)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(songs(longest_line=370), st.integers(5, 1500))
def test_few_windows_hold_the_whole_song_and_only_silent_ones_have_no_lines(song, most):
    spans, frames = song
    windows = cuts(spans, frames, most)
    assert (windows[0].start, windows[-1].stop) == (0, frames)
    assert all(before.start < after.start <= before.stop for before, after in pairwise(windows))
    assert len(windows) <= 7 * frames / most + 2
    for start, stop, lines in windows:
        assert 0 < stop - start <= most
        assert bool(lines) == any(first < stop and last > start for first, last in spans)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(songs(longest_line=200), st.integers(600, 1500))
def test_a_window_of_ordinary_length_holds_whole_lines_and_exactly_those(song, most):
    spans, frames = song
    for start, stop, lines in cuts(spans, frames, most):
        assert not any(first < edge < last for first, last in spans for edge in (start, stop))
        assert list(lines) == [index for index, (first, last) in enumerate(spans) if start <= first and last <= stop]


def test_a_window_gives_up_less_than_a_line_of_its_length():
    windows = cut(sung(*((10 + 4.3 * n, 14.3 + 4.3 * n) for n in range(40))), 200 * RATE, 60 * RATE, RATE)
    assert min(stop - start for start, stop, _ in windows[:-1]) > (60 - 4.3) * RATE


def test_a_line_that_nothing_ends_is_not_sung_through_the_solo():
    windows = cut(sung((0, 100), (100, 104)), 110 * RATE, 30 * RATE, RATE)
    assert [list(lines) for start, stop, lines in windows if start >= 15 * RATE and stop <= 100 * RATE][:2] == [[], []]


def test_an_excerpt_carries_its_section():
    lyrics = "zero\n[Verse]\none\ntwo\n\n[Chorus]\nthree\n[Guitar solo]\nfour"
    assert excerpt(lyrics, 0, 0) == "zero"
    assert excerpt(lyrics, 2, 3) == "[Verse]\ntwo\n\n[Chorus]\nthree"
    assert excerpt(lyrics, 4, 4) == "[Chorus]\nfour"
