"""Index tensors, built on the device of their input and without reading a value from it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from minidp.core.devices import send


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
