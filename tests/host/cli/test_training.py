import json
import os
import re
import signal
import time
from contextlib import suppress

import pytest

import woodshed
from tests.host.cli.scripted import FAILING, REFUSING, STUBBORN
from tests.host.cli.support import call, reaches, spawn, until
from tests.host.scripted import posix
from woodshed_schemas.models.stable_audio import JOINT


@pytest.fixture
def run(tmp_path):
    return tmp_path / "[red]my run"


@pytest.fixture
def train(songs, run, scripted):
    return ("train", songs, "--out", run, "--steps", 5, "--python", scripted)


def test_json_is_a_line_per_event_and_nothing_else(train, songs, capsys):
    (songs / "finish").touch()
    result = call(capsys, *train, "--json")
    events = [json.loads(line) for line in result.out.splitlines()]
    assert [event["global_step"] for event in events if event["event"] == "step"] == [1, 2, 3, 4, 5]
    assert (result.code, events[-1]["event"], result.err) == (0, "done", "")


def test_a_log_on_a_cp1252_console_has_plain_lines_and_keeps_text_as_text(train, songs):
    (songs / "finish").touch()
    process = spawn(*train, env={"PYTHONIOENCODING": "cp1252"})
    out, err = process.communicate()
    assert (process.returncode, err) == (0, b"")
    assert b"\x1b" not in out and b"\r" not in out.replace(os.linesep.encode(), b"")
    assert rb"Warning: [bold red]x[/] \x1b[2J :smile: \u591c" in out
    assert re.search(rb"Encoding 25%.*2 min 5 s left", out) and re.search(rb"step 1/5.*1 h 7 min left", out)
    assert b"[red]my run" in out


@pytest.mark.slow
def test_a_terminal_gets_bars_with_time_left_and_hears_of_a_pause(train, run):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    process = spawn(*train, stdout=theirs, env={"TERM": "xterm", "COLUMNS": "100", "PYTHONIOENCODING": "utf-8"})
    seen = bytearray()

    def shows(text):
        with suppress(BlockingIOError):
            seen.extend(os.read(ours, 1 << 16))
        return text.encode() in seen

    until(lambda: shows("step 4/5"))
    assert shows("━") and shows("1 h 7 min left")
    woodshed.attach(run).pause()
    until(lambda: shows("Paused."))
    process.terminate()
    until(lambda: shows("Carry on with"))
    assert process.communicate()[1] == b"" and b"\x1b[2J" not in seen
    os.close(ours)
    os.close(theirs)


@pytest.mark.slow
@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_is_a_stop_that_saves(number, train, run):
    process = spawn(*train)
    reaches(run, 4)
    process.send_signal(number)
    out, err = process.communicate()
    assert (process.returncode, err) == (3, b"")
    assert b"Stopped at step 4" in out and (run / "checkpoint-4").is_dir()


def test_a_stop_that_nobody_asked_for_gives_its_reason(train, capsys):
    result = call(capsys, *train, "--max-hours", "1")
    assert result.code == 3
    assert "Stopped at step 1, as the time limit was reached." in result.out


@pytest.mark.slow
@posix
def test_only_a_second_ctrl_c_forces_the_stop(train, run):
    process = spawn(*train, "--seed", STUBBORN)
    reaches(run, 4)
    process.terminate()
    until(lambda: woodshed.status(run).state == "stopping")
    process.terminate()
    time.sleep(0.3)  # nothing should happen, so there is no event to wait for
    assert not (run / "terminated").exists()
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=20)  # well within the grace period
    assert (process.returncode, woodshed.status(run).rung) == (3, "kill")


