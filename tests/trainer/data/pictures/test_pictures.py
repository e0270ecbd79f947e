import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from tests.support import RECORDINGS, needs_recordings
from tests.trainer.families.ddpm.support import draw_pictures
from woodshed_schemas.protocol.canvas import Canvas, canvas_for
from woodshed_schemas.protocol.items import Item
from woodshed_trainer.data.pictures.scan import scan_pictures
from woodshed_trainer.data.pictures.viewing import on_canvas, read_picture
from woodshed_trainer.runtime.watch import Watch

RED, BLUE, WHITE, BLACK = (255, 0, 0), (0, 0, 255), (255, 255, 255), (0, 0, 0)


def scan(folder):
    return scan_pictures(folder, 4, Watch())


def halves(left=RED, right=BLUE, mode="RGB"):
    picture = Image.new(mode, (64, 32), left)
    picture.paste(Image.new(mode, (32, 32), right), (32, 0))
    return picture


def sixteen_bit(left, right):
    return Image.fromarray(np.array([[left] * 32 + [right] * 32] * 32, np.uint16))


def palette():
    picture = halves(0, 1, "P")
    picture.putpalette([*RED, *BLUE])
    return picture


@pytest.mark.parametrize(
    ("name", "picture", "options", "seen"),
    [
        ("alpha.png", halves((*RED, 255), (*BLUE, 0), "RGBA"), {}, (RED, WHITE)),
        ("half.webp", halves((*RED, 255), (*BLUE, 128), "RGBA"), {"lossless": True}, (RED, (127, 127, 255))),
        ("keyed.png", halves(), {"transparency": BLUE}, (RED, WHITE)),
        ("palette.bmp", palette(), {}, (RED, BLUE)),
        ("palette.png", palette(), {"transparency": 1}, (RED, WHITE)),
        ("grey.jpg", halves(40, 200, "L"), {}, ((40,) * 3, (200,) * 3)),
        ("grey-alpha.png", halves((40, 255), (0, 0), "LA"), {}, ((40,) * 3, WHITE)),
        ("bits.png", halves(0, 1, "1"), {}, (BLACK, WHITE)),
        ("deep.png", sixteen_bit(40 * 257, 200 * 257), {}, ((40,) * 3, (200,) * 3)),
        ("deep-keyed.png", sixteen_bit(40 * 257, 9), {"transparency": 9}, ((40,) * 3, WHITE)),
        ("print.jpg", halves().convert("CMYK"), {"quality": 98}, (RED, BLUE)),
        ("broken-profile.png", halves(), {"icc_profile": b"nonsense"}, (RED, BLUE)),
    ],
)
def test_every_way_of_storing_colour_reads_as_a_viewer_shows_it(tmp_path, name, picture, options, seen):
    picture.save(tmp_path / name, **options)
    image = read_picture(tmp_path / name, 64).image
    assert image.mode == "RGB"
    assert np.allclose([image.getpixel((8, 16)), image.getpixel((56, 16))], seen, atol=3)


