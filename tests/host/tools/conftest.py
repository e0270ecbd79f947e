from tests.host.cli.conftest import _no_job_is_left, scripted, songs  # noqa: F401
