"""As much of a model hub as huggingface_hub needs to download from, on the loopback interface."""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Collection, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

COMMIT = "a" * 40


def files_in(folder: Path, under: str = "") -> dict[str, bytes]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {under + path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


class _Handler(BaseHTTPRequestHandler):
    server: "Hub"

    def log_message(self, *arguments: Any) -> None:
        pass

    def answer(self, status: int, body: bytes = b"", **headers: str) -> None:
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2])
            self.server.midway(self.path)
            self.wfile.write(body[len(body) // 2 :])

    def do_GET(self) -> None:
        path, repos = unquote(urlsplit(self.path).path), self.server.repos
        self.server.asked.append(path)
        owner, name, *rest = [*path.removeprefix("/api/models").strip("/").split("/", 4), ""]
        if (repo := f"{owner}/{name}") not in repos:
            return self.answer(404, X_Error_Code="RepoNotFound")
        if path.startswith("/api/"):
            siblings = [{"rfilename": file, "size": len(content)} for file, content in repos[repo].items()]
            return self.answer(200, json.dumps({"id": repo, "sha": COMMIT, "siblings": siblings}).encode())
        if repo in self.server.gated:
            return self.answer(401, X_Error_Code="GatedRepo")
        content = repos[repo][rest[2]]
        self.server.sent.add((repo, rest[2]))  # for a HEAD too: the client gets equal files' content only once
        self.answer(200, content, ETag=f'"{hashlib.sha256(content).hexdigest()}"', X_Repo_Commit=COMMIT)

    do_HEAD = do_GET


class Hub(ThreadingHTTPServer):
    """Serves within a `with` block. `midway` is called with half of a body sent, and may hold the rest up."""

    def __init__(self, repos: Mapping[str, Mapping[str, bytes]], gated: Collection[str] = ()) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repos, self.gated = repos, gated
        self.asked: list[str] = []
        self.sent: set[tuple[str, str]] = set()
        self.midway: Callable[[str], object] = lambda path: None

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, address: Any) -> None:
        """A client that was stopped hangs up."""

    def environment(self, home: Path) -> dict[str, str]:
        """For a new process that should use this hub alone, and keep its downloads in `home`."""
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}", "HF_HOME": str(home), "NO_PROXY": "127.0.0.1"}
        return {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | own
