"""Sums over sorted owners, and the gather that is their transpose."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from minidp.core.errors import InputError
from minidp.ops.indices import check_choice, checked_indices

BACKENDS = ("auto", "index_add", "scatter_reduce", "segment_coo", "embedding_bag")


@functools.cache
def _segment_coo() -> Callable[..., Tensor] | None:
    try:
        from torch_scatter import segment_coo
    except Exception as error:  # a build for another torch fails in many ways
        warnings.warn(
            f"torch-scatter did not load ({error}), so index_add replaces segment_coo. "
            "To get it: pip install --no-build-isolation torch-scatter",
            RuntimeWarning,
            stacklevel=2,
        )
        return None
    return segment_coo


def resolve_backend(backend: str, device: torch.device) -> str:
    """The back end that will really run."""
    if backend == "auto":
        return "embedding_bag" if device.type == "cpu" else "index_add"
    return "index_add" if backend == "segment_coo" and not _segment_coo() else backend


@dataclass(frozen=True)
class Segments:
    """Items in runs, one run for each owner. Trusts its indices."""

    owners: Tensor  # (items,) sorted
    offsets: Tensor  # (owners + 1,) where each run starts
    backend: str

    @classmethod
    def from_owners(cls, owners: Tensor, count: int, backend: str) -> "Segments":
        every = torch.arange(count + 1, device=owners.device)
        return cls(owners, torch.searchsorted(owners, every), backend)

    @property
    def count(self) -> int:
        return self.offsets.shape[0] - 1

    def sum(self, items: Tensor) -> Tensor:
        """(items, ...) to (owners, ...)."""
        if self.backend == "index_add" or not items.requires_grad:
            return self._add_up(items)
        return LinearMap.apply(items, self._add_up, self._spread)

    def gather(self, values: Tensor) -> Tensor:
        """(owners, ...) to (items, ...)."""
        if self.backend == "index_add" or not values.requires_grad:
            return self._spread(values)
        return LinearMap.apply(values, self._spread, self._add_up)

    def _spread(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.owners)

    def _add_up(self, items: Tensor) -> Tensor:
        owners, shape = self.owners, (self.count, *items.shape[1:])
        if self.count == 1 and not items.is_cpu:  # or a GPU would add one item after another
            return items.sum(0, keepdim=True)
        if self.backend == "index_add" or not items.numel():
            return items.new_zeros(shape).index_add(0, owners, items)
        rows = items.reshape(len(items), -1).contiguous()
        if self.backend == "scatter_reduce":
            total = rows.new_zeros(self.count, rows.shape[1])
            total.scatter_reduce_(0, owners[:, None].expand_as(rows), rows, "sum")
        elif self.backend == "segment_coo" and (segment_coo := _segment_coo()):
            total = segment_coo(rows, owners, dim_size=self.count, reduce="sum")
        else:
            every = torch.arange(len(rows), device=rows.device)
            total = embedding_bag(every, rows, self.offsets, mode="sum", include_last_offset=True)
        return total.view(shape)


class LinearMap(torch.autograd.Function):
    """A linear function and its transpose are each other's derivative, to any order. The back ends'
    own backward passes cannot be differentiated again, and segment_coo's fails silently."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, function: Any, transpose: Any) -> Tensor:
        ctx.swapped = transpose, function
        return function(x.detach()).detach()  # not a view: callers may write to it

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return LinearMap.apply(gradient, *ctx.swapped), None, None


def aggregate(
    values: Tensor, owners: Tensor, count: int, reduce: str = "sum", *, backend: str = "auto"
) -> Tensor:
    """The sum or mean of each owner's rows of `values`: (items, ...) to (count, ...).

    `owners` is sorted, and lies in [0, count). An owner with no rows gets zero.
    """
    check_choice("reduce", reduce, ("sum", "mean"))
    check_choice("backend", backend, BACKENDS)
    owners = checked_indices("owners", owners, count, ordered=True)
    if not values.is_floating_point() or values.shape[:1] != owners.shape or count < 0:
        raise InputError(
            f"values are {values.dtype} of shape {tuple(values.shape)}, for {len(owners)} owners "
            f"and a count of {count}. Give one floating-point row for each item of owners."
        )
    segments = Segments.from_owners(owners, count, resolve_backend(backend, values.device))
    total = segments.sum(values)
    if reduce == "sum":
        return total
    return total / segments.offsets.diff().clamp(min=1).view(-1, *[1] * (values.dim() - 1))
