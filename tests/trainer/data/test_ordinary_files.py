"""Songs and pictures as everyday programs save them."""

import av
import numpy as np
import pytest
import soundfile
from PIL import Image

from tests.support import RECORDINGS, needs_recordings, no_hub
from tests.trainer.data.folders import fill, reasons, song, warned
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_trainer.data.pictures.viewing import read_picture
from woodshed_trainer.data.scan import usable
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch

TONE = np.float32(0.4 * np.sin(np.arange(24_000) * 0.06))
HEIC = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64)
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n"


def inspect(data, **settings):
    return commands.inspect({"data": data, **settings}, Watch())


def encode(path, container, codec=None, *, film=False):
    """Half a second of a tone, of a picture, or of both."""
    with av.open(str(path), "w", format=container) as file:
        video = film and file.add_stream("mjpeg" if container != "webm" else "libvpx", 10, width=32, height=32)
        audio = codec and file.add_stream(codec, 48_000, layout="mono", bit_rate=64_000)
        if video:
            video.pix_fmt = "yuv420p" if container == "webm" else "yuvj420p"
            for _ in range(5):
                file.mux(video.encode(av.VideoFrame.from_image(Image.new("RGB", (32, 32)))))
            file.mux(video.encode(None))
        if audio:
            frame = av.AudioFrame.from_ndarray(TONE[None], format="flt", layout="mono")
            frame.rate, frame.pts = 48_000, 0
            file.mux([*audio.encode(frame), *audio.encode(None)])


@needs_recordings
@pytest.mark.parametrize(
    ("folder", "used", "skipped"),
    [
        ("other-audio", "bounce.w64|long take.rf64|loop.caf|plain.wav|ripped.wma", {}),
        ("video", "clip.mp4|download.webm|plain.wav|rehearsal.mov", {"visuals.mp4": "no sound"}),
        ("other-pictures", "IMG_0001.JPG|saved.jfif|scan.tiff|web.avif", {}),
        ("heic", "", {"IMG_0002.HEIC": "HEIC", "IMG_0003.HEIC": "save it as JPEG"}),
        ("heic-named-jpg", "plain.png", {"IMG_0004.jpg": "HEIC"}),
        ("placeholders", "here.wav", {"away.wav": "iCloud", "pointer.wav": "Git LFS"}),
        ("leading-dots", "...and again.wav|plain.wav", {}),
        ("system-folders", "field.png|harbour.jpg", {}),
    ],
)
def test_the_ordinary_folders_read_as_expected(folder, used, skipped):
    found = inspect(RECORDINGS / "ordinary" / folder)
    assert "|".join(item.name for item in found.items) == used
    assert reasons(found).keys() == skipped.keys()
    assert all(words in reasons(found)[name] for name, words in skipped.items())
    assert not warned(found, "cut off")
    for item in found.items:
        assert item.caption == {"loop.caf": "dry drum loop", "...and again.wav": "slow march"}.get(item.name)
        if folder in ("other-audio", "video"):
            assert item.seconds == pytest.approx(0.5, abs=0.1)
        if folder == "other-pictures":
            assert (item.width, item.height) == (48, 32)


@pytest.mark.parametrize(
    ("suffix", "container", "codec"),
    [
        ("w64", "W64", None), ("RF64", "RF64", None), ("bwf", "WAV", None), ("wave", "WAV", None), ("caf", "CAF", None),
        ("aifc", "aiff", "pcm_s16le"), ("wma", "asf", "wmav2"), ("wv", "wv", "wavpack"), ("oga", "ogg", "flac"),
        ("mka", "matroska", "flac"), ("weba", "webm", "libopus"), ("mp2", "mp2", "mp2"), ("m4b", "ipod", "aac"),
        ("mp4", "mp4", "aac"), ("m4v", "mp4", "aac"), ("MOV", "mov", "pcm_s16le"), ("mkv", "matroska", "aac"),
        ("webm", "webm", "libopus"),
    ],
)  # fmt: skip
def test_any_audio_or_video_is_a_song_even_alone_in_its_folder(tmp_path, suffix, container, codec):
    path = fill(tmp_path, {"a.caption.txt": "a tone", "a.lyrics.txt": "[Instrumental]"}) / f"a.{suffix}"
    if codec:
        encode(path, container, codec, film=suffix in ("mp4", "m4v", "MOV", "mkv", "webm"))
    else:
        soundfile.write(path, TONE, 48_000, format=container)
    found = inspect(tmp_path)
    assert [(item.caption, item.seconds) for item in found.items] == [("a tone", pytest.approx(0.5, abs=0.06))]
    assert found.warnings == []


