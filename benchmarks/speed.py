"""Speed and memory of DPA3-L6: native kernels, our PyTorch path and DeePMD-kit, taking turns."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from common import PEER_ENVIRONMENT, hardware, number, parser_for, print_table, spread, water

from minidp import import_deepmd
from minidp.core.structure import Structure
from minidp.models.dpa3.angles import close_counts
from minidp.potential import Potential

HERE = Path(__file__).resolve().parent
ONE = [1, 1, 1]
SUPERCELLS = [ONE, [2, 1, 1], [2, 2, 2], [3, 3, 3], [5, 5, 5]]
NAMES = {"native": "minidp", "torch": "minidp, PyTorch path", "deepmd": "DeePMD-kit"}
Pair = tuple[Any, Any]  # seconds in each round: of the native kernels, and of the other


class Contender:
    """A worker.py process. Only the peer gets a special environment."""

    def __init__(self, engine: str, options: Any, python: Any = sys.executable) -> None:
        peer = engine == "deepmd"
        python = options.peer / "bin/python" if peer else python
        model = options.inputs / "deepmd/water-L6.pt" if peer else options.model
        self.log = options.scratch / f"{engine}.log"
        with open(self.log, "w") as log:
            self.process = subprocess.Popen(
                [python, HERE / "worker.py", engine, model, options.inputs],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                cwd=tempfile.mkdtemp(dir=options.scratch),
                env=os.environ | (PEER_ENVIRONMENT if peer else {}),
            )

    def __call__(self, *request: Any) -> Any:
        time.sleep(0.05)  # until the previous contender's threads have stopped spinning
        print(json.dumps(request), file=self.process.stdin, flush=True)
        assert self.process.stdout
        if not (answer := self.process.stdout.readline()):
            raise RuntimeError(self.log.read_text())
        return json.loads(answer)

    def close(self) -> None:
        self.process.communicate()


def peak_gflops(scratch: Path) -> float:
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"]
    subprocess.run(["g++", *flags, HERE / "peak.cpp", "-o", scratch / "peak"], check=True)
    return max(float(subprocess.check_output([scratch / "peak"])) for _ in range(3))


def forward_gflop(potential: Potential, inputs: Path) -> float:
    """The matrix work of one forward sweep, with each input's share computed only once."""
    graph = potential.graph([Structure.from_atoms(water(inputs), "water")])
    counts = close_counts(graph, potential.architecture)
    atoms, edges, close, angles = graph.atom_count, graph.edge_count, counts.sum(), counts @ counts
    uses = {"node_message": [atoms, atoms, edges], "angle_message": [angles, atoms, close, close]}
    uses |= {"edge_self": uses["node_message"], "angle_self": uses["angle_message"]}
    uses |= {"edge_angle": [close], "edge_embedding": [edges]}
    total = 0
    for name, module in potential.network.named_modules():
        if hasattr(module, "inputs"):
            counts = uses.get(name.split(".")[-1], [atoms])
            total += 2 * module.weight.shape[1] * np.dot(module.inputs, counts)
    return total / 1e9


def report_threads(ask: Contender, rounds: int) -> None:
    """A virtual machine's two cores are at times one real core. Two separate calls show when."""
    one, two, separate = np.array([ask("thread_times") for _ in range(rounds)]).T
    print(f"Two threads against one: {spread(one / two)}")
    print(f"Two separate one-thread calls at once: {spread(2 * one / separate)}")
    if (real := separate < 1.1 * one).any():
        print(f"In the {real.sum()} rounds with two real cores: {spread((one / two)[real])}")


def compare(options: Any, engines: list[str]) -> dict[str, dict[str, list[float]]]:
    """Seconds by task and engine, one value for each round."""
    contenders = {engine: Contender(engine, options) for engine in engines}
    forces = {engine: np.array(ask("forces", ONE)) for engine, ask in contenders.items()}
    for engine in engines[1:]:
        difference = abs(forces[engine] - forces["native"]).max()
        print(f"Largest force difference from {NAMES[engine]}: {difference:.1e} eV/Å")
    times: dict[str, dict[str, list[float]]] = {}
    for task, repeat, calls in [
        ("Force call, 192 atoms", ONE, 1),
        ("Force call, 15 atoms", None, 10),
    ]:
        times[task] = {engine: [] for engine in engines}
        for ask in contenders.values():
            ask("force_call", repeat, 4)
        for _ in range(options.rounds):
            for engine, ask in contenders.items():
                times[task][engine].append(
                    ask("force_call", repeat, calls * (5 if engine == "native" else 1))
                )

    report_threads(contenders["native"], 6 * options.rounds)

    for ask in contenders.values():
        ask.close()
    return times


