import json
import subprocess
import sys

import psutil
import pytest

import woodshed
from tests.support import SCRIPT, train_here
from tests.trainer.conftest import flags, largest_difference
from woodshed_trainer.runtime.ranks import slow_links


@pytest.fixture(scope="module")
def one_rank(job, tmp_path_factory):
    """Seven songs in steps of four and three, so that one of two ranks is left idle in every second step."""
    out = tmp_path_factory.mktemp("one") / "run"
    train_here(**job | {"accumulate": 4, "steps": 20, "validate_every": 10}, out=out)
    return out


@pytest.fixture
def two(job):
    return job | {"accumulate": 2, "steps": 20, "validate_every": 10, "devices": 2}


def until_step(running):
    return next(event for event in running.events() if event.event == "step")


@pytest.mark.slow
def test_two_ranks_pause_stop_resume_and_equal_one(two, one_rank, tmp_path):
    with woodshed.start(**two, training_intensity=50, out=tmp_path / "run") as running:
        until_step(running)
        running.pause()
        tree = psutil.Process(running.pid).children(recursive=True)
        assert len(tree) >= 3
        assert {process.status() for process in tree} == {psutil.STATUS_STOPPED}
        running.stop()
        assert running.wait().state == "stopped"
    assert woodshed.resume(tmp_path / "run").wait().state == "done"
    assert largest_difference(tmp_path / "run", one_rank) < 1e-5
    events = [json.loads(line) for line in (tmp_path / "run" / "events.jsonl").read_text().splitlines()]
    assert [event["global_step"] for event in events if event["event"] == "step"] == list(range(1, 21))
    reports = [json.loads((run / "report.json").read_text()) for run in (tmp_path / "run", one_rank)]
    assert reports[0]["best_loss"] == pytest.approx(reports[1]["best_loss"], abs=1e-5)


@pytest.mark.slow
def test_sharded_ranks_under_torchrun_itself_equal_one(two, one_rank, tmp_path):
    settings = two | {"strategy": "fsdp", "preview_every": 20, "preview_steps": 1, "cache": tmp_path / "cache"}
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    ran = subprocess.run(
        [*torchrun, SCRIPT, *flags(settings), "--out", tmp_path / "run"], capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.count('"event": "done"') == 1
    assert ran.stdout.count('"event": "preview"') == 1
    assert largest_difference(tmp_path / "run", one_rank) < 1e-5


@pytest.mark.slow
def test_a_dead_rank_fails_the_job(two, tmp_path):
    with woodshed.start(**two | {"steps": 10**6}, out=tmp_path / "run") as running:
        until_step(running)
        tree = psutil.Process(running.pid).children(recursive=True)
        next(process for process in tree if process.environ().get("RANK") == "1").kill()
        result = running.wait()
    assert result.state == "failed"
    assert "rank" in result.error
    assert not [process for process in tree if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.gpu
@pytest.mark.parametrize("strategy", ["replicate", "fsdp"])
def test_two_gpus_equal_one(two, tmp_path, strategy):
    import torch

    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    on_gpu = two | {"device": "cuda", "precision": "fp32"}
    train_here(**on_gpu | {"devices": 1, "accumulate": 4}, out=tmp_path / "one")
    assert woodshed.train(**on_gpu, strategy=strategy, out=tmp_path / "two").state == "done"
    assert largest_difference(tmp_path / "one", tmp_path / "two") < 1e-4


@pytest.mark.parametrize(("link", "slow"), [("NV12", False), ("XGMI", False), ("PHB", True), ("PCIE", True)])
def test_a_slow_interconnect_is_recognised(link, slow):
    table = f"\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \t{link}\t0-15\nGPU1\t{link}\t X \t0-15\n\nLegend:\n  X = Self\n"
    assert slow_links(table) is slow
