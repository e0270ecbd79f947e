import pytest
import torch
from safetensors.torch import save_file

from tests.trainer.data.folders import fill, scan
from woodshed_schemas.errors import SettingsError
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.storage.cache import Cache, Task
from woodshed_trainer.storage.cache_folder import command


def test_clearing_removes_what_woodshed_made_and_nothing_else(tmp_path):
    hashed = "0123456789abcdef" * 2
    fill(tmp_path, {"songs/a.wav": None, f"other/{hashed}.txt": "mine", f"other/{hashed}.json": "{}", "latents/x": "x"})
    save_file({"weight": torch.ones(2)}, tmp_path / "other" / f"{hashed}.safetensors")
    (tmp_path / "empty").mkdir()
    before = set(tmp_path.rglob("*"))
    cache = Cache(tmp_path, Watch())
    entries = [cache.entry("latents", number) for number in range(3)]
    cache.fill({Task(entry, "a"): None for entry in entries}, lambda: lambda work, advance: {"x": torch.ones(100)})
    scan(tmp_path / "songs", cache=tmp_path)  # which keeps a song's digest, its sound's facts and its tags

    listing = command({"cache": tmp_path, "clear": False}, Watch())
    assert [(kind.kind, kind.entries) for kind in listing.kinds] == [("latents", 3), ("scans", 3)]
    assert listing.kinds[0].bytes == sum(entry.path.stat().st_size for entry in entries)
    assert command({"cache": tmp_path, "clear": True}, Watch()) == listing.model_copy(update={"cleared": True})
    assert set(tmp_path.rglob("*")) == before


def test_a_missing_cache_is_empty_and_a_file_is_refused(tmp_path):
    assert command({"cache": tmp_path / "none", "clear": True}, Watch()).entries == 0
    with pytest.raises(SettingsError, match="is a file"):
        command({"cache": fill(tmp_path, {"file": "x"}) / "file"}, Watch())
