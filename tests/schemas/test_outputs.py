"""Publishing what a user named, and clearing what a killed writer left."""

import errno
import os
import subprocess
import sys

import pytest

from woodshed_schemas import files
from woodshed_schemas.errors import NameTakenError
from woodshed_schemas.files import new_output

TAKERS = {
    "file": lambda path: path.write_text("theirs"),
    "empty file": lambda path: path.touch(),
    "empty folder": lambda path: path.mkdir(),
    "full folder": lambda path: (path / "theirs").mkdir(parents=True),
    "dangling link": lambda path: path.symlink_to(path.with_name("nowhere")),
}
WRITER = """
import sys, pathlib
from woodshed_schemas.files import new_output
with new_output(pathlib.Path(sys.argv[1])) as scratch:
    scratch.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=["this one", "as NFS", "as FAT"], autouse=True)
def _file_system(request, monkeypatch):
    def no_link(source, target):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param != "this one":
        if os.name == "nt":
            pytest.skip("Windows has its exclusive rename on every file system")
        monkeypatch.setattr(files, "_rename_exclusively", lambda source, target: False)
    if request.param == "as FAT":
        monkeypatch.setattr(os, "link", no_link)


def inner(path, folder):
    return path / "part" if folder else path


@pytest.mark.parametrize("folder", [False, True])
def test_a_free_name_gets_the_work_and_nothing_else_is_left(tmp_path, folder):
    out = tmp_path / "new" / "歌.wav"
    with new_output(out, folder=folder) as scratch:
        inner(scratch, folder).write_text("ours")
    assert inner(out, folder).read_text() == "ours"
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("folder", [False, True])
@pytest.mark.parametrize("taker", TAKERS)
def test_what_took_the_name_stays_and_the_work_is_kept_under_another(tmp_path, taker, folder):
    out = tmp_path / ("try" if folder else "try.wav")
    earlier = out.with_stem("try-kept")
    earlier.write_text("earlier")
    with pytest.raises(NameTakenError) as refusal, new_output(out, folder=folder) as scratch:
        inner(scratch, folder).write_text("ours")
        TAKERS[taker](out)
        theirs = out.lstat()
    kept = out.with_stem("try-kept-2")
    assert out.lstat() == theirs
    assert str(kept) in str(refusal.value)
    assert (inner(kept, folder).read_text(), earlier.read_text()) == ("ours", "earlier")
    assert set(tmp_path.iterdir()) == {out, earlier, kept}


def test_the_next_output_clears_a_killed_writers_scratch_but_not_a_living_ones(tmp_path):
    def write(name):
        with new_output(tmp_path / name) as scratch:
            scratch.touch()

    argv = [sys.executable, "-c", WRITER, tmp_path / "big"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline()
        write("a")
        assert [path.read_text() for path in tmp_path.glob(".*/output")] == ["half"]
        writer.kill()
    write("b")
    assert sorted(os.listdir(tmp_path)) == ["a", "b"]
