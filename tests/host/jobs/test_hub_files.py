"""Telling a repository's family from its files, before any run exists."""

import pytest

from tests.hub import serving
from woodshed.jobs.commands import hub_files
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.resolve import detect_family
from woodshed_trainer.process import commands

REPO = "someone/theirs"


@pytest.fixture
def hub(tmp_path):
    with serving({REPO: {"model_config.json": b"{}"}}, tmp_path) as server:
        yield server


def test_the_host_learns_the_family_through_a_limit_and_a_stale_token(hub, tmp_path):
    (tmp_path / "token").write_text("hf_stale")
    answers = [(429, {})]
    hub.before = lambda method, path: answers.pop() if answers else None
    assert detect_family(REPO, hub_files) == ("stable_audio", REPO)
    assert len(hub.asked) == 3


def test_the_host_passes_on_why_the_hub_refused(hub):
    with pytest.raises(SettingsError, match=r"short name .* There is no model someone/absent on the hub"):
        detect_family("someone/absent", hub_files)


def test_a_long_wait_for_a_listing_is_given_up(hub, monkeypatch):
    monkeypatch.setattr(commands, "_LISTING_SECONDS", 0.3)
    hub.before = lambda method, path: (429, {"Retry-After": "300"})
    with pytest.raises(SettingsError, match="too busy to list"):
        commands.hub_files(REPO)
