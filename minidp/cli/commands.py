"""The subcommands. They import late, so that `--help` and config errors do not wait for torch."""

import json
import os
from argparse import Namespace

import minidp
from minidp.errors import InputError


def train(options: Namespace) -> None:
    """Train a potential."""
    from minidp.config import load_config

    load_config(options.config, options.overrides)
    minidp.train(
        options.config, options.overrides, resume=options.resume, overwrite=options.overwrite
    )


def test(options: Namespace) -> None:
    """Print a model's errors on labelled data."""
    from minidp.config.loading import apply_overrides
    from minidp.training.console import Console
    from minidp.training.metrics import UNITS

    ops = apply_overrides({}, options.ops)
    potential = minidp.load(options.model, dtype=options.dtype, ops=ops, device=options.device)
    keys = {f"{label}_key": getattr(options, f"{label}_key") for label in UNITS}
    with Console():
        metrics = minidp.test(potential, options.data, **keys)
    if options.json:
        print(json.dumps(metrics))
        return
    frames = f"{metrics['frames']} frames"
    print(f"{frames:<20}{'MAE':>10}{'RMSE':>10}")
    for label, (unit, size) in UNITS.items():
        values = (metrics[f"{label}_{kind}"] for kind in ("mae", "rmse"))
        cells = "".join(f"{'-' if v is None else format(v / size, '.4g'):>10}" for v in values)
        print(f"{f'{label} ({unit})':<20}{cells}")


def import_model(options: Namespace) -> None:
    """Convert a DeePMD-kit DPA3 checkpoint to a model file."""
    if os.path.exists(options.output) and not options.overwrite:
        raise InputError(f"{options.output} exists. Choose another name, or pass --overwrite.")
    from minidp.interfaces.deepmd import import_checkpoint

    potential = import_checkpoint(options.checkpoint)
    potential.save(options.output)
    print(f"Wrote {options.output}, a model of {' '.join(potential.elements)}")
