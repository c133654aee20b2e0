"""Timing, tables and the standard workload. The peer's Python imports this too, so no minidp."""

import argparse
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.io import read

# The fastest settings found for the peers: glibc keeps freed memory instead of unmapping it.
PEER_ENVIRONMENT = {
    "OMP_NUM_THREADS": str(os.cpu_count()),
    "DP_INTRA_OP_PARALLELISM_THREADS": str(os.cpu_count()),
    "DP_INTER_OP_PARALLELISM_THREADS": "1",
    "NUM_WORKERS": "0",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_MMAP_THRESHOLD_": str(4 * 10**9),
    "MALLOC_TRIM_THRESHOLD_": str(16 * 10**9),
}


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--inputs",
        type=lambda path: Path(path).resolve(),
        default="../shared",
        help="the folder of data sets and checkpoints; see benchmarks/README.md",
    )
    return parser


def hardware() -> str:
    import torch

    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    fields = [
        re.search(rf"^{key}\s*: (.*)", text, re.M) for key in ("model name", "cpu family", "model")
    ]
    name = (
        "{} (family {}, model {})".format(*(f[1] for f in fields if f))
        if all(fields)
        else platform.machine()
    )
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{name}, {os.cpu_count()} cores, {capability}, torch {torch.__version__}"


def water(inputs: Path, repeat: Sequence[int] = (1, 1, 1)) -> Atoms:
    """The standard workload: 64 molecules of liquid water, or a supercell of them."""
    folder = inputs / "data/water/data_0"
    names = (folder / "type_map.raw").read_text().split()
    symbols = [names[index] for index in np.loadtxt(folder / "type.raw", dtype=int)]
    positions, cell = (
        np.load(folder / f"set.000/{n}.npy")[0].reshape(-1, 3) for n in ("coord", "box")
    )
    return Atoms(symbols, positions, cell=cell, pbc=True) * repeat


def molecule(inputs: Path) -> Atoms:
    """Acetylacetone's 15 atoms, with O for C because the standard weights know only O and H."""
    atoms = read(inputs / "data/acetylacetone/train_300K.xyz", 0)
    return Atoms(np.where(atoms.numbers == 1, 1, 8), atoms.positions)


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median time of a call."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:#.3g}".rstrip(".")


def spread(values: Iterable[float], scale: float = 1.0) -> str:
    """The median, and the range."""
    ordered = sorted(scale * value for value in values)
    low, middle, high = map(number, (ordered[0], statistics.median(ordered), ordered[-1]))
    return f"{middle} ({low}–{high})" if len(ordered) > 1 else middle


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
