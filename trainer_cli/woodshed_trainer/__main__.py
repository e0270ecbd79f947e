"""Starts the trainer under any interpreter that has its libraries, whether or not Woodshed is installed there."""

import importlib.util
import sys
from pathlib import Path


def _import_own_packages() -> None:
    """Load the two packages from beside this file, without exposing whatever else is installed there."""
    here = Path(__file__).resolve().parent
    # Python put this folder first on the path, where its modules would hide libraries of the same name.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    installed, checkout = here.parent / "woodshed_schemas", here.parent.parent / "schemas" / "woodshed_schemas"
    for folder in (installed if installed.is_dir() else checkout, here):
        spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
        if folder.name not in sys.modules and folder.is_dir() and spec and spec.loader:
            sys.modules[folder.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[folder.name])


if __name__ == "__main__":
    _import_own_packages()
    from woodshed_trainer.script import main

    main(sys.argv[1:])
