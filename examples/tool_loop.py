"""A function-calling loop: python examples/tool_loop.py SONGS MODEL RUN [STEPS]

`assistant` is a script that stands where your language model goes, so that this runs with no account.
"""

import json
import sys
from pathlib import Path
from typing import Any

from woodshed.tools import Toolbox

data, model, out, *steps = sys.argv[1:]
songs, run = Path(data).absolute(), Path(out).absolute()


def assistant(messages: list[dict[str, Any]], tools: list[dict[str, Any]]) -> dict[str, Any]:
    """Your provider's chat call: it sees the conversation and the tools, and answers with a call or with words."""
    last = messages[-1]
    if last["role"] == "user":
        arguments = {"data": str(songs), "out": run.name, "steps": int(steps[0]) if steps else None}
        return {"role": "assistant", "tool": "start_training", "arguments": arguments}
    result = json.loads(last["content"])
    if result.get("is_error") or result["state"] in ("done", "stopped", "failed", "interrupted"):
        return {"role": "assistant", "content": result.get("error") or result.get("message") or result["state"]}
    return {"role": "assistant", "tool": "job_status", "arguments": {"job_id": run.name, "wait_seconds": 30}}


with Toolbox(output_root=run.parent, allow=[songs], models=[model]) as toolbox:
    messages = [
        {"role": "system", "content": toolbox.instructions()},
        {"role": "user", "content": f"Teach a model the songs in {songs}."},
    ]
    while "tool" in (reply := assistant(messages, toolbox.schemas())):
        result = toolbox.call(reply["tool"], reply["arguments"])
        print(reply["tool"], "->", result.get("state", "error"), result.get("global_step", ""))
        messages += [reply, {"role": "tool", "content": json.dumps(result)}]
    print(reply["content"])
