"""One contender of speed.py, in a process of its own: a JSON request and a JSON answer a line."""

import json
import resource
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase import units
from ase.md.verlet import VelocityVerlet
from common import molecule, seconds, water


class Worker:
    def __init__(self, engine: str, model: str, inputs: str) -> None:
        self.engine, self.model, self.inputs = engine, model, Path(inputs)
        self.rng = np.random.default_rng(0)
        if engine == "deepmd":
            from deepmd.calculator import DP

            self.calculator = DP(model)
        else:
            import minidp

            self.calculator = minidp.Calculator(model, ops={"kernels": engine}, device="cpu")

    def structure(self, repeat: list[int] | None) -> Any:
        atoms = water(self.inputs, repeat) if repeat else molecule(self.inputs)
        atoms.calc = self.calculator
        return atoms

    def forces(self, repeat: list[int] | None) -> list[list[float]]:
        return self.structure(repeat).get_forces().tolist()

    def force_call(self, repeat: list[int] | None, calls: int) -> float:
        atoms = self.structure(repeat)

        def call() -> None:
            atoms.positions += self.rng.normal(0, 1e-3, (len(atoms), 3))  # so nothing is cached
            atoms.get_forces()

        return seconds(call, calls)

    def thread_times(self) -> list[float]:
        """A force call on one thread, on two, and as two separate calls at once."""
        import minidp

        def call(calculator: Any, threads: int) -> float:
            torch.set_num_threads(threads)
            return seconds(lambda: calculator.calculate(atoms), 3)

        atoms, before = water(self.inputs), torch.get_num_threads()
        both = [self.calculator, minidp.Calculator(self.model, device="cpu")]
        times = [call(self.calculator, threads) for threads in (1, 2)]
        with ThreadPoolExecutor(2) as pool:
            times.append(max(pool.map(call, both, (1, 1))))
        torch.set_num_threads(before)
        return times

    def peak_bytes(self) -> int:
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    def training_steps(self, optimizer: str, steps: int) -> list[float]:
        """Each step of a real run: finding the batch, the passes, clipping and the optimiser."""
        from unittest.mock import patch

        import minidp
        from minidp.training.loop import Trainer

        times, step = [], Trainer.step

        def timed(trainer: Trainer) -> float:
            losses = []
            times.append(seconds(lambda: losses.append(step(trainer))))
            return losses[0]

        # The neighbour search counts too, as it does for the peer.
        uncached = patch("minidp.data.dataset.CACHE_BYTES", 0)
        with (
            tempfile.TemporaryDirectory() as out,
            patch.object(Trainer, "step", timed),
            uncached,
        ):
            settings = {"init_from": self.model, "optimizer": optimizer, "learning_rate": 1e-3}
            settings |= {"steps": steps, "batch_size": 1, "validations": 1, "device": "cpu"}
            settings |= {"refit": False, "report": False}
            data = {"train": self.inputs / "data/water/data_0", "valid_fraction": 0.01}
            ops = {"kernels": self.engine}
            minidp.train({"data": data, "training": settings, "ops": ops, "output": out})
        return times

    def md_bytes(self, steps: int) -> list[int]:
        """Resident memory after each tenth of a run."""
        import psutil

        atoms = self.structure(None)
        # Heavy atoms keep this barely trained model's molecule together.
        atoms.set_masses(np.full(len(atoms), 1e6))
        run, resident = VelocityVerlet(atoms, 0.5 * units.fs), []
        for _ in range(10):
            run.run(steps // 10)
            resident.append(psutil.Process().memory_info().rss)
        return resident


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    worker = Worker(*sys.argv[1:])
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, name)(*arguments)), file=answers, flush=True)
