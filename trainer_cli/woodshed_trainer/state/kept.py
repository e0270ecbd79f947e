"""kept/ holds the adapter of each step that had a preview, within a budget of disk."""

import shutil
from collections.abc import Collection
from pathlib import Path

from woodshed_schemas.files import new_folder, recover, remove_folder
from woodshed_schemas.runs.folder import RunFolder


def folder_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def most_crowded(steps: list[int]) -> int:
    """The step whose loss leaves the smallest gap, so that those left stay spread over the run. The last goes last."""
    around = [0, *steps]
    gaps = {step: after - before for before, step, after in zip(around, around[1:], around[2:], strict=False)}
    return min(gaps, key=gaps.__getitem__, default=steps[-1])


def thin(run: RunFolder, budget: float) -> list[int]:
    """Remove steps until the rest take at most `budget` bytes. Returns those removed."""
    sizes = {step: folder_bytes(run.kept(step)) for step in run.kept_steps()}
    removed = []
    while sum(sizes.values()) > budget:
        step = most_crowded(list(sizes))
        remove_folder(run.kept(step))
        del sizes[step]
        removed.append(step)
    return removed


def restore(source: RunFolder, run: RunFolder, step: int, previewed: Collection[int]) -> None:
    """For a run that carries on from `step`: drop what came later, and copy from `source` what goes with a preview."""
    recover(run.kept_folder)
    for kept in run.kept_steps():
        if kept > step:
            remove_folder(run.kept(kept))
    for missing in set(previewed) & set(source.kept_steps()) - set(run.kept_steps()):
        run.kept_folder.mkdir(exist_ok=True)
        with new_folder(run.kept(missing)) as folder:
            shutil.copytree(source.kept(missing), folder, dirs_exist_ok=True)
