import sys

import pytest

from tests.host.scripted import LONG, WINDOWS

pytestmark = pytest.mark.skipif(not WINDOWS, reason="job objects are Windows' own")

_HOST = """
import sys, woodshed
job = woodshed.start(data=sys.argv[1], out=sys.argv[2], python=sys.argv[3], detach=True)
print([event.message for event in job.events() if event.event == "warning"])
"""


def test_a_detached_job_that_cannot_leave_its_hosts_job_object_says_so(play):
    from woodshed.guard.windows import WindowsTree

    keywords = play("deliver()")
    argv = [sys.executable, "-c", _HOST, *(str(keywords[name]) for name in ("data", "out", "python"))]
    client = WindowsTree()  # as the MCP SDK's: it ends its members, and lets none leave
    with client.launch(argv, None) as host:
        assert b"may end when that program closes" in host.communicate(timeout=LONG)[0]
