"""The processes that train together under `torchrun`. A single process is the case of one."""

import atexit
import os
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from minidp.core.errors import InputError
from minidp.ops.dispatch import resolve_device


@dataclass(frozen=True)
class Ranks:
    """Every rank must call the same methods in the same order."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the one rank that writes and prints."""
        return self.rank == 0

    def add_up(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            try:
                dist.all_reduce(tensor)
            except RuntimeError as error:
                raise InputError(
                    f"rank {self.rank} has lost the others; look for their error. "
                    "Continue from the last checkpoint with --resume."
                ) from error
        return tensor

    def sums(self, numbers: Sequence[float]) -> list[float]:
        """Between the hosts, so that no GPU is waited for."""
        if self.size == 1:
            return list(numbers)
        return self.add_up(torch.tensor(numbers, dtype=torch.float64, device="cpu")).tolist()

    def wait(self) -> None:
        """Until every rank has come here."""
        self.sums([0])

    def require_same(self, digest: str) -> None:
        own = int(digest[:8], 16)
        if self.sums([own])[0] != own * self.size:
            raise InputError(
                "the ranks have different data, settings or checkpoints. "
                "Start each with the same command, on the same files."
            )


def join_ranks(device_name: str, kernels: str = "auto") -> Ranks:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "MASTER_ADDR" not in os.environ:
        return Ranks(resolve_device(device_name, kernels))
    local, sharing = (int(os.environ.get(key, 0)) for key in ("LOCAL_RANK", "LOCAL_WORLD_SIZE"))
    on_gpu = device_name.startswith("cuda") or (device_name == "auto" and kernels != "native")
    if on_gpu and torch.cuda.is_available():
        if sharing > (gpus := 1 if ":" in device_name else torch.cuda.device_count()):
            raise InputError(
                f"each rank needs its own GPU, but training.device: {device_name} gives {gpus} for "
                f"this machine's {sharing} ranks. Set it to cuda, with --nproc-per-node=gpu."
            )
        device_name = device_name if ":" in device_name else f"cuda:{local}"
    device = resolve_device(device_name, kernels)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not dist.is_initialized():  # kept to the end, for a program that trains several times
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return Ranks(device, dist.get_rank(), dist.get_world_size())
