"""Follow a job without blocking the event loop: python examples/with_asyncio.py SONGS MODEL RUN [STEPS]"""

import asyncio
import functools
import sys

import woodshed


async def main(data: str, model: str, out: str, steps: str | None = None) -> int:
    start = functools.partial(woodshed.start, data=data, model=model, out=out, steps=steps)
    starting = asyncio.get_running_loop().run_in_executor(None, start)
    try:
        job = await asyncio.shield(starting)  # a thread can't be cancelled, so its job must not be lost sight of
        async for event in job.aevents():
            if event.event == "step":
                print(f"step {event.global_step}/{event.total_steps}, loss {event.loss}")
    finally:
        await asyncio.to_thread((await starting).close)  # if this task is cancelled, the job saves and stops
    result = job.wait()
    print(result.state, result.adapter, result.error or result.message, sep="\n")
    return result.exit_code


sys.exit(asyncio.run(main(*sys.argv[1:])))
