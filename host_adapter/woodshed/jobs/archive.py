"""The zip file of a packed run: which names it holds, and reading one that anybody may have made."""

import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

from woodshed_schemas.display.units import size
from woodshed_schemas.errors import SettingsError, first_line
from woodshed_schemas.runs.packed import MANIFEST

Check = Callable[[], None]  # raises if the caller has given up

PACKED = "packed"
MOST_FILES = 500_000
# Ours are stored as they are. This leaves room for one that was zipped again, and none for one that is made to swell.
_MOST_GROWTH = 10
_ANY_MAY_HOLD = 64 * 2**20
_BLOCK = 2**20
_OF_A_RUN = re.compile(
    r"settings\.json|status\.json|events\.jsonl|trainer\.log|metrics\.csv|report\.(html|json)|\.saved|\.saved-best"
    rf"|adapter|best|best-waiting|kept|previews|checkpoint-\d+|record|tensorboard|wandb|{PACKED}"
    r"|unet|scheduler|model_index\.json"  # a picture run is itself a pipeline
)


def is_part_of_run(name: str) -> bool:
    """Of a name at the top of a run's folder. Whatever else lies there may be somebody's recording."""
    return bool(_OF_A_RUN.fullmatch(name))


def write(path: Path, members: Mapping[str, Path | str], check: Check) -> None:
    """Each member is a file to copy, or its text. Tensors and sound would not shrink, so nothing is compressed."""
    with zipfile.ZipFile(path, "x", strict_timestamps=False) as archive:
        for name, content in members.items():
            check()
            if isinstance(content, Path):
                archive.write(content, name)
            else:
                archive.writestr(name, content)


def extract(path: Path, folder: Path, check: Check) -> None:
    """Into an empty folder. Every name and size is judged before anything is written."""
    try:
        with _opened(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            _judge(path, members, shutil.disk_usage(folder).free)
            for member in members:
                target = folder / member.filename
                target.parent.mkdir(parents=True, exist_ok=True)
                # zipfile gives no more than the size that a member states, and checks its CRC.
                with archive.open(member) as source, target.open("xb") as copy:
                    for block in iter(lambda: source.read(_BLOCK), b""):
                        check()
                        copy.write(block)
    except (FileExistsError, NotADirectoryError):
        raise _refusal(path, "it holds two things of one name") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
        raise SettingsError(f"{path} is damaged or incomplete ({first_line(error)}); copy it again.", "file") from None


def _opened(path: Path) -> zipfile.ZipFile:
    if not path.is_file():
        raise SettingsError(f"{path} is not a file; check the path.", "file")
    return zipfile.ZipFile(path)


def _refusal(path: Path, why: str) -> SettingsError:
    return SettingsError(f"{path} is not a packed run, since {why}; nothing was unpacked.", "file")


def _is_plain(member: zipfile.ZipInfo) -> bool:
    """Whether it is an ordinary file whose name stays inside the run on every system."""
    parts = member.filename.split("/")
    if any(re.search(r"^$|[\\:\x00-\x1f]|[. ]$", part) or len(part.encode()) > 255 for part in parts):
        return False
    is_file = stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG)
    return is_file and len(parts) <= 10 and is_part_of_run(parts[0])


def _judge(path: Path, members: list[zipfile.ZipInfo], free: int) -> None:
    if len(members) > MOST_FILES:
        raise _refusal(path, f"it holds more than {MOST_FILES:,} files")
    for member in members:
        if not _is_plain(member):
            raise _refusal(path, f"{member.filename[:200]!r} is no file of a run")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # the others are read without limit
            raise _refusal(path, f"{member.filename[:200]!r} is compressed in an unusual way")
    for name in ("settings.json", f"{PACKED}/{MANIFEST}"):
        if not any(member.filename == name for member in members):
            raise _refusal(path, f"it has no {name}")
    total = sum(member.file_size for member in members)
    if total > max(_MOST_GROWTH * path.stat().st_size, _ANY_MAY_HOLD):
        raise _refusal(path, f"it would swell to {size(total)}")
    if total > free:
        raise SettingsError(f"{path} needs {size(total)}, and that disk has {size(free)} free; make room.", "out")
