import ctypes
import mimetypes
import os
import shlex
import socket
import stat
import subprocess
import sys

import httpx
import psutil
import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from tests.host.cli.support import call, spawn
from tests.host.scripted import posix
from tests.host.studio.support import TOKEN, studio_command, words, write_song
from woodshed.studio import access, app, peers
from woodshed.studio.access import MAX_BODY_BYTES, MAX_HEAD_BYTES


def test_every_address_needs_the_token(visitor):
    visitor.cookies.clear()
    requests = [("GET", path) for path in (*app._SCREENS, "/look.css", "/static/studio.js", "/report/x/report.html")]
    for method, path in [*requests, *(("POST", path) for path in app._FORMS)]:
        assert visitor.request(method, path).status_code == 403, path
    for wrong in ("", "guess", TOKEN[:-1], "é"):
        assert visitor.get("/", params={"token": wrong}).status_code == 403
    assert visitor.get("/", headers={"cookie": f"woodshed-{visitor.port}=guess"}).status_code == 403
    assert not visitor.cookies


def test_the_token_becomes_a_strict_cookie_and_pages_carry_a_policy(visitor):
    visitor.cookies.clear()
    first = visitor.get(visitor.address)
    assert {"SameSite=Strict", "HttpOnly"} <= set(first.headers["set-cookie"].split("; "))
    assert TOKEN not in first.text
    for response in (visitor.get("/runs"), visitor.get("/nowhere")):
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy and "frame-ancestors 'none'" in policy


def test_scripts_and_styles_keep_their_types_whatever_the_systems_registry_says(request):
    for suffix in (".js", ".css"):
        mimetypes.add_type("text/plain", suffix)
    visitor = request.getfixturevalue("visitor")
    for path, kind in (("/static/studio.js", "text/javascript"), ("/look.css", "text/css")):
        assert visitor.get(path).headers["content-type"].startswith(kind)


