"""Answering in time: an MCP client gives up after 60 s, and a first import of torch can take longer than that."""

import json
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from .toolbox import Result

SLOW_TOOLS = ("inspect_data", "plan_training", "set_labels", "make_sample", "export_adapter")
_FRESH_SECONDS = 300  # an answer that waited longer may be about files that have changed since


@dataclass
class _Work:
    answer: Future[Result] = field(default_factory=Future)
    ended: float = float("inf")


class SlowCalls:
    """A slow call goes on behind a reply that says so, and the same call made again takes up its answer."""

    def __init__(self, call: Callable[[str, Mapping[str, Any] | None], Result], patience: float = 45) -> None:
        self._call = call
        self._patience = patience
        self._works: dict[str, _Work] = {}
        self._lock = threading.Lock()

    def call(self, name: str, arguments: Mapping[str, Any] | None) -> Result:
        waiting = (arguments or {}).get("wait_seconds")
        if arguments and isinstance(waiting, int | float) and waiting > self._patience:
            arguments = {**arguments, "wait_seconds": self._patience}
        if name not in SLOW_TOOLS:
            return self._call(name, arguments)
        key = json.dumps([name, arguments], sort_keys=True)
        with self._lock:
            oldest = time.monotonic() - _FRESH_SECONDS
            self._works = {other: work for other, work in self._works.items() if work.ended > oldest}
            if key not in self._works:
                self._works[key] = _Work()
                threading.Thread(target=self._do, args=(self._works[key], name, arguments), daemon=True).start()
            work = self._works[key]
        try:
            work.answer.exception(self._patience)
        except TimeoutError:
            message = f"This is taking a while, and goes on; call {name} again with the same arguments for the answer."
            return {"still_working": True, "message": message}
        with self._lock:
            self._works.pop(key, None)
        return work.answer.result()

    def _do(self, work: _Work, name: str, arguments: Mapping[str, Any] | None) -> None:
        try:
            work.answer.set_result(self._call(name, arguments))
        except Exception as error:
            work.answer.set_exception(error)
        if name != "make_sample":  # which may have taken minutes to make, and is not outdated by waiting
            work.ended = time.monotonic()
