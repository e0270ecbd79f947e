"""What the settings declare is true: those that keep the held-out history don't touch the held-out loss."""

import pytest

from tests.stored.make import FAMILIES as STORED
from tests.stored.make import write_data
from tests.support import train_here
from tests.trainer.conftest import named
from tests.trainer.families.acestep_planner.support import PLANNER, write_songs
from woodshed_schemas.settings import FAMILIES
from woodshed_schemas.settings.changes import REMEASURED, Change, settings_with

OTHER_VALUES = {
    "steps": 7, "default_passes": 3, "max_default_steps": 9, "max_hours": 5, "lr": 0.5, "schedule": "inverse",
    "warmup_steps": 3, "inverse_gamma": 2, "inverse_power": 2, "inverse_warmup": 0.5, "final_lr": 0.1,
    "optimizer": "adam", "optimizer_args": {"eps": 1e-3}, "betas": (0.5, 0.6), "weight_decay": 0.3,
    "max_grad_norm": 7, "batch_size": 3, "accumulate": 2, "validate_every": 5, "preview_every": 5,
    "preview_every_epochs": 5, "preview_seed": 5, "preview_steps": 5, "preview_prompt": "other",
    "preview_seconds": 0.5, "preview_count": 2, "save_every": 5, "save_every_epochs": 5, "export_every_epochs": 5,
    "save_minutes": 5, "keep_checkpoints": 5, "accept_changed_data": True, "strategy": "fsdp",
    "training_intensity": 50, "dropout": 0.5, "timestep_sampler": "log_snr", "mean_logsnr": 3, "std_logsnr": 1,
    "min_logsnr": 0, "max_logsnr": 1, "p_one_shot": 1, "ot_coupling": True, "cfg_dropout_prob": 1,
    "short_window_prob": 1, "polarity_flip": False, "distribution_shift_options": {"type": "flux"},
    "use_effective_length_for_schedule": False, "silence_extension_scale_seconds": 1,
    "mask_type_probabilities": (0, 0, 0, 1), "max_mask_segments": 2, "max_spans": 2, "span_count_weights": (1,),
    "mask_ratio_range": (0.5, 0.6), "demo_cfg_scales": (3,), "apg_scale": 0, "num_demos": 1,
    "num_random_segments": 1, "num_full_mask": 1, "num_causal": 1, "num_random_spans": 1,
    "flip": True, "workers": 1, "ema_decay": 0, "title": "other", "hint_prob": 1, "kept_disk": 0,
}  # fmt: skip
# Each excludes one of the above, or takes another process or program.
NOT_VARIED = {"epochs", "hours", "devices", "loggers", "teacher", "preview_planner"}


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_settings_that_keep_the_history_leave_the_held_out_loss_as_it_was(family, tmp_path):
    def base_loss(out, **changes):
        def stop(event):
            if event.event == "validation":
                (out / "stop").touch()

        first = named(train_here(stop, **values | changes, out=out), "validation")[0]
        return {"all": first.loss, **first.by_level}

    if family == "acestep_planner":
        values = {"model": PLANNER, "data": write_songs(tmp_path / "data")}
    else:
        values = STORED[family.replace("_", "-")] | {"data": write_data(tmp_path / "data", family), "holdout": 1}
    keeping = set(Change) - REMEASURED - {Change.FIXED, Change.ORIGIN, Change.IN_PLACE}
    changes = {name: OTHER_VALUES[name] for name in set(settings_with(FAMILIES[family], *keeping)) - NOT_VARIED}
    if family == "acestep_planner":
        changes |= {"preview_steps": None, "preview_seconds": 2}
    assert base_loss(tmp_path / "changed", **changes) == pytest.approx(base_loss(tmp_path / "usual"), rel=1e-5)
