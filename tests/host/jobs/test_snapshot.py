"""A run that waits, judged by what it would be taught at its turn."""

import pytest
from PIL import Image

from tests.host.studio.support import write_song
from tests.support import no_hub
from woodshed.jobs.edits import LabelEdits
from woodshed.jobs.snapshot import FilesChanged, Snapshots
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_trainer.data.scan import scan
from woodshed_trainer.runtime.watch import Watch


@pytest.fixture
def album(tmp_path):
    for number, name in enumerate(("a.wav", "b.wav", "Live/a.wav")):
        write_song(tmp_path / "album" / name, pitch=220 * 1.3**number)
    return tmp_path / "album"


@pytest.fixture
def edits(tmp_path):
    return LabelEdits(tmp_path / "root")


@pytest.fixture
def wait(edits):
    """Returns a function that gives the run's settings, were its turn to come then."""
    snapshots = Snapshots(edits, lambda path: path.resolve().name != "secret.txt")

    def begin(**values):
        settings = resolve_settings(values, no_hub)
        name = snapshots.take(settings)
        return lambda: values | snapshots.as_taken(name, settings)

    return begin


def taught(**values):
    found = scan(resolve_settings(values, no_hub), Watch())
    return {item.name: (item.caption, item.genre, item.lyrics) for item in found.items}


def test_the_label_files_beside_the_songs_are_read_as_they_were(wait, edits, album, tmp_path):
    (tmp_path / "secret.txt").write_text("not for the run")
    (album / "notes.txt").symlink_to(tmp_path / "secret.txt")
    (album / "a.txt").write_text("low water")
    (album / "mine.csv").write_text("File,Genre\nb.wav,shanty\n")
    planned = taught(data=album)
    turn = wait(data=album)
    assert turn() == {"data": album}
    (album / "b.json").write_text('{"caption": "changed"}')
    (album / "a.txt").unlink()
    (album / "mine.csv").write_text("File,Use\nb.wav,no\n")
    (album / "Live" / "a.txt").write_text("added")
    assert taught(**turn()) == planned != taught(data=album)
    assert not list(edits.home.rglob("notes.txt"))

    longer = wait(**turn())
    write_song(album / "late.wav", pitch=900)
    assert taught(**longer()) == planned


def test_a_folder_that_had_no_label_file_gains_none(wait, album):
    for file in album.rglob("*.json"):
        file.unlink()
    turn = wait(data=album, estimate=False)
    (album / "a.txt").write_text("added")
    assert taught(**turn())["a.wav"][2] is None


def test_the_users_own_labels_folder_is_read_as_it_was_and_stays_theirs(wait, edits, album, tmp_path):
    labels = tmp_path / "labels"
    labels.mkdir()
    (labels / "labels.csv").write_text("File,Genre\nb.wav,shanty\n")
    turn = wait(data=album, labels=labels)
    assert turn()["labels"] == labels
    (labels / "labels.csv").write_text("File,Genre\nb.wav,polka\n")
    assert taught(**turn())["b.wav"][1] == "shanty"
    assert not edits.gave(turn()["labels"])


@pytest.mark.parametrize("change", [lambda song: song.unlink(), lambda song: write_song(song, seconds=2)])
def test_a_changed_recording_is_refused_by_name_unless_it_was_left_out(wait, edits, album, change):
    edits.save(album, [{"file": "b.wav", "use": "no"}])
    turn = wait(data=album, labels=edits.labels_for(album))
    change(album / "b.wav")
    assert list(taught(**turn())) == ["Live/a.wav", "a.wav"]
    change(album / "Live" / "a.wav")
    with pytest.raises(FilesChanged, match=r"\(Live/a.wav\)"):
        turn()


def test_a_changed_playlist_is_refused(wait, album):
    (album / "best.m3u").write_text("a.wav\n")
    turn = wait(data=album / "best.m3u")
    assert list(taught(**turn())) == ["a.wav"]
    (album / "best.m3u").write_text("a.wav\nb.wav\n")
    with pytest.raises(FilesChanged, match=r"best\.m3u"):
        turn()


def test_new_pictures_are_left_out_whatever_their_names(wait, tmp_path):
    folder = tmp_path / "pictures"
    (folder / "more").mkdir(parents=True)
    for name in ("1.png", "more/new.png", "draft.png"):
        Image.new("RGB", (32, 32)).save(folder / name)
    turn = wait(data=folder, model="ddpm", skip=["draft.png"])
    for name in ("[1].png", "new.png", "#2 .png"):
        Image.new("RGB", (32, 32)).save(folder / name)
    assert list(taught(**turn())) == ["1.png", "more/new.png"]
