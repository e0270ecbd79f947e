"""PyAV 18 and 19 decode tags differently, and .ci/run runs this on both."""

import pytest

from tests.trainer.data.folders import decoded, scan, write_with_av
from tests.trainer.data.tunes import tune
from woodshed_trainer.data.songs.decoders import open_container


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "libmp3lame"), ("a.m4a", "aac"), ("a.mka", "aac")])
def test_a_tag_that_is_not_utf8_costs_neither_the_song_nor_its_other_tags(tmp_path, name, codec):
    path = write_with_av(tmp_path / name, tune(1), 22_050, codec, tags={"title": "café", "genre": "jazz"})
    path.write_bytes(path.read_bytes().replace("café".encode(), b"caf\xe9\xff"))

    with path.open("rb") as file, open_container(file) as container:
        assert container.metadata["title"] == "caf\udce9\udcff"
    [item] = scan(tmp_path).items
    assert item.genre == "jazz"
    assert decoded(path, 22_050).shape[1] >= 22_050
