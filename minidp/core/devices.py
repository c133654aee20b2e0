"""Copies to and from a GPU that do not make the host wait for it; and a device's precision."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

import torch
from torch import Tensor


class _FullProducts:
    """torch's switches for TF32 and bfloat16 are shared by all threads, so the first to come turns
    them off and the last to leave restores them."""

    def __init__(self) -> None:
        self._lock, self._users, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users > 1:
                return
            # From 2.9, torch has a switch for each back end too.
            for switch in (torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", 0)):
                if (own := getattr(switch, "fp32_precision", None)) is not None:
                    self._restore.callback(setattr, switch, "fp32_precision", own)
            with suppress(RuntimeError):  # the caller has set only those
                before = torch.get_float32_matmul_precision()
                self._restore.callback(torch.set_float32_matmul_precision, before)
            torch.set_float32_matmul_precision("highest")

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore.close()


_FULL_PRODUCTS = _FullProducts()


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """A caller's mixed precision, or TF32, would change every number."""
    with _FULL_PRODUCTS, ExitStack() as stack:
        if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        yield


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """From ordinary memory, a copy would first wait for all the work in the GPU's queue."""
    if device.type == "cuda" and tensor.is_cpu:
        with torch.cuda.device(device):  # or pinning, in a new thread, would open the first GPU
            return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@cache
@torch.inference_mode(False)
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
