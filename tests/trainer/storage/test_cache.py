import errno
import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from filelock import FileLock

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_trainer.runtime.watch import Stop, Watch
from woodshed_trainer.storage.cache import Cache, Task


def fill(folder, numbers, watch=None, during=lambda number: None):
    """Returns the cache and the numbers that had to be encoded."""
    cache, made = Cache(folder, watch or Watch()), []

    def encode(number, advance):
        during(number)
        advance(0.5)
        made.append(number)
        return {"value": torch.full((100,), float(number))}

    cache.fill({Task(cache.entry("test", n), f"song {n}"): n for n in numbers}, lambda: encode)
    return cache, made


def test_only_what_is_missing_or_damaged_is_encoded(tmp_path):
    cache, _ = fill(tmp_path, [1, 2, 3])
    path = cache.entry("test", 2).path
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    watch = Watch()
    assert fill(tmp_path, [1, 2, 3, 4], watch)[1] == [2, 4]
    assert "song 2 was damaged" in watch.warnings[0]
    assert cache.entry("test", 2).read("value", 98, 100).tolist() == [2, 2]


def test_what_was_encoded_before_a_stop_stays(tmp_path):
    watch = Watch(stop_file=tmp_path / "stop")
    with pytest.raises(Stop):
        fill(tmp_path, [1, 2, 3], watch, lambda number: number == 2 and watch.stop_file.write_text("now"))
    assert fill(tmp_path, [1, 2, 3])[1] == [2, 3]


def test_two_fillers_share_the_work(tmp_path):
    both_busy, results = threading.Barrier(2), []

    def work():
        results.append(fill(tmp_path, [1, 2], during=lambda number: both_busy.wait(60))[1])

    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(results) == [[1], [2]]


def test_a_filler_that_is_frozen_is_not_waited_for(tmp_path):
    (lock := Cache(tmp_path, Watch()).entry("test", 1).path.with_suffix(".lock")).parent.mkdir()
    with ThreadPoolExecutor(1) as pool, FileLock(lock):
        lock.with_suffix(".busy").touch()
        os.utime(lock.with_suffix(".busy"), (0, 0))
        assert pool.submit(fill, tmp_path, [1, 2]).result(60)[1] == [2, 1]


def test_values_that_are_not_finite_are_named_and_never_cached(tmp_path):
    with pytest.raises(WoodshedError, match="song inf"):
        fill(tmp_path, [math.inf])
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_disk_that_takes_no_more_is_named_with_the_remedy(tmp_path):
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
    try:
        with pytest.raises(WoodshedError, match=r"cache .* written to \(File too large\); make room"):
            fill(tmp_path, [1])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert fill(tmp_path, [1])[1] == [1]


@pytest.mark.parametrize("step", ["os.mkdir", "os.open"])
def test_a_read_only_cache_serves_what_it_has_and_is_named_when_it_lacks_something(tmp_path, monkeypatch, step):
    def refuse(*given, **options):  # modes don't bind root, who runs CI
        raise OSError(errno.EROFS, "Read-only file system")

    fill(tmp_path, [1])
    monkeypatch.setattr(step, refuse)
    assert fill(tmp_path, [1])[1] == []
    with pytest.raises(WoodshedError, match=r"cache .*Read-only file system.* another folder"):
        fill(tmp_path / "other", [2])


@pytest.mark.parametrize("name", ["file", "file/below"])
def test_a_cache_that_is_a_file_is_refused(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(SettingsError, match="is a file; name a folder"):
        fill(tmp_path / name, [1])


def test_an_encoders_own_error_is_not_blamed_on_the_cache(tmp_path):
    with pytest.raises(FileNotFoundError):
        fill(tmp_path, [1], during=lambda number: (tmp_path / "song.wav").read_bytes())
