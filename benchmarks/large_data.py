"""Time and memory of training on 100,000 and on 1,000,000 small frames, from one extxyz file."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import hardware, number, print_table

HEADER = "3\nProperties=species:S:1:pos:R:3:forces:R:3 energy=%.6f\n"
FRAME = HEADER + "".join(symbol + " %.6f" * 6 + "\n" for symbol in "OHH")
WATER = np.array([[0, 0, 0], [0.76, 0.59, 0], [-0.76, 0.59, 0]])


def write_frames(path: Path, count: int) -> None:
    """Molecules whose atoms are tied to their places by springs."""
    rng = np.random.default_rng(0)
    with open(path, "w") as file:
        for _ in range(count // 1000):
            for shift in rng.normal(0, 0.05, (1000, 3, 3)):
                rows = np.hstack([WATER + shift, -2 * shift])
                file.write(FRAME % ((shift**2).sum(), *rows.flat))


def measure(folder: str) -> tuple[float, float]:
    """Seconds and peak resident MB of the whole command."""
    command = [sys.executable, "-m", "minidp", "train", "config.json", "--overwrite"]
    start = time.perf_counter()
    environment = os.environ | {"MINIDP_CACHE": folder}
    process = subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[100_000, 1_000_000])
    rows = []
    for count in parser.parse_args().frames:
        with tempfile.TemporaryDirectory() as folder:
            write_frames(Path(folder, "frames.extxyz"), count)
            training = {"steps": 200, "validations": 1, "report": False, "device": "cpu"}
            config = {"data": {"train": "frames.extxyz"}, "training": training}
            config |= {"model": {"family": "dpa3"}}
            Path(folder, "config.json").write_text(json.dumps(config))
            rows.append([f"{count:,}", *map(number, [*measure(folder), *measure(folder)])])
    print(hardware())  # last: it imports torch, which a child's peak would inherit
    print_table(["Frames", "First run (s)", "Peak (MB)", "From the cache (s)", "Peak (MB)"], rows)


if __name__ == "__main__":
    main()
