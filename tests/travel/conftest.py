import json

import pytest

from woodshed.jobs import packing, usage
from woodshed_schemas.messages import unpacked
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch


@pytest.fixture(autouse=True)
def trainer_here(monkeypatch):
    """The real commands, through JSON as ever, but in this process, which has paid for its imports."""

    def ask(command, values, answer, **_):
        done = commands.run(command, json.loads(json.dumps(values, default=str)), Watch())
        return answer.model_validate(unpacked(done.answer))

    monkeypatch.setattr(packing, "ask", ask)
    monkeypatch.setattr(usage, "ask", ask)
