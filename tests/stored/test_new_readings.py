"""A stored run whose files this release reads otherwise than the one that began it."""

import hashlib
import json
import shutil

import pytest

from tests.stored.make import FAMILIES, HERE, write_data
from tests.support import train_here
from woodshed_trainer.state.checkpoints import checksums


@pytest.mark.slow
def test_a_stored_run_keeps_its_labels_where_its_files_now_read_differently(tmp_path):
    shutil.unpack_archive(HERE / "format-3-acestep.zip", tmp_path)
    data = write_data(tmp_path / "data", "acestep")
    run = tmp_path / "run"
    written = json.loads((run / "settings.json").read_text())
    written["settings"] |= {"data": data, "model": FAMILIES["acestep"]["model"]}
    (run / "settings.json").write_text(json.dumps(written, default=str))
    # Its release did not look for TTML, passed over a table that it could not read, and found no label in `chunks`.
    (data / "0.ttml").write_text('<tt><body><p begin="0" end="0.1">la la</p></body></tt>')
    seen = {"labels.csv": "File,Use\n0,\0no\n", "1.json": '{"chunks": [{"timestamp": [0, 0.1], "text": "la"}]}'}
    state = json.loads((run / "checkpoint-3" / "state.json").read_text())
    for name, text in seen.items():
        (data / name).write_bytes(text.encode())
        state["data"]["label_files"][name] = hashlib.sha256(text.encode()).hexdigest()
    (run / "checkpoint-3" / "state.json").write_text(json.dumps(state))
    sums = checksums(run / "checkpoint-3")
    del sums["checksums.json"]
    (run / "checkpoint-3" / "checksums.json").write_text(json.dumps(sums))

    events = train_here(out=run)
    losses = {str(event.global_step): event.loss for event in events if event.event == "step"}
    assert losses == pytest.approx(json.loads((tmp_path / "losses.json").read_text()), rel=1e-4)
    said = [event.message for event in events if event.event == "warning"]
    assert any("0.wav, 1.wav are now read differently" in message for message in said)
