"""Tempo and key come from the whole song, and only where nothing better is known."""

import shutil

import numpy as np
import pytest

from tests.support import RECORDINGS, needs_recordings
from tests.trainer.data.folders import fill, scan
from tests.trainer.data.tunes import tune
from woodshed_trainer.data.songs.audio import write_audio
from woodshed_trainer.data.songs.estimates import can_estimate

pytestmark = pytest.mark.skipif(not can_estimate(), reason="sonara has no wheel for this machine")


def heard(folder, *parts, **settings):
    write_audio(folder / "a.wav", np.concatenate(parts, axis=1)[0], 22_050)
    item = scan(folder, **settings).items[0]
    return item.bpm, item.keyscale


@pytest.mark.slow
def test_what_the_parts_disagree_on_is_left_out(tmp_path):
    first = tune(10, 116, "C major")
    assert heard(tmp_path, first, tune(10, 116, "F# major")) == (pytest.approx(116, abs=1), None)
    assert heard(tmp_path, first, tune(10, 131, "C major")) == (None, "C major")


@needs_recordings
def test_a_short_recording_keeps_a_tempo_that_one_half_miscounts(tmp_path):
    shutil.copy(RECORDINGS / "songs" / "walking_among_androids.ogg", tmp_path)
    assert scan(tmp_path).items[0].bpm == 100


@pytest.mark.slow
def test_a_long_opening_does_not_decide_except_for_a_stored_run(tmp_path):
    parts = [tune(10, 96, "D major")] * 6 + [tune(10, 120, "G minor")] * 12
    assert heard(tmp_path, *parts) == (pytest.approx(120, abs=1), "G minor")


def test_a_file_s_name_outranks_an_estimate_and_yields_to_a_label(tmp_path):
    write_audio(tmp_path / "loop_97_BPM_Ebm.wav", tune(6, 120, "C major"), 22_050)
    item = scan(tmp_path).items[0]
    assert (item.bpm, item.keyscale, set(item.sources.values())) == (97, "Eb minor", {"file name"})
    assert scan(fill(tmp_path, {"loop_97_BPM_Ebm.bpm.txt": "98"})).items[0].bpm == 98