def test_a_colour_profile_is_applied(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    halves().save(tmp_path / "a.png", icc_profile=swapped)
    assert np.allclose(read_picture(tmp_path / "a.png", 64).image.getpixel((8, 16)), BLUE, atol=3)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_turns_the_picture_and_its_size(tmp_path, orientation, suffix):
    exif, path = Image.Exif(), tmp_path / f"turned.{suffix}"
    exif[0x0112] = orientation
    Image.open(draw_pictures(tmp_path, 1, (64, 32)) / "0.png").save(path, exif=exif)
    upright, read = ImageOps.exif_transpose(Image.open(path)), read_picture(path, 64)
    assert read.size == upright.size == ((32, 64) if orientation > 4 else (64, 32))
    assert np.array_equal(read.image, upright)


def claiming(width, height, png):
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


def test_bad_files_are_each_named_with_their_own_reason(tmp_path):
    png = (draw_pictures(tmp_path, 2, (600, 600)) / "0.png").read_bytes()
    Image.open(tmp_path / "1.png").save(tmp_path / "cut.jpg")
    files = {
        "cut.jpg": ((tmp_path / "cut.jpg").read_bytes()[:4000], "truncated"),
        "cut.png": (png[: len(png) // 2], "truncated"),
        "empty.png": (b"", "empty"),
        "page.webp": (b"<html>Not found</html>", "not a picture"),
        "large.png": (claiming(10_000, 9_000, png), "too large"),
        "bomb.png": (claiming(100_000, 100_000, png), "too large"),
        "phone.heic": (b"", "save it as"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "gone.png").symlink_to(tmp_path / "nowhere")
    (tmp_path / "._0.png").write_bytes(b"resource fork")
    (tmp_path / "1.png").rename(tmp_path / "really png.JPG")

    found = scan(tmp_path)
    reasons = {skipped.name: skipped.reason for skipped in found.skipped}
    assert "can't be opened" in reasons.pop("gone.png")
    assert reasons.keys() == files.keys()
    assert all(words in reasons[name] for name, (_, words) in files.items())
    assert [item.name for item in found.items] == ["0.png", "really png.JPG"]
    assert found.warnings == ["really png.JPG is really a PNG file, and is read as one."]


def test_a_resized_and_recompressed_copy_shares_its_originals_group(tmp_path):
    draw_pictures(tmp_path, 3, (300, 200))
    Image.open(tmp_path / "1.png").resize((150, 100)).save(tmp_path / "small.jpg", quality=85)
    found = scan(tmp_path)
    groups = {item.name: item.group for item in found.items}
    assert groups["small.jpg"] == groups["1.png"]
    assert len(set(groups.values())) == 3
    assert "small.jpg" in found.warnings[0]


@needs_recordings
def test_photographs_are_grouped_with_their_copies_and_nothing_else(tmp_path):
    for path in (RECORDINGS / "images").iterdir():
        picture = read_picture(path, 2000).image  # in sRGB, as the copies are saved without a profile
        picture.save(tmp_path / f"{path.stem}.bmp")
        picture.resize((picture.width // 2, picture.height // 2)).save(tmp_path / f"{path.stem}.jpg")
    items = scan(tmp_path).items
    assert len({item.group for item in items}) == len({(item.group, item.name[:-4]) for item in items}) == 14


def test_only_frames_are_used_if_there_are_any(tmp_path):
    draw_pictures(tmp_path / "rejected", 3)
    (tmp_path / "frames").mkdir()
    assert len(scan(tmp_path).items) == 3
    draw_pictures(tmp_path / "frames" / "take 1", 2)
    found = scan(tmp_path)
    assert [item.name for item in found.items] == ["frames/take 1/0.png", "frames/take 1/1.png"]
    assert "3 outside" in found.warnings[0]


def test_scanning_loads_no_torch():
    code = "import sys, woodshed_trainer.data.pictures.scan; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_fit_pads_fill_crops_and_stretch_distorts():
    wide = Image.new("RGB", (400, 100), RED)
    wide.paste(BLUE, (100, 0, 300, 100))
    points = [(2, 2), (2, 32), (36, 32)]
    seen = {
        mode: [on_canvas(wide, Canvas(72, 64), mode).getpixel(point) for point in points]
        for mode in ("fit", "fill", "stretch")
    }
    assert seen == {"fit": [BLACK, RED, BLUE], "fill": [BLUE, BLUE, BLUE], "stretch": [RED, RED, BLUE]}
    assert all(on_canvas(Image.new("RGB", (9000, 1)), Canvas(72, 64), mode).size == (72, 64) for mode in seen)


@pytest.mark.parametrize(
    ("resolution", "aspect", "sizes", "canvas"),
    [
        (256, "16:9", [], (256, 144)),
        (256, "2:3", [], (176, 256)),
        (72, "16:9", [], (72, 64)),
        (72, "auto", [(1009, 1000)], (72, 72)),
        (72, "auto", [(1020, 1000)], (72, 64)),
        (128, "auto", [(100, 900), (400, 300), (4000, 100)], (128, 96)),
    ],
)
def test_the_canvas_follows_the_apps_rule(resolution, aspect, sizes, canvas):
    items = [Item(path="", name="", digest="", group="", width=width, height=height) for width, height in sizes]
    assert canvas_for(resolution, aspect, items) == canvas


def test_every_canvas_can_be_halved_for_each_of_its_levels():
    canvases = [Canvas(width, height) for width in range(64, 513, 8) for height in range(64, 513, 8)]
    assert all(side % 2 ** (canvas.levels - 1) == 0 for canvas in canvases for side in canvas)
    assert [Canvas(side, side).levels for side in (64, 72, 128, 256, 512)] == [4, 4, 4, 5, 6]