def test_another_host_or_origin_is_refused_even_with_the_token(visitor, album):
    own = f"127.0.0.1:{visitor.port}"
    others = [
        {"host": f"example.invalid:{visitor.port}"},
        {"host": "127.0.0.1"},
        {"origin": "http://example.invalid"},
        {"origin": f"http://{own}.example.invalid"},
        {"origin": f"http://127.0.0.1:{visitor.port + 1}"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
    ]

    def choose(headers):
        return visitor.post("/folders/choose", params={"token": TOKEN}, data={"path": str(album)}, headers=headers)

    assert [choose(headers).status_code for headers in others] == [403] * len(others)
    assert visitor.studio.catalogues.recent() == []
    assert choose({"origin": f"http://{own}"}).status_code == 200
    assert choose({"host": f"localhost:{visitor.port}"}).status_code == 200


def test_a_request_past_the_size_limits_is_refused(visitor):
    body = b"path=" + b"a" * MAX_BODY_BYTES
    assert visitor.post("/folders/choose", content=body).status_code == 413
    assert visitor.post("/folders/choose", content=iter([body])).status_code == 413  # with no length given
    assert visitor.get("/", headers={"padding": "a" * MAX_HEAD_BYTES}).status_code in (400, 431)
    assert visitor.get("/").status_code == 200


@posix
def test_nothing_outside_the_allowed_folders_is_listed_opened_or_served(visitor, album, root, tmp_path):
    secret = write_song(tmp_path / "music private" / "secret.wav")
    (album / "link.wav").symlink_to(secret)
    (album.parent / "door").symlink_to(secret.parent)
    (root / "door").symlink_to(secret.parent)
    (secret.parent / "report.html").write_text("secret")
    ways = [secret, album / ".." / ".." / "music private" / "secret.wav", album / "link.wav"]
    for path in [*ways, album.parent / "door" / "secret.wav", secret.with_name("absent.wav")]:
        assert visitor.get("/media", params={"path": str(path)}).status_code == 403
        assert visitor.get("/media", params={"path": str(path), "converted": 1}).status_code == 403
    for folder in (secret.parent, album.parent / "door", album.parent / ".."):
        assert visitor.get("/", params={"path": str(folder)}).status_code == 403
        assert "--allow" in visitor.send_form("/folders/choose", path=str(folder))["refusal"]
    for address in ("/report/door/report.html", "/report/%2e%2e/music private/report.html", "/report/door/secret.wav"):
        assert visitor.get(address).status_code == 403
    for name in ("door", "../music private", str(secret.parent)):
        assert visitor.get("/run", params={"run": name}).status_code == 400
    assert "door" not in words(visitor.page("/"))
    assert "link.wav is a link that leads outside" in visitor.send_form("/folders/choose", path=str(album))["refusal"]


@pytest.mark.skipif(sys.platform == "linux", reason="needs a system that hides by a flag")
def test_a_folder_that_the_system_hides_is_not_listed(visitor, album):
    (hidden := album.parent / "AppData").mkdir()
    if sys.platform == "win32":
        assert ctypes.windll.kernel32.SetFileAttributesW(str(hidden), stat.FILE_ATTRIBUTE_HIDDEN)
    else:
        os.chflags(hidden, stat.UF_HIDDEN)
    listing = words(visitor.page("/"))
    assert album.name in listing and hidden.name not in listing


def test_only_songs_and_pictures_are_served_from_an_allowed_folder(visitor, album):
    assert visitor.get("/media", params={"path": str(album / "harbour.json")}).status_code == 403
    assert visitor.get("/media", params={"path": str(album / "harbour.wav")}).status_code == 200
    assert visitor.get("/media", params={"path": str(album / "gone.wav")}).status_code == 404
    assert visitor.get("/media", params={"path": "a\0.wav"}).status_code == 400


def test_a_setting_cannot_reach_outside_the_limits(visitor, album, root, tmp_path):
    folder = visitor.open_folder(album)
    (outside := tmp_path / "outside").mkdir()
    ways = dict.fromkeys(("model", "init_adapter", "resume_from", "cache", "out"), str(outside))
    for name, text in (ways | {"optimizer": "os.system"}).items():
        answer = visitor.send_form("/new/start", **{"folder": folder, "model": "acestep", "out": "run", name: text})
        assert answer.get("argument") == name
    assert not (root / "run").exists() and not any(outside.iterdir())


@posix
def test_an_edit_is_not_written_through_a_link_among_the_labels(visitor, album):
    folder = visitor.open_folder(album)
    labels = visitor.studio.catalogues.get(folder).labels
    labels.mkdir(parents=True)
    (labels / "side b").symlink_to(album / "side b")
    answer = visitor.send_form("/song/lyrics", folder=folder, name="side b/lantern.wav", lyrics="la la")
    assert "by a link" in answer["refusal"] and not list(album.rglob("*.txt"))


@posix
@pytest.mark.slow
def test_the_command_prints_its_address_listens_on_loopback_and_allows_the_home_folder(root, album, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(album.parent))
    with studio_command("--output-root", root, "--port", 0) as (process, address), httpx.Client(trust_env=False) as web:
        assert album.name in words(web.get(address).text)
        assert web.get(httpx.URL(address).copy_add_param("path", str(root.parent))).status_code == 403
        listening = [one.laddr for one in psutil.Process(process.pid).net_connections() if one.status == "LISTEN"]
        assert listening == [("127.0.0.1", httpx.URL(address).port)]
    assert process.returncode == 0


def test_a_port_that_is_taken_is_refused_before_anything_is_made(root, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = call(capsys, "studio", "--output-root", root, "--port", taken.getsockname()[1])
    assert result.code == 2 and "can't be used" in result.err and not root.exists()


@pytest.mark.slow
def test_the_studio_loads_no_tensor_library():
    program = "import sys, woodshed.studio; sys.exit(bool({'torch', 'numpy'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@posix
def test_the_browser_is_given_an_address_that_works_once_and_never_the_token(tmp_path):
    heard = tmp_path / "heard"
    os.mkfifo(heard)
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$@" > {shlex.quote(str(heard))}\n')
    browser.chmod(0o700)
    flags = ("--port", 0, "--output-root", tmp_path / "runs", "--allow", tmp_path)
    with spawn("studio", *flags, env={"BROWSER": str(browser)}, text=True) as process:
        try:
            printed = process.stdout.readline().strip()
            opened = heard.read_text().strip()
            assert printed.partition("?token=")[2] not in opened
            with httpx.Client(trust_env=False, follow_redirects=True) as client:
                assert [client.get(opened).status_code for _ in range(2)] == [200, 200]  # the second has the cookie
            assert httpx.get(opened, trust_env=False).status_code == 403
            assert httpx.get(printed, trust_env=False, follow_redirects=True).status_code == 200
        finally:
            process.terminate()


@posix
def test_a_connection_is_told_from_another_users(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        ends = (client.getsockname(), server.getsockname())
        assert peers.is_this_user(*ends)
        assert peers._holds(psutil.Process(), *ends)  # the way on a Mac
        another = os.getuid() + 1
        monkeypatch.setattr(os, "getuid", lambda: another)
        monkeypatch.setattr(peers, "_ROOT", another)
        assert not peers.is_this_user(*ends)
        assert not peers._holds(psutil.Process(), *ends)


def test_another_user_who_asks_first_neither_gets_in_nor_spends_the_address(monkeypatch):
    guarded = access.Access(PlainTextResponse("inside"), TOKEN, 80, "once")
    client = TestClient(guarded, headers={"host": "127.0.0.1:80"})
    monkeypatch.setattr(access, "is_this_user", lambda client, server: False)
    assert client.get("/?ticket=once").status_code == 403
    monkeypatch.setattr(access, "is_this_user", lambda client, server: True)
    assert client.get("/?ticket=once").text == "inside"


def test_the_studio_works_through_a_tunnel_from_another_local_port():
    browser = TestClient(access.Access(PlainTextResponse("inside"), TOKEN, 8733, None), "http://localhost:9000")
    assert browser.get("/").status_code == 403
    assert browser.get(f"/?token={TOKEN}").text == "inside"
    assert list(browser.cookies) == ["woodshed-9000"], "a studio at home, on 8733, would lose its own cookie"
    assert browser.post("/", headers={"origin": "http://localhost:9000"}).text == "inside"
    assert browser.post("/", headers={"origin": "http://localhost:8733"}).status_code == 403
