"""Edits, timings, renames, undos and restarts in a seeded order, from two tabs and a second process."""

import random
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.host.studio.support import InProcess, visiting, write_song
from tests.support import no_hub
from woodshed.jobs.edits import LabelEdits
from woodshed_schemas.protocol.items import Timing
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_schemas.userfiles.lyrics.rows import Line
from woodshed_trainer.data.scan import scan
from woodshed_trainer.runtime.watch import Watch

# It saves a genre for each line that it is sent, while the walk goes on.
OTHER_PROCESS = """
import sys
from pathlib import Path
from woodshed.jobs.edits import LabelEdits
for line in sys.stdin:
    data, name, genre = line.strip().split("|")
    LabelEdits(Path(sys.argv[1])).save(Path(data), [{"file": name, "genre": genre}])
    print(flush=True)
"""
LABELS = ("caption", "lyrics", "genre")


class Walk:
    def __init__(self, seed, home, stack):
        self.random = random.Random(seed)
        self.music = home / "music"
        self.root = home / "root"
        self.paths = [write_song(self.music / "album" / f"{n}.wav", pitch=220 * 1.3**n, caption="") for n in range(3)]
        self.expected = [dict.fromkeys(LABELS) for _ in self.paths]
        self.timed = set()
        self.changed_at = {}  # the step at which each song's label last changed
        self.tabs = [(0, 0), (0, 0)]  # the step at which each was loaded, and the change that it was told of
        self.undoable = None
        self.step = 0
        self.edits = LabelEdits(self.root)
        command = [sys.executable, "-c", OTHER_PROCESS, self.root]
        self.other = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        )
        self.serving = stack.enter_context(ExitStack())
        self.restart()

    def restart(self):
        self.serving.close()
        self.visitor = self.serving.enter_context(visiting(InProcess(self.root, [self.music])))

    def any_song(self):
        """Its number, and its folder's key and its name as seen from either folder above it."""
        song = self.random.randrange(len(self.paths))
        data = self.random.choice([self.music, self.paths[song].parent])
        return song, self.visitor.open_folder(data), self.paths[song].relative_to(data).as_posix()

    def reload(self):
        _, folder, _ = self.any_song()
        seen = re.search(r'data-seen="(\d+)"', self.visitor.page("/songs", folder=folder))[1]
        self.tabs[self.random.randrange(2)] = self.step, seen

    def edit(self):
        song, folder, name = self.any_song()
        loaded, seen = self.random.choice(self.tabs)
        label = self.random.choice(("caption", "lyrics"))
        text = f"words {self.step}"
        other_song = self.random.randrange(len(self.paths))
        print(self.paths[other_song].parent, self.paths[other_song].name, text, sep="|", file=self.other.stdin)
        if label == "lyrics":
            answer = self.visitor.send_form("/song/lyrics", folder=folder, name=name, lyrics=text, seen=seen)
        else:
            answer = self.visitor.send_form("/songs/edit", folder=folder, song=name, label=label, value=text, seen=seen)
        assert self.other.stdout.readline()
        self.expected[other_song]["genre"] = text
        is_stale = self.changed_at.get((song, label), 0) > loaded
        assert ("refusal" in answer) == is_stale, answer
        if not is_stale:
            self.undoable = answer["seen"], song, label, self.expected[song][label], song in self.timed
            self.change(song, label, text, is_timed=False)

    def change(self, song, label, text, *, is_timed):
        self.expected[song][label] = text
        self.changed_at[song, label] = self.step
        if label == "lyrics":
            (self.timed.add if is_timed else self.timed.discard)(song)

    def undo(self):
        if self.undoable:
            change, song, label, before, was_timed = self.undoable
            assert self.visitor.send_form("/songs/undo", folder=self.any_song()[1], change=change) == {"go": None}
            self.change(song, label, before, is_timed=was_timed)
            self.undoable = None

    def time(self):
        song, folder, name = self.any_song()
        if self.expected[song]["lyrics"] and song not in self.timed:
            self.visitor.send_form("/songs/time", folder=folder, song=name)
            self.visitor.settle()
            self.change(song, "lyrics", self.expected[song]["lyrics"], is_timed=True)
            self.undoable = None

    def rename_song(self):
        song = self.random.randrange(len(self.paths))
        self.paths[song] = self.paths[song].rename(self.paths[song].with_stem(f"take {self.step}"))

    def rename_folder(self):
        folder = self.paths[0].parent.rename(self.music / f"album {self.step}")
        self.paths = [folder / path.name for path in self.paths]

    def check(self):
        self.visitor.settle()
        data = self.random.choice([self.music, self.paths[0].parent])
        settings = resolve_settings({"data": data, "labels": self.edits.labels_for(data)}, no_hub)
        by_path = {item.path: item for item in scan(settings, Watch()).items}
        items = [by_path[str(path)] for path in self.paths]
        assert [{label: getattr(item, label) for label in LABELS} for item in items] == self.expected
        assert {song for song, item in enumerate(items) if item.lines} == self.timed


def hear(items, settings, watch):
    return ((item, Timing(outcome="timed", lines=[Line(start=0.5, end=0.9, text=item.lyrics)])) for item in items)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [31])
def test_no_order_of_events_loses_an_edit(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("woodshed_trainer.speech.lrc_files._timed", hear)
    with ExitStack() as stack:
        walk = Walk(seed, tmp_path, stack)
        moves = [walk.edit] * 4 + [walk.reload, walk.time] * 2
        moves += [walk.undo, walk.rename_song, walk.rename_folder, walk.restart]
        for move in walk.random.sample(moves * 3, k=3 * len(moves)):
            walk.step += 1
            move()
            if walk.random.random() < 0.3:
                walk.check()
        walk.check()
