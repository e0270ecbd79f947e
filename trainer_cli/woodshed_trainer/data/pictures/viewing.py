"""A picture file as a viewer shows it, and that picture on a canvas."""

import io
import threading
import warnings
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from woodshed_schemas.protocol.canvas import Canvas
from woodshed_schemas.settings.ddpm import ResizeMode
from woodshed_schemas.userfiles.formats import NO_HEIC, is_heic
from woodshed_schemas.userfiles.stand_ins import pointer_cause

MAX_PIXELS = 80_000_000
MAX_BYTES = 512 * 2**20
# Named, so that a mislabelled file reaches none of Pillow's rarer decoders, one of which runs Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF")
_TOO_LARGE = f"it is too large, at over {MAX_PIXELS // 10**6} megapixels; scale it down"
_one_large_picture = threading.Lock()  # bounds memory, however many threads read

_TURNS = {  # EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the stricter


class BadPicture(Exception):
    """Says why, to follow the file's name."""


@dataclass(frozen=True)
class Picture:
    image: Image.Image  # upright, opaque, 8-bit sRGB
    size: tuple[int, int]  # upright, at full scale
    format: str


def read_picture(path: Path, at_least: int) -> Picture:
    """A large JPEG is decoded at a fraction of its size, which leaves each side `at_least` pixels."""
    try:
        size = path.stat().st_size
        if not size:
            raise BadPicture("the file is empty")
        if size > MAX_BYTES:
            raise BadPicture(f"the file is too large, at over {MAX_BYTES // 2**20} MiB; scale it down")
        with path.open("rb") as file:
            head = file.read(64)
        cause = NO_HEIC if is_heic(head) else pointer_cause(head)
        if cause:
            raise BadPicture(cause)
        with Image.open(path, formats=_FORMATS) as stored:
            width, height = stored.size
            if width * height > MAX_PIXELS:
                raise BadPicture(_TOO_LARGE)
            drafted = stored.draft(None, (at_least, at_least))
            with _one_large_picture if stored.width * stored.height > 2**24 else nullcontext():
                stored.load()
                image = _in_srgb(stored)
                orientation = _orientation(stored)
                if drafted:  # its size was rounded up, so the last row and column overhang the picture
                    image = image.resize(image.size, Image.Resampling.LANCZOS, drafted[1])
                if orientation in _TURNS:
                    image = image.transpose(_TURNS[orientation])
            kind = "JPEG" if stored.format == "MPO" else str(stored.format)  # a camera's JPEG with extra views
            return Picture(image, (height, width) if 5 <= orientation <= 8 else (width, height), kind)
    except BadPicture:
        raise
    except Image.DecompressionBombError:
        raise BadPicture(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise BadPicture("it is not a picture, whatever its name says, or its header is damaged") from None
    except Exception as error:  # each decoder has its own kinds
        if isinstance(error, OSError) and error.strerror:
            raise BadPicture(f"it can't be opened ({error.strerror})") from None
        raise BadPicture(f"it is truncated or damaged ({error})") from None


def _orientation(stored: Image.Image) -> int:
    """Read alone, as ImageOps.exif_transpose rewrites all the tags and fails on a damaged one."""
    try:
        return int(stored.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return 1


def _in_srgb(stored: Image.Image) -> Image.Image:
    image = _eight_bit(stored) if stored.mode.startswith(("I", "F")) else stored
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("L", "LA") else "RGBA")
        alpha = image.getchannel("A")
    image = image.convert({"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB"))
    profile = stored.info.get("icc_profile")
    if profile:
        with suppress(ImageCms.PyCMSError):  # a viewer, too, passes over a profile that it can't use
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns 16-bit grey white."""
    values = np.asarray(image, np.float32)
    grey = Image.fromarray((values * (255 if image.mode == "F" else 1 / 257)).clip(0, 255).round().astype(np.uint8))
    clear = image.info.get("transparency")
    if isinstance(clear, int):
        grey.putalpha(Image.fromarray(values != clear))
    return grey


def on_canvas(image: Image.Image, canvas: Canvas, mode: ResizeMode) -> Image.Image:
    method = Image.Resampling.LANCZOS
    if mode == "fill":
        return ImageOps.fit(image, canvas, method)
    if mode == "stretch":
        return image.resize(canvas, method)
    # ImageOps.pad would round the short side of a very long strip to nothing.
    scale = min(canvas.width / image.width, canvas.height / image.height)
    width, height = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    padded = Image.new("RGB", canvas)
    padded.paste(image.resize((width, height), method), ((canvas.width - width) // 2, (canvas.height - height) // 2))
    return padded
