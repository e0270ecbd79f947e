"""Asking the hub: no wait is endless or deaf to a stop, and every failure gets its cause and its remedy."""

import errno
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Literal, TypeVar

from huggingface_hub import constants, get_token
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, OfflineModeIsEnabled, RepositoryNotFoundError
from huggingface_hub.utils import parse_ratelimit_headers

from woodshed_schemas.errors import SettingsError, WoodshedError, first_line, write_cause

from ..runtime.watch import Watch

T = TypeVar("T")
Token = Literal[False] | None  # as huggingface_hub takes it: None sends the user's, and False sends none

_LONGEST_SILENCE = 15  # seconds
_LONGEST_BACKOFF = 330  # seconds in all; the hub counts requests over five minutes
_BUSY = (408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)  # the last five are a CDN's words for a silent origin
_BUSY_RETRIES = 5
_TICK = 0.2
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)


class CutShort(Exception):
    """The connection closed in good order, but before the file's end."""


def bounded(timeout: float) -> float:
    """The environment may shorten a timeout. It can't lengthen one far, as that would turn a stall into a hang."""
    return min(timeout, _LONGEST_SILENCE)


def ask(
    repo: str,
    request: Callable[[Token], T],
    watch: Watch,
    reconnects: int,
    tick: Callable[[], None],
    progress: Callable[[], int] = lambda: 0,
) -> T:
    """`request`'s answer, through a busy hub, a stale token and `reconnects` lost connections.

    huggingface_hub's own back-off covers no listing, sleeps for as long as it is told, and tells nobody.
    `tick` is called while waiting, and may raise Stop. Whenever `progress` has grown, the tries count afresh.
    """
    token: Token = None
    pauses: list[float] = []
    furthest = progress()
    while True:
        try:
            answer = _in_background(lambda: request(token), tick)  # noqa: B023
        except WoodshedError:
            raise
        except Exception as error:  # the client raises many kinds, and `refusal` tells them apart
            if _status(error) == 401 and token is None and get_token():
                token = False
                continue
            if progress() > furthest:
                furthest = progress()
                pauses.clear()
            pause = _pause_asked(error) or 2.0 ** len(pauses)
            busy = _status(error) in _BUSY or _is_cdn_refusal(error)
            retries = _BUSY_RETRIES if busy else 0 if isinstance(error, OSError) else reconnects
            if len(pauses) >= retries or sum(pauses) + pause > _LONGEST_BACKOFF:
                raise refusal(repo, error, token_refused=token is False) from error
            watch.note(f"The hub {'is busy' if busy else 'does not answer'}; trying again in {pause:g} s.")
            pauses.append(pause)
            _sleep(pause, tick)
        else:
            if token is False:
                watch.warn(f"The hub refused {_token_name()}, so it was left out; {_token_remedy()}.")
            return answer


def _in_background(work: Callable[[], T], tick: Callable[[], None]) -> T:
    """On a thread that may be abandoned, so that a stalled connection can't hold up a stop."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    tick()
    threading.Thread(target=run, daemon=True).start()
    while not wait([result], _TICK).done:
        tick()
    return result.result()


def _sleep(seconds: float, tick: Callable[[], None]) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        tick()
        time.sleep(min(left, _TICK))


def _status(error: Exception) -> int | None:
    return error.response.status_code if isinstance(error, HfHubHTTPError) else None


def _is_cdn_refusal(error: Exception) -> bool:
    """A 403 for a file, as for a signed address that has expired. Asking the hub again gives a new address.

    The hub's own refusals, as of a gated repository, come with a code.
    """
    if not isinstance(error, HfHubHTTPError) or error.response.status_code != 403:
        return False
    return "X-Error-Code" not in error.response.headers and "/api/models/" not in error.response.url.path


def _pause_asked(error: Exception) -> float | None:
    if not isinstance(error, HfHubHTTPError):
        return None
    limit = parse_ratelimit_headers(error.response.headers)
    if limit and limit.remaining == 0:
        return limit.reset_in_seconds
    seconds = error.response.headers.get("Retry-After", "")
    return int(seconds) if seconds.isdecimal() else None


def _token_name() -> str:
    return "the token in HF_TOKEN" if os.environ.get("HF_TOKEN") else f"the token in {constants.HF_TOKEN_PATH}"


def _token_remedy() -> str:
    return "replace or unset it" if os.environ.get("HF_TOKEN") else "replace it with `hf auth login`"


def refusal(repo: str, error: Exception, *, token_refused: bool = False) -> WoodshedError:
    if isinstance(error, OSError) and error.errno in _UNWRITABLE:
        return WoodshedError(
            f"{repo} could not be written to {constants.HF_HUB_CACHE} ({write_cause(error)}); "
            "make room there, or set HF_HOME to another folder, and try again."
        )
    token = f" The hub did not accept {_token_name()}; if it is out of date, {_token_remedy()}." * token_refused
    return SettingsError(_cause_and_remedy(repo, error) + token, "model")


def _cause_and_remedy(repo: str, error: Exception) -> str:
    if isinstance(error, GatedRepoError):
        return f"{repo} is gated; accept its licence at https://huggingface.co/{repo} and run `hf auth login`."
    if isinstance(error, RepositoryNotFoundError):
        return f"There is no model {repo} on the hub, or it is private; check the name."
    if isinstance(error, OfflineModeIsEnabled):
        return f"{repo} can't be downloaded while HF_HUB_OFFLINE is set; unset it, or give a folder that holds it."
    if isinstance(error, HfHubHTTPError) and _is_cdn_refusal(error) and error.response.history:
        return f"The hub's file server keeps refusing {repo} (403); check any proxy or firewall, and try again."
    if _status(error) in (401, 403):
        return f"The hub denies access to {repo} ({_status(error)}); run `hf auth login` with a token that may read it."
    if _status(error) in _BUSY:
        pause = _pause_asked(error)
        when = f"in {pause:g} s" if pause else "in a few minutes"
        if _status(error) == 429:
            return f"The hub refuses {repo} for too many requests (429); try again {when}, or run `hf auth login`."
        return f"The hub can't serve {repo} now ({_status(error)}); try again {when}."
    cause = first_line(error)
    return f"{repo} can't be downloaded ({cause}); check the connection, or give a folder that holds it."
