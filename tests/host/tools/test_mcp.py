import asyncio
import json
import os
import sys

import psutil
import pytest

from woodshed_trainer.families.acestep.miniature import write_miniature
from woodshed_trainer.process.demo import write_tunes

mcp = pytest.importorskip("mcp")


async def use(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    assert json.loads(result.content[0].text) == result.structured_content
    if result.structured_content.get("still_working"):
        return await use(client, tool, **arguments)
    return result.structured_content


async def status_once(client, job_id, condition):
    while not condition(status := await use(client, "job_status", job_id=job_id)):
        assert status["state"] in ("starting", "running"), status
        await asyncio.sleep(0.02 if status["phase"] in ("validate", "train") else 0.1)
    return status


@pytest.mark.slow
def test_the_sdks_client_plans_starts_pauses_resumes_and_finishes_a_real_run_across_a_restart(tmp_path):
    write_tunes(tmp_path / "given" / "songs")
    model = write_miniature(tmp_path / "given" / "model")
    job = {"data": "songs", "model": str(model), "steps": 80, "rank": 4, "accumulate": 1, "clip_seconds": 1}
    job |= {"holdout": 0, "preview_every": 0}
    server = mcp.StdioServerParameters(
        command=sys.executable,
        args=["-m", "woodshed", "mcp", "--output-root", str(tmp_path / "runs"), "--allow", str(tmp_path / "given")],
        env={name: os.environ[name] for name in ("WOODSHED_CACHE", "OMP_NUM_THREADS")},
    )

    async def converse():
        async with mcp.Client(server) as client:
            assert len((await client.list_tools()).tools) == 8
            refused = await client.call_tool("start_training", {**job, "out": "../outside"})
            assert refused.is_error and refused.structured_content["argument"] == "out"
            plan = await use(client, "plan_training", **job)
            assert (plan["items"], plan["steps"]) == (8, 80) and plan["seconds"] > 0
            job_id = (await use(client, "start_training", **job, out="mine"))["job_id"]
            await status_once(client, job_id, lambda status: status["global_step"])
            assert (await use(client, "pause_job", job_id=job_id))["state"] == "paused"
        async with mcp.Client(server) as client:
            [listed] = (await use(client, "list_jobs"))["jobs"]
            assert (listed["job_id"], listed["state"]) == (job_id, "paused") and 0 < listed["global_step"] < 80
            pid = (await use(client, "job_status", job_id=job_id))["pid"]
            assert psutil.pid_exists(pid)
            await use(client, "resume_job", job_id=job_id)
            done = await status_once(client, job_id, lambda status: status["state"] == "done")
        assert (done["global_step"], done["pid"], done["verdict"]) == (80, pid, "unmeasured")
        assert os.path.getsize(os.path.join(done["adapter"], "adapter_model.safetensors"))

    asyncio.run(converse())
