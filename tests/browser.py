"""A real browser, for the tests of pages. It is Chromium, unless WOODSHED_TEST_BROWSER is `firefox`."""

import os
import shutil

import pytest

FIREFOX = os.environ.get("WOODSHED_TEST_BROWSER") == "firefox"
_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--force-prefers-reduced-motion",
]
_FIREFOX_PREFERENCES = {
    "ui.prefersReducedMotion": 1,
    "media.autoplay.default": 0,
    "media.cubeb.force_mock_context": True,  # or it plays nothing on a computer with no sound card
}


def _installed(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]} on PATH")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        if FIREFOX:  # This channel speaks WebDriver BiDi, so it drives a Firefox that Playwright has not patched.
            program = _installed("firefox", "firefox-esr")
            yield driver.firefox.launch(
                channel="moz-firefox", executable_path=program, firefox_user_prefs=_FIREFOX_PREFERENCES
            )
        else:
            program = _installed("chromium", "chromium-browser", "google-chrome")
            yield driver.chromium.launch(executable_path=program, args=_CHROMIUM_FLAGS)
