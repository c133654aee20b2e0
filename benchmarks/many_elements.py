"""Train on MPtrj's 85 elements, and compare the validation errors with predicting zero force."""

import tempfile
from pathlib import Path

import numpy as np
from ase import Atoms
from common import hardware, number, parser_for, print_table

import minidp
from minidp.data import read_data, split


def summary(errors: list[np.ndarray]) -> list[str]:
    each, everything = [np.sqrt(np.mean(e**2)) for e in errors], np.concatenate(errors)
    values = np.abs(everything).mean(), np.sqrt(np.mean(everything**2)), np.median(each)
    return [number(1000 * value) for value in values]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("overrides", nargs="*", help="for minidp, such as training.epochs=100")
    options = parser.parse_args()
    print(hardware())
    path: Path = options.inputs / "data/mptrj/mptrj-random-1k.xyz"
    with tempfile.TemporaryDirectory() as folder:
        config = {"data": {"train": path, "valid_fraction": 0.1}, "output": folder}
        config["training"] = {"epochs": 20}
        minidp.train(config, options.overrides)
        # The last model, not the best, which these very frames would have chosen.
        potential = minidp.load(f"{folder}/last.safetensors")

    valid = split(read_data(path), 0.1, seed=0)[1]
    structures = [frame.structure for frame in valid]
    results = potential.predict(
        Atoms(s.numbers, s.positions, cell=s.cell, pbc=s.pbc) for s in structures
    )
    errors = [result.forces - frame.forces for result, frame in zip(results, valid, strict=True)]
    rows = [
        ["Zero force", *summary([frame.forces for frame in valid])],
        ["minidp", *summary(errors)],
    ]
    print_table(["meV/Å", "MAE", "RMSE", "The median frame's RMSE"], rows)


if __name__ == "__main__":
    main()
