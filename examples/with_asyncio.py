"""Follow a job without blocking the event loop: python examples/with_asyncio.py SONGS MODEL RUN [STEPS]"""

import asyncio
import sys

import woodshed


async def main(data: str, model: str, out: str, steps: str | None = None) -> int:
    job = await asyncio.to_thread(woodshed.start, data=data, model=model, out=out, steps=steps)
    try:
        async for event in job.aevents():
            if event.event == "step":
                print(f"step {event.global_step}/{event.total_steps}, loss {event.loss}")
    finally:
        await asyncio.to_thread(job.close)  # if this task is cancelled, the job saves and stops
    result = job.wait()
    print(result.state, result.adapter, result.error or result.message, sep="\n")
    return result.exit_code


sys.exit(asyncio.run(main(*sys.argv[1:])))
