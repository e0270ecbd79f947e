import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

from tests.support import RECORDINGS, needs_recordings
from tests.trainer.report.accounts import item
from woodshed_trainer.families.trainee import Rendering
from woodshed_trainer.report.copies import find_copies
from woodshed_trainer.runtime.watch import Stop, Watch

RATE = 25


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def check(made, library, rate=RATE, watch=None):
    items = [item(name) for name in library]
    return find_copies(Rendering("demo", features=made), 7, items, lambda i: library[i.name], rate, watch or Watch())


def songs(frames=1500, channels=16):
    return {name: torch.randn(frames, channels) for name in "abc"}


@pytest.mark.parametrize(("before", "start"), [(0, 0), (131, 2020), (1010, 4900)])
def test_a_few_copied_seconds_are_found_anywhere_in_the_preview_and_the_song(before, start):
    library = songs(5000)
    stretch = 0.7 * library["b"][start : start + 100] + 0.2 * torch.randn(100, 16) + 3
    (copy,) = check([torch.cat([torch.randn(before, 16) + 3, stretch, torch.randn(60, 16) + 3])], library)
    assert (copy.item, copy.step, copy.preview) == ("b", 7, "demo")
    assert copy.seconds == pytest.approx(start / RATE, abs=0.5)


def test_a_long_copy_is_reported_at_its_beginning():
    library = songs()
    (copy,) = check([library["c"][500:1000]], library)
    assert copy.seconds == pytest.approx(20, abs=0.5)


def test_a_song_shorter_than_the_stretch_is_found_whole():
    library = songs(25)
    assert [copy.item for copy in check([torch.cat([torch.randn(40, 16), library["a"]])], library)] == ["a"]


def test_a_shared_timbre_swell_and_beat_are_no_copy():
    frames = torch.arange(1500.0)[:, None]
    shared = 50 * torch.randn(16) + frames / 30 * torch.randn(16) + 20 * (frames % 12 == 0) * torch.randn(16)
    library = {name: song + shared for name, song in songs().items()}
    assert check([torch.randn(250, 16) + shared[:250]], library) == []
    assert [copy.item for copy in check([library["a"][:250]], library)] == ["a"]


def test_silence_is_no_copy_of_silence_even_with_the_same_faint_hum_and_onset():
    hum = torch.randn(16) + 1e-3 * torch.randn(200, 16)
    library = {name: torch.cat([hum, 5 + song]) for name, song in songs(300).items()}
    made = [hum, torch.zeros(200, 16), torch.cat([hum, 5 + torch.randn(20, 16)]), torch.full((200, 16), torch.nan)]
    assert check(made, library | {"flat": torch.ones(100, 16)}) == []


def test_a_few_frames_of_few_channels_do_not_match_by_chance():
    assert check([torch.randn(frames, 4) for frames in (1, 5, 8, 12, 25)], songs(20000, 4)) == []


def test_a_stop_is_honoured_between_songs():
    watch = Watch()
    watch.reason = "a stop was requested"
    with pytest.raises(Stop):
        check([torch.randn(250, 16)], songs(), watch=watch)


@needs_recordings
def test_real_recordings_match_only_themselves():
    library = {}
    for path in sorted((RECORDINGS / "songs").glob("*.ogg")):
        audio, rate = soundfile.read(path, frames=600_000, dtype="float32", always_2d=True)
        waves = torch.stft(
            torch.tensor(audio[:, 0]), 2048, rate // RATE, window=torch.hann_window(2048), return_complex=True
        )
        library[path.name] = (waves[:256].abs().reshape(64, 4, -1).mean(1).T + 1e-3).log()
    for name, song in library.items():
        assert check([song], {other: library[other] for other in library if other != name}) == []
        (copy,) = check([song[100:200]], library)
        assert (copy.item, round(copy.seconds)) == (name, 4)


def pictures(count=12):
    return {f"{number}.png": torch.rand(1, 3 * 16 * 16) * 2 - 1 for number in range(count)}


def test_a_copied_picture_is_named_and_a_new_one_is_not():
    library = pictures()
    made = [torch.rand(1, 768), 0.9 * library["5.png"] + 0.05 * torch.randn(1, 768)]
    assert [(copy.item, copy.seconds) for copy in check(made, library, 0)] == [("5.png", None)]


def test_duplicates_of_a_picture_do_not_hide_that_it_was_copied():
    library = pictures(3)
    items = [item(name) for name in library] + [item("1.png", path=f"/again/{number}") for number in range(20)]
    rendering = Rendering("preview", features=[library["1.png"]])
    assert [copy.item for copy in find_copies(rendering, 1, items, lambda i: library[i.name], 0, Watch())] == ["1.png"]


def test_a_shared_backdrop_is_no_copy():
    backdrop = torch.rand(1, 768) * 2 - 1
    library = {name: backdrop + 0.1 * picture for name, picture in pictures(13).items()}
    fresh = library.pop("12.png")
    assert check([fresh], library, 0) == []
    assert [copy.item for copy in check([library["3.png"]], library, 0)] == ["3.png"]


def test_a_plain_colour_or_a_smooth_sky_is_no_copy():
    red = torch.tensor([1.0, -1, -1]).repeat_interleave(256)[None]
    sky = torch.linspace(-0.3, 0.3, 16).repeat_interleave(16).repeat(3)[None]
    plain = {"red": red, "sky": sky, "black": -torch.ones(1, 768)}
    assert check(list(plain.values()), pictures() | plain, 0) == []


@needs_recordings
def test_real_pictures_match_only_themselves():
    library = {}
    for path in sorted((RECORDINGS / "images").iterdir()):
        with Image.open(path) as picture:
            pixels = np.array(picture.convert("RGB").resize((32, 32), Image.Resampling.BOX))
        library[path.name] = torch.tensor(pixels).permute(2, 0, 1).reshape(1, -1) / 127.5 - 1
    for name, picture in library.items():
        assert check([picture], {other: library[other] for other in library if other != name}, 0) == []
    grainy = [library[name] + 0.03 * torch.randn(1, 3072) for name in ("astronaut.png", "coffee.png")]
    assert {copy.item for copy in check(grainy, library, 0)} == {"astronaut.png", "coffee.png"}
