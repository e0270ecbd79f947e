"""Small folders of songs, and scanning them."""

import json
import zlib

import av
import numpy as np
import soundfile

from tests.support import as_printed
from tests.trainer.data.tunes import NOTES, tune
from woodshed_schemas.settings import FAMILIES
from woodshed_trainer.data.songs.audio import read_blocks, write_audio
from woodshed_trainer.data.songs.scan import scan_songs
from woodshed_trainer.runtime.watch import Watch

LABELS = ("caption", "lyrics", "genre", "bpm", "keyscale", "timesignature", "language", "instrumental")


def song(path, seconds=0.3):
    """A tune of its own for each name."""
    seed = zlib.crc32(f"{path.parent.name}/{path.name}".encode())
    sound = tune(seconds, key=f"{NOTES[seed % 12]} major", seed=seed)
    write_audio(path, sound + np.random.default_rng(seed).normal(0, 0.2, sound.shape), 22_050)
    return path


def fill(folder, files):
    """A value of None makes a song; text, bytes and JSON values are written as they are."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            song(path)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return folder


def scan(data, family="acestep", watch=None, **settings):
    return scan_songs(FAMILIES[family](family=family, data=data, model=family, **settings), watch or Watch())


def labels_of(item):
    return {label: getattr(item, label) for label in LABELS if getattr(item, label) is not None}


def warned(found, *words):
    return any(all(word in as_printed(warning) for word in words) for warning in found.warnings)


def reasons(found):
    return {skipped.name: as_printed(skipped.reason) for skipped in found.skipped}


def decoded(path, rate):
    return np.concatenate(list(read_blocks(path, rate)), axis=1)


def write_with_av(path, sound, rate, codec, layout="stereo", tags=(), **options):
    with av.open(str(path), "w", options=options) as container:
        container.metadata.update(tags)
        stream = container.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.float32(sound).T.reshape(1, -1), format="flt", layout=layout)
        frame.rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def write_floats(path, sound, rate=22_050):
    soundfile.write(path, np.asarray(sound).T, rate, "FLOAT")
    return path
