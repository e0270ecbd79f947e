"""ai-toolkit's label files."""

import json

import pytest

from tests.support import REFERENCE
from tests.trainer.data.folders import fill, labels_of, scan, warned
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.settings import FAMILIES
from woodshed_trainer.data.songs.scan import scan_songs
from woodshed_trainer.runtime.watch import Watch

TAGGED = (
    "<CAPTION>\ncafé jazz, 3 < 4\n</CAPTION>\n<LYRICS>\n[Verse]\nla la\n\n[Chorus]\nlà\n</LYRICS>\n<BPM>96</BPM>\n"
    "<KEYSCALE>F# minor</KEYSCALE>\n<TIMESIGNATURE>3/4</TIMESIGNATURE>\n<DURATION>181</DURATION>\n"
    "<LANGUAGE>fr</LANGUAGE>"
)
LABELS = {
    "caption": "café jazz, 3 < 4",
    "lyrics": "[Verse]\nla la\n\n[Chorus]\nlà",
    "bpm": 96,
    "keyscale": "F# minor",
    "timesignature": "3",
    "language": "fr",
    "instrumental": False,
}


@pytest.mark.parametrize("family", ["acestep", "stable_audio"])
@pytest.mark.parametrize("saved", [TAGGED.encode(), TAGGED.replace("\n", "\r\n").encode("utf-16")])
def test_every_tag_is_read_but_the_duration(tmp_path, family, saved):
    found = scan(fill(tmp_path, {"a.wav": None, "a.txt": saved}), family)
    assert (labels_of(found.items[0]), found.warnings) == (LABELS, [])
    assert found.items[0].seconds == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    ("text", "labels", "said"),
    [
        ("<caption>jazz</caption><LYRICS></LYRICS><BPM>N/A</BPM>", {"caption": "jazz"}, None),
        ("<CAPTION>jazz\n<BPM>96</BPM>", {"caption": "jazz", "bpm": 96}, "add </CAPTION>"),
        ("my notes <CAPTION>jazz</CAPTION>", {"caption": "jazz"}, "'my notes' is in no tag"),
        ("<CAPTION>jazz</CAPTION><MOOD>sad</MOOD>", {"caption": "jazz"}, "<MOOD>"),
        ("<CAPTION>jazz</CAPTION><BPM>fast</BPM>", {"caption": "jazz"}, "the bpm 'fast' is not used"),
        ("a song about <lyrics> and <3", {"caption": "a song about <lyrics> and <3"}, None),
    ],
)
def test_what_is_not_read_is_named(tmp_path, text, labels, said):
    found = scan(fill(tmp_path, {"a.wav": None, "a.txt": text}), "stable_audio", estimate=False)
    assert labels_of(found.items[0]) == labels
    assert warned(found, "a.txt", said) if said else not found.warnings


@pytest.mark.parametrize(
    ("family", "model", "label"),
    [
        ("acestep", "acestep/checkpoints/acestep-v15-base", "lyrics"),
        ("stable_audio", "stable-audio/checkpoint", "caption"),
    ],
)
def test_a_run_of_format_1_still_reads_the_tags_as_text(tmp_path, family, model, label):
    data = fill(tmp_path / "songs", {"a.wav": None, "a.txt": TAGGED})
    run = RunFolder(tmp_path / "run")
    run.claim(FAMILIES[family](family=family, data=data, model=str(REFERENCE / model), out=run.path))
    stored = json.loads(run.settings_file.read_text())["settings"]
    del stored["tagged_labels"]
    run.settings_file.write_text(json.dumps({"format_version": 1, "settings": stored}))
    item = scan_songs(run.read_settings(), Watch()).items[0]
    assert (getattr(item, label), item.bpm) == (TAGGED, None)
