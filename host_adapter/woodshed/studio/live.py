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

_LEAST_PAUSE = 0.4  # seconds between looks
_MOST_PAUSE = 3.0
_SHARE = 0.05  # of one core, which training needs


async def changes(render: Callable[[], str], shown: str | None, closing: Callable[[], bool]) -> AsyncIterator[str]:
    """`shown` is the id of the last event that the tab was sent."""
    while not closing():
        began = time.monotonic()
        page = json.dumps(await run_in_threadpool(render))
        digest = hashlib.sha256(page.encode()).hexdigest()[:16]
        if digest != shown:
            shown = digest
            yield f"id: {digest}\ndata: {page}\n\n"
        await asyncio.sleep(min(max((time.monotonic() - began) / _SHARE, _LEAST_PAUSE), _MOST_PAUSE))
