"""Sums over sorted owners, and the gather that is their transpose."""

import functools
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from minidp.core.errors import InputError
from minidp.ops.checks import check_choice, checked_indices
from minidp.ops.indices import Placement, owner_indices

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
    def from_offsets(
        cls, offsets: Tensor, total: int, backend: str, placement: Placement
    ) -> "Segments":
        offsets = placement.source(offsets)
        owners = owner_indices(offsets.diff(), total)
        return cls(placement.result(owners), placement.result(offsets), backend)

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
            return _add_up(items, self)
        return _Sum.apply(items, self)

    def gather(self, values: Tensor) -> Tensor:
        """(owners, ...) to (items, ...)."""
        if self.backend == "index_add" or not values.requires_grad:
            return values.index_select(0, self.owners)
        return _Gather.apply(values, self)


def _add_up(items: Tensor, segments: Segments) -> Tensor:
    owners, shape = segments.owners, (segments.count, *items.shape[1:])
    if segments.count == 1 and not items.is_cpu:  # or a GPU would add one item after another
        return items.sum(0, keepdim=True)
    if segments.backend == "index_add" or not items.numel():
        return items.new_zeros(shape).index_add(0, owners, items)
    rows = items.reshape(items.shape[0], math.prod(shape[1:])).contiguous()
    if segments.backend == "scatter_reduce":
        total = rows.new_zeros(shape[0], rows.shape[1])
        total.scatter_reduce_(0, owners[:, None].expand_as(rows), rows, "sum")
    elif segments.backend == "segment_coo" and (segment_coo := _segment_coo()):
        total = segment_coo(rows, owners, dim_size=shape[0], reduce="sum")
    else:
        every = torch.arange(rows.shape[0], device=rows.device)
        total = embedding_bag(every, rows, segments.offsets, mode="sum", include_last_offset=True)
    return total.view(shape)


# The back ends' own backward passes are not differentiable (segment_coo's silently so), and a
# force loss differentiates twice. These two are each other's derivative, to any order.


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, items: Tensor, segments: Segments) -> Tensor:
        ctx.segments = segments
        return _add_up(items.detach(), segments).detach()  # not a view: callers may write to it

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.segments.gather(gradient), None


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, segments: Segments) -> Tensor:
        ctx.segments = segments
        return values.index_select(0, segments.owners)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.segments.sum(gradient), None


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
