"""As much of a model hub as huggingface_hub needs to download from, on the loopback interface."""

import hashlib
import io
import json
import os
import threading
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, BinaryIO, Self
from urllib.parse import unquote, urlsplit

COMMIT = "a" * 40
_BLOCK = 2**20


@dataclass(frozen=True)
class Stub:
    """A file that is listed with this size, and served as a few bytes."""

    size: int


Content = bytes | Path | Stub


def files_in(folder: Path, under: str = "") -> dict[str, bytes]:
    return {name: path.read_bytes() for name, path in paths_in(folder, under).items()}


def paths_in(folder: Path, under: str = "") -> dict[str, Path]:
    """For files too large to hold in memory."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {under + path.relative_to(folder).as_posix(): path for path in files}


def _open(content: Content) -> BinaryIO:
    if isinstance(content, Path):
        return content.open("rb")
    return io.BytesIO(content if isinstance(content, bytes) else repr(content).encode())


def size_of(content: Content) -> int:
    with _open(content) as file:
        return file.seek(0, os.SEEK_END)


@cache
def sha256_of(content: Content) -> str:
    with _open(content) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def etag_of(name: str, content: Content) -> str:
    """As on the real hub, a file outside large-file storage is known by its git blob."""
    if not name.endswith(".json"):
        return sha256_of(content)
    with _open(content) as file:
        return hashlib.sha1(b"blob %d\0" % size_of(content) + file.read()).hexdigest()


def _sibling(name: str, content: Content) -> dict[str, Any]:
    """As on the real hub, only files in large-file storage come with a digest."""
    size = content.size if isinstance(content, Stub) else size_of(content)
    large = {"lfs": {"size": size, "sha256": sha256_of(content), "pointerSize": 134}}
    return {"rfilename": name, "size": size} | ({} if name.endswith(".json") else large)


class _Handler(BaseHTTPRequestHandler):
    server: "Hub"

    def log_message(self, *arguments: Any) -> None:
        pass

    def begin(self, status: int, length: int = 0, **headers: str) -> None:
        self.send_response(status)
        for name, value in {"Content_Length": length, **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def do_GET(self) -> None:
        hub = self.server
        path = unquote(urlsplit(self.path).path)
        hub.asked.append(path)
        if refusal := hub.before(self.command, path):
            status, headers = refusal
            return self.begin(status, **headers)
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if token and token != hub.token:
            return self.begin(401, X_Error_Message="Invalid credentials in Authorization header")
        owner, name, *rest = path.removeprefix("/api/models").strip("/").split("/", 4)
        if (repo := f"{owner}/{name}") not in hub.repos:
            return self.begin(404, X_Error_Code="RepoNotFound")
        if path.startswith("/api/"):
            return self.send_listing(repo)
        if repo in hub.gated and not token:
            return self.begin(401, X_Error_Code="GatedRepo")
        self.send_file(repo, rest[2])

    do_HEAD = do_GET

    def send_listing(self, repo: str) -> None:
        siblings = [_sibling(name, content) for name, content in self.server.repos[repo].items()]
        if not self.server.sizes:
            siblings = [{"rfilename": sibling["rfilename"]} for sibling in siblings]
        body = json.dumps({"id": repo, "sha": self.server.commit, "siblings": siblings}).encode()
        self.begin(200, len(body))
        self.wfile.write(body)

    def send_file(self, repo: str, name: str) -> None:
        hub = self.server
        hub.sent.add((repo, name))  # for a HEAD too: the client gets equal files' content only once
        if (content := hub.repos[repo].get(name)) is None:
            return self.begin(404, X_Error_Code="EntryNotFound")
        size = size_of(content)
        headers = {"ETag": f'"{etag_of(name, content)}"', "X_Repo_Commit": hub.commit}
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0]) * hub.ranges
        if start:
            headers["Content_Range"] = f"bytes {start}-{size - 1}/{size}"
        self.begin(206 if start else 200, size - start, **headers)
        if self.command == "HEAD":
            return
        with _open(content) as file:

            def send_until(end: int) -> None:
                while block := file.read(min(_BLOCK, end - file.tell())):
                    hub.bytes_sent[repo, name] += len(block)
                    self.wfile.write(hub.in_transit(block))

            file.seek(start)
            send_until((start + size) // 2)
            hub.midway(self.path)
            send_until(size)


def hang_up() -> None:
    """For `before` or `midway` to end the connection with nothing more sent."""
    raise ConnectionAbortedError


class Hub(ThreadingHTTPServer):
    """Serves within a `with` block. Its attributes record what it did, and make it misbehave."""

    def __init__(self, repos: Mapping[str, Mapping[str, Content]], gated: Collection[str] = ()) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repos = repos
        self.gated = gated
        self.commit = COMMIT
        self.token = "hf_good"  # any other is stale
        self.ranges = True  # whether it honours Range
        self.sizes = True  # whether it lists sizes and digests, as some mirrors don't
        self.asked: list[str] = []
        self.sent: set[tuple[str, str]] = set()
        self.bytes_sent: Counter[tuple[str, str]] = Counter()
        # Given a request's method and path, it may hold the answer up, or return a status and headers in its place.
        self.before: Callable[[str, str], tuple[int, dict[str, str]] | None] = lambda method, path: None
        # Called with half of a file's body sent, and may hold the rest up.
        self.midway: Callable[[str], object] = lambda path: None
        self.in_transit: Callable[[bytes], bytes] = lambda block: block

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, address: Any) -> None:
        """A client that was stopped hangs up."""

    @property
    def endpoint(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"

    def environment(self, home: Path) -> dict[str, str]:
        """For a new process that should use this hub alone, and keep its downloads in `home`."""
        own = {"HF_ENDPOINT": self.endpoint, "HF_HOME": str(home), "NO_PROXY": "127.0.0.1"}
        return {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | own
