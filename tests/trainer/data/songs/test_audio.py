import os
import struct
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr

from tests.trainer.data.folders import decoded, fill, reasons, scan, song, warned, write_floats, write_with_av
from tests.trainer.data.tunes import tune
from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.userfiles.formats import SUFFIXES
from woodshed_trainer.data.songs.audio import read_blocks, write_audio

SOUND = tune(2, rate=44_100)


def agreement(one, other):
    length = min(one.shape[1], other.shape[1])
    return np.corrcoef(one[:, :length].ravel(), other[:, :length].ravel())[0, 1]


@pytest.mark.parametrize("suffix", SUFFIXES["songs"])
def test_every_format_comes_back_whatever_it_is_called(tmp_path, suffix):
    write_audio(tmp_path / f"a{suffix.upper()}", SOUND, 44_100)
    renamed = (tmp_path / f"a{suffix.upper()}").rename(tmp_path / ("b.mp3" if suffix == ".wav" else "b.wav"))
    heard = decoded(renamed, 44_100)
    assert heard.dtype == np.float32
    if suffix == ".aac":  # raw AAC has nowhere to state the encoder's delay
        heard = heard[:, 1024 : 1024 + SOUND.shape[1]]
    assert abs(heard.shape[1] - SOUND.shape[1]) <= 1
    assert agreement(heard, SOUND) > 0.95
    assert not warned(scan(tmp_path), "cut off")


def test_streamed_resampling_equals_resampling_the_whole(tmp_path):
    sound = tune(4, rate=44_100)
    blocks = list(read_blocks(write_floats(tmp_path / "a.wav", sound, 44_100), 48_000))
    assert len(blocks) > 2
    np.testing.assert_allclose(np.concatenate(blocks, axis=1), soxr.resample(sound.T, 44_100, 48_000).T, atol=1e-5)


def test_mono_is_heard_on_both_sides(tmp_path):
    heard = decoded(write_floats(tmp_path / "a.wav", SOUND[0]), 22_050)
    np.testing.assert_array_equal(heard, SOUND[[0, 0]])


@pytest.mark.parametrize(
    ("name", "channels", "channel", "sides"),
    [
        ("a.flac", 6, 0, (1, 0)),
        ("a.flac", 6, 2, (0.707, 0.707)),
        ("a.flac", 6, 3, (0, 0)),
        ("a.flac", 6, 5, (0, 0.707)),
        ("a.ogg", 6, 1, (0.707, 0.707)),  # Vorbis puts the centre second
        ("a.wav", 6, 2, (0.707, 0.707)),
    ],
)
def test_surround_channels_land_on_their_sides(tmp_path, name, channels, channel, sides):
    sound = np.zeros((22_050, channels), np.float32)
    sound[:, channel] = 0.5 * np.sin(np.arange(22_050) * 0.05)
    soundfile.write(tmp_path / name, sound, 22_050)
    gains = decoded(tmp_path / name, 22_050).std(axis=1) / sound[:, channel].std()
    np.testing.assert_allclose(gains * (1 + 2 * 0.707), sides, atol=0.05)


@pytest.mark.parametrize("channels", [3, 4, 8, 12])
def test_no_channel_count_clips_or_falls_silent(tmp_path, channels):
    heard = decoded(write_floats(tmp_path / "a.wav", np.tile(SOUND[0], (channels, 1))), 22_050)
    np.testing.assert_allclose(heard, SOUND[[0, 0]], atol=1e-5)


@pytest.mark.parametrize("suffix", [".wav", ".aiff", ".flac", ".ogg", ".opus", ".mp3"])
def test_a_cut_off_file_is_named_and_its_length_is_what_decodes(tmp_path, suffix):
    path = song(tmp_path / f"half{suffix}", 4)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    found = scan(tmp_path)
    assert warned(found, path.name, "cut off")
    assert 0.9 < found.items[0].seconds < 3
    assert found.items[0].seconds == pytest.approx(decoded(path, 48_000).shape[1] / 48_000, abs=1e-4)


@pytest.mark.parametrize("suffix", [".ogg", ".mp3"])
def test_files_joined_end_to_end_are_read_to_the_end(tmp_path, suffix):
    write_audio(tmp_path / f"a{suffix}", SOUND, 44_100)
    write_audio(tmp_path / f"b{suffix}", tune(2, rate=44_100, seed=1), 44_100)
    joined = tmp_path / f"joined{suffix}"
    joined.write_bytes((tmp_path / f"a{suffix}").read_bytes() + (tmp_path / f"b{suffix}").read_bytes())
    assert decoded(joined, 44_100).shape[1] / 44_100 == pytest.approx(4, abs=0.2)


