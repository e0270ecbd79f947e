import json

import woodshed
from tests.host.cli.scripted import HOSTILE
from tests.host.cli.support import call
from woodshed.tools import Toolbox
from woodshed_schemas.runs.run_warnings import RunWarnings


def test_a_runs_warnings_reach_every_way_in_once_however_often_it_was_resumed(songs, scripted, tmp_path, capsys):
    run = tmp_path / "runs" / "mine"
    job = woodshed.start(data=songs, out=run, steps=5, python=scripted)
    next(event for event in job.events() if event.event == "step")
    assert woodshed.status(run).warnings == [HOSTILE]
    job.stop()
    job.wait()
    assert job.status.warnings == [HOSTILE]
    (songs / "finish").touch()
    woodshed.resume(run, python=scripted).wait()
    assert json.loads(call(capsys, "status", run, "--json").out)["warnings"] == [HOSTILE]
    assert call(capsys, "status", run).out.count("Warning: [bold red]x") == 1
    with Toolbox(run.parent) as toolbox:
        assert toolbox.call("job_status", {"job_id": "mine"})["warnings"] == [HOSTILE]
        assert "warnings" not in toolbox.call("list_jobs")

    earlier = json.loads((run / "status.json").read_text())
    del earlier["warnings"]
    (run / "status.json").write_text(json.dumps(earlier))
    assert woodshed.status(run).warnings == [HOSTILE]


def test_a_flood_of_warnings_keeps_the_first_and_the_last(tmp_path):
    scan = [f"Skipped {number}.wav" for number in range(500)]
    lines = [json.dumps({"event": "warning", "message": text}) for text in (*scan, "A preview failed.", *scan)]
    (tmp_path / "events.jsonl").write_text("\n".join(lines))
    kept = RunWarnings(tmp_path / "events.jsonl").messages
    assert (len(kept), kept[0], kept[-1]) == (100, scan[0], "A preview failed.")
    assert sum("left out" in message for message in kept) == 1
