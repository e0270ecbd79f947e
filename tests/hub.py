"""A hub on the loopback interface, for this process and for any that it starts."""

import os
from contextlib import contextmanager

import pytest
from huggingface_hub import close_session, constants, hf_api

from benchmarks.loopback_hub import Hub


@contextmanager
def serving(repos, home, gated=()):
    """huggingface_hub read the environment when it was imported, so its constants are changed as well."""
    with Hub(repos, gated) as hub, pytest.MonkeyPatch.context() as patch:
        environment = hub.environment(home)
        for name in os.environ.keys() - environment.keys():
            patch.delenv(name)
        for name in ("HF_ENDPOINT", "HF_HOME", "NO_PROXY"):
            patch.setenv(name, environment[name])
        patch.setattr(constants, "ENDPOINT", hub.endpoint)
        patch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        patch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
        patch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(hf_api.api, "endpoint", hub.endpoint)
        close_session()  # which has read the proxies
        yield hub
    close_session()
