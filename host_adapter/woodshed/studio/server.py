"""Listening on loopback until the studio is told to close."""

import asyncio
import os
import secrets
import socket
import sys
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from types import FrameType

import uvicorn

from woodshed_schemas.errors import SettingsError

from ..jobs.commands import Place
from .access import LOOPBACK, MAX_HEAD_BYTES
from .app import application
from .work.studio import Studio

USUAL_PORT = 8733  # the same each time, so that a tab left open finds the studio again
_TUNNEL_PORT = 8734  # which leaves the usual one to a studio at home


class Server(uvicorn.Server):
    def __init__(self, studio: Studio, token: str, port: int, ticket: str | None = None) -> None:
        config = uvicorn.Config(
            application(studio, token, port, ticket),
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="critical",  # an access log would hold the token
            proxy_headers=False,
            h11_max_incomplete_event_size=MAX_HEAD_BYTES,
            timeout_graceful_shutdown=1,  # a browser holds a song's connection open for as long as it plays
        )
        super().__init__(config)
        self._studio = studio

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        # Windows' usual loop prints a traceback when a player drops its connection, and may stop listening for good.
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(self.serve(sockets))

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._studio.closing = True
        super().handle_exit(sig, frame)


def listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(SettingsError):
            return listen(USUAL_PORT)
        return listen(0)
    if not 0 <= port <= 65535:
        raise SettingsError(f"There is no port {port}; give one up to 65535, or 0 for any that is free.", "port")
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]  # os.strerror does not know Windows' socket errors
        raise SettingsError(f"Port {port} can't be used ({cause}); give another, or 0 for any.", "port") from None


def serve(
    output_root: Place = "runs",
    allow: Sequence[Place] = (),
    models: Sequence[Place] = (),
    port: int | None = None,
    browser: bool = True,
    python: Place | None = None,
) -> None:
    """Print the studio's address and serve it until Ctrl-C. Runs carry on after that.

    allow: the folders that songs, pictures and models may come from; by default, the user's home folder.
    models: offered first for a new run, wherever they lie.
    """
    if isinstance(allow, str) or isinstance(models, str):
        raise TypeError("allow and models are lists, even of one")  # the letters of a path would allow "/"
    with listen(port) as listener, closing(Studio(output_root, allow or [Path.home()], models, python)) as studio:
        port = listener.getsockname()[1]
        token = secrets.token_urlsafe(32)
        ticket = secrets.token_urlsafe(32) if browser else None
        address = f"http://{LOOPBACK}:{port}/"
        with suppress(KeyboardInterrupt):
            print(f"{address}?token={token}", flush=True)
            print("The studio is at that address. Ctrl-C closes it, and runs carry on.", file=sys.stderr)
            if "SSH_CONNECTION" in os.environ:
                tunnel = f"ssh -L {_TUNNEL_PORT}:{LOOPBACK}:{port} THIS_MACHINE"
                print(f"From your own computer, run `{tunnel}` and open it on port {_TUNNEL_PORT}.", file=sys.stderr)
            if browser:  # on a thread, since some browsers return only when they are closed
                threading.Thread(target=webbrowser.open, args=(f"{address}?ticket={ticket}",), daemon=True).start()
            Server(studio, token, port, ticket).run([listener])
