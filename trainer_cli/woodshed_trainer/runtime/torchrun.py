"""Starting one rank per device through torchrun, and knowing when this process is one."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Literal

from woodshed_schemas.display.flags import as_flags
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.events import PREFIX, Done, Error, Stopped, parse_event
from woodshed_schemas.messages import setting
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.settings import Settings
from woodshed_schemas.settings.changes import in_place_values

from .watch import Watch
from .wire import Ending


def inside() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if inside() else 0


def device_count(device: str, devices: int | Literal["auto"]) -> int:
    """How many ranks the settings ask for on this machine."""
    import torch

    gpus = torch.cuda.device_count() if device in ("auto", "cuda") else 0
    if devices == "auto":
        return max(1, gpus)
    if devices > 1 and device not in ("auto", "cpu", "cuda"):
        raise SettingsError(
            f"The device {device} is only one; use " + setting("device", "auto") + " for several.", "devices"
        )
    if devices > (limit := gpus or os.cpu_count() or 1):
        what = "GPUs" if gpus else "cores"
        raise SettingsError(f"This machine has {limit} {what}, too few for {devices} devices.", "devices")
    return devices


def launch(settings: Settings, count: int, watch: Watch) -> Ending:
    """Run the ranks and pass on the first one's events. However they end, there is one ending."""
    from accelerate.utils import check_cuda_p2p_ib_support

    from .hardware import usable_cores

    assert settings.out
    run = RunFolder(settings.out)
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += [f"--nproc-per-node={count}", "--signals-to-handle=SIGQUIT"]
    command += [str(Path(__file__).parents[1] / "__main__.py"), "--supervised", "--spec", str(run.settings_file)]
    command += as_flags(in_place_values(settings))  # the file has them only once the ranks have accepted them
    environment = {"OMP_NUM_THREADS": str(max(1, usable_cores() // count)), **os.environ}
    if sys.platform == "win32":  # torch is built without libuv there, which torchrun would ask for
        environment.setdefault("USE_LIBUV", "0")
    if not check_cuda_p2p_ib_support():  # an RTX 40-series card on an old driver, which Accelerate otherwise refuses
        environment |= {"NCCL_P2P_DISABLE": "1", "NCCL_IB_DISABLE": "1"}
    ending: Ending | None = None
    over = threading.Event()

    def pass_on_signals() -> None:
        while not over.wait(0.1):
            if watch.reason:
                run.stop_file.write_text("")
                return

    threading.Thread(target=pass_on_signals, daemon=True).start()
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment, preexec_fn=_BEFORE_EXEC
    ) as ranks:
        for line in ranks.stdout or ():
            event = parse_event(line.removeprefix(PREFIX.encode()))
            if isinstance(event, Done | Stopped | Error):
                ending = event
            elif event:
                watch.emit(event)
    over.set()
    return ending or Error(message=f"One of the {count} ranks died; the log says why, and the run can be resumed.")


def _ignore_stop_signals() -> None:
    """A signal to the whole group reaches torchrun too, which would kill the ranks in the middle of their save."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)


_BEFORE_EXEC = None if sys.platform == "win32" else _ignore_stop_signals
