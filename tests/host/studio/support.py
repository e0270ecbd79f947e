"""Studios to test: one on a thread of this process, or the real command."""

import json
import math
import re
import signal
import struct
import subprocess
import threading
import wave
from contextlib import closing, contextmanager
from html import unescape

import httpx

from tests.host.cli.support import spawn, until
from woodshed.studio.server import Server, listen
from woodshed.studio.work.studio import Studio
from woodshed_schemas.messages import unpacked

TOKEN = "the-token"
PHONE = {"width": 360, "height": 700}
HOSTILE = "<img src=x onerror=alert(1)> \"'&amp; {{7*7}} 夜"


class InProcess(Studio):
    """Runs the trainer's short commands in this process, which spares each its imports."""

    def ask(self, task, command, values, answer):
        from woodshed_trainer.process import commands
        from woodshed_trainer.runtime.watch import Watch

        done = commands.run(command, json.loads(json.dumps(values, default=str)), Watch(task.note))
        return answer.model_validate(unpacked(done.answer))


class Visitor(httpx.Client):
    def __init__(self, studio, port):
        plain = {"trust_env": False, "verify": False}  # nothing here is encrypted, and certificates are slow to load
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=120, follow_redirects=True, **plain)
        self.studio = studio
        self.port = port
        self.address = f"http://127.0.0.1:{port}/?token={TOKEN}"

    def page(self, address, **fields):
        response = self.get(address, params=fields or None)
        assert response.status_code == 200, response.text
        return response.text

    def send_form(self, address, **fields):
        return self.post(address, data=fields).json()

    def settle(self):
        while tasks := self.studio.tasks.active():
            tasks[0].ended.wait()

    def open_folder(self, path):
        """Returns its key, once it has been scanned."""
        address = self.send_form("/folders/choose", path=str(path))["go"]
        self.page(address)
        self.settle()
        return address.partition("=")[2]


@contextmanager
def visiting(studio, port=0):
    with listen(port) as listener, closing(studio):
        port = listener.getsockname()[1]
        server = Server(studio, TOKEN, port)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with Visitor(studio, port) as visitor:
                visitor.get(visitor.address)
                yield visitor
        finally:
            studio.closing = server.should_exit = True
            thread.join()


@contextmanager
def studio_command(*flags):
    """Yields the process, and the address that it printed."""
    with spawn("studio", "--no-browser", *flags, text=True, stderr=subprocess.DEVNULL) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.send_signal(signal.SIGTERM)


def write_song(path, seconds=1, pitch=220, **labels):
    """With a tempo and a key, so that none is estimated."""
    path.parent.mkdir(parents=True, exist_ok=True)
    times = (index / 8000 for index in range(int(8000 * seconds)))
    samples = [int(9000 * math.sin(math.tau * pitch * time) * math.exp(-4 * (time % 0.5))) for time in times]
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(struct.pack(f"<{len(samples)}h", *samples))
    path.with_suffix(".json").write_text(json.dumps({"caption": "a tune", "bpm": 100, "key": "C major", **labels}))
    return path


def words(html):
    """What a page says, without its markup."""
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


@contextmanager
def tab(browser, address, **options):
    """A page that fails the test if its script throws, breaks the content policy or asks another host for anything."""
    faults = []
    origin = address.partition("/?")[0]
    with browser.new_context(**options) as context:
        context.set_default_timeout(120_000)
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("dialog", lambda dialog: (faults.append(dialog.type), dialog.dismiss()))
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        context.on("request", lambda one: one.url.startswith((origin, "data:")) or faults.append(one.url))
        page = context.new_page()
        page.goto(address)
        yield page
    # Firefox counts it as a script's error when a page can't reach a studio that has been closed.
    faults = [fault for fault in faults if f"establish a connection to the server at {origin}" not in str(fault)]
    assert faults == [], faults


def click(page, name):
    page.locator("button, a, summary").filter(has_text=re.compile(rf"^\s*{name}"), visible=True).first.click()


def await_text(page, selector, text):
    page.locator(selector).filter(has_text=text).first.wait_for()


def await_sound(page, condition):
    """Of the player's `audio`. Waiting within the page would need eval, which its policy forbids."""
    until(lambda: page.locator("audio").evaluate(f"audio => Boolean({condition})"))


def fits_a_phone(page):
    wide = page.viewport_size
    page.set_viewport_size(PHONE)
    width = page.evaluate("document.documentElement.scrollWidth")
    page.set_viewport_size(wide)
    return width <= PHONE["width"]
