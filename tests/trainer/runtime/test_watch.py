import subprocess
import sys
import time

import psutil


def test_time_spent_frozen_does_not_count():
    program = "from woodshed_trainer.runtime.watch import now\nprint(now(), flush=True)\ninput()\nprint(now())"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        before, began = float(child.stdout.readline()), time.monotonic()
        psutil.Process(child.pid).suspend()
        time.sleep(1.5)  # the pause itself
        psutil.Process(child.pid).resume()
        after = float(child.communicate(b"\n")[0])
    assert after - before < time.monotonic() - began - 1
