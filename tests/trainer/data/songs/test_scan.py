import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soxr

from tests.support import RECORDINGS, ROOT, needs_recordings
from tests.trainer.data.folders import fill, labels_of, reasons, scan, song, warned
from tests.trainer.data.tunes import tune
from woodshed_trainer.data.songs import analysis
from woodshed_trainer.data.songs.audio import write_audio
from woodshed_trainer.data.songs.estimates import can_estimate
from woodshed_trainer.runtime.watch import Stop, Watch

needs_estimator = pytest.mark.skipif(not can_estimate(), reason="sonara has no wheel for this machine")


@needs_recordings
def test_the_awkward_folder_reads_as_expected():
    found = scan(RECORDINGS / "awkward" / "My Songs (2024)")
    assert {item.name: (round(item.seconds, 1), labels_of(item)) for item in found.items} == {
        "-intro.WAV": (3, {"caption": "café jazz, brushed drums", "bpm": 120.5, "keyscale": "F# minor"}),
        "v1.2 [live].flac": (
            2,
            {"caption": "live rock, “big” room", "lyrics": "[Verse]\nla la là", "instrumental": False},
        ),
        "夜.mp3": (3, {"caption": "夜のピアノ", "bpm": 90, "keyscale": "A minor"}),
        "a/01.m4a": (3, {"caption": "<b>strings</b> & brass", "genre": "Orchestral", "bpm": 140}),
        "b/01.opus": (3, {}),
        "b/01.aiff": (2, {}),
        "centre only.flac": (3, {}),
        "raw.aac": (3, {}),
        "half.flac": (1.5, {}),
    }
    assert len({item.group for item in found.items}) == 9
    assert reasons(found).keys() == {"empty.mp3", "notes.wav", "silence.wav", "one hertz.wav"}
    assert len(set(reasons(found).values())) == 4
    assert all(warned(found, name) for name in ("gone.wav", "a/01.json", "half.flac: it is cut off"))


@pytest.mark.slow
@needs_estimator
@pytest.mark.parametrize(("bpm", "key"), [(76, "D major"), (116, "Bb major"), (131, "G minor"), (151, "B minor")])
def test_missing_tempo_and_key_are_estimated_and_marked(tmp_path, bpm, key):
    write_audio(tmp_path / "a.wav", tune(20, bpm, key.replace("Bb", "A#"), seed=bpm), 22_050)
    item = scan(tmp_path).items[0]
    assert (item.bpm, item.keyscale) == (pytest.approx(bpm, abs=1), key)
    assert item.sources == {"bpm": "estimate", "keyscale": "estimate"}


@needs_estimator
def test_an_estimate_yields_to_a_label_and_can_be_turned_off(tmp_path):
    write_audio(tmp_path / "data/a.wav", tune(8), 22_050)
    data, cache = fill(tmp_path / "data", {"a.json": {"bpm": 60}}), tmp_path / "cache"
    assert labels_of(scan(data, cache=cache, estimate=False).items[0]) == {"bpm": 60}
    later = scan(data, cache=cache)
    assert later.items[0].sources == {"bpm": "a.json", "keyscale": "estimate"}
    assert later == scan(data, cache=tmp_path / "fresh")
    assert labels_of(scan(data, cache=cache, estimate=False).items[0]) == {"bpm": 60}


@needs_estimator
def test_a_drone_gets_no_tempo(tmp_path):
    write_audio(tmp_path / "a.wav", 0.5 * np.sin(np.arange(8 * 22_050) * 2 * np.pi * 440 / 22_050), 22_050)
    assert scan(tmp_path).items[0].bpm is None


