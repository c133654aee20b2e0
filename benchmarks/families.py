"""Every preset of every family on water: a force call through ASE, and its memory."""

import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from common import hardware, number, parser_for, print_table, seconds, spread, water

import minidp
from minidp.config.model import FAMILIES, family_of

BASELINE = "dpa3", "medium"
DRIFT, JITTER = 0.02, 0.003  # Å in a call: as far as the fastest atom, and a usual one, go in MD


def moving(model: Path, inputs: Path, repeat: int) -> Callable[[], None]:
    """A force call on atoms that drift, and so use up the skin as in MD, but never collide."""
    atoms = water(inputs, [repeat] * 3)
    atoms.calc = minidp.Calculator(model, device="cpu")
    rng, start = np.random.default_rng(0), atoms.positions.copy()

    def call() -> None:
        start[:, 0] += DRIFT
        atoms.positions = start + rng.normal(0, JITTER, start.shape)
        atoms.get_forces()

    return call


def bytes_per_atom(model: Path, inputs: Path) -> float:
    moving(model, inputs, 1)()
    before, call = psutil.Process().memory_info().rss, moving(model, inputs, 8)
    seconds(call, 3)
    # Not getrusage's peak, which a new process inherits.
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return (1024 * int(peak) - before) / (192 * 8**3)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        names = [
            (family, preset) for family in FAMILIES for preset in family_of(family).config.presets
        ]
        models = {name: Path(scratch, "-".join(name)) for name in names}
        for (family, preset), folder in models.items():
            config = {"data": {"train": options.inputs / "data/water/data_0"}, "output": folder}
            config |= {"model": {"family": family, "preset": preset}}
            minidp.train(config, ["training.steps=0", "training.report=false"])

        calls = {name: moving(folder, options.inputs, 2) for name, folder in models.items()}
        repeats = {name: max(1, round(0.5 / seconds(call, 3))) for name, call in calls.items()}
        times: dict[tuple[str, str], list[float]] = {name: [] for name in names}
        for _ in range(options.rounds):
            for name, call in calls.items():
                start = time.perf_counter()  # the mean, so that the searches count
                seconds(call, repeats[name])
                times[name].append((time.perf_counter() - start) / repeats[name])

        rows = []
        for name, folder in models.items():
            memory = None
            if name[0] != "dpa3":  # speed.py has DPA3's
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                    memory = fresh.submit(bytes_per_atom, folder, options.inputs).result()
            rows.append(
                [
                    f"{name[0]} `{name[1]}`",
                    number(minidp.inspect(folder)["weights"]),
                    spread(times[name], 1e3),
                    spread(np.divide(times[BASELINE], times[name])),
                    number(memory / 1e3) if memory else "",
                ]
            )
    speed = "Speed over {} `{}`".format(*BASELINE)
    print_table(["", "Weights", "1,536 atoms (ms)", speed, "kB an atom, at 98,304"], rows)


if __name__ == "__main__":
    main()
