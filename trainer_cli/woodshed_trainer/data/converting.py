"""The `convert` command: a song as FLAC or a picture as JPEG, for a browser that can't take the original."""

from pathlib import Path
from typing import Any

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.files import check_unused, new_output
from woodshed_schemas.protocol.requests import ConvertRequest, Written
from woodshed_schemas.settings import validated

from ..runtime.watch import Watch

_RATE = 44_100
_SIDE = 1024


def command(values: dict[str, Any], watch: Watch) -> Written:
    request = validated(ConvertRequest, values)
    check_unused(request.out)
    with new_output(request.out) as scratch:
        if request.out.suffix == ".flac":
            _write_sound(request.source, scratch, watch)
        else:
            _write_picture(request.source, scratch)
    return Written(path=str(request.out))


def _write_sound(source: Path, out: Path, watch: Watch) -> None:
    from .songs.audio import read_blocks
    from .songs.sound_files import new_sound

    with new_sound(out, _RATE, 2, "FLAC", "PCM_16") as sound:
        for block in read_blocks(source, _RATE):
            watch.check()
            sound.write(block.T.clip(-1, 1))


def _write_picture(source: Path, out: Path) -> None:
    from .pictures.viewing import BadPicture, read_picture

    try:
        image = read_picture(source, _SIDE).image
    except BadPicture as error:
        raise WoodshedError(f"{source} can't be shown: {error}.") from None
    image.thumbnail((_SIDE, _SIDE))
    image.save(out, quality=90)
