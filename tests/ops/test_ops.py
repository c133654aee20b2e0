"""The public ops, alone."""

import sys
import warnings
from itertools import pairwise, product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from minidp import InputError, ops
from minidp.nn.activation import Activation
from minidp.ops import segments
from tests.helpers import BACKENDS, crystal, loss_gradients, needs_scatter, random_potential

COUNTS = st.lists(st.integers(0, 4), max_size=6)
OWNERS = torch.tensor([1, 1, 1, 3, 4, 4])
INDICES, OFFSETS = torch.tensor([4, 0, 4, 2, 1, 0]), torch.tensor([0, 0, 3, 5, 6])


def random(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.float64, requires_grad=True)


def check_three_orders(function, *inputs):
    def gradient(*xs):
        return torch.autograd.grad(function(*xs).sin().sum(), xs, create_graph=True)

    assert gradcheck(function, inputs) and gradgradcheck(function, inputs)
    assert gradgradcheck(gradient, inputs)


@pytest.mark.parametrize("backend", [*BACKENDS, "auto"])
@pytest.mark.parametrize("reduce", ["sum", "mean"])
class TestAggregate:
    @given(counts=COUNTS, shape=st.sampled_from([(), (3,), (2, 3)]))
    def test_against_a_loop(self, backend, reduce, counts, shape):
        owners = torch.tensor(
            [i for i, n in enumerate(counts) for _ in range(n)], dtype=torch.int32
        )
        values = random(len(owners), *shape, 2)[..., 0]  # not contiguous
        result = ops.aggregate(values, owners, len(counts), reduce, backend=backend)
        assert result.shape == (len(counts), *shape)
        for owner, count in enumerate(counts):
            divisor = max(count, 1) if reduce == "mean" else 1
            assert_close(result[owner], values[owners == owner].sum(0) / divisor)

    def test_gradients(self, backend, reduce):
        check_three_orders(
            lambda x: ops.aggregate(x, OWNERS, 6, reduce, backend=backend), random(6, 2)
        )


@needs_scatter
def test_segment_coo_is_really_called(monkeypatch):
    calls, real = [], segments._segment_coo()
    monkeypatch.setattr(
        segments, "_segment_coo", lambda: lambda *a, **k: calls.append(1) or real(*a, **k)
    )
    ops.aggregate(random(6, 2), OWNERS, 5, backend="segment_coo")
    assert len(calls) == 1
    loss_gradients(random_potential({"kernels": "torch", "aggregate": "segment_coo"}), [crystal()])
    assert len(calls) > 30


