"""Starting a stage again under torchrun, once for each training process on this machine."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.machine import MachineSettings, usable_cores
from pipeline_lib.runtime.progress import log

_MEETING_PLACE = "CROSSVIEW_RENDEZVOUS"
_PATIENCE = timedelta(days=7)  # the first rank may compose texts for long. One that dies ends the rest at once


def local_rank() -> int | None:
    """This process's number under torchrun, or None outside it."""
    return int(os.environ["LOCAL_RANK"]) if _MEETING_PLACE in os.environ else None


def process_count(machine: MachineSettings) -> int:
    """How many processes `machine.training_processes` asks for."""
    if machine.training_processes != "auto":
        return machine.training_processes
    from pipeline_lib.runtime.devices import inference_devices

    return len(inference_devices(machine.device))


def launch(module: str, arguments: list[str], machine: MachineSettings) -> None:
    """Runs a stage's module under torchrun.

    The processes meet through files and talk over loopback, so nothing listens to the network.
    """
    count = process_count(machine)
    _device_of(count - 1, machine)
    log.info("Training in %d processes.", count)
    loopback = next((name for _, name in socket.if_nameindex() if name in ("lo", "lo0")), None)
    with tempfile.TemporaryDirectory() as scratch:
        variables = dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], loopback) if loopback else {}
        variables |= {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", _MEETING_PLACE: Path(scratch, "ranks").as_uri()}
        variables["OMP_NUM_THREADS"] = str(max(1, usable_cores() // count))
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}", "--local-addr=127.0.0.1"]
        command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={scratch}/agents"]
        command += ["--module", module, *arguments]
        # The ranks inherit this pipe, and end when it closes: whenever and however this process does.
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | variables) as torchrun:
            if torchrun.wait():
                raise InputError("torchrun", "a training process failed as shown above", "Run this again to carry on.")


@contextlib.contextmanager
def joined(machine: MachineSettings) -> Iterator[str]:
    """Within a launch, joins the other ranks. Yields the device that this process trains on."""
    if (own := local_rank()) is None:
        yield machine.device
        return
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
    import torch

    device = _device_of(own, machine)
    if on_gpu := device.startswith("cuda"):
        torch.cuda.set_device(device)
    place = os.environ[_MEETING_PLACE]
    count = int(os.environ["WORLD_SIZE"])
    torch.distributed.init_process_group("nccl" if on_gpu else "gloo", place, _PATIENCE, count, own)
    try:
        yield device
    finally:
        torch.distributed.destroy_process_group()


def _device_of(own: int, machine: MachineSettings) -> str:
    """The device of the training process with this number."""
    from pipeline_lib.runtime.devices import inference_devices

    devices = inference_devices(machine.device)
    if devices[0] == "cpu":
        return "cpu"
    if own >= len(devices):
        raise InputError("machine.training_processes", "it is more than the GPUs in machine.device", "Set it to auto.")
    return devices[own]
