"""Which address leads to which function, and how its answer or its error reaches the browser."""

import mimetypes
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from woodshed_schemas import display
from woodshed_schemas.display.printing import printable_page
from woodshed_schemas.errors import WoodshedError, first_line, system_failure
from woodshed_schemas.runs.remedies import ResumeRefused

from ..jobs.edits import StaleEdit
from . import live, media
from .access import MAX_BODY_BYTES, Access
from .rendering import in_words, render
from .screens import disk, folders, listen, new_run, run, runs, song, songs
from .web import Go, Page, Saved, Values
from .work.limits import Absent, OutOfBounds
from .work.studio import Studio

Screen = Callable[[Studio, Values], Page | Response]
Form = Callable[[Studio, Values], Go | Saved | None]

_STATUSES: dict[type, int] = {OutOfBounds: 403, Absent: 404, StaleEdit: 409}
_STATIC_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_SCREENS: dict[str, Screen] = {
    "/": folders.folders,
    "/songs": songs.songs,
    "/song": song.song,
    "/new": new_run.new_run,
    "/run": run.run,
    "/listen": listen.listen,
    "/runs": runs.runs,
    "/disk": disk.disk,
    "/tidy": disk.offer_tidy,
    "/media": media.media,
    "/take": listen.take,
    "/download": listen.download,
}
_FORMS: dict[str, Form] = {
    "/folders/choose": folders.choose,
    "/folders/demo": folders.make_demo,
    "/songs/scan": songs.scan,
    "/songs/edit": songs.edit,
    "/songs/undo": songs.undo,
    "/songs/time": songs.time_lyrics,
    "/song/lyrics": song.save_lyrics,
    "/new/plan": new_run.plan,
    "/new/start": new_run.start,
    "/run/pause": run.pause,
    "/run/stop": run.stop,
    "/run/resume": run.resume,
    "/run/tidy": disk.tidy,
    "/run/finish": run.finish,
    "/run/continue": run.continue_as_new,
    "/listen/compare": listen.compare,
    "/listen/blind": listen.go_blind,
    "/listen/names": listen.show_names,
    "/listen/pick": listen.pick,
    "/listen/export": listen.export,
    "/tasks/cancel": runs.cancel_task,
}


def application(studio: Studio, token: str, port: int, ticket: str | None) -> ASGIApp:
    # Python asks Windows' registry, where other programs leave wrong types that a browser would refuse to run.
    for suffix, media_type in _STATIC_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    routes = [
        *(Route(path, partial(_show, studio, screen)) for path, screen in _SCREENS.items()),
        *(Route(path, partial(_submit, studio, form), methods=["POST"]) for path, form in _FORMS.items()),
        Route("/report/{path:path}", partial(_show_report, studio)),
        Route("/look.css", lambda request: FileResponse(display.FOLDER / "look.css")),
        Mount("/static", StaticFiles(directory=Path(__file__).parent / "static")),
    ]
    app = Starlette(routes=routes, exception_handlers={404: _no_such_page}, max_body_size=MAX_BODY_BYTES)
    return Access(app, token, port, ticket)


def _explained(error: Exception) -> tuple[str, int]:
    """In one sentence, with its HTTP status. What was not foreseen also leaves its traceback in the terminal."""
    if isinstance(error, WoodshedError):
        reason = error.reason if isinstance(error, ResumeRefused) else str(error)  # its remedy is a Python call
        return in_words(reason), _STATUSES.get(type(error), 400)
    if isinstance(error, OSError):
        return system_failure(error), 400
    traceback.print_exception(error)
    return f"The studio failed ({first_line(error)}); its terminal has the details.", 500


def _drawn(page: Page | Response) -> Response:
    return HTMLResponse(render(page)) if isinstance(page, Page) else page


def _response(answer: Callable[[], Page | Response]) -> Response:
    """A run or a task may move a file between its listing and its reading, which a second look gets past.

    An error page, however brief, would take with it all that is typed or chosen in an open tab.
    """
    try:
        with suppress(FileNotFoundError):
            return _drawn(answer())
        return _drawn(answer())
    except Exception as error:
        message, status = _explained(error)
        return HTMLResponse(render(Page("error.html", message=message)), status)


async def _show(studio: Studio, screen: Screen, request: Request) -> Response:
    is_live = request.headers.get("accept") == "text/event-stream"

    def respond() -> Response:
        return _response(lambda: screen(studio, Values(request.scope["query_string"], live=is_live)))

    is_file = screen in (media.media, listen.take, listen.download)
    if not (is_live or is_file):
        studio.notices.move_on()
    if not is_live or is_file:
        return await run_in_threadpool(respond)
    shown = request.headers.get("last-event-id")
    changes = live.changes(lambda: bytes(respond().body).decode(), shown, lambda: studio.closing, studio.stirrings)
    return StreamingResponse(changes, media_type="text/event-stream")


async def _submit(studio: Studio, form: Form, request: Request) -> Response:
    body = await request.body()
    studio.notices.move_on()
    try:
        answer = await run_in_threadpool(lambda: form(studio, Values(request.scope["query_string"], body)))
    except Exception as error:
        message, status = _explained(error)
        refusal = printable_page(message).encode("utf-8", "replace").decode()
        stale = {"seen": error.latest} if isinstance(error, StaleEdit) else {}
        return JSONResponse({"refusal": refusal, "argument": getattr(error, "argument", None)} | stale, status)
    finally:
        studio.forms_sent += 1
    if isinstance(answer, Saved):
        return JSONResponse({"go": None, "seen": answer.seen})
    return JSONResponse({"go": answer.address if answer else None})


def _show_report(studio: Studio, request: Request) -> Response:
    return _response(lambda: media.report(studio, request.path_params["path"]))


def _no_such_page(request: Request, error: Exception) -> Response:
    return HTMLResponse(render(Page("error.html", message="The studio has no such page.")), 404)