def test_absent_torch_scatter_falls_back_with_one_warning(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_scatter", None)
    segments._segment_coo.cache_clear()
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = ops.aggregate(torch.ones(6), OWNERS, 5, backend="segment_coo")
            used = random_potential({"aggregate": "segment_coo"}).ops.describe()
    finally:
        segments._segment_coo.cache_clear()
    assert result.tolist() == [0, 3, 0, 1, 2] and "aggregate=index_add" in used
    assert sum("torch-scatter" in str(w.message) for w in caught) == 1


@pytest.mark.parametrize(
    ("mode", "weighted"), [("sum", True), ("sum", False), ("mean", False), ("max", False)]
)
class TestBags:
    def bag(self, mode, sparse=False):
        def function(table, weights=None):
            return ops.embedding_bag(table, INDICES, OFFSETS, mode, weights=weights, sparse=sparse)

        return function

    def inputs(self, weighted):
        return (random(6, 2), random(6, seed=1))[: 1 + weighted]

    def test_against_a_loop(self, mode, weighted):
        table, *weights = self.inputs(weighted)
        rows = table[INDICES] * (weights[0][:, None] if weighted else 1)
        reduce = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[mode]
        bounds = pairwise([*OFFSETS, len(INDICES)])
        expected = [reduce(rows[a:b], 0) if b > a else rows.new_zeros(2) for a, b in bounds]
        assert_close(self.bag(mode)(table, *weights), torch.stack(expected))

    def test_gradients(self, mode, weighted):
        check_three_orders(self.bag(mode), *self.inputs(weighted))

    def test_sparse_gradients_of_a_force_like_loss(self, mode, weighted):
        def gradient(sparse):
            (table, *weights), x = self.inputs(weighted), random(6, seed=2)
            energy = (self.bag(mode, sparse)(table, *(w * x for w in weights)) * x[:2]).sin().sum()
            (force,) = torch.autograd.grad(energy, x, create_graph=True)
            return torch.autograd.grad(force.square().sum(), table)[0]

        sparse = gradient(True).coalesce()
        assert set(sparse.indices()[0].tolist()) == {0, 1, 2, 4}
        assert_close(sparse.to_dense(), gradient(False))

    def test_no_items(self, mode, weighted):
        table, nothing = random(3, 2), INDICES[:0]
        result = ops.embedding_bag(
            table, nothing, OFFSETS[:2], mode, weights=random(0) if weighted else None
        )
        assert result.shape == (2, 2) and not result.any()
        assert not torch.autograd.grad(result.sum(), table)[0].any()


@pytest.mark.parametrize("method", ["embedding", "index"])
def test_embed(method):
    table = random(6, 2)
    assert_close(ops.embed(table, INDICES, method=method), torch.stack([table[i] for i in INDICES]))
    check_three_orders(lambda t: ops.embed(t, INDICES, method=method), table)
    assert torch.autograd.grad(ops.embed(table, INDICES, sparse=True).sum(), table)[0].is_sparse


@given(COUNTS, st.none() | st.integers(0, 5))
def test_padding_mask(counts, max_size):
    offsets = torch.tensor([0, *counts]).cumsum(0)
    items = torch.arange(sum(counts))
    rows, mask = ops.padding_mask(items, offsets, max_size, fill=-1)
    width = max(counts, default=0) if max_size is None else max_size
    assert rows.tolist() == [([*range(a, b)] + [-1] * width)[:width] for a, b in pairwise(offsets)]
    assert torch.equal(mask, rows == -1)


def test_padding_mask_reads_only_the_first_items():
    endless = torch.ones(1, 2).expand(10**12, 2)
    rows, mask = ops.padding_mask(endless, torch.tensor([0, 2, 10**12]), 3)
    assert rows.sum() == 10 and mask.tolist() == [[False, False, True], [False] * 3]
    check_three_orders(lambda x: ops.padding_mask(x, OFFSETS, 2)[0], random(6, 2))


def test_triangular_mask_is_one_triangle():
    mask = ops.triangular_mask(10**9, 3)
    assert mask.shape == (10**9, 3, 3) and mask.untyped_storage().nbytes() == 9
    assert mask[-1].tolist() == [[k > j for k in range(3)] for j in range(3)]


@given(COUNTS)
def test_indices(counts):
    owners = ops.owner_indices(torch.tensor(counts, dtype=torch.int64)).tolist()
    assert owners == [i for i, n in enumerate(counts) for _ in range(n)]
    first, second = ops.angle_indices(torch.tensor(counts, dtype=torch.int64))
    expected = [(j, k) for j, k in product(range(len(owners)), repeat=2) if owners[j] == owners[k]]
    assert list(zip(first.tolist(), second.tolist(), strict=True)) == expected


@pytest.mark.parametrize("name", ["silu", "tanh", "silut:0.5"])
def test_activations(name):
    x, phi = random(12), Activation.named(name)
    check_three_orders(phi, x)
    below, above = phi(torch.tensor([0.5 - 1e-9, 0.5 + 1e-9], dtype=torch.float64))
    assert abs(above - below) < 1e-8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.aggregate(random(6), OWNERS.flip(0), 5), "not sorted: item 2"),
        (lambda: ops.aggregate(random(6), OWNERS, 4), "out of range"),
        (lambda: ops.aggregate(random(6), OWNERS - 2, 5), "out of range"),
        (lambda: ops.aggregate(random(5), OWNERS, 5), "one floating-point row for each"),
        (lambda: ops.aggregate(random(6), OWNERS.float(), 5), "int32 or int64"),
        (lambda: ops.aggregate(random(6), OWNERS, 5, "max"), "sum, mean"),
        (lambda: ops.aggregate(random(6), OWNERS, 5, backend="coo"), "segment_coo"),
        (lambda: ops.embedding_bag(random(4, 2), INDICES, OFFSETS), "out of range"),
        (lambda: ops.embedding_bag(random(6, 2), INDICES, OFFSETS[2:]), "start at 0"),
        (lambda: ops.embedding_bag(random(6, 2), INDICES, OFFSETS.flip(0)), "not sorted"),
        (
            lambda: ops.embedding_bag(random(6, 2), INDICES, OFFSETS, "max", weights=random(6)),
            "sum",
        ),
        (lambda: ops.embed(random(6, 2), -INDICES, method="index"), "out of range"),
        (lambda: ops.embed(random(6, 2), INDICES, method="index", sparse=True), "sparse"),
        (lambda: ops.padding_mask(INDICES, OFFSETS + 1), "out of range"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call()
