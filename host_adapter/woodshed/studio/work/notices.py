"""How a task ended stays on its page until it has been shown and the user has moved on."""

from weakref import WeakSet

from ...jobs.tasks import Task, Tasks


class Notices:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._shown: WeakSet[Task] = WeakSet()
        self._old: WeakSet[Task] = WeakSet()

    def task(self, key: str) -> Task | None:
        """For a page to show: one that is under way, or whose end is still news."""
        task = self._tasks.get(key)
        if task is None or task in self._old:
            return None
        if not task.active:
            self._shown.add(task)
        return task

    def move_on(self) -> None:
        self._old |= self._shown.copy()
