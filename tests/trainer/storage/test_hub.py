"""Downloads from a hub that stalls, limits, refuses, moves on or has gone, and downloads that are cut short."""

import hashlib
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random
from types import SimpleNamespace

import psutil
import pytest
from huggingface_hub import constants, hf_hub_download, scan_cache_dir

from benchmarks.loopback_hub import COMMIT, hang_up
from tests.host.scripted import posix
from tests.hub import serving
from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_trainer.runtime.watch import Stop, Watch
from woodshed_trainer.storage import hub_cache, hub_damage, hub_requests
from woodshed_trainer.storage.hub import download, local_copy, repo_files, still_to_download

REPO, GATED, NAME = "someone/model", "someone/gated", "model.safetensors"
WEIGHTS = Random(0).randbytes(200_000)
ETAG = hashlib.sha256(WEIGHTS).hexdigest()
WANTED = ["config.json", "*.safetensors"]
CLIENT = f"""
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.storage.hub import download
download({REPO!r}, {WANTED!r}, Watch(lambda event: print(getattr(event, "done", 0), flush=True)))
"""


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Pauses between tries are recorded instead of slept. `released` ends every stall."""
    files = {"config.json": b"{}", NAME: WEIGHTS, "code.py": b"unwanted"}
    with serving({REPO: files, GATED: files}, tmp_path, gated={GATED}) as server:
        server.pauses = []
        server.released = threading.Event()
        server.folder = tmp_path / "hub" / "models--someone--model"
        monkeypatch.setattr(hub_requests, "_sleep", lambda seconds, tick: server.pauses.append(seconds))
        yield server
        server.released.set()


@pytest.fixture
def impatient(monkeypatch):
    """An environment that asks for no timeouts at all, and a shorter limit on them than the real one."""
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**6)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 10**6)
    monkeypatch.setattr(hub_requests, "_LONGEST_SILENCE", 1)


def fetched(repo=REPO, expected=WEIGHTS):
    """Download, see that the weights are right, and return the events."""
    events = []
    assert (download(repo, WANTED, Watch(events.append)) / NAME).read_bytes() == expected
    return events


def said(events):
    return " ".join(getattr(event, "message", "") for event in events)


def parts(hub):
    return list(hub.folder.rglob("*.incomplete"))


def request_kind(method, path):
    return "listing" if path.startswith("/api/") else "other" if NAME not in path else method


def at_first(hub, kind, answers):
    """The first requests of this kind get these answers: a status with headers, or a function to call."""
    answers = list(answers)

    def before(method, path):
        answer = answers.pop(0) if answers and request_kind(method, path) == kind else None
        return answer() if callable(answer) else answer

    hub.before = before
    return answers


def stop_halfway(hub):
    """Leave half of the weights on the disk, and the thread that wrote them ended."""
    hub.midway = lambda path: NAME in path and hub.released.wait()
    before = set(threading.enumerate())

    def stop_at_half(event):
        if getattr(event, "done", 0) >= len(WEIGHTS) // 2:
            watch.reason = "asked"

    watch = Watch(stop_at_half)
    with pytest.raises(Stop):
        download(REPO, WANTED, watch)
    hub.released.set()
    for thread in set(threading.enumerate()) - before:
        thread.join()
    hub.bytes_sent.clear()


def test_a_download_says_its_size_counts_each_byte_once_and_leaves_a_cache_that_others_can_read(hub):
    events = fetched()
    assert events[0].message.startswith(f"Downloading 195.3 KiB from {REPO} into {constants.HF_HUB_CACHE}")
    counts = [event.done for event in events[1:]]
    assert counts == sorted(counts)
    assert {event.total for event in events[1:]} == {counts[-1]} == {len(WEIGHTS) + 2}
    scan = scan_cache_dir(constants.HF_HUB_CACHE)
    assert (scan.warnings, scan.size_on_disk) == ([], len(WEIGHTS) + 2)
    assert hf_hub_download(REPO, NAME, local_files_only=True) == str(hub.folder / "snapshots" / COMMIT / NAME)


def test_what_is_here_in_full_needs_no_request(hub):
    fetched()
    hub.asked.clear()
    assert (fetched(), still_to_download(REPO, WANTED), hub.asked) == ([], {}, [])


def test_without_symbolic_links_a_file_is_stored_once(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", True)
    fetched()
    assert not list(hub.folder.glob("blobs/*"))


@pytest.mark.parametrize("sizes", [True, False], ids=["the hub", "a mirror that lists no sizes"])
def test_a_stopped_download_goes_on_from_the_byte_that_it_reached(hub, sizes):
    hub.sizes = sizes
    stop_halfway(hub)
    assert still_to_download(REPO, WANTED) == {NAME: len(WEIGHTS) // 2}
    assert "Downloading 97.7 KiB" in said(fetched())
    assert hub.bytes_sent == {(REPO, NAME): len(WEIGHTS) // 2}
    assert not parts(hub)


@pytest.mark.slow
def test_a_killed_download_goes_on_too_in_a_process_that_was_waiting_for_it(hub):
    hub.midway = lambda path: NAME in path and hub.released.wait()
    with subprocess.Popen([sys.executable, "-c", CLIENT], stdout=subprocess.PIPE) as first:

        def kill_the_other(event):
            if "another program" in getattr(event, "detail", ""):
                hub.midway = lambda path: None
                first.kill()

        try:
            assert any(int(line) >= len(WEIGHTS) // 2 for line in first.stdout)
            assert (download(REPO, WANTED, Watch(kill_the_other)) / NAME).read_bytes() == WEIGHTS
        finally:
            first.kill()
    assert hub.bytes_sent[REPO, NAME] == len(WEIGHTS)
    assert not parts(hub)


def test_two_downloads_at_once_fetch_each_byte_once(hub):
    both_asked = threading.Barrier(2)

    def meet():
        both_asked.wait()

    at_first(hub, "HEAD", [meet, meet])
    with ThreadPoolExecutor() as pool:
        list(pool.map(fetched, [REPO, REPO]))
    assert hub.bytes_sent[REPO, NAME] == len(WEIGHTS)


def test_a_server_that_ignores_range_gives_the_right_file_all_the_same(hub):
    stop_halfway(hub)
    hub.ranges = False
    fetched()
    assert hub.bytes_sent[REPO, NAME] == len(WEIGHTS)


@pytest.mark.parametrize(
    ("left", "fetched_anew"),
    [(WEIGHTS[:150_000], 50_000), (WEIGHTS, 0), (bytes(150_000), 250_000), (WEIGHTS + b"more", 200_000)],
    ids=["sound", "whole", "damaged", "too long"],
)
def test_parts_that_others_left_are_used_if_sound_and_never_stay(hub, left, fetched_anew):
    (blobs := hub.folder / "blobs").mkdir(parents=True)
    (blobs / f"{ETAG}.1a2b3c4d.incomplete").write_bytes(left)
    (blobs / f"{ETAG}.incomplete").write_bytes(WEIGHTS[:10])
    (blobs / f"{'0' * 64}.5e6f7a8b.incomplete").write_bytes(b"of a file that the hub has replaced")
    fetched()
    assert hub.bytes_sent[REPO, NAME] == fetched_anew
    assert not parts(hub)


def test_a_file_that_arrives_damaged_never_enters_the_cache(hub):
    hub.in_transit = lambda block: block if len(block) < 9 else bytes(len(block))
    with pytest.raises(WoodshedError, match="arrived damaged"):
        fetched()
    hub.in_transit = lambda block: block
    fetched()


@pytest.mark.parametrize("name", ["config.json", NAME])
def test_a_file_that_arrives_damaged_once_is_told_by_its_etag_and_fetched_again(hub, name):
    hub.sizes = False
    content = hub.repos[REPO][name]
    damaged = []

    def damage_once(block):
        if content.startswith(block) and not damaged:
            damaged.append(block)
            return bytes(len(block))
        return block

    hub.in_transit = damage_once
    assert (download(REPO, [name], Watch()) / name).read_bytes() == content
    assert damaged


@pytest.mark.parametrize("name", ["config.json", NAME])
@pytest.mark.parametrize("origin", ["the hub", "a mirror, to a disk without links", "another program"])
def test_a_cached_file_that_is_damaged_is_not_used_and_is_fetched_again(hub, monkeypatch, name, origin):
    monkeypatch.setattr(hub_damage, "_ALWAYS_READ", 100)
    if "mirror" in origin:
        hub.sizes = False
        monkeypatch.setattr(hub_cache, "are_symlinks_supported", lambda folder: False)
    if origin == "another program":
        hf_hub_download(REPO, "config.json")
        hf_hub_download(REPO, NAME)
    else:
        fetched()
        hub.commit = "b" * 40  # The mending must not update the model.
    file = local_copy(REPO, os.path.isdir, Watch()) / name
    content = file.read_bytes()
    file.write_bytes(b"[]" + content[2:])
    hub.bytes_sent.clear()

    assert local_copy(REPO, os.path.isdir, Watch()) is None
    assert still_to_download(REPO, WANTED) == {name: len(content)}
    assert f"{REPO}/{name} is damaged" in said(fetched())
    assert file.read_bytes() == content
    assert hub.bytes_sent == {(REPO, name): len(content)}


def test_a_large_file_that_was_checked_is_not_read_again(hub, monkeypatch):
    monkeypatch.setattr(hub_damage, "_ALWAYS_READ", 100)
    hf_hub_download(REPO, NAME)
    events = []
    local_copy(REPO, os.path.isdir, Watch(events.append))
    hub_damage._verdicts.clear()
    assert local_copy(REPO, os.path.isdir, Watch(events.append))
    assert [event.detail for event in events] == [f"checking {REPO}/{NAME}"]


def test_a_damaged_blob_that_no_snapshot_links_is_not_taken(hub):
    (hub.folder / "blobs").mkdir(parents=True)
    (hub.folder / "blobs" / ETAG).write_bytes(bytes(len(WEIGHTS)))
    fetched()


@pytest.mark.slow
@posix
def test_a_paused_download_is_named_and_gone_around_and_can_itself_go_on(hub, monkeypatch, tmp_path):
    monkeypatch.setattr("woodshed_trainer.storage.hub._WAIT_FOR_FROZEN", 0.1)
    settings = tmp_path / "settings.json"
    settings.touch()
    hub.midway = lambda path: NAME in path and hub.released.wait()
    with subprocess.Popen([sys.executable, "-c", CLIENT, "--spec", settings], stdout=subprocess.PIPE) as first:
        try:
            assert any(int(line) >= len(WEIGHTS) // 2 for line in first.stdout)
            psutil.Process(first.pid).suspend()
            hub.midway = lambda path: None
            assert f"the paused run {tmp_path} (process {first.pid})" in said(fetched())
            assert hub.bytes_sent[REPO, NAME] == len(WEIGHTS)
            psutil.Process(first.pid).resume()
            hub.released.set()
            first.communicate()
        finally:
            first.kill()
    assert first.returncode == 0
    assert not fetched() and not parts(hub)


@pytest.mark.slow
def test_a_lock_whose_holder_does_nothing_is_not_waited_for_without_end(hub, monkeypatch):
    monkeypatch.setattr("woodshed_trainer.storage.hub._WAIT_FOR_FROZEN", 0.1)
    monkeypatch.setattr("woodshed_trainer.storage.hub._WAIT_FOR_SILENT", 0.2)
    with hub_cache.RepoCache(REPO).lock(ETAG, timeout=1):
        assert f"{ETAG}.lock and makes no progress" in said(fetched())


def test_the_tries_count_afresh_after_progress(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.file_download.time", SimpleNamespace(sleep=lambda seconds: None))
    hub.midway = lambda path: NAME in path and unused and hang_up()
    unused = at_first(hub, "GET", [(503, {}), (503, {}), None] * 4)
    fetched()
    assert hub.pauses == [1, 2] * 4


def test_a_403_from_the_hub_itself_is_not_asked_again(hub):
    at_first(hub, "GET", [(403, {"X-Error-Code": "GatedRepo"})])
    with pytest.raises(SettingsError, match="is gated"):
        fetched()
    assert not hub.pauses


def test_a_blob_that_was_deleted_is_fetched_again(hub):
    fetched()
    (hub.folder / "blobs" / ETAG).unlink()
    fetched()


@posix
def test_a_full_disk_is_named_and_what_was_written_is_kept(hub):
    limited = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)); {CLIENT}"
    assert b"could not be written to" in subprocess.run([sys.executable, "-c", limited], capture_output=True).stderr
    assert still_to_download(REPO, WANTED) == {NAME: len(WEIGHTS) - 50_000}
    fetched()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["listing", "HEAD", "GET"])
def test_a_stalled_request_is_made_again_whatever_timeout_the_environment_sets(hub, impatient, kind):
    unused = at_first(hub, kind, [hub.released.wait])
    fetched()
    assert not unused


@pytest.mark.slow
def test_a_stall_within_a_file_costs_no_byte(hub, impatient):
    def stall_once(path):
        if NAME in path:
            hub.midway = lambda path: None
            hub.released.wait()

    hub.midway = stall_once
    fetched()
    assert hub.bytes_sent[REPO, NAME] == len(WEIGHTS)


def test_a_stop_ends_a_stalled_listing(hub):
    watch = Watch()

    def stop_and_stall():
        watch.reason = "asked"
        hub.released.wait()

    at_first(hub, "listing", [stop_and_stall])
    with pytest.raises(Stop):
        download(REPO, WANTED, watch)
    assert not hub.pauses


@pytest.mark.parametrize("kind", ["listing", "HEAD"])
def test_a_busy_hub_is_given_longer_each_time_or_as_long_as_it_asks(hub, kind):
    asks = [(429, {"Retry-After": "7"}), (429, {"RateLimit": '"api";r=0;t=55'})]
    at_first(hub, kind, [(429, {}), (503, {}), (429, {}), *asks])
    assert "The hub is busy; trying again in 55 s." in said(fetched())
    assert hub.pauses == [1, 2, 4, 7, 55]


@pytest.mark.slow
@pytest.mark.parametrize("answer", [(429, {}), (502, {}), (403, {}), (522, {}), (200, {})])
def test_a_file_that_is_refused_once_is_asked_for_again(hub, answer):
    unused = at_first(hub, "GET", [answer])
    fetched()
    assert not unused


@pytest.mark.parametrize(("headers", "when"), [({}, "in a few minutes"), ({"Retry-After": "3600"}, "in 3600 s")])
def test_a_limit_that_does_not_lift_is_named(hub, headers, when):
    hub.before = lambda method, path: (429, headers)
    with pytest.raises(SettingsError, match=f"too many requests .429.; try again {when}"):
        fetched()
    assert sum(hub.pauses) < 60


def test_a_file_whose_body_is_put_off_for_an_hour_is_given_up(hub, monkeypatch):
    download(REPO, ["config.json"], Watch())
    monkeypatch.setattr("woodshed_trainer.storage.hub._LONGEST_IDLE", 0.5)
    at_first(hub, "GET", [(429, {"Retry-After": "3600"})])
    with pytest.raises(SettingsError, match=f"sent nothing of {REPO}/{NAME}"):
        fetched()


@pytest.mark.parametrize("place", ["variable", "file"])
def test_a_stale_token_is_left_out_and_named(hub, tmp_path, place):
    with pytest.MonkeyPatch.context() as patch:
        if place == "variable":
            patch.setenv("HF_TOKEN", "hf_stale")
        else:
            (tmp_path / "token").write_text("hf_stale")
        name = "HF_TOKEN" if place == "variable" else str(tmp_path / "token")
        words = said(fetched())
        with pytest.raises(SettingsError, match="is gated") as gated:
            fetched(GATED)
    assert words.count(f"refused the token in {name}") == 1
    assert f"did not accept the token in {name}" in str(gated.value)
    assert "hf_stale" not in words + str(gated.value)


def test_a_gated_model_opens_to_a_good_token_alone(hub, tmp_path):
    with pytest.raises(SettingsError, match=r"is gated; accept its licence .* `hf auth login`.$"):
        fetched(GATED)
    (tmp_path / "token").write_text(hub.token)
    fetched(GATED)


@pytest.mark.parametrize("repo", ["someone/absent", "someone/no--id", "/a/folder/that/has/gone"])
def test_an_absent_model_is_refused_at_once(hub, repo):
    with pytest.raises(SettingsError, match="check the name"):
        fetched(repo)
    assert not hub.pauses
    assert not os.path.exists(constants.HF_HUB_CACHE)


def test_with_no_connection_a_half_downloaded_model_blames_that_and_knows_its_size(hub):
    stop_halfway(hub)
    hub.before = lambda method, path: hang_up()
    assert still_to_download(REPO, WANTED) == {NAME: len(WEIGHTS) // 2}
    with pytest.raises(SettingsError, match="check the connection"):
        fetched()


def test_offline_mode_is_named(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(SettingsError, match="HF_HUB_OFFLINE is set"):
        fetched()
    assert (hub.asked, hub.pauses) == ([], [])


@pytest.mark.parametrize("ours", [True, False], ids=["our download", "another program's"])
def test_a_whole_older_snapshot_is_used_when_refs_main_has_moved_on(hub, ours):
    if ours:
        fetched()
    else:
        for name in ("config.json", NAME):
            hf_hub_download(REPO, name)
    hub.commit = "b" * 40
    hf_hub_download(REPO, "config.json")
    hub.before = lambda method, path: hang_up()
    fetched()
    assert repo_files(REPO)[NAME] == len(WEIGHTS)


def test_a_model_that_changes_between_a_stop_and_the_next_start_is_not_mixed_with_the_old(hub):
    stop_halfway(hub)
    hub.commit = "b" * 40
    hub.repos[REPO][NAME] = WEIGHTS[::-1]
    fetched(expected=WEIGHTS[::-1])
    assert not parts(hub)


def test_a_listing_cannot_name_a_file_outside_the_cache(hub):
    hub.repos[REPO]["../../outside.safetensors"] = b"x"
    with pytest.raises(SettingsError, match="malformed"):
        fetched()


def test_a_download_outlasts_a_scanner_on_a_disk_without_links(hub, monkeypatch):
    real, held = os.replace, set()

    def replace(source, target):
        if ETAG in str(source) and source not in held:
            held.add(source)
            raise PermissionError(13, "Access is denied", str(source))
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(hub_cache, "are_symlinks_supported", lambda folder: False)
    assert "denied" not in said(fetched())
    assert len(held) == 2 and not hub.pauses
