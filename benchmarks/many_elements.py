"""Train on MPtrj's 85 elements, and compare the validation errors with predicting zero force."""

import tempfile
from pathlib import Path

import numpy as np
import torch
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
    parser.add_argument("overrides", nargs="*", help="for minidp, such as training.minutes=30")
    options = parser.parse_args()
    print(hardware())
    path: Path = options.inputs / "data/mptrj/mptrj-random-1k.xyz"
    with tempfile.TemporaryDirectory() as folder:
        config = {"data": {"train": path, "valid_fraction": 0.1}, "output": folder}
        minidp.train(config, options.overrides)
        # The last model, not the best, which these very frames would have chosen.
        models = {"minidp": minidp.load(f"{folder}/last.safetensors")}
        same = [each for each in options.overrides if each.startswith(("training.seed=", "model."))]
        models["Element energies and repulsion alone"] = bare = minidp.train(
            config, [*same, "training.steps=0", "training.report=false"], overwrite=True
        )
        torch.nn.init.zeros_(bare.network.fitting.output.weight)

    valid = split(read_data(path), 0.1, models["minidp"].origin["training"]["seed"])[1]
    structures = [frame.structure for frame in valid]
    atoms = [Atoms(s.numbers, s.positions, cell=s.cell, pbc=s.pbc) for s in structures]
    rows = [["Zero force", *summary([frame.forces for frame in valid]), ""]]
    for name, model in reversed(models.items()):
        pairs = list(zip(model.predict(atoms), valid, strict=True))
        energy = np.mean(
            [abs(result.energy - frame.energy) / len(frame) for result, frame in pairs]
        )
        forces = summary([result.forces - frame.forces for result, frame in pairs])
        rows.append([name, *forces, number(1000 * energy)])
    forces = ["Force MAE (meV/Å)", "Force RMSE", "The median frame's force RMSE"]
    print_table(["", *forces, "Energy MAE (meV/atom)"], rows)


if __name__ == "__main__":
    main()
