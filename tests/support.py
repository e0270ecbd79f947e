"""What tests of every part share."""

from pathlib import Path

import pytest

from woodshed_schemas.display.wordings import in_terminal
from woodshed_schemas.messages import worded

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "tests" / "reference"
SCRIPT = ROOT / "trainer_cli" / "train.py"
RECORDINGS = ROOT.parent / "shared" / "data"

needs_recordings = pytest.mark.skipif(
    not RECORDINGS.is_dir(), reason="the recordings and pictures in ../shared/data are absent"
)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def no_hub(repo):
    raise AssertionError(f"a test reached for {repo} on the hub")


def train_here(on_event=lambda event: None, **values):
    """Run the real trainer in this process, sparing its imports, and return its events.

    It continues `out` if that exists. `on_event` may create the run's stop file.
    """
    from woodshed_schemas.runs.folder import RunFolder
    from woodshed_schemas.runs.resolve import resolve_settings
    from woodshed_trainer.runtime.watch import Watch
    from woodshed_trainer.training.session import train

    run, events = RunFolder(Path(values["out"])), []
    if not run.path.exists():
        run.claim(resolve_settings(values, no_hub))
    run.stop_file.unlink(missing_ok=True)

    def emit(event):
        events.append(event)
        on_event(event)

    emit(train(run.read_settings(), Watch(emit, run.stop_file)))
    return events


def as_printed(message):
    """In the command line's words."""
    return worded(str(message), in_terminal)