def test_an_mp3_with_a_huge_cover_and_no_length_header_is_read_whole(tmp_path):
    path = write_with_av(tmp_path / "a.mp3", SOUND, 44_100, "mp3", write_xing="0", id3v2_version="0")
    picture = b"\0image/jpeg\0\3\0" + np.random.default_rng(0).bytes(3_000_000)
    frame = b"APIC" + struct.pack(">IH", len(picture), 0) + picture
    size = bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0))
    path.write_bytes(b"ID3\3\0\0" + size + frame + path.read_bytes())
    found = scan(tmp_path)
    assert found.items[0].seconds == pytest.approx(2, abs=0.1)
    assert not warned(found, "cut off")


def test_each_unusable_file_is_skipped_with_its_own_reason(tmp_path):
    fill(tmp_path, {"empty.mp3": b"", "notes.wav": "not a sound", "fine.wav": None, "other.m4p": b"?"})
    fill(tmp_path, {"list.mp3": "ffconcat version 1.0\nfile fine.wav\n", "._fine.wav": b"\0\5\26\7"})
    write_floats(tmp_path / "silence.wav", np.full(9_000, 0.1))
    write_floats(tmp_path / "slow.wav", SOUND, rate=1)
    write_floats(tmp_path / "fast.wav", SOUND, rate=2_000_000)
    write_floats(tmp_path / "nan.wav", np.append(SOUND[0], np.nan))
    write_floats(tmp_path / "loud.wav", SOUND * 32_768)
    write_floats(tmp_path / "blip.wav", SOUND[:, :100])
    long = bytearray(song(tmp_path / "long.flac").read_bytes())
    long[22:26] = (4 * 3600 * 22_050).to_bytes(4, "big")  # the header's count of samples
    (tmp_path / "long.flac").write_bytes(long)
    (tmp_path / "link.wav").symlink_to("nowhere.wav")
    os.mkfifo(tmp_path / "pipe.wav")
    os.link(tmp_path / "fine.wav", os.fsdecode(os.fsencode(tmp_path) + b"/caf\xe9.wav"))
    found = scan(tmp_path)
    expected = {
        "empty.mp3": "empty", "notes.wav": "no audio", "list.mp3": "no audio", "other.m4p": "not read",
        "silence.wav": "silent", "slow.wav": "1 Hz", "fast.wav": "2,000,000 Hz", "nan.wav": "not finite",
        "loud.wav": "full scale", "blip.wav": "lasts 0.00 s", "long.flac": "3 hours", "link.wav": "broken link",
        "pipe.wav": "no ordinary file", "caf\\udce9.wav": "rename",
    }  # fmt: skip
    assert [item.name for item in found.items] == ["fine.wav"]
    assert reasons(found).keys() == expected.keys()
    assert not {name: reason for name, reason in reasons(found).items() if expected[name] not in reason}
    assert "caf" in found.model_dump_json()


def test_randomly_damaged_files_are_used_or_skipped_and_never_crash(tmp_path):
    random = np.random.default_rng(1)
    for suffix in SUFFIXES["songs"]:
        whole = np.frombuffer(song(tmp_path / f"whole{suffix}").read_bytes(), np.uint8)
        for number in range(12):
            damaged = whole.copy()
            damaged[random.integers([0, 0, -600], [64, len(whole), 0])] = random.integers(256, size=3)
            (tmp_path / f"{number}{suffix}").write_bytes(damaged.tobytes())
    found = scan(tmp_path)
    assert len(found.items) + len(found.skipped) == 13 * len(SUFFIXES["songs"])
    assert found.skipped


def test_a_longer_recording_takes_no_more_memory(tmp_path):
    def peak(minutes):
        (folder := tmp_path / str(minutes)).mkdir()
        soundfile.write(folder / "mix.wav", np.tile(tune(6, rate=8_000)[0], 10 * minutes), 8_000)
        tracemalloc.start()
        assert scan(folder, estimate=False).items[0].seconds == 60 * minutes
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(20) < 1.1 * peak(2)


def test_too_loud_a_sound_is_turned_down_instead_of_wrapping(tmp_path):
    write_audio(tmp_path / "a.wav", SOUND * 5, 44_100)
    np.testing.assert_allclose(decoded(tmp_path / "a.wav", 44_100), SOUND / np.abs(SOUND).max(), atol=1e-4)


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(SettingsError, match=r"end the name in \.wav"):
        write_audio(tmp_path / "a.xyz", SOUND, 44_100)
    with pytest.raises(WoodshedError, match="not finite"):
        write_audio(tmp_path / "a.wav", SOUND * np.nan, 44_100)
    with pytest.raises(WoodshedError, match="can't be written"):
        write_audio(tmp_path / "a.mp3", SOUND, 12_345)
    assert not list(tmp_path.iterdir())
