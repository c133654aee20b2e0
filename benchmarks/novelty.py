"""How well novelty ranks true force errors, beside a committee of four; and what it costs."""

import tempfile
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.io import read, write
from common import hardware, number, parser_for, print_table, seconds
from scipy.stats import spearmanr

import minidp


def tasks(data: Path, scratch: str) -> dict[str, tuple[Path, list[Atoms]]]:
    """Each one's training file, and its test frames."""
    hot = read(data / "acetylacetone/test_MD_600K.xyz", ":")
    train, test = (read(data / f"silicon/{name}.extxyz", ":") for name in ("train", "test"))

    def molten(atoms: Atoms) -> bool:
        return atoms.get_potential_energy() / len(atoms) > -4.95  # the crystal has −5.42 eV

    write(solid := Path(scratch, "solid.extxyz"), [a for a in train if not molten(a)])
    return {
        "Acetylacetone at 600 K": (data / "acetylacetone/train_300K.xyz", hot),
        "Silicon, with the melt held out": (solid, test + list(filter(molten, train))),
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("overrides", nargs="*", help="for minidp, such as model.family=dpa3")
    parser.add_argument("--steps", type=int, default=3000, help="of training, for each model")
    options, rows = parser.parse_args(), []
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        for name, (path, frames) in tasks(options.inputs / "data", scratch).items():
            config = {"data": {"train": path}, "output": f"{scratch}/run"}
            settings = [
                f"training.steps={options.steps}",
                "training.report=false",
                *options.overrides,
            ]
            models = [
                minidp.train(config, [*settings, f"training.seed={seed}"], overwrite=True)
                for seed in range(4)
            ]
            results = [model.predict(frames, novelty=True) for model in models]
            forces = np.array([np.concatenate([r.forces for r in each]) for each in results])
            truth = np.concatenate([atoms.get_forces() for atoms in frames])
            errors = np.linalg.norm(forces - truth, axis=2)
            starts = np.cumsum([0, *map(len, frames)])[:-1]
            scores = {
                "Novelty": [np.concatenate([r.novelties for r in each]) for each in results],
                "Committee of four": [np.sqrt(forces.var(0).sum(1))] * 4,
            }
            for kind, each in scores.items():
                by_frame = [
                    np.maximum.reduceat(x, starts, axis=1) for x in (np.array(each), errors)
                ]
                ranks = [
                    np.mean([spearmanr(*pair)[0] for pair in zip(*arrays, strict=True)])
                    for arrays in ((each, errors), by_frame)
                ]
                rows.append([name, kind, *(f"{rank:.2f}" for rank in ranks)])
            costs = [
                [
                    seconds(lambda m=models[0], a=frames[0], n=n: m.predict(a, novelty=n), 20)
                    for n in (0, 1)
                ]
                for _ in range(15)
            ]
            print(f"{name}: novelty adds {number(100 * np.median([b / a - 1 for a, b in costs]))}%")
    print_table(["", "", "Rank correlation: atoms", "Frames"], rows)


if __name__ == "__main__":
    main()
