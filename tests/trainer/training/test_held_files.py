"""Renames refused as Windows refuses them, while a scanner or a player has a file open."""

import os
from pathlib import Path

import pytest

from tests.support import contents, train_here
from tests.trainer.conftest import largest_difference, named
from woodshed_schemas import files
from woodshed_schemas.errors import WoodshedError


@pytest.fixture
def refuse(monkeypatch):
    """Takes a function of the source and the target that says whether to refuse."""
    real = os.replace
    monkeypatch.setattr(files, "_RETRY_SECONDS", (0, 0))

    def install(is_held):
        def replace(source, target):
            if is_held(Path(source), Path(target)):
                raise PermissionError(13, "Access is denied", str(source))
            real(source, target)

        monkeypatch.setattr(os, "replace", replace)

    return install


def warnings(events):
    return [event.message for event in named(events, "warning")]


def adapter_in(folder):
    return contents(folder)[folder / "adapter_model.safetensors"]


def test_a_scanner_that_holds_each_new_file_for_a_moment_goes_unnoticed(job, unbroken, tmp_path, refuse):
    seen = set()
    refuse(lambda source, target: source not in seen and not seen.add(source))
    events = train_here(**job, out=tmp_path / "run")
    assert seen and warnings(events) == warnings(unbroken[1])
    assert largest_difference(tmp_path / "run", unbroken[0]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("is_released", [True, False])
def test_a_held_best_folder_is_a_warning_and_is_replaced_when_it_can_be(job, unbroken, tmp_path, refuse, is_released):
    out, held = tmp_path / "run", {"best"}
    refuse(lambda source, target: source.name in held)

    def close_the_player(event):
        if is_released and event.event == "warning" and "holds best/" in event.message:
            held.clear()

    events = train_here(close_the_player, **job, out=out)
    assert any("holds best/" in warning for warning in warnings(events))
    assert events[-1].best == str(out / ("best" if is_released else "best-waiting"))
    assert adapter_in(Path(events[-1].best)) == adapter_in(unbroken[0] / "best")
    assert events[-1].verdict == unbroken[1][-1].verdict
    assert (out / "best-waiting").exists() != is_released


def test_a_checkpoint_that_cannot_be_removed_goes_at_a_later_save(job, tmp_path, refuse):
    out = tmp_path / "run"
    refuse(lambda source, target: source.name == "checkpoint-1" and not (out / "checkpoint-3").exists())
    events = train_here(**job | {"steps": 3, "holdout": 0}, save_every=1, keep_checkpoints=1, out=out)
    assert any("checkpoint-1 is held" in warning for warning in warnings(events))
    assert [path.name for path in out.glob("checkpoint-*")] == ["checkpoint-3"]


def test_a_held_adapter_ends_the_run_only_at_its_end_and_says_what_to_close(job, tmp_path, refuse):
    out = tmp_path / "run"
    refuse(lambda source, target: source.name == "adapter")
    with pytest.raises(WoodshedError, match=r"close any program that has it open.*checkpoint-3 still stands"):
        train_here(**job | {"steps": 3, "holdout": 0, "accumulate": 8}, export_every_epochs=1, out=out)
    refuse(lambda source, target: False)
    assert train_here(out=out)[-1].event == "done"
