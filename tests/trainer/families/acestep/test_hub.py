"""Downloads, from a small hub on the loopback interface. Each runs in a new process, which reads HF_ENDPOINT."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from benchmarks.loopback_hub import Hub, files_in
from tests.host.scripted import posix
from tests.support import REFERENCE

MAIN, BASE, DIFFUSERS, GATED = "ACE-Step/Ace-Step1.5", "ACE-Step/acestep-v15-base", "someone/ace-step", "ACE-Step/gated"

CLIENT = """
import json, sys
from pathlib import Path
from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_trainer.families.acestep import layout
from woodshed_trainer.runtime.watch import Stop, Watch

events = []
if len(sys.argv) > 4:
    import resource
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[4]),) * 2)
try:
    found = getattr(layout, sys.argv[1])(sys.argv[2], Watch(events.append, Path(sys.argv[3])))
    found, lacking = found if isinstance(found, tuple) else (found, 0)
    answer = {"decoder": str(found.folders.decoder), "turbo": found.turbo, "lacking": lacking}
except SettingsError as error:
    answer = {"refused": str(error)}
except WoodshedError as error:
    answer = {"failed": str(error)}
except Stop:
    answer = {"stopped": True}
print(json.dumps(answer | {"progress": [[event.done, event.total] for event in events if event.event == "phase"]}))
"""


def files_of(folder, under=""):
    return files_in(REFERENCE / "acestep" / "checkpoints" / folder, under)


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


class HubWithClient(Hub):
    def run(self, function, model, *largest_file):
        self.asked.clear()
        self.sent.clear()
        command = [sys.executable, "-c", CLIENT, function, model, self.home / "stop", *largest_file]
        ran = subprocess.run(command, env=self.environment(self.home), stdout=subprocess.PIPE, check=True, timeout=120)
        return json.loads(ran.stdout)


@pytest.fixture
def hub(tmp_path):
    with HubWithClient(REPOS, gated={GATED}) as server:
        server.home = tmp_path
        yield server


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


@posix
def test_a_download_that_cannot_be_written_blames_the_disk_and_the_next_start_completes_it(hub):
    assert "could not be written to" in hub.run("fetch", "acestep", "50000")["failed"]
    weights = Path(hub.run("fetch", "acestep")["decoder"], "model.safetensors")
    assert weights.read_bytes() == REPOS[BASE]["model.safetensors"]


@pytest.mark.parametrize(("model", "said"), [(GATED, "is gated; accept"), ("ACE-Step/absent", "There is no model")])
def test_a_gated_or_absent_model_gets_its_remedy(hub, model, said):
    assert said in hub.run("fetch", model)["refused"]
