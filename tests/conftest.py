import gc
import os

import pytest

# Two test workers share two cores; more threads than that only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# The tests start hundreds of processes, each of which would otherwise compile Woodshed's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# No test may download a speech model, or spend minutes in one that happens to be here.
os.environ["WOODSHED_SPEECH_MODEL"] = os.path.join(os.path.dirname(__file__), "no-speech-model")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["WOODSHED_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def pytest_collection_finish():
    """The trainer collects garbage between its phases, and would search all of torch's objects each time."""
    gc.freeze()


def pytest_runtest_setup(item):
    if marker := item.get_closest_marker("gpu"):
        import torch

        (kind,) = marker.args or ("cuda",)
        if not torch.get_device_module(kind).is_available():
            pytest.skip(f"needs a device of the kind {kind}")
