"""The core of the Muon optimiser: making each matrix of an update nearly orthogonal.

torch.optim.Muon iterates on each matrix in turn, in bfloat16, which takes longer on a CPU than the
rest of a small step. This one iterates on the small Gram matrices, all of one size at once.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

QUINTIC = (3.4445, -4.7750, 2.0315)  # Muon's Newton–Schulz polynomial (Jordan et al., 2024)
ITERATIONS = 5


def _inverse_roots(grams: Tensor) -> Tensor:
    """Roughly G^(−1/2), for a stack of Gram matrices."""
    a, b, c = QUINTIC
    trace = grams.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-24
    grams = grams / trace
    roots = None
    for left in reversed(range(ITERATIONS)):
        factor = torch.baddbmm(grams, grams, grams, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        roots = factor * trace.rsqrt() if roots is None else torch.bmm(roots, factor)
        if left:
            grams = torch.bmm(torch.bmm(factor, grams), factor)
    assert roots is not None
    return roots


def orthogonalize(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Each matrix, or stack of matrices, with its larger singular values moved to about 1."""
    by_size = defaultdict(list)
    for index, matrix in enumerate(matrices):
        by_size[min(matrix.shape[-2:])].append(index)
    results = list(matrices)
    for size, indices in by_size.items():
        tall = [m if m.shape[-1] == size else m.mT for m in (matrices[i] for i in indices)]
        grams = [(m.mT @ m).view(-1, size, size) for m in tall]
        roots = _inverse_roots(torch.cat(grams)).split([len(gram) for gram in grams])
        for index, matrix, stack in zip(indices, tall, roots, strict=True):
            root = stack if matrix.dim() == 3 else stack[0]
            results[index] = matrix @ root if matrix is matrices[index] else root @ matrix.mT
    return results