def test_one_recording_is_one_group_in_any_form_and_a_like_tune_is_not(tmp_path):
    sound = tune(3, rate=44_100)
    write_audio(tmp_path / "a.wav", sound, 44_100)
    shutil.copy(tmp_path / "a.wav", tmp_path / "a copy.wav")
    write_audio(tmp_path / "a quiet.mp3", sound * 0.1, 44_100)
    write_audio(tmp_path / "a phone.flac", soxr.resample(sound.mean(axis=0), 44_100, 8_000), 8_000)
    write_audio(tmp_path / "a late.aac", np.pad(sound, ((0, 0), (30_001, 9_000))), 44_100)
    write_audio(tmp_path / "same chords.wav", tune(3, rate=44_100, seed=1), 44_100)
    write_audio(tmp_path / "same spectrum.wav", sound[:, ::-1], 44_100)
    found = scan(tmp_path)
    assert len({item.group for item in found.items if item.name.startswith("a")}) == 1
    assert len({item.group for item in found.items}) == 3
    assert warned(found, "duplicates", "a copy.wav, a late.aac, a phone.flac, a quiet.mp3, a.wav;")


@pytest.fixture
def opened(monkeypatch):
    """The recordings that a scan opens."""
    paths, real = [], analysis.open_recording
    monkeypatch.setattr(analysis, "open_recording", lambda path: paths.append(path.name) or real(path))
    return paths


def test_songs_that_all_sound_alike_are_not_all_compared(tmp_path, opened):
    for seed in range(30):
        write_audio(tmp_path / f"{seed}.wav", np.random.default_rng(seed).normal(0, 0.1, 24_000), 8_000)
    assert len({item.group for item in scan(tmp_path).items}) == 30
    assert len(opened) <= 6 * 30


def test_a_warm_scan_opens_no_recording_and_writes_nothing(tmp_path, opened):
    data = fill(tmp_path / "data", {"b.flac": None})
    for name in ("a.wav", "a.ogg"):
        write_audio(data / name, tune(6), 22_050)

    def files(folder):
        return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}

    own, cold = files(data), scan(data, cache=tmp_path / "cache")
    everything = files(tmp_path)
    opened.clear()
    assert scan(data, cache=tmp_path / "cache") == cold
    assert (opened, files(data), files(tmp_path)) == ([], own, everything)


def test_an_edit_that_keeps_the_size_and_date_is_noticed(tmp_path):
    path = song(tmp_path / "a.wav")
    song(tmp_path / "slow.wav", 20).unlink()  # long enough for the first file's times to be trusted
    before, status = scan(tmp_path).items[0], path.stat()
    with path.open("r+b") as file:
        file.seek(5_000)
        file.write(b"edit")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert scan(tmp_path).items[0].digest != before.digest


def test_a_damaged_or_unwritable_cache_changes_nothing(tmp_path):
    data = fill(tmp_path / "data", {"a.wav": None, "a.caption.txt": "jazz"})
    first = scan(data, cache=data / "cache")
    assert scan(data, cache=data / "cache") == first
    for path in (data / "cache").rglob("*.json"):
        path.write_text("{")
    assert scan(data, cache=data / "cache") == first == scan(data, cache=data / "a.wav")


def test_a_scan_reports_progress_and_can_be_stopped(tmp_path):
    data, events = fill(tmp_path / "data", {"a.wav": None, "b.wav": None}), []
    scan(data, watch=Watch(events.append))
    assert [(event.phase, event.done, event.total) for event in (events[0], events[-1])] == [
        ("scan", 0, 2),
        ("scan", 2, 2),
    ]
    with pytest.raises(Stop):
        scan(data, watch=Watch(lambda event: (tmp_path / "stop").write_text("now"), tmp_path / "stop"))


def test_scanning_songs_loads_no_torch_even_with_stray_tensors(tmp_path):
    fill(tmp_path, {"model.pt": b"junk", "notes.npy": b"junk"})
    song(tmp_path / "a.m4a", 6)
    code = f"""
import sys, pathlib
from tests.trainer.data.folders import scan, warned
found = scan(pathlib.Path({str(tmp_path)!r}))
print(len(found.items), len(found.skipped), warned(found, "model.pt, notes.npy"), "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert done.stdout.split() == ["1", "0", "True", "False"], done.stderr
