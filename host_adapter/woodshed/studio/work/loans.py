"""A run that is paused to lend its memory to other work is resumed when that work has ended."""

import sys
import threading
from pathlib import Path

from pydantic import BaseModel

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.files import remove_file

from ...jobs.records import read_record, write_record
from ...jobs.workbench import Workbench


class _Loan(BaseModel):
    run: str


class Loans:
    def __init__(self, bench: Workbench, file: Path) -> None:
        """The loan is kept in `file`, so that the next studio repays that of one which was killed."""
        self._bench = bench
        self._file = file
        self._threads: list[threading.Thread] = []
        if self.lender():
            self._repay_later()

    def lender(self) -> str | None:
        loan = read_record(self._file, _Loan)
        return loan.run if loan else None

    def borrow(self, job_id: str) -> None:
        """A run that its user had already paused stays so."""
        was_paused = self._bench.queue.status(job_id)["state"] == "paused"
        if not was_paused:
            write_record(self._file, _Loan(run=job_id))
        self._bench.queue.pause(job_id, release=True)
        self._repay_later()

    def forget(self, job_id: str) -> None:
        """Its user has given it another order."""
        if self.lender() == job_id:
            remove_file(self._file)

    def close(self) -> None:
        for thread in self._threads:
            thread.join()

    def _repay_later(self) -> None:
        self._threads.append(threading.Thread(target=self._repay, daemon=True))
        self._threads[-1].start()

    def _repay(self) -> None:
        while tasks := self._bench.tasks.active("heavy"):
            tasks[0].ended.wait()
        job_id = self.lender()
        if job_id is None:
            return
        try:
            if self._bench.queue.status(job_id)["state"] == "paused":
                self._bench.resume(job_id, {})
        except WoodshedError as error:
            if self._bench.tasks.active("heavy"):  # more work came just then
                return self._repay()
            print(f"{job_id} stays paused: {error}", file=sys.stderr)
        self.forget(job_id)
