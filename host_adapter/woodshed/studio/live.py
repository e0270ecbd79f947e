"""Keeps an open page true, by server-sent events.

Each event is the whole page, as the files on disk now make it, and its id is the page's digest. So a tab that
reconnects has no place in a stream to lose: it is sent the page if its own differs, and nothing if not.
"""

import asyncio
import hashlib
import json
import time
from collections.abc import AsyncIterator, Callable

from starlette.concurrency import run_in_threadpool

_LEAST_PAUSE = 0.5  # seconds between looks at the disk
_GLANCE = 0.25  # seconds between glances at the studio itself, which cost next to nothing
_SHARE = 0.005  # of one core, which training needs


async def changes(
    render: Callable[[], str], shown: str | None, closing: Callable[[], bool], stirrings: Callable[[], object]
) -> AsyncIterator[str]:
    """`shown` is the id of the last event that the tab was sent. A change in `stirrings` cuts a pause short."""

    def timed() -> tuple[str, float]:
        began = time.thread_time()
        return json.dumps(render()), time.thread_time() - began

    last = 0.0
    while not closing():
        before = stirrings()
        page, seconds = await run_in_threadpool(timed)
        digest = hashlib.sha256(page.encode()).hexdigest()[:16]
        if digest != shown:
            shown = digest
            yield f"id: {digest}\ndata: {page}\n\n"
        # A first look fills caches and costs more than the next will, so one dear look makes no long pause.
        usual = min(seconds, last)
        last = seconds
        next_look = time.monotonic() + max(usual / _SHARE, _LEAST_PAUSE)
        while time.monotonic() < next_look and stirrings() == before and not closing():
            await asyncio.sleep(_GLANCE)
