"""Downloads, from a small hub on the loopback interface. Each runs in a new process, which reads HF_ENDPOINT."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from tests.support import REFERENCE

MAIN, BASE, DIFFUSERS, GATED = "ACE-Step/Ace-Step1.5", "ACE-Step/acestep-v15-base", "someone/ace-step", "ACE-Step/gated"
COMMIT = "a" * 40

CLIENT = """
import json, sys
from pathlib import Path
from woodshed_schemas.errors import SettingsError
from woodshed_trainer.families.acestep import layout
from woodshed_trainer.watch import Stop, Watch

events = []
try:
    found = getattr(layout, sys.argv[1])(sys.argv[2], Watch(events.append, Path(sys.argv[3])))
    found, lacking = found if isinstance(found, tuple) else (found, 0)
    answer = {"decoder": str(found.folders.decoder), "turbo": found.turbo, "lacking": lacking}
except SettingsError as error:
    answer = {"refused": str(error)}
except Stop:
    answer = {"stopped": True}
print(json.dumps(answer | {"progress": [[event.done, event.total] for event in events]}))
"""


def files_of(folder, under=""):
    root = REFERENCE / "acestep" / "checkpoints" / folder
    return {f"{under}{path.name}": path.read_bytes() for path in root.iterdir()}


VAE, QWEN = files_of("vae", "vae/"), files_of("Qwen3-Embedding-0.6B", "Qwen3-Embedding-0.6B/")
UNNEEDED = {"README.md": b"read me", "modeling_acestep.py": b"code", "audio_tokenizer/model.safetensors": b"covers"}
PLANNER = {"acestep-5Hz-lm-1.7B/config.json": b"{}", "acestep-5Hz-lm-1.7B/model.safetensors": b"plans"}
SHARDED = {
    f"{part}/{name}": content
    for part in ("transformer", "condition_encoder", "text_encoder")
    for name, content in {
        "config.json": b"{}",
        "model.safetensors.index.json": b'{"weight_map": {"weight": "model-00001-of-00001.safetensors"}}',
        "model-00001-of-00001.safetensors": part.encode(),
    }.items()
}
REPOS = {
    MAIN: VAE
    | QWEN
    | files_of("acestep-v15-turbo", "acestep-v15-turbo/")
    | PLANNER
    | UNNEEDED
    | {"config.json": b"{}"},
    BASE: files_of("acestep-v15-base") | UNNEEDED,
    GATED: files_of("acestep-v15-base"),
    DIFFUSERS: VAE | SHARDED | {"tokenizer/tokenizer.json": b"{}"} | UNNEEDED,
}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2])
            self.server.midway(self.path)
            self.wfile.write(body[len(body) // 2 :])

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.asked.append(path)
        owner, name, *rest = [*path.removeprefix("/api/models").strip("/").split("/", 4), ""]
        if (repo := f"{owner}/{name}") not in REPOS:
            return self.answer(404, X_Error_Code="RepoNotFound")
        if path.startswith("/api/"):
            siblings = [{"rfilename": file, "size": len(content)} for file, content in REPOS[repo].items()]
            return self.answer(200, json.dumps({"id": repo, "sha": COMMIT, "siblings": siblings}).encode())
        if repo == GATED:
            return self.answer(401, X_Error_Code="GatedRepo")
        content = REPOS[repo][rest[2]]
        self.server.sent.add((repo, rest[2]))  # for a HEAD too: the client gets equal files' content only once
        self.answer(200, content, ETag=f'"{hashlib.sha256(content).hexdigest()}"', X_Repo_Commit=COMMIT)

    do_HEAD = do_GET


class Hub(ThreadingHTTPServer):
    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), Handler)
        self.home, self.asked, self.sent, self.midway = home, [], set(), lambda path: None

    def handle_error(self, request, address):
        """A client that was stopped hangs up."""

    def run(self, function, model):
        self.asked.clear()
        self.sent.clear()
        own = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HOME": str(self.home),
            "NO_PROXY": "127.0.0.1",
        }
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | own
        command = [sys.executable, "-c", CLIENT, function, model, self.home / "stop"]
        return json.loads(
            subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True, timeout=120).stdout
        )


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_short_name_fetches_what_is_needed_once_and_variants_share_their_siblings(hub):
    siblings = {(MAIN, name) for name in VAE | QWEN if "tokenizer_config" not in name}
    needed = siblings | {(BASE, name) for name in files_of("acestep-v15-base")}
    configs = {(repo, name) for repo, name in needed if name.endswith("config.json")}

    planned = hub.run("outline", "acestep")
    assert hub.sent == configs
    assert planned["lacking"] == sum(len(REPOS[repo][name]) for repo, name in needed - configs)

    fetched = hub.run("fetch", "acestep")
    assert hub.sent == needed - configs
    assert Path(fetched["decoder"], "model.safetensors").read_bytes() == REPOS[BASE]["model.safetensors"]
    assert fetched["progress"][-1][0] == fetched["progress"][-1][1] > 0

    assert hub.run("fetch", BASE)["decoder"] == fetched["decoder"]
    assert hub.asked == []

    assert hub.run("fetch", "acestep-turbo")["turbo"]
    assert hub.sent == {(MAIN, name) for name in files_of("acestep-v15-turbo", "acestep-v15-turbo/")}


def test_a_diffusers_repository_is_fetched_with_its_shards_and_without_its_extras(hub):
    assert hub.run("fetch", DIFFUSERS)["decoder"].endswith("transformer")
    assert {name for _, name in hub.sent} == REPOS[DIFFUSERS].keys() - UNNEEDED.keys()


def test_a_stop_ends_a_stalled_download_and_the_next_start_completes_it(hub):
    released = threading.Event()

    def stall(path):
        if path.endswith("/model.safetensors"):
            (hub.home / "stop").write_text("now")
            released.wait()

    hub.midway = stall
    try:
        assert hub.run("fetch", "acestep")["stopped"]
    finally:
        released.set()
    hub.midway = lambda path: None
    (hub.home / "stop").unlink()
    weights = Path(hub.run("fetch", "acestep")["decoder"], "model.safetensors")
    assert weights.read_bytes() == REPOS[BASE]["model.safetensors"]


@pytest.mark.parametrize(("model", "said"), [(GATED, "is gated; accept"), ("ACE-Step/absent", "There is no model")])
def test_a_gated_or_absent_model_gets_its_remedy(hub, model, said):
    assert said in hub.run("fetch", model)["refused"]
