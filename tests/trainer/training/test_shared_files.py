"""What a run writes can be handed to someone else."""

import os
import stat

import pytest

from tests.support import train_here
from tests.trainer.families.ddpm.support import draw_pictures, write_pipeline

HOSTILE = "red\x1b[31m \u202egnp.exe"


@pytest.fixture(scope="module", params=["songs", "pictures"])
def written(request, job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    values = job | {"trigger": HOSTILE}
    if request.param == "pictures":
        pictures = draw_pictures(folder / "pictures", 2, (16, 16))
        (pictures / "0.png").rename(pictures / "\u202egnp.exe.png")
        values = {"data": pictures, "model": write_pipeline(folder / "tiny"), "title": HOSTILE, "preview_every": 0}
    usual = os.umask(0o027)
    try:
        train_here(**values | {"steps": 1}, out=folder / "ours" / "run", cache=folder / "ours" / "cache")
    finally:
        os.umask(usual)
    return folder / "ours"


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows has no umask")
def test_tensor_files_follow_the_umask(written):
    assert {stat.S_IMODE(file.stat().st_mode) for file in written.rglob("*.safetensors")} == {0o640}


@pytest.mark.slow
@pytest.mark.parametrize("page", ["report.html", "adapter/README.md"])
def test_escapes_and_direction_overrides_are_spelled_out(written, page):
    text = (written / "run" / page).read_text(encoding="utf-8")
    assert r"\u202egnp.exe" in text
    assert not {"\x1b", "\u202e"} & set(text)
