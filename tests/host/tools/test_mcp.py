import asyncio
import base64
import json
import os
import sys
from pathlib import Path

import pytest
import soundfile
from safetensors.torch import load_file

from woodshed_schemas.runs.folder import RunFolder
from woodshed_trainer.families.acestep.miniature import write_miniature
from woodshed_trainer.process.demo import write_tunes

mcp = pytest.importorskip("mcp")


async def answer(client, tool, **arguments):
    """The client checks each against the tool's output schema."""
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    assert json.loads(result.content[0].text) == result.structured_content
    if result.structured_content.get("still_working"):
        return await answer(client, tool, **arguments)
    return result


async def use(client, tool, **arguments):
    return (await answer(client, tool, **arguments)).structured_content


async def until_done(client, job_id):
    while True:
        status = await use(client, "job_status", job_id=job_id, wait_seconds=600)
        if status["state"] == "done":
            return status
        assert status["state"] in ("starting", "running"), status


async def fetched(client, link):
    [contents] = (await client.read_resource(link.uri)).contents
    assert contents.mime_type == link.mime_type
    return base64.b64decode(contents.blob)


async def caption_plan_and_start(client, songs, job):
    tools = (await client.list_tools()).tools
    listing = [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in tools]
    assert len(tools) == 12 and len(json.dumps(listing)) < 10_000 and all(tool.output_schema for tool in tools)
    read_only = [tool.name for tool in tools if tool.annotations.read_only_hint]
    assert read_only == ["inspect_data", "plan_training", "job_status", "list_jobs"]
    refused = await client.call_tool("start_training", {**job, "out": "../outside"})
    assert refused.is_error and refused.structured_content["argument"] == "out"

    assert str(songs) in (await use(client, "inspect_data"))["folders"]
    found = await use(client, "inspect_data", data="songs", estimate=False)
    assert not any("caption" in item for item in found["items"])
    labels = [{"file": item["path"], "caption": "glass harmonica"} for item in found["items"]]
    assert await use(client, "set_labels", data="songs", labels=labels) == {"labelled": 8}
    plan = await use(client, "plan_training", **job)
    assert (plan["items"], plan["steps"]) == (8, 12) and plan["seconds"] > 0 and plan["official_guide"]["steps"] > 0
    await use(client, "start_training", **job, out="mine")
    assert (await use(client, "pause_job", job_id="mine"))["state"] == "paused"


async def finish_and_listen(client, songs):
    [listed] = (await use(client, "list_jobs"))["jobs"]
    assert (listed["job_id"], listed["state"]) == ("mine", "paused")
    pid = (await use(client, "job_status", job_id="mine", details=True))["pid"]
    await use(client, "resume_job", job_id="mine")
    done = await until_done(client, "mine")
    assert (done["global_step"], done["progress"], done["verdict"]) == (12, 1, "unmeasured")
    assert (done["songs"], done["held_out"], done["trigger"]) == (8, 0, "zork")
    assert (await use(client, "job_status", job_id="mine", details=True))["pid"] == pid

    _, *links = (await client.call_tool("job_status", {"job_id": "mine"})).content
    assert [preview["step"] for preview in done["previews"]] == [12, 0]
    for link, preview in zip(links, done["previews"], strict=True):
        assert await fetched(client, link) == Path(preview["path"]).read_bytes()
    for private in (next(songs.iterdir()), Path(done["previews"][0]["path"]).parent.with_name("settings.json")):
        with pytest.raises(mcp.MCPError, match="no preview or sample"):
            await client.read_resource(private.as_uri())

    result = await answer(client, "make_sample", job_id="mine", prompt="bells", seconds=1, steps=2)
    sample = Path(result.structured_content["path"])
    _, sound, link = result.content
    assert base64.b64decode(sound.data) == await fetched(client, link) == sample.read_bytes()
    assert soundfile.info(sample).duration == pytest.approx(1, abs=0.1)
    assert "'zork, bells'" in result.structured_content["message"]


async def extend_and_export(client):
    longer = (await use(client, "extend_job", job_id="mine", more_steps=3))["job_id"]
    assert (await until_done(client, longer))["global_step"] == 15
    exported = await use(client, "export_adapter", job_id=longer, target="comfyui")
    assert exported["step"] == 15 and load_file(exported["path"])
    assert "models/loras" in exported["instructions"][0] and "zork" in exported["instructions"][-1]


@pytest.mark.slow
def test_the_sdks_client_goes_from_an_unlabelled_folder_to_an_export_across_a_restart(tmp_path):
    songs = tmp_path / "given" / "songs"
    write_tunes(songs)
    for label_file in [path for path in songs.iterdir() if path.suffix != ".wav"]:
        label_file.unlink()
    before = sorted(songs.iterdir())
    model = write_miniature(tmp_path / "given" / "model")
    job = {"data": "songs", "model": str(model), "steps": 12, "rank": 4, "accumulate": 1, "clip_seconds": 1}
    job |= {"holdout": 0, "preview_every": 100, "trigger": "zork", "estimate": False}
    server = mcp.StdioServerParameters(
        command=sys.executable,
        args=["-m", "woodshed", "mcp", "--output-root", str(tmp_path / "runs"), "--allow", str(tmp_path / "given")],
        env=dict(os.environ),
    )

    async def converse():
        async with mcp.Client(server) as client:
            await caption_plan_and_start(client, songs, job)
        async with mcp.Client(server) as client:
            await finish_and_listen(client, songs)
            await extend_and_export(client)

    asyncio.run(converse())
    assert sorted(songs.iterdir()) == before
    [*_, checkpoint] = RunFolder(tmp_path / "runs" / "mine-2").checkpoints()
    trained = json.loads((checkpoint / "state.json").read_text())["data"]["items"].values()
    assert {item["labels"]["prompt"] for item in trained} == {"zork, glass harmonica"}
