"""Copies to and from a GPU that do not make the host wait for it."""

from functools import cache

import torch
from torch import Tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """From ordinary memory, a copy would first wait for all the work in the GPU's queue."""
    if device.type == "cuda" and tensor.is_cpu:
        with torch.cuda.device(device):  # or pinning, in a new thread, would open the first GPU
            return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@cache
def constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Sent once."""
    return send(torch.tensor(values, dtype=dtype, device="cpu"), device)


class Readback:
    """Numbers on their way to the host. Reading them does not wait for work that came later."""

    def __init__(self, tensor: Tensor) -> None:
        self._host, self._arrived = tensor.to("cpu", non_blocking=tensor.is_cuda), None
        if tensor.is_cuda:
            self._arrived = torch.cuda.current_stream(tensor.device).record_event()

    def read(self) -> list[float]:
        if self._arrived:
            self._arrived.synchronize()
        return self._host.numpy().tolist()
