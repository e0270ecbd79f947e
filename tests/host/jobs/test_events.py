import asyncio
import gc
import json
import os
import subprocess
import sys
import threading

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import woodshed
from tests.host.scripted import LONG, WINDOWS, eventually, first, names, steps
from woodshed.guard.splitter import Splitter
from woodshed_schemas.events import PREFIX

NOISE = st.binary(max_size=20) | st.sampled_from([b"PROGRESS_", b"\r"])


def test_no_event_is_lost_among_noise_and_the_noise_goes_to_the_log(start):
    job = start(r"""
        raw(b'\r 50%|#####     | 5/10'); emit('step', global_step=1)
        raw(b'PROGRESS_JS'); time.sleep(0.05); raw(b'ON:{"event": "step", '); time.sleep(0.05)
        raw(b'"global_step": 2}\r\n\xff\xfe not UTF-8\n')
        raw(b'PROGRESS_JSON:{"event": "step", "glo'); emit('step', global_step=3)
        raw(b'PROGRESS_JSON:{"event": "step", "global_step": 4, "note": "\xff"} glued on\n')
        emit('step', global_step=5, loss=float('nan'), lr=float('inf'), epoch='soon', metrics=[], time='now')
        raw(b'PROGRESS_JSON:{"event": "step", "global_step": 6, "loss": 1e999}\n')
        raw(b'PROGRESS_JSON:[1]\nPROGRESS_JSON:{"event": 5}\nPROGRESS_JSON:' + b'[' * 50_000 + b'\n')
        emit('from_the_future'); emit('phase', phase={}); emit('pace', clip_seconds='long')
        raw(b'a caption says PROGRESS_JSON:{"event": "error"}\n', 2)
        raw(b'PROGRESS_JSON:{"event": "done", "adapter": ' + json.dumps(save(6)).encode() + b'}')
    """)
    assert job.wait(LONG).state == "done"
    assert steps(job) == [1, 2, 3, 4, 5, 6]
    assert names(job)[6:] == ["phase", "pace", "done"]
    assert first(job, "step", lambda event: event.global_step == 5).loss is None
    log = job.run.log_file.read_bytes()
    assert all(text in log for text in (b"5/10", b"\xff\xfe not UTF-8", b"glued on", b"a caption says"))
    assert b"global_step" not in log
    for line in job.run.events_file.read_text().splitlines():
        json.dumps(json.loads(line), allow_nan=False)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.lists(st.tuples(NOISE, st.text('a"\\{}\r\n歌')), max_size=5),
    st.integers(1, 40),
)
def test_events_survive_any_noise_and_any_chunking(parts, size):
    events = [{"event": "note", "message": PREFIX + text} for _, text in parts]
    lines = [PREFIX.encode() + json.dumps(event).encode() + b"\n" for event in events]
    stream = b"".join(noise + line for (noise, _), line in zip(parts, lines, strict=True))
    splitter = Splitter(PREFIX)
    chunks = [stream[at : at + size] for at in range(0, len(stream), size)]
    pieces = [piece for chunk in (*chunks, b"") for piece in splitter.feed(chunk)]
    assert [piece for piece in pieces if isinstance(piece, dict)] == events
    assert b"".join(piece for piece in pieces if isinstance(piece, bytes)) == b"".join(noise for noise, _ in parts)


def peak_memory(pid):
    if sys.platform == "linux":
        with open(f"/proc/{pid}/status") as lines:
            return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))
    info = psutil.Process(pid).memory_info()
    return getattr(info, "peak_wset", info.rss)


def test_lines_of_100_mb_cost_no_memory_and_no_event(start):
    job = start("""
        for begin, end in ((b'', b''), (b'PROGRESS_JSON:{"event": "step", "global_step": 2, "x": "', b'"}\\n')):
            raw(begin)
            for _ in range(100):
                raw(b'x' * 10**6)
            raw(end); emit('step', global_step=3 if end else 1)
        wait_for(DATA / 'go'); deliver(3)
    """)
    first(job, "step", lambda event: event.global_step == 3)
    assert peak_memory(job.status.guard_pid) < 70e6
    (job.run.read_settings().data / "go").touch()
    assert steps(job) == [1, 2, 3]
    assert job.run.log_file.stat().st_size >= 200e6
    job.run.log_file.unlink()


def test_a_trainer_never_blocks_when_nobody_reads(start):
    job = start("for n in range(1, 10_001): emit('step', global_step=n); raw(b'chatter' * 20, 2)\ndeliver(n)")
    assert job.wait(LONG).global_step == 10_000
    assert steps(job) == list(range(1, 10_001))


def test_every_reader_gets_every_event(start):
    heard = []
    job = start("train(20)", on_event=heard.append)

    async def read(job):
        return [event async for event in job.aevents()]

    async def both():
        return await asyncio.gather(read(job), read(woodshed.attach(job.run.path)))

    ours, attached = asyncio.run(both())
    job.wait(LONG)
    assert ours == attached == heard == list(job.events())
    assert [event.event for event in ours] == ["step"] * 20 + ["done"]


def test_each_start_of_a_run_has_its_own_events_and_its_own_end(running, stand_in):
    onlooker = woodshed.attach(running.run.path)
    running.stop()
    step = running.wait(LONG).global_step
    resumed = woodshed.resume(running.run.path, python=stand_in)
    assert (
        next(resumed.events()).global_step == next(woodshed.attach(running.run.path).events()).global_step == step + 1
    )
    assert list(onlooker.events()) == list(running.events())
    assert (onlooker.state, running.state, resumed.state) == ("stopped", "stopped", "running")
    onlooker.stop(), running.stop()
    assert resumed.state == "running"


@pytest.mark.slow
def test_fifty_jobs_from_threads_that_end_keep_their_own_events_and_leak_nothing(play):
    me, jobs = psutil.Process(), {}
    held = me.num_handles if WINDOWS else me.num_fds
    script = "wait_for(DATA.parent.parent / 'go', 0.5); train(5)"
    keywords = [play(script, lr=number / 100) for number in range(1, 51)]
    woodshed.train(**play("deliver()"))
    gc.collect()
    before, children, threads = held(), set(me.children()), threading.active_count()
    starters = [
        threading.Thread(target=lambda given=given: jobs.update({given["lr"]: woodshed.start(**given)}))
        for given in keywords
    ]
    for action in ("start", "join"):
        for starter in starters:
            getattr(starter, action)()
    (keywords[0]["data"].parent.parent / "go").touch()
    assert len(jobs) == 50
    for lr, job in jobs.items():
        assert job.wait(LONG).state == "done"
        assert [event.loss for event in job.events() if event.event == "step"] == [lr] * 5
    assert set(me.children()) <= children
    eventually(lambda: threading.active_count() <= threads)
    if WINDOWS:  # where a process, a thread and a lock are each a handle for as long as their objects live
        del job, jobs, starter, starters
        gc.collect()
    assert held() <= before


@pytest.mark.slow
def test_non_ascii_text_crosses_a_cp1252_console(play):
    keywords = {name: str(value) for name, value in play("print('歌 é'); raise OSError(str(RUN))").items()}
    program = f"import woodshed; print(ascii(woodshed.train(**{keywords!a}).error))"
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252", "PYTHONUTF8": "0"}
    printed = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, check=True).stdout
    assert ascii("歌 é")[1:-1].encode() in printed
    assert ascii(keywords["out"])[1:-1].encode() in printed
