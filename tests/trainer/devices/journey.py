"""All that a user does with a family, on whichever device is chosen, at the smallest size that shows a fault."""

from benchmarks.stable_audio_weights import write_miniature as write_stable_audio
from tests.support import train_here
from tests.trainer.conftest import named, stop_at, write_tune
from tests.trainer.families.acestep_planner.support import PLANNER, write_songs
from tests.trainer.families.ddpm.support import TINY, draw_pictures
from woodshed_schemas.settings import FAMILIES as SETTINGS
from woodshed_trainer.families.acestep.miniature import write_miniature as write_acestep
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch

FAMILIES = tuple(SETTINGS)
MODELS = {"acestep": write_acestep, "stable_audio": write_stable_audio}


def tiny_settings(family, folder):
    common = {"steps": 2, "accumulate": 1, "holdout": 0, "preview_every": 0}
    if family == "ddpm":
        return TINY | common | {"data": draw_pictures(folder / "pictures", 3)}
    if family == "acestep_planner":
        return common | {"data": write_songs(folder / "songs", (1, 2, 3)), "model": PLANNER, "rank": 4, "lr": 1e-2}
    (folder / "songs").mkdir()
    for number in range(3):
        write_tune(folder / "songs" / f"{number}.wav", number, seconds=1.1)
    songs = {"data": folder / "songs", "rank": 4, "clip_seconds": 1, "estimate": False}
    return common | songs | {"model": MODELS[family](folder)}


def warnings_in(events):
    return [event.message for event in named(events, "warning")]


def travel(family, folder, device="auto"):
    """Plan, train, stop, resume, preview, export and sample, with no warning. Returns the plan."""
    settings = tiny_settings(family, folder) | {"device": device, "holdout": 1, "validate_every": 2}
    settings |= {"preview_every": 2, "preview_steps": 1}
    if family == "acestep_planner":
        settings |= {"preview_steps": None, "preview_seconds": 1}
    elif family != "ddpm":
        settings |= {"preview_seconds": 1, "validation_levels": "0.5"}
    if family == "stable_audio":
        settings |= {"demo_cfg_scales": "2"}
    events, out = [], folder / "run"
    watch = Watch(events.append)

    plan = commands.plan(settings, watch)
    events += train_here(stop_at(out, 1), **settings, out=out)
    assert events[-1].event == "stopped"
    events += train_here(out=out)
    assert (events[-1].event, events[-1].global_step) == ("done", 2)
    assert named(events, "preview")

    adapter = out / "adapter"  # by name, since two steps may leave the verdict with none to advise
    request = {"adapter": adapter, "model": settings["model"], "steps": 1, "device": device}
    if family == "ddpm":
        request |= {"out": folder / "sample.png"}
    else:
        request |= {"out": folder / "sample.wav", "seconds": 1}
    commands.export({"run": adapter, "target": SETTINGS[family].players[0].name, "out": folder / "exported"}, watch)
    assert any(folder.glob("exported*"))
    commands.sample(request, watch)
    assert request["out"].stat().st_size
    assert warnings_in(events) == []
    return plan
