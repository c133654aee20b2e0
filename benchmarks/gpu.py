"""On a GPU: the Triton kernels against the PyTorch path with its plainest flags, and large MD."""

import argparse
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase.io import read
from common import hardware, number, print_table
from ops import PLAINEST, Work, compare

import minidp
from minidp.config import load_config
from minidp.data import read_frames
from minidp.data.dataset import label_rows
from minidp.evaluation.loss import batch_loss
from minidp.ops.dispatch import resolve_device
from minidp.training.optimizer import Optimizer
from minidp.training.ranks import Ranks
from minidp.training.setup.initial_model import new_model

ROOT = Path(__file__).parent.parent
WATER = ROOT / "data/water/test.extxyz"  # periodic frames of 24 atoms
TRITON = {"kernels": "triton"}
MODELS: dict[str, dict[str, Any]] = {
    "DPA3-L6": load_config(ROOT / "configs/dpa3.yaml").model.given(),
    "Equivariant `medium`": {"family": "equivariant"},
}


class Workload:
    """An untrained model, and a batch of so many atoms of the example water."""

    def __init__(self, model: dict, flags: dict, device: torch.device, atoms: int) -> None:
        config = load_config({"data": {"train": WATER}, "model": model, "ops": flags})
        frames = read_frames(config.data.train, config.data)
        self.potential, data = new_model(config, frames, device)
        self.batch = data.batch([i % len(data) for i in range(atoms // 24)], self.potential)
        self.optimizer, self.ranks = (
            Optimizer(self.potential.network, config.training),
            Ranks(device),
        )
        self.weights = config.training.loss_weights()

    def force_call(self) -> None:
        self.potential.evaluate(self.batch.graph)

    def training_step(self) -> None:
        output, rows = (
            self.potential.evaluate(self.batch.graph, True),
            label_rows(self.batch.frames),
        )
        loss = batch_loss(output, self.batch, "length", self.weights, rows)
        self.optimizer.step(loss, 1e-4, 0, self.ranks)


def md_call(potential: minidp.Potential, repeat: int) -> tuple[Work, int]:
    """Through ASE. The atoms drift as fast as MD's fastest, so they use up the skin as often."""
    atoms = read(WATER) * repeat
    atoms.calc = minidp.Calculator(potential)

    def call() -> np.ndarray:
        atoms.positions[:, 0] += 0.02
        return atoms.get_forces()

    return call, len(atoms)


def comparisons(sizes: list[int], device: torch.device) -> Iterator[list[str]]:
    """One at a time, so that a run that is cut short has printed what it measured."""
    for atoms, (name, model) in product(sizes, MODELS.items()):
        pair = [Workload(model, flags, device, atoms) for flags in (PLAINEST, TRITON)]
        plain, fused = (each.potential.evaluate(each.batch.graph).forces for each in pair)
        gap = f"{(plain - fused).abs().max() / plain.abs().max():.0e}"
        for work in ("force_call", "training_step"):
            title = f"{name}, {atoms} atoms: {work.replace('_', ' ')}"
            yield [*compare(title, getattr(pair[0], work), getattr(pair[1], work), device), gap]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--atoms", nargs="+", type=int, default=[192, 768], help="in a batch")
    parser.add_argument("--repeat", type=int, default=16, help="of 24 atoms, each way, for MD")
    parser.add_argument("--steps", type=int, default=50, help="of MD")
    options = parser.parse_args()
    device = resolve_device(options.device)
    print(hardware(), *[torch.cuda.get_device_name(device)] if device.type == "cuda" else [])
    header = ["", "PyTorch (ms)", "Triton (ms)", "Speed-up", "Forces differ by"]
    print_table(header, comparisons(options.atoms, device))

    name = "Equivariant `medium`"
    call, atoms = md_call(Workload(MODELS[name], TRITON, device, 24).potential, options.repeat)
    call(), call()
    start = time.perf_counter()
    for _ in range(options.steps):
        call()
    each = 1e6 * (time.perf_counter() - start) / (options.steps * atoms)
    print(f"\n{name} with Triton, {atoms:,} atoms through ASE: {number(each)} µs an atom-step")


if __name__ == "__main__":
    main()
