"""A lack of room has the same words, whichever library was writing."""

import errno
import os

import numpy as np
import pytest
from safetensors import SafetensorError

from woodshed_schemas.errors import SettingsError, WoodshedError, system_failure
from woodshed_schemas.userfiles.labels.sheet import editing
from woodshed_trainer.data.songs.audio import write_audio
from woodshed_trainer.data.songs.sound_files import new_sound
from woodshed_trainer.runtime.wire import describe

resource = pytest.importorskip("resource")
SOUND = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 24_000))


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.opus", "a.mp3", "a.m4a", "labels.csv"])
def test_a_write_that_finds_no_room_says_so_and_leaves_nothing(tmp_path, name):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, usual[1]))
    try:
        with pytest.raises((WoodshedError, SettingsError), match=r"\(File too large\); free some space"):
            if name == "labels.csv":
                with editing(tmp_path, pytest.fail) as sheet:
                    sheet.set("a.wav", "caption", "piano " * 500)
            else:
                write_audio(tmp_path / name, SOUND, 48_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_named_whoever_reports_it():
    with pytest.raises(OSError) as from_libsndfile, new_sound("/dev/full", 48_000, 2, "FLAC", "PCM_16") as sound:
        sound.write(SOUND.T)
    from_safetensors = SafetensorError("Error while serializing: I/O error: No space left on device (os error 28)")
    said = [describe(error).message for error in (from_libsndfile.value, from_safetensors)]
    said.append(system_failure(OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))))
    assert all("the disk is full" in message and "free some space" in message for message in said)
