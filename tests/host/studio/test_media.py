import io

import pytest
import soundfile
from PIL import Image


def test_a_song_is_served_by_ranges(visitor, album):
    whole = (album / "tide.wav").read_bytes()
    part = visitor.get("/media", params={"path": str(album / "tide.wav")}, headers={"range": "bytes=100-199"})
    assert (part.status_code, part.content, part.headers["content-type"]) == (206, whole[100:200], "audio/wav")


@pytest.mark.slow
def test_aiff_is_converted_once_by_a_trainer_and_then_seeks(spawning, album):
    soundfile.write(album / "old.aiff", *soundfile.read(album / "tide.wav"))
    before = set(album.iterdir())
    whole = spawning.get("/media", params={"path": str(album / "old.aiff")})
    sound = soundfile.info(io.BytesIO(whole.content))
    assert (sound.format, sound.duration) == ("FLAC", pytest.approx(1, abs=0.01))
    part = spawning.get("/media", params={"path": str(album / "old.aiff")}, headers={"range": "bytes=50-"})
    assert (part.status_code, part.content, part.headers["etag"]) == (206, whole.content[50:], whole.headers["etag"])
    assert set(album.iterdir()) == before


def test_a_tiff_is_shown_as_jpeg_and_a_broken_song_says_why(visitor, album):
    Image.new("RGB", (30, 20), "red").save(album / "cover.tiff")
    shown = Image.open(io.BytesIO(visitor.get("/media", params={"path": str(album / "cover.tiff")}).content))
    assert (shown.format, shown.size) == ("JPEG", (30, 20))
    (album / "broken.aiff").write_text("no sound")
    refused = visitor.get("/media", params={"path": str(album / "broken.aiff")})
    assert refused.status_code == 400 and "broken.aiff" in refused.text


def test_conversions_keep_to_their_budget(visitor, album, root, monkeypatch):
    monkeypatch.setattr("woodshed.studio.media.CONVERTED_BYTES", 1)
    for name in ("tide.wav", "harbour.wav"):
        assert visitor.get("/media", params={"path": str(album / name), "converted": 1}).status_code == 200
    assert len(list(root.rglob("*.flac"))) == 1
