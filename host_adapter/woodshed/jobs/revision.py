"""Which commit this copy of Woodshed is."""

import subprocess
from contextlib import suppress
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_STAMP = _PACKAGE / "COMMIT"  # git fills it in an archive, and the build in a wheel
_SHORT = 12


def commit() -> str | None:
    """None where the files were copied without their history."""
    clone = _PACKAGE.parent.parent
    # Not any repository above, since an application's own may hold the environment that Woodshed is installed in.
    if _PACKAGE.parent.name == "host_adapter" and (clone / ".git").exists():
        with suppress(OSError, subprocess.SubprocessError):
            asked = ["git", "-C", str(clone), "rev-parse", "HEAD"]
            return subprocess.run(asked, capture_output=True, text=True, check=True, timeout=10).stdout[:_SHORT]
    with suppress(OSError):
        stamp = _STAMP.read_text(encoding="ascii")
        return None if stamp.startswith("$") else stamp.strip()[:_SHORT]
    return None