@pytest.mark.slow
def test_a_detached_run_is_steered_from_another_terminal(train, run, songs, scripted, capsys):
    def state(*words):
        result = call(capsys, *words, "--json")
        assert result.code == 0
        return json.loads(result.out)

    assert state(*train, "--detach")["pid"]
    reaches(run, 4)
    assert state("pause", run)["state"] == state("status", run)["state"] == "paused"
    assert state("resume", run)["state"] == "running"
    assert call(capsys, "resume", run).code == 2
    assert state("pause", run, "--release")["released"]
    assert state("resume", run)["state"] in ("starting", "running")
    assert state("stop", run).items() >= {"state": "stopped", "checkpoint": str(run / "checkpoint-4")}.items()
    assert "nothing to stop" in call(capsys, "stop", run).out
    assert "resume" in call(capsys, "status", run).out
    (songs / "finish").touch()
    assert call(capsys, "resume", run, "--python", scripted).code == 0
    assert state("status", run).items() >= {"state": "done", "global_step": 5}.items()


@pytest.mark.slow
def test_stop_after_epoch_asks_for_that_and_returns(train, run, capsys):
    call(capsys, *train, "--detach", "--seed", STUBBORN)
    assert call(capsys, "stop", run, "--after-epoch").code == 0
    assert (run / "stop").read_text() == "after_epoch"


@pytest.mark.slow
@posix
def test_resume_auto_starts_then_continues_then_has_nothing_to_do(train, run, songs, capsys):
    run.mkdir()
    first = spawn(*train, "--resume", "auto")
    reaches(run, 4)
    assert call(capsys, *train, "--resume", "auto").code == 2
    first.terminate()
    first.communicate()
    refused = call(capsys, *train, "--resume", "auto", "--rank", 8, "--lr", 0.5)
    assert refused.code == 2 and "rank 32 (now 8)" in refused.err and "lr" in refused.err
    (songs / "finish").touch()
    for steps in ([5], []):
        result = call(capsys, *train, "--resume", "auto", "--json")
        events = [json.loads(line) for line in result.out.splitlines()]
        assert [event["global_step"] for event in events if event["event"] == "step"] == steps
        assert (result.code, events[-1]["event"]) == (0, "done")


@pytest.mark.parametrize(("seed", "code"), [(FAILING, 1), (REFUSING, 2)])
def test_the_trainers_error_gives_the_exit_code_and_a_refusal_leaves_no_folder(seed, code, train, run, capsys):
    result = call(capsys, *train, "--seed", seed)
    assert (result.code, result.err, run.exists()) == (code, "It went wrong; mend it.\n", seed == FAILING)


@pytest.mark.slow
def test_list_shows_runs_and_adapters_even_beside_a_damaged_run(train, run, songs, tmp_path, capsys):
    (songs / "finish").touch()
    call(capsys, *train)
    for name, text in (("broken/settings.json", '{"format_version": 1}'), ("a/b/adapter_model.safetensors", "x")):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    found = json.loads(call(capsys, "list", tmp_path, "--json").out)
    assert [entry["state"] for entry in found["runs"]] == ["done", "unreadable"]
    assert [entry["path"] for entry in found["adapters"]] == [str(run / "adapter"), str(tmp_path / "a" / "b")]
    assert [entry["rank"] for entry in found["adapters"]] == [None, None]
    assert re.search(r"\[red\]my run +done +5/5", call(capsys, "list", tmp_path).out)


def test_list_reads_a_stable_audio_adapters_rank_from_its_header(tmp_path, capsys):
    header = {"__metadata__": {"lora_config": '{"rank": 24}'}, f"layer{JOINT}lora_A": {"shape": [24, 8]}}
    text = json.dumps(header).encode()
    (tmp_path / "adapter_model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text)
    assert re.search(r" 24 +\d", call(capsys, "list", tmp_path).out)


def test_status_says_how_far_the_encoding_is(start, capsys):
    job = start("emit('phase', phase='encode', done=3, total=8, seconds_left=125); wait_for(RUN / 'on'); train()")
    next(job.events())
    assert "37% through the encode phase (2 min 5 s more)" in call(capsys, "status", job.run.path).out
    (job.run.path / "on").touch()
    reaches(job.run.path, 1)
    assert (job.status.phase, job.status.phase_total) == ("train", 0)
