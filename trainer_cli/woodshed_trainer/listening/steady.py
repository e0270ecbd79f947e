"""An adapter that stays as it is while others have their turn."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.runs.any_adapter import Found

from ..runtime.watch import Watch
from .chosen import playable


@contextmanager
def steady_copy(found: Found, watch: Watch, argument: str, model: str) -> Iterator[Path]:
    """As `playable`. A run that is going may replace or remove any of its folders, so those are copied."""
    choice = found.choice
    with playable(found, watch, argument, model) as path:
        if choice is None or choice.is_checkpoint:
            yield path
            return
        folder = path if path.is_dir() else path.parent  # A file's config lies beside it.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            # The names are those that a sample's tags give.
            copy = Path(scratch, choice.run.path.name, folder.relative_to(choice.run.path))
            try:
                shutil.copytree(folder, copy)
            except OSError as error:
                cause = error.strerror or "some of its files were refused"
                raise WoodshedError(
                    f"{path} can't be copied to {scratch} ({cause}); make room and try again."
                ) from None
            yield copy / path.relative_to(folder)
