import numpy as np
import pytest
import soundfile
from PIL import Image

from woodshed_schemas.runs.folder import RunFolder
from woodshed_trainer.families.trainee import Rendering
from woodshed_trainer.report.previews import save_preview


def tone(hertz, rate, seconds=1.0):
    return 0.01 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


def saved(tmp_path, audio, rate=48000, **more):
    file = save_preview(RunFolder(tmp_path), Rendering("demo_cfg_3.5", audio=np.array(audio), rate=rate, **more), 12)
    with Image.open(tmp_path / file.spectrogram) as picture:
        return file, soundfile.read(tmp_path / file.path, always_2d=True)[0], np.array(picture).astype(int)


def test_audio_is_16_bit_and_peak_normalised_with_its_balance_kept(tmp_path):
    file, audio, pixels = saved(tmp_path, [tone(440, 48000), 0.5 * tone(440, 48000)])
    assert file.path == "previews/demo_cfg_3.5_00000012.wav"
    assert soundfile.info(tmp_path / file.path).subtype == "PCM_16"
    assert np.abs(audio).max(0) == pytest.approx([1, 0.5], abs=1e-4)
    assert pixels.shape == (128, 48000 // 512 + 1, 3)


@pytest.mark.parametrize("rate", [16000, 44100, 96000])
def test_the_spectrogram_puts_the_left_channel_at_its_pitch_whatever_the_rate(tmp_path, rate):
    _, _, pixels = saved(tmp_path, [tone(1000, rate), tone(5000, rate)], rate)
    top_mel = 15 + 27 * np.log(rate / 2 / 1000) / np.log(6.4)  # Slaney's scale, on which 1 kHz is 15
    assert 127 - pixels.sum((1, 2)).argmax() == pytest.approx(15 / top_mel * 129 - 1, abs=1.5)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("samples", [np.zeros(4800), np.full(4800, np.nan), np.full(4800, 1e-9), np.zeros(3)])
def test_silence_stays_silent_and_dark(tmp_path, samples):
    _, audio, pixels = saved(tmp_path, [samples, samples])
    assert audio.shape == (len(samples), 2) and not audio.any()
    assert pixels.max() < 40


def test_an_infinite_sample_does_not_silence_the_rest(tmp_path):
    _, audio, _ = saved(tmp_path, [np.append(tone(440, 48000), np.inf)])
    assert audio.std() > 0.7 and audio[-1] == 0


def test_only_the_kept_seconds_are_red(tmp_path):
    noise = np.random.default_rng(0).normal(size=(2, 51200)) * np.linspace(0, 1, 51200) ** 4
    file, _, pixels = saved(tmp_path, noise, 51200, kept=[(0.2, 0.5)])
    assert file.inpainted
    assert np.flatnonzero((pixels[..., 0] > pixels[..., 1] + 20).any(0)).tolist() == list(range(20, 50))


def test_a_picture_has_preview_in_its_name_and_stays_in_the_folder(tmp_path):
    picture = Image.new("RGB", (8, 6), "teal")
    file = save_preview(RunFolder(tmp_path), Rendering("a/b: grid", picture=picture), 0)
    assert (file.path, file.spectrogram) == ("previews/preview_a_b_grid_00000000.png", None)
    with Image.open(tmp_path / file.path) as read:
        assert read.tobytes() == picture.tobytes()
