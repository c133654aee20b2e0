"""One contender of speed.py, in a process of its own: a JSON request and a JSON answer a line."""

import json
import logging
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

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

    def train(self, optimizer: str, steps: int) -> None:
        """A real run. Each step is answered with its time, and waits for another request."""
        (self._train_deepmd if self.engine == "deepmd" else self._train)(optimizer, steps)

    def _train(self, optimizer: str, steps: int) -> None:
        import minidp
        from minidp.training.loop import Trainer

        step = Trainer.step

        def timed(trainer: Trainer) -> None:
            start = time.perf_counter()
            step(trainer)
            answer_and_wait(time.perf_counter() - start)

        settings = {"init_from": self.model, "optimizer": optimizer, "learning_rate": 1e-3}
        settings |= {"steps": steps, "batch_size": 1, "validations": 1, "device": "cpu"}
        settings |= {"refit": False, "replay": 0, "report": False, "loss": "squared"}
        data = {"train": self.inputs / "data/water/data_0", "valid_fraction": 0.01}
        # The neighbour search counts too, as it does for the peer.
        with (
            patch.object(Trainer, "step", timed),
            patch("minidp.data.dataset.CACHE_BYTES", 0),
            patch("minidp.training.loader.ATOMS_AHEAD", 0),
        ):
            minidp.train({"data": data, "training": settings, "ops": {"kernels": self.engine}})

    def _train_deepmd(self, optimizer: str, steps: int) -> None:
        from deepmd.main import main

        settings = json.loads((self.inputs / "peers/dpa3-water.json").read_text())
        settings["training"] |= {"numb_steps": steps, "disp_freq": 1}
        settings["training"]["training_data"]["systems"] = [str(self.inputs / "data/water/data_0")]
        Path("input.json").write_text(json.dumps(settings))
        start = time.perf_counter()

        def after_each_step(record: logging.LogRecord) -> bool:
            nonlocal start
            if "wall time" in record.getMessage():
                answer_and_wait(time.perf_counter() - start)
                start = time.perf_counter()
            return True

        logging.getLogger("deepmd.pt.train.training").addFilter(after_each_step)
        main(["--pt", "train", "input.json", "--skip-neighbor-stat"])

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


def answer_and_wait(answer: Any) -> str:
    print(json.dumps(answer), file=sys.__stdout__, flush=True)
    return sys.stdin.readline()


if __name__ == "__main__":
    sys.stdout = sys.stderr
    worker = Worker(*sys.argv[1:])
    line = sys.stdin.readline()
    while line:
        name, *arguments = json.loads(line)
        line = answer_and_wait(getattr(worker, name)(*arguments))
