"""Argument checks for the public ops. They read values, so the layers never call them."""

from collections.abc import Collection

import torch
from torch import Tensor

from minidp.core.errors import InputError


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}. Use one of {', '.join(choices)}.")


def checked_indices(name: str, indices: Tensor, stop: int, ordered: bool = False) -> Tensor:
    """`indices` as contiguous int64, once they are known to lie in [0, stop)."""
    if indices.dim() != 1 or indices.dtype not in (torch.int32, torch.int64):
        raise InputError(f"{name} must be a one-dimensional tensor of int32 or int64.")
    if len(indices) and (indices.min() < 0 or indices.max() >= stop):
        span = f"{int(indices.min())} to {int(indices.max())}"
        raise InputError(f"{name} run from {span}, out of range: keep them from 0 to {stop - 1}.")
    if ordered and (indices.diff() < 0).any():
        item = int((indices.diff() < 0).nonzero()[0]) + 1
        raise InputError(f"{name} are not sorted: item {item} is below the one before. Sort them.")
    return indices.long().contiguous()