def compare_training(options: Any, engine: str, optimizer: str = "adamw") -> Pair:
    """Only two at a time, since the peer needs most of the memory."""
    pair = Contender("native", options), Contender(engine, options)
    for ask, own in zip(pair, ("adamw", optimizer), strict=True):
        ask("train", own, options.rounds + 3)
        ask("go on"), ask("go on")  # the first three steps warm up
    times = np.array([[ask("go on") for ask in pair] for _ in range(options.rounds)])
    for ask in pair:
        ask.process.kill()  # what follows the last step is not measured
        ask.close()
    return times[:, 0], times[:, 1]


def scaling(options: Any, engine: str, supercells: list[list[int]]) -> list[tuple[int, float, int]]:
    """(atoms, seconds, peak bytes of the whole process). Sizes grow, so each sets a new peak."""
    ask, rows = Contender(engine, options), []
    for repeat in supercells:
        atoms = 192 * int(np.prod(repeat))
        ask("force_call", repeat, 3 if engine == "deepmd" else 1)
        rows.append((atoms, ask("force_call", repeat, 3 if atoms < 2000 else 1), ask("peak_bytes")))
    ask.close()
    return rows


def plot(curves: dict[str, list[tuple[int, float, int]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    for engine, rows in curves.items():
        atoms, times, peaks = np.array(rows).T
        left.loglog(atoms, times, "o-", label=NAMES[engine])
        right.loglog(atoms, peaks / 1e9, "o-")
    left.set(xlabel="water atoms", ylabel="force call (s)")
    right.set(xlabel="water atoms", ylabel="peak memory of the process (GB)")
    left.legend(frameon=False)
    figure.savefig(path, dpi=110)


def report_sizes(options: Any) -> None:
    curves = {"native": scaling(options, "native", SUPERCELLS)}
    if options.peer:
        curves["deepmd"] = scaling(options, "deepmd", SUPERCELLS[:2])
    print_table(
        ["", "Atoms", "Force call (s)", "ms/atom", "Peak memory (GB)", "MB/atom"],
        [
            (NAMES[engine], f"{n:,}", *map(number, (t, 1e3 * t / n, peak / 1e9, peak / 1e6 / n)))
            for engine, rows in curves.items()
            for n, t, peak in rows
        ],
    )
    ask = Contender("native", options)
    ask("force_call", [5, 5, 5], 1)
    growth = [ask("force_call", [5] * 3, 1) / ask("force_call", [2] * 3, 5) for _ in range(3)]
    print(f"\nTime for each atom, at 24,000 atoms over that at 1,536: {spread(growth, 8 / 125)}")
    ask.close()
    ask = Contender("native", options)
    resident = ask("md_bytes", 10_000)
    ask.close()
    print(f"MB at MD step 1,000 and 10,000: {resident[0] / 1e6:.1f}, {resident[-1] / 1e6:.1f}")
    if options.plot:
        plot(curves, options.plot)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument(
        "--peer", type=lambda p: Path(p).absolute(), help="DeePMD-kit's virtual environment"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="leave out the large systems and MD")
    parser.add_argument("--plot", type=Path, help="where to draw time and memory against atoms")
    options = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        options.scratch, options.model = Path(scratch), Path(scratch, "L6.safetensors")
        potential = import_deepmd(options.inputs / "deepmd/water-L6.pt")
        potential.save(options.model)
        engines = ["native", "torch"] + ["deepmd"] * bool(options.peer)
        times = {
            task: {engine: (by["native"], by[engine]) for engine in engines[1:]}
            for task, by in compare(options, engines).items()
        }
        times["Training step, 192 atoms"] = {e: compare_training(options, e) for e in engines[1:]}
        adamw, muon = compare_training(options, "native", "muon")
        print(f"A training step with Muon, over one with AdamW: {spread(np.divide(muon, adamw))}")
        print_table(
            ["", "Against", "Its time (ms)", "minidp (ms)", "Speed-up"],
            [
                (
                    task,
                    NAMES[engine],
                    spread(other, 1e3),
                    spread(own, 1e3),
                    spread(np.divide(other, own)),
                )
                for task, pairs in times.items()
                for engine, (own, other) in pairs.items()
            ],
        )
        peak, work = peak_gflops(options.scratch), forward_gflop(potential, options.inputs)
        print(
            f"\nThe machine's peak is {peak:.0f} GFLOP/s, and a forward sweep is {work:.1f} GFLOP."
        )
        for task, sweeps in [("Force call, 192 atoms", 2), ("Training step, 192 atoms", 6)]:
            share = sweeps * work / peak / median(times[task][engines[-1]][0])
            print(f"{task}: {share:.0%} of the peak, counting the {sweeps} sweeps that it needs")
        if not options.quick:
            report_sizes(options)


if __name__ == "__main__":
    main()
