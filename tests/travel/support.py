import json

from safetensors.torch import load_file

from tests.support import no_hub, train_here
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import continuation
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.training.session import train


def recorded(out, events):
    """Leave the status that a guard would."""
    status = {"state": events[-1].event, "global_step": events[-1].global_step, "warnings": []}
    (out / "status.json").write_text(json.dumps(status))
    (out / "events.jsonl").write_text("".join(event.as_json() + "\n" for event in events))
    return events


def trained(out, on_event=lambda event: None, **settings):
    return recorded(out, train_here(on_event, **settings, out=out))


def resumed(out, **changes):
    events = []
    events.append(train(continuation(RunFolder(out), changes, no_hub), Watch(events.append)))
    return recorded(out, events)


def weights(run):
    [file] = (run / "adapter").rglob("*.safetensors")
    return {name: tensor.float().numpy().tobytes() for name, tensor in load_file(file).items()}
