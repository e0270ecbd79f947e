"""Metrics for other programs: metrics.csv always, TensorBoard and Weights & Biases on request."""

import csv
import importlib.util
import io
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Protocol

from woodshed_schemas.errors import SettingsError, write_cause
from woodshed_schemas.files import new_file, write_text
from woodshed_schemas.messages import setting
from woodshed_schemas.runs.folder import RunFolder

from ..runtime.watch import Watch

Metrics = Mapping[str, float]
Config = Mapping[str, object]  # what W&B shows beside the metrics


class Logger(Protocol):
    def log(self, step: int, metrics: Metrics) -> None: ...

    def close(self) -> None: ...


class Csv:
    """One row per step and one column per metric; a cell is empty where a step lacks that metric."""

    def __init__(self, run: RunFolder, step: int) -> None:
        self._path = run.path / "metrics.csv"
        self._columns = ["step"]
        self._last: dict[str, object] = {}  # the last row, which more metrics of its step may join
        self._last_at = self._end = 0  # its place in the file
        self._rewrite([], step)

    def log(self, step: int, metrics: Metrics) -> None:
        untouched = self._path.exists() and self._path.stat().st_size == self._end  # by the user, or a failed write
        if not (untouched and metrics.keys() <= set(self._columns)):
            self._rewrite(metrics, step)
        joins = str(self._last.get("step")) == str(step)
        row = {**(self._last if joins else {}), **{name: float(value) for name, value in metrics.items()}, "step": step}
        start = self._last_at if joins else self._end
        with self._path.open("r+b") as file:
            file.truncate(start)
            file.seek(start)
            written = file.write(_line(row.get(name, "") for name in self._columns))
        self._last = row
        self._last_at = start
        self._end = start + written

    def close(self) -> None:
        """Every row is written as it comes."""

    def _rewrite(self, names: Iterable[str], step: int) -> None:
        """Keep the whole rows up to `step`, under a header that has `names` too."""
        self._path.touch()
        last: dict[str, object] = {}
        with (
            new_file(self._path, durable=False) as scratch,
            scratch.open("wb") as new,
            self._path.open(encoding="utf-8-sig", errors="replace", newline="") as old,
        ):
            rows = csv.DictReader(line for line in old if line.endswith("\n") and "\0" not in line)
            columns = list(dict.fromkeys([*self._columns, *(rows.fieldnames or ()), *names]))
            last_at = end = new.write(_line(columns))
            for row in rows:
                number = row.get("step") or ""
                if number.isdecimal() and int(number) <= step:
                    last = dict(row)
                    last_at = end
                    end += new.write(_line(row.get(name, "") for name in columns))
        self._columns = columns
        self._last = last
        self._last_at = last_at
        self._end = end


def _line(cells: Iterable[object]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue().encode()


class TensorBoard:
    def __init__(self, run: RunFolder, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # Readers then drop what a killed process logged after its last checkpoint.
        self._writer = SummaryWriter(str(run.path / "tensorboard"), purge_step=step + 1 if step else 0, flush_secs=10)

    def log(self, step: int, metrics: Metrics) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, step)

    def close(self) -> None:
        self._writer.close()


class WandB:
    """Account, project and mode come from W&B's own WANDB_* variables."""

    def __init__(self, run: RunFolder, config: Config) -> None:
        import wandb

        identity = run.path / "wandb" / "run-id"  # kept, so that a resume continues the same W&B run
        if not identity.exists():
            identity.parent.mkdir(exist_ok=True)
            write_text(identity, uuid.uuid4().hex[:12])
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT") or "woodshed",
            name=run.path.name,
            id=identity.read_text(encoding="utf-8").strip(),
            resume="allow",
            reinit="create_new",
            dir=run.path,
            config=dict(config),
            settings=wandb.Settings(console="off", silent=True),
        )

    def log(self, step: int, metrics: Metrics) -> None:
        self._run.log(dict(metrics), step=step)

    def close(self) -> None:
        self._run.finish()


def _open_logger(name: str, run: RunFolder, step: int, config: Config) -> Logger:
    if name == "wandb":
        return WandB(run, config)
    return TensorBoard(run, step) if name == "tensorboard" else Csv(run, step)


def check_loggers(names: Sequence[str]) -> None:
    """Refuse a logger whose library is missing. Each is named as its library and its extra are."""
    for name in names:
        if importlib.util.find_spec(name) is None:
            raise SettingsError(
                f"The {name} logger is not installed; run `pip install {name}`, or leave it out of "
                + setting("loggers")
                + ".",
                "loggers",
            )


class Loggers:
    """All of a run's loggers. One that fails draws a warning, and never costs the run."""

    def __init__(self, names: Sequence[str], run: RunFolder, step: int, config: Config, watch: Watch) -> None:
        self._watch = watch
        self._open: dict[str, Logger] = {}
        for name in dict.fromkeys(("csv", *names)):
            with self._warning(name):
                self._open[name] = _open_logger(name, run, step, config)

    def log(self, step: int, metrics: Metrics) -> None:
        """May be called several times for one step."""
        for name, logger in self._open.items():
            with self._warning(name):
                logger.log(step, metrics)

    def close(self) -> None:
        for name, logger in self._open.items():
            with self._warning(name):
                logger.close()

    @contextmanager
    def _warning(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # An OSError's own text names a scratch file, which would make every warning a new one.
            cause = write_cause(error)[:200]
            self._watch.warn(f"The {name} logger failed ({cause}); training goes on, but that log will have gaps.")


def open_loggers(
    names: Sequence[str], run: RunFolder, step: int, config: Config, *, watch: Watch | None = None
) -> AbstractContextManager[Loggers]:
    """For a run that continues from `step`: whatever was logged beyond it is dropped."""
    return closing(Loggers(names, run, step, config, watch or Watch()))
