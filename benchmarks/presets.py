"""Each preset's size, its cost on 192 atoms of water, and its errors on acetylacetone.

Shares accuracy.py's --runs, so a run that is there is not repeated.
"""

import tempfile
from argparse import Namespace
from pathlib import Path

from accuracy import result_of
from common import hardware, number, parser_for, print_table, seconds, spread, water

import minidp
from minidp.config.model import DEFAULT_FAMILY, FAMILIES

PRESETS = ["small", "medium", "large"]


def overrides_for(family: str, preset: str) -> list[str]:
    """The default preset is left out, so that a run's folder is the one that accuracy.py names."""
    overrides = [f"model.family={family}"]
    return overrides if preset == "medium" else [*overrides, f"model.preset={preset}"]


def force_call(overrides: list[str], inputs: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        config = {"data": {"train": inputs / "data/water/data_0"}, "output": folder}
        overrides = [*overrides, "training.steps=0", "training.report=false"]
        potential, atoms = minidp.train(config, overrides), water(inputs)
    return seconds(lambda: potential.predict(atoms), 50)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--family", choices=FAMILIES, default=DEFAULT_FAMILY)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--runs", type=lambda p: Path(p).absolute(), default="runs/accuracy")
    options, rows = parser.parse_args(), []
    print(hardware())
    for preset in options.presets:
        overrides = overrides_for(options.family, preset)
        settings, results = Namespace(**vars(options), overrides=overrides), []
        for seed in range(options.seeds):
            folder, result = result_of(settings, "acetylacetone", "minidp", seed)
            hot = minidp.test(folder, options.inputs / "data/acetylacetone/test_MD_600K.xyz")
            results.append((result["steps"], 1e3 * result["forces_rmse"], 1e3 * hot["forces_rmse"]))
        cost = minidp.inspect(folder)["weights"], 1000 * force_call(overrides, options.inputs)
        rows.append([f"`{preset}`", *map(number, cost), *map(spread, zip(*results, strict=True))])
    errors = [f"Force RMSE, {kelvin} K (meV/Å)" for kelvin in (300, 600)]
    print_table(["Preset", "Weights", "Force call (ms)", "Steps", *errors], rows)


if __name__ == "__main__":
    main()
