import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from filelock import FileLock

from woodshed_schemas.errors import WoodshedError
from woodshed_trainer.runtime.watch import Stop, Watch
from woodshed_trainer.storage.cache import Cache, Job


def fill(folder, numbers, watch=None, during=lambda number: None):
    """Returns the cache and the numbers that had to be encoded."""
    cache, made = Cache(folder, watch or Watch()), []

    def encode(number, advance):
        during(number)
        advance(0.5)
        made.append(number)
        return {"value": torch.full((100,), float(number))}

    cache.fill({Job(cache.entry("test", n), f"song {n}"): n for n in numbers}, lambda: encode)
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
