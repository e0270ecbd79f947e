"""One studio: its limits, its queue of runs, its tasks and the folders that it has opened."""

from collections.abc import Iterable
from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.folder import RunFolder

from ...jobs.commands import Place
from ...jobs.overview import is_run
from ...jobs.queue_file import read_queue
from ...jobs.workbench import Workbench
from .catalogue import Catalogues
from .limits import Absent, StudioLimits
from .loans import Loans
from .notices import Notices


class Studio(Workbench):
    limits: StudioLimits

    def __init__(
        self, output_root: Place, allow: Iterable[Place], models: Iterable[Place] = (), python: Place | None = None
    ) -> None:
        super().__init__(StudioLimits(output_root, allow, models, python), 1, python)
        self.own_folder = self.limits.root / ".studio"  # hidden, so that no scan takes its sounds for songs
        self.closing = False
        self.forms_sent = 0
        self.loans = Loans(self, self.own_folder / "loan.json")
        self.notices = Notices(self.tasks)
        self.catalogues = Catalogues(self.limits, self.own_folder / "folders", self.tasks, self.ask)

    def close(self) -> None:
        self.closing = True
        super().close()
        self.loans.close()

    def stirrings(self) -> object:
        """Cheap to ask, and different whenever this studio has itself done something that a page may show."""
        return self.forms_sent, [(task, task.state) for task in self.tasks.active()]

    def check_new_run(self, job_id: str, data: Path) -> None:
        """Refuse a name at the plan that would be refused at the start, and any among the user's files."""
        self.queue.check_name(job_id)
        for folder in (data, *(catalogue.data for catalogue in self.catalogues.recent())):
            if (self.limits.root / job_id).is_relative_to(folder):
                raise SettingsError(f"That name would put the run among your files in {folder}; give another.", "out")

    def run_named(self, name: str) -> tuple[str, RunFolder]:
        """Its name spelled the one way, and its folder, which a run that still waits has not made."""
        job_id = self.limits.job_id(name, "run")
        folder = self.limits.root / job_id
        if not is_run(folder) and job_id not in read_queue(self.limits.root):
            raise Absent(f"There is no run called {name} under {self.limits.root}; it may have been moved or deleted.")
        return job_id, RunFolder(folder)
