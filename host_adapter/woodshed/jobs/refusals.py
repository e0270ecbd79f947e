"""The command that works, after a resume of some run was refused."""

from contextlib import suppress
from pathlib import Path

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.runs.folder import Refusal, RunFolder
from woodshed_schemas.runs.remedies import Remedy, find_remedy

from .commands import hub_lister
from .keywords import Place
from .status import status


def remedy_of(refusal: Refusal | None, root: Path | None = None, python: Place | None = None) -> Remedy | None:
    """None where there is no refusal, or no run to carry on."""
    with suppress(WoodshedError, OSError):
        if refusal and RunFolder(Path(refusal.run)).settings_file.is_file():
            return find_remedy(refusal, status(refusal.run), hub_lister(python), root)
    return None
