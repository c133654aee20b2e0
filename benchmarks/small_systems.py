"""How much of a force call and of a training step on acetylacetone's 15 atoms is in C++."""

import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
from ase.io import read
from common import hardware, parser_for, print_table, spread

import minidp
from minidp.native.library import call
from minidp.training.loop import Trainer


def shares(work: Callable[[], object]) -> list[str]:
    """Milliseconds for each call, and the percentage in the kernels and the optimiser."""
    inside, rounds = [], []

    def timed(*arguments: Any, **named: Any) -> int:
        start, status = time.perf_counter(), call(*arguments, **named)
        inside.append(time.perf_counter() - start)
        return status

    with patch("minidp.native.kernels.call", timed), patch("minidp.training.optimizer.call", timed):
        for _ in range(22):
            inside.clear()
            start = time.perf_counter()
            for _ in range(100):
                work()
            rounds.append((total := time.perf_counter() - start, sum(inside) / total))
    seconds, parts = zip(*rounds[1:], strict=True)  # the first warms up
    return [spread(seconds, 10), spread(parts, 100)]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("overrides", nargs="*", help="for minidp, such as training.batch_size=4")
    options = parser.parse_args()
    path = options.inputs / "data/acetylacetone/train_300K.xyz"
    print(hardware())
    rows, step = [], Trainer.step

    def measure(trainer: Trainer) -> None:
        atoms = read(path)
        atoms.calc = minidp.Calculator(trainer.potential)
        for threads in (1, 2):
            torch.set_num_threads(threads)
            rows.append(["Training step", threads, *shares(lambda: step(trainer))])
            moved = shares(lambda: (atoms.translate(1e-4), atoms.get_forces()))
            rows.append(["Force call", threads, *moved])
        trainer.position.step = trainer.settings.steps

    with tempfile.TemporaryDirectory() as folder, patch.object(Trainer, "step", measure):
        training = {"steps": 10_000, "report": False}
        config = {"data": {"train": path}, "training": training, "output": folder}
        minidp.train(config, options.overrides)
    print_table(["Equivariant `medium`", "Threads", "ms", "In C++ (%)"], rows)


if __name__ == "__main__":
    main()
