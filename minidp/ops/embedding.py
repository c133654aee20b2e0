"""Looking rows up in a table."""

import torch
from torch import Tensor

from minidp.core.errors import InputError
from minidp.ops.checks import check_choice, checked_indices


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
