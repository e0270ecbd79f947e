"""Where the cache lies."""

import os
from pathlib import Path

import platformdirs


def cache_folder(chosen: Path | None) -> Path:
    return chosen or Path(os.environ.get("WOODSHED_CACHE") or platformdirs.user_cache_dir("woodshed"))
