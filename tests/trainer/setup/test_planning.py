import dataclasses
import json
import re
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import REFERENCE, as_printed, no_hub
from tests.trainer.families.loading import assigned, costs_of
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_trainer.data.order import Order, choose_held_out
from woodshed_trainer.families.acestep import costs
from woodshed_trainer.families.acestep.locating import locate
from woodshed_trainer.families.acestep.previews import preview_window
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.setup import budget
from woodshed_trainer.setup.cadence import affordable_previews
from woodshed_trainer.setup.from_settings import schedule_of
from woodshed_trainer.state.history import History


def songs(count, seconds=180, group=str):
    return [Item(path=f"/{n}", name=f"{n}", digest=f"{n}", group=group(n), seconds=seconds) for n in range(count)]


@pytest.mark.parametrize(("count", "held"), [(1, 0), (4, 0), (5, 2), (7, 2), (8, 3), (12, 3), (40, 4), (1000, 8)])
def test_songs_are_held_out_by_default_from_five(count, held):
    assert len(choose_held_out(songs(count), None, 42)) == held


@given(st.integers(0, 2**32), st.integers(1, 5))
@settings(max_examples=30, derandomize=True, deadline=None)
def test_duplicates_stay_on_one_side(seed, count):
    held = choose_held_out(songs(12, group=lambda n: str(n // 2)), count, seed)
    assert len(held) == 2 * count
    assert all(str(int(name) ^ 1) in held for name in held)


def test_an_epoch_draws_every_song_once_and_a_long_mix_in_proportion():
    items = [*songs(5), Item(path="/mix", name="mix", digest="m", group="m", seconds=1200)]
    order = Order(items, 42, 4)
    epochs = [[draw.item.name for at in (0, 4, 8) for draw in order.draws(epoch, at, 0)] for epoch in (0, 1)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == ["0", "1", "2", "3", "4", *["mix"] * 5]
    assert epochs[0] != epochs[1]


def test_the_rate_warms_up_then_falls_along_a_cosine(job):
    defaults = resolve_settings({"data": job["data"]}, no_hub)
    rates = [schedule_of(defaults).learning_rate(step, 1100) for step in (0, 99, 600, 1099)]
    assert rates[:3] == pytest.approx([3e-6, 3e-4, 1.5e-4])
    assert 0 < rates[3] < 1e-8
    assert schedule_of(defaults).learning_rate(4, 50) == pytest.approx(3e-4), "a short run warms up sooner"


@given(st.floats(0.01, 1e4), st.floats(100, 1e6))
@settings(max_examples=50, derandomize=True, deadline=None)
def test_default_previews_stay_under_a_tenth_of_the_run(one, run_seconds):
    assert affordable_previews(one, run_seconds, 5) * one < run_seconds / 10
    assert affordable_previews(one, 100 * one, 5) >= 2


def test_the_loss_curve_stays_small_and_keeps_its_mean():
    history = History()
    for step in range(1, 1501):
        history.add_step(step, float(step), [(1.0, 2.0)], ["a"])
    assert len(history.curve) <= 512
    assert history.curve[0] == (4, 2.5)
    assert history.curve[-1] == (1500, 1498.5)
    assert (history.bucket_counts[-1], history.uses) == (1500, {"a": 1500})


@pytest.fixture
def at_true_size(job, tmp_path):
    """A family of the real 2B dimensions, which can plan from the model's config alone."""
    model = shutil.copytree(job["model"].parent, tmp_path / "models") / job["model"].name
    config = json.loads((model / "config.json").read_text())
    config |= {"hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24, "layer_types": None}
    config |= {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128}
    (model / "config.json").write_text(json.dumps(config))

    def settings(**values):
        return resolve_settings({"data": job["data"], "model": model, **values}, no_hub)

    return settings


@pytest.fixture
def fit_at_true_size(at_true_size):
    return lambda **values: budget.fit(*assigned(at_true_size(**values), songs(8, 240)), Watch())


def test_beside_long_clips_a_preview_is_a_few_passes(at_true_size):
    chosen = at_true_size(clip_seconds=240)
    layout = locate(chosen.model, Watch(), weights=False).layout
    items = songs(8, 240)
    clip = preview_window(items[0], layout, chosen)
    playback = dataclasses.replace(layout.playback, steps=32, guidance=7)
    # 64 forward passes, each a twentieth as long as the forward half of a training pass.
    assert 1 < costs.preview_passes(layout, chosen, items, clip, playback) < 3


def test_only_as_many_blocks_are_recomputed_as_the_budget_demands(fit_at_true_size):
    roomy, tight = fit_at_true_size(memory=64), fit_at_true_size(memory=6)
    assert roomy.checkpointed == 0 < tight.checkpointed
    assert tight.peak <= 6 * budget.GIB < roomy.peak
    fewer = budget.peak(tight.needs, tight.checkpointed - 3, 16, previews=True)
    assert fewer > 6 * budget.GIB


def test_a_run_that_cannot_fit_is_told_settings_that_do(fit_at_true_size):
    with pytest.raises(SettingsError, match=r"needs [\d.]+ GiB at least and the memory budget is 5.0 GiB") as refusal:
        fit_at_true_size(memory=5, clip_seconds=240)
    advice = {
        name.replace("-", "_"): value for name, value in re.findall(r"--([\w-]+) (\d+)", as_printed(refusal.value))
    }
    assert advice
    assert fit_at_true_size(**{"memory": 5, "clip_seconds": 240} | advice).peak <= 5 * budget.GIB


def test_a_plan_fits_the_steps_to_the_hours_and_encodes_nothing(job, tmp_path):
    plan = commands.plan(job | {"steps": 10**9, "hours": 8, "cache": tmp_path}, Watch())
    assert plan.seconds == pytest.approx(8 * 3600, rel=0.01)
    assert plan.steps * plan.seconds_per_step < plan.seconds
    assert (plan.items, plan.held_out, plan.download_bytes) == (8, 1, 0)
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.parametrize(
    ("holdout", "words"),
    [(0, "no verdict"), (1, "can't tell it from luck"), (2, "two times in five"), (None, "six times in seven")],
)
def test_a_plan_says_what_the_verdict_can_show(job, holdout, words):
    assert words in commands.plan(job | {"holdout": holdout}, Watch()).verdict_can_show


def test_a_preview_is_costed_by_the_decoder_that_plays_it(job):
    """The reference model's audio encoder is a thousand times the work of its decoder."""
    values = {"data": job["data"], "model": REFERENCE / "acestep" / "checkpoints" / "acestep-v15-base"}
    assert costs_of(resolve_settings(values, no_hub), songs(8, 25)).preview_passes() < 64, (
        "it is 64 forward passes on a short clip, and a little more"
    )
