"""Looking rows up in a table; and weighting and summing them in one pass, with no copies."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from minidp.core.errors import InputError
from minidp.ops.indices import check_choice, checked_indices, owner_indices
from minidp.ops.segments import LinearMap, Segments


def lookup(table: Tensor, indices: Tensor, method: str, sparse: bool) -> Tensor:
    # The values are equal; torch.embedding has the far cheaper backward pass.
    return table[indices] if method == "index" else torch.embedding(table, indices, sparse=sparse)


def embed(
    table: Tensor, indices: Tensor, *, method: str = "embedding", sparse: bool = False
) -> Tensor:
    """`table[indices]`. With `sparse`, the table's gradient holds only the rows that were read."""
    check_choice("method", method, ("embedding", "index"))
    if sparse and method == "index":
        raise InputError("indexing cannot give sparse gradients. Use method='embedding'.")
    checked_indices("indices", indices.flatten(), len(table))
    return lookup(table, indices, method, sparse)


@dataclass(frozen=True)
class Bags:
    """Item k puts row `indices[k]` of a table into bag `segments.owners[k]`. Trusts its indices."""

    indices: Tensor
    segments: Segments
    table_rows: int
    identity: bool = False  # item k is row k

    @classmethod
    def in_order(cls, segments: Segments) -> "Bags":
        """Bags over a table with one row for each item."""
        items = segments.owners.shape[0]
        return cls(torch.arange(items, device=segments.owners.device), segments, items, True)

    def sum(self, table: Tensor, weights: Tensor | None = None, sparse: bool = False) -> Tensor:
        return _BagSum.apply(table, weights, self, sparse)

    def rows(self, table: Tensor) -> Tensor:
        """Each item's row. With bags, the backward pass sums in order and needs no atomics."""
        if self.segments.backend == "embedding_bag":
            return LinearMap.apply(table, self._select, self._collect)
        return self._select(table)

    def add_to_rows(self, items: Tensor) -> Tensor:
        """The transpose of `rows`."""
        return LinearMap.apply(items, self._collect, self._select)

    def _select(self, table: Tensor) -> Tensor:
        return table.index_select(0, self.indices)

    def _collect(self, items: Tensor) -> Tensor:
        order, by_row = self.transposed
        return Bags(order, by_row.segments, len(order)).raw_sum(items, None)

    def repeated(self, times: int) -> "Bags":
        """All the bags, `times` over."""
        old, length = self.segments, len(self.indices)
        turns = torch.arange(times, device=self.indices.device)[:, None]
        starts = (old.offsets[:-1] + length * turns).flatten()
        offsets = functional.pad(starts, (0, 1), value=times * length)
        segments = Segments((old.owners + old.count * turns).flatten(), offsets, old.backend)
        return Bags(self.indices.repeat(times), segments, self.table_rows)

    def spread(self, sums: Tensor, weights: Tensor | None, sparse: bool) -> Tensor:
        """The transpose of `sum`: each table row collects from the bags that hold it."""
        if not (self.identity or sparse):
            order, transposed = self.transposed
            return transposed.sum(sums, None if weights is None else weights.index_select(0, order))
        rows = self.segments.gather(sums)
        rows = rows if weights is None else rows * weights[:, None]
        if not sparse:
            return rows
        shape = self.table_rows, sums.shape[1]
        return torch.sparse_coo_tensor(self.indices[None], rows, shape, check_invariants=False)

    @cached_property
    def transposed(self) -> tuple[Tensor, "Bags"]:
        """The items in the order of their rows, and each row's bags."""
        rows, order = self.indices.sort(stable=True)
        by_row = Segments.from_owners(rows, self.table_rows, self.segments.backend)
        return order, Bags(self.segments.owners[order], by_row, self.segments.count)

    def raw_sum(self, table: Tensor, weights: Tensor | None) -> Tensor:
        bags = self.indices, table.detach().contiguous(), self.segments.offsets
        return functional.embedding_bag(
            *bags, mode="sum", per_sample_weights=weights, include_last_offset=True
        )


# torch's bags cannot be differentiated twice. But Σ_k weights[k] table[indices[k]]·sums[owners[k]]
# is linear in each of its three factors, so its three partial derivatives (`sum`, `spread` and
# `_BagDot`) are also each other's derivatives, to any order.


class _BagSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, table: Tensor, weights: Tensor | None, bags: Bags, sparse: bool
    ) -> Tensor:
        ctx.save_for_backward(table, weights)
        ctx.bags, ctx.sparse = bags, sparse
        return bags.raw_sum(table, None if weights is None else weights.detach().contiguous())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (table, weights), bags = ctx.saved_tensors, ctx.bags
        of_table = of_weights = None
        if ctx.needs_input_grad[0]:
            of_table = bags.spread(gradient, weights, ctx.sparse)
        if ctx.needs_input_grad[1]:
            of_weights = _BagDot.apply(table, gradient, bags, ctx.sparse)
        return of_table, of_weights, None, None


class _BagDot(torch.autograd.Function):
    """table[indices[k]]·sums[owners[k]], for each item k."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, sums: Tensor, bags: Bags, sparse: bool) -> Tensor:
        ctx.save_for_backward(table, sums)
        ctx.bags, ctx.sparse = bags, sparse
        with torch.enable_grad():  # torch has this kernel only as a backward pass
            weights = table.new_zeros(bags.indices.shape, requires_grad=True)
            return torch.autograd.grad(bags.raw_sum(table, weights), weights, sums.contiguous())[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (table, sums), bags = ctx.saved_tensors, ctx.bags
        of_table = bags.spread(sums, gradient, ctx.sparse)
        return of_table, bags.sum(table, gradient, ctx.sparse), None, None


def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    mode: str = "sum",
    *,
    weights: Tensor | None = None,
    sparse: bool = False,
) -> Tensor:
    """The sum, mean or max of `table[indices]` in each bag. An empty bag gets zero.

    Bag i starts at item `offsets[i]`, and the last runs to the end. `weights` scales each item of
    a sum. With `sparse`, the table's gradient holds only the rows that were read.
    """
    check_choice("mode", mode, ("sum", "mean", "max"))
    if table.dim() != 2 or not table.is_floating_point():
        raise InputError("table must be a two-dimensional floating-point tensor.")
    indices = checked_indices("indices", indices, len(table))
    offsets = checked_indices("offsets", offsets, len(indices) + 1, ordered=True)
    offsets = functional.pad(offsets, (0, 1), value=len(indices))
    if offsets[0] != 0:
        raise InputError("offsets must start at 0, so that every item is in a bag.")
    if weights is not None and (mode != "sum" or weights.shape != indices.shape):
        raise InputError("weights need mode='sum' and one number for each index.")

    sizes = offsets.diff()
    owners = owner_indices(sizes, len(indices))
    if mode == "max":
        rows = torch.embedding(table, indices, sparse=sparse)
        # Starting below every value keeps the start from sharing a tied maximum's gradient.
        start = rows.new_full((len(sizes), rows.shape[1]), -torch.inf)
        largest = start.scatter_reduce(0, owners[:, None].expand_as(rows), rows, "amax")
        return largest.masked_fill(sizes[:, None] == 0, 0)
    bags = Bags(indices, Segments(owners, offsets, "embedding_bag"), len(table))
    total = bags.sum(table, None if weights is None else weights.to(table.dtype), sparse)
    return total if mode == "sum" else total / sizes.clamp(min=1)[:, None]
