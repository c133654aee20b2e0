"""Each optimised op against its naive form: alone, and in a whole training step."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import torch
from common import hardware, number, print_table, seconds
from torch import Tensor

from minidp import ops
from minidp.config import load_config
from minidp.data import read_frames
from minidp.data.dataset import label_rows
from minidp.evaluation.loss import batch_loss
from minidp.ops.dispatch import resolve_device
from minidp.ops.segments import BACKENDS, Segments, resolve_backend
from minidp.training.optimizer import Optimizer
from minidp.training.ranks import Ranks
from minidp.training.setup.initial_model import new_model

Work = Callable[[], object]
Case = tuple[str, Work, Work]  # a name, the naive form, the optimised one
PLAINEST = {
    "kernels": "torch",
    "embedding": "index",
    "aggregate": "index_add",
    "device_indices": False,
}


def compare(name: str, naive: Work, optimised: Work, device: torch.device) -> list[str]:
    """The two take turns, for at least about a second."""

    def timed(work: Work) -> float:
        return seconds(lambda: (work(), device.type == "cuda" and torch.cuda.synchronize()))

    timed(naive), timed(optimised)
    rounds = min(100, max(15, int(1 / (timed(naive) + timed(optimised)))))
    slow, fast = map(
        median, zip(*[(timed(naive), timed(optimised)) for _ in range(rounds)], strict=True)
    )
    return [name, number(1e3 * slow), number(1e3 * fast), f"{number(slow / fast)}×"]


def backward(output: Tensor, leaf: Tensor) -> Work:
    return partial(torch.autograd.grad, output, leaf, torch.ones_like(output), retain_graph=True)


def available_backends(device: torch.device) -> list[str]:
    return [name for name in BACKENDS if resolve_backend(name, device) == name]


def embedding_cases() -> Iterator[Case]:
    table, types = torch.randn(118, 128, requires_grad=True), torch.randint(118, (100_000,))
    pair = [backward(ops.embed(table, types, method=m), table) for m in ("index", "embedding")]
    yield "`torch.embedding` for indexing: backward, 100,000 × 128", *pair


def aggregation_cases(device: torch.device) -> Iterator[Case]:
    values, owners = torch.randn(137_000, 64), torch.randint(5000, (137_000,)).sort().values
    sums = {
        b: partial(Segments.from_owners(owners, 5000, b).sum, values)
        for b in available_backends(device)
    }
    for name in list(sums)[1:]:
        yield f"`{name}` for `index_add`: 137,000 × 64 into 5,000", sums["index_add"], sums[name]

    nodes, weights = torch.randn(192, 128), torch.randn(17_000)
    neighbors, owners = torch.randint(192, (17_000,)), torch.randint(192, (17_000,)).sort().values
    edges = Segments.from_owners(owners, 192, "index_add")
    yield (
        "Weighted bags for gather, multiply and sum: 17,000 × 128",
        lambda: edges.sum(nodes[neighbors] * weights[:, None]),
        lambda: ops.embedding_bag(nodes, neighbors, edges.offsets[:-1], weights=weights),
    )


def sparse_cases() -> Iterator[Case]:
    def both_passes(table: Tensor, indices: Tensor, sparse: bool) -> None:
        bags = ops.embedding_bag(table, indices, torch.arange(0, 2000, 10), sparse=sparse)
        torch.autograd.grad(bags.sum(), table)

    for rows, columns in [
        (118, 128),
        (10_000, 100),
        (10_000, 1000),
        (100_000, 100),
        (100_000, 1000),
    ]:
        table, indices = (
            torch.randn(rows, columns, requires_grad=True),
            torch.randint(rows, (2000,)),
        )
        pair = [partial(both_passes, table, indices, sparse) for sparse in (False, True)]
        yield f"Sparse for dense gradients: 200 bags of 10 from {rows:,} × {columns:,}", *pair


def mask_cases(device: torch.device) -> Iterator[Case]:
    counts = torch.randint(60, 400, (1000,))
    offsets = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    items, bounds = torch.randn(int(offsets[-1])), offsets.tolist()

    def padded_by_loop() -> None:
        rows, mask = torch.zeros(1000, 100), torch.ones(1000, 100, dtype=torch.bool)
        for i in range(1000):
            row = items[bounds[i] : bounds[i + 1]][:100]
            rows[i, : len(row)], mask[i, : len(row)] = row, False

    def triangle_by_loop() -> None:
        mask = torch.zeros(1000, 40, 40, dtype=torch.bool)
        for j in range(40):
            mask[:, j, j + 1 :] = True

    yield (
        "`padding_mask` for a loop: 1,000 rows cut to 100",
        padded_by_loop,
        partial(ops.padding_mask, items, offsets, 100),
    )
    yield (
        "`triangular_mask` for a loop: 1,000 × 40 × 40",
        triangle_by_loop,
        partial(ops.triangular_mask, 1000, 40, device),
    )


def index_cases(device: torch.device) -> Iterator[Case]:
    counts = torch.full((192,), 27, device="cpu")
    build = partial(ops.angle_indices, edges=192 * 27, angles=192 * 27**2)
    yield (
        "Indices built on the device, not copied: 140,000 angles",
        lambda: [indices.to(device) for indices in build(counts)],
        lambda: build(counts.to(device)),
    )


def aggregation_errors(device: torch.device) -> Iterator[list[str]]:
    values = torch.randn(137_000, 64, dtype=torch.float64, device="cpu")
    owners = torch.randint(5000, (137_000,), device="cpu").sort().values
    exact = torch.stack(
        [part.sum(0) for part in values.split(owners.bincount(minlength=5000).tolist())]
    )
    for backend in available_backends(device):
        single, double = (
            (
                ops.aggregate(
                    values.to(device, dtype), owners.to(device), 5000, backend=backend
                ).cpu()
                - exact
            ).abs()
            for dtype in (torch.float32, torch.float64)
        )
        yield [f"`{backend}`", *(f"{e:.1e}" for e in (single.mean(), single.max(), double.max()))]


def training_step(flags: dict[str, object], device: torch.device) -> Work:
    """The default DPA3 on 192 atoms of the example water."""
    data = {"train": Path(__file__).parent.parent / "data/water/test.extxyz"}
    config = load_config(
        {
            "data": data,
            "model": {"family": "dpa3"},
            "ops": PLAINEST | flags,
            "training": {"device": str(device)},
        }
    )
    potential, frames = new_model(config, read_frames(config.data.train, config.data), device)
    optimizer, weights = (
        Optimizer(potential.network, config.training),
        config.training.loss_weights(),
    )

    def step() -> None:
        batch = frames.batch(range(8), potential)
        output, rows = potential.evaluate(batch.graph, True), label_rows(batch.frames)
        optimizer.step(batch_loss(output, batch, "length", weights, rows), 1e-4, 0, Ranks(device))

    return step


def step_cases(device: torch.device) -> Iterator[Case]:
    variants: list[dict[str, object]] = [{"embedding": "embedding"}]
    variants += [{"embedding": "embedding", "sparse_gradients": True}]
    variants += [{"aggregate": name} for name in available_backends(device)[1:]]
    variants += [{"layout": "padded"}, {"device_indices": True}]
    variants += [{"kernels": "auto"} if device.type == "cpu" else {"kernels": "triton"}]
    plainest = training_step({}, device)
    seconds(plainest, 10)  # until the allocator has settled
    for flags in variants:
        name = ", ".join(f"`{key}: {str(value).lower()}`" for key, value in flags.items())
        yield name, plainest, training_step(flags, device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    device = resolve_device(parser.parse_args().device)
    print(hardware(), *[torch.cuda.get_device_name(device)] if device.type == "cuda" else [])
    torch.manual_seed(0)
    groups = [
        embedding_cases(),
        aggregation_cases(device),
        sparse_cases(),
        mask_cases(device),
        index_cases(device),
    ]
    torch.set_default_device(device if device.type != "cpu" else None)
    header = ["Naive (ms)", "Optimised (ms)", "Speed-up"]
    print_table(["Alone", *header], (compare(*case, device) for group in groups for case in group))
    torch.set_default_device(None)
    errors = ["float32, mean", "float32, largest", "float64, largest"]
    print_table(["Error against float64", *errors], aggregation_errors(device))
    print_table(
        ["In a training step", *header], (compare(*case, device) for case in step_cases(device))
    )


if __name__ == "__main__":
    main()
