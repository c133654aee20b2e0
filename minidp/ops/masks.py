"""Masks for fixed-width rows. True marks what is left out."""

import torch
from torch import Tensor

from minidp.core.errors import InputError
from minidp.ops.indices import checked_indices


def pad_rows(items: Tensor, offsets: Tensor, width: int, fill: float) -> tuple[Tensor, Tensor]:
    slots = offsets[:-1, None] + torch.arange(width, device=offsets.device)
    mask = slots >= offsets[1:, None]
    if not items.shape[0]:
        return items.new_full((*slots.shape, *items.shape[1:]), fill), mask
    rows = items.index_select(0, slots.masked_fill(mask, 0).flatten())
    rows = rows.view(*slots.shape, *items.shape[1:])
    return rows.masked_fill(mask.view(*mask.shape, *[1] * (items.dim() - 1)), fill), mask


def padding_mask(
    items: Tensor, offsets: Tensor, max_size: int | None = None, fill: float = 0
) -> tuple[Tensor, Tensor]:
    """Rows `items[offsets[i]:offsets[i + 1]]` at one width, and a mask that is True on padding.

    The width is `max_size`, or else that of the longest row. Only the first `max_size` items of
    a row are read, so the cost does not depend on how long the rows are.
    """
    offsets = checked_indices("offsets", offsets, len(items) + 1, ordered=True)
    if max_size is None:
        max_size = int(offsets.diff().max()) if len(offsets) > 1 else 0
    if max_size < 0:
        raise InputError(f"max_size is {max_size}. It cannot be negative.")
    return pad_rows(items, offsets, max_size, fill)


def triangular_mask(batch: int, size: int, device: torch.device | str | None = None) -> Tensor:
    """(batch, size, size), True above the diagonal: one triangle, seen `batch` times."""
    return torch.ones(size, size, dtype=torch.bool, device=device).triu(1).expand(batch, -1, -1)
