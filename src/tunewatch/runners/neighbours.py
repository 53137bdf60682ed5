"""Count the other programs that are using a GPU."""

import pynvml

from tunewatch.core.device import Gpu


def programs_on(gpu: Gpu) -> int:
    """Ask while no case is running. In a container, the driver may not show those outside it."""
    try:
        pynvml.nvmlInit()
        try:
            card = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
            return len(pynvml.nvmlDeviceGetComputeRunningProcesses(card))
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return 0
