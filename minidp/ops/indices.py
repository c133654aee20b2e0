"""Index tensors: checked for the public ops, and built on the device without reading a value."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from minidp.core.devices import send
from minidp.core.errors import InputError


@dataclass(frozen=True)
class Placement:
    """Where indices are built, and where they are used."""

    device: torch.device
    build_on_device: bool

    def source(self, host: Tensor) -> Tensor:
        """Put what indices are built from where they are built."""
        return send(host, self.device) if self.build_on_device else host.cpu()

    def result(self, built: Tensor) -> Tensor:
        return send(built, self.device)


def offsets_of(counts: Tensor) -> Tensor:
    return pad(counts.cumsum(0), (1, 0))


def owner_indices(counts: Tensor, total: int | None = None) -> Tensor:
    """Owner i, `counts[i]` times. Giving `total`, their sum, spares a GPU a synchronisation."""
    return torch.repeat_interleave(counts, output_size=total)


def ranks_within(owners: Tensor, offsets: Tensor) -> Tensor:
    """Each item's position among its owner's items."""
    return torch.arange(owners.shape[0], device=owners.device) - offsets[owners]


def angle_indices(
    counts: Tensor, edges: int | None = None, angles: int | None = None
) -> tuple[Tensor, Tensor]:
    """Both edges of every ordered pair with one owner, where owner i has `counts[i]` edges.

    Giving `edges` and `angles`, the sums of the counts and of their squares, spares a GPU two
    synchronisations.
    """
    owners = owner_indices(counts, edges)
    widths = counts[owners]
    first = owner_indices(widths, angles)
    second = offsets_of(counts)[owners][first] + ranks_within(first, offsets_of(widths))
    return first, second


# These read values, so the layers never call them.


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