def test_a_video_with_no_sound_is_skipped_as_such(tmp_path):
    encode(tmp_path / "visuals.mkv", "matroska", film=True)
    assert "no sound track" in reasons(inspect(tmp_path))["visuals.mkv"]


@pytest.mark.parametrize(
    ("files", "family"),
    [
        ("IMG_1.JPG IMG_1.MOV", "ddpm"),
        ("IMG_1.HEIC IMG_1.mov", "ddpm"),
        ("a.jpg b.jpg holiday.mp4", "ddpm"),
        (".a.jpg.icloud", "ddpm"),
        ("gig.mp4 cover.jpg", "acestep"),
        ("gig.webm gig.webp", "acestep"),
        ("a.caf front.jpg back.jpg", "acestep"),
        (".a.wav.icloud cover.jpg", "acestep"),
    ],
)
def test_films_among_photos_and_covers_among_songs_leave_the_default_model_alone(tmp_path, files, family):
    assert resolve_settings({"data": fill(tmp_path, dict.fromkeys(files.split(), b""))}, no_hub).family == family


@pytest.mark.parametrize("suffix", ["jfif", "AVIF", "tif", "tiff"])
def test_other_pictures_are_read_upright(tmp_path, suffix):
    picture = Image.new("RGB", (48, 32), "blue")
    picture.paste("red", (0, 0, 24, 32))
    (exif := Image.Exif())[274] = 6  # its left side is the top
    picture.save(tmp_path / f"a.{suffix}", exif=exif)
    found = inspect(tmp_path)
    assert ([(item.width, item.height) for item in found.items], found.warnings) == ([(32, 48)], [])
    upright = read_picture(tmp_path / f"a.{suffix}", 64).image
    assert upright.size == (32, 48)
    assert [np.argmax(upright.getpixel((16, row))) for row in (4, 44)] == [0, 2]


@pytest.mark.parametrize("name", ["a.heif", "a.JPEG"])
def test_training_on_heic_photos_is_refused_with_the_format_and_the_remedy(tmp_path, name):
    with pytest.raises(SettingsError, match=r"HEIC.*save it as JPEG"):
        usable(resolve_settings({"data": fill(tmp_path, {name: HEIC})}, no_hub), Watch())


@pytest.mark.parametrize("suffix", ["flac", "mov", "png", "pt"])
def test_a_file_that_stands_in_for_another_is_named_with_its_cause(tmp_path, suffix):
    files = {".a.%s.icloud": b"bplist00", "b.%s": LFS, "c.%s - Shortcut.lnk": b"L", "d.%s.crdownload": b"?"}
    found = inspect(fill(tmp_path, {f"sub/{name % suffix}": content for name, content in files.items()}))
    causes = ("iCloud", "Git LFS", "shortcut", "download")
    assert list(reasons(found)) == [f"sub/{letter}.{suffix}" for letter in "abcd"]
    assert all(cause in reason for cause, reason in zip(causes, reasons(found).values(), strict=True))


def test_a_label_file_in_icloud_is_named_and_a_stale_placeholder_is_not(tmp_path):
    found = inspect(fill(tmp_path, {"a.wav": None, ".a.wav.icloud": b"", ".a.caption.txt.icloud": b""}))
    assert (len(found.items), found.skipped) == (1, [])
    assert warned(found, "a.caption.txt is not used", "iCloud")


def test_an_ellipsis_hides_nothing_and_a_bin_holds_no_songs(tmp_path):
    hidden = (".a.wav", "..b.wav", "._...c.wav", ".git/d.wav", "$Recycle.Bin/e.wav", "x/#Recycle/f.wav", "@EADIR/g.wav")
    song(tmp_path / "...And Justice" / "...c.wav")
    found = inspect(fill(tmp_path, dict.fromkeys(hidden, b"")))
    assert ([item.name for item in found.items], found.skipped) == (["...And Justice/...c.wav"], [])
