"""Runs in DeePMD-kit's own environment: a JSON request and a JSON answer a line."""

import json
import os
import sys
from unittest.mock import patch

import numpy as np

answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)


def dp(folder, arguments):
    from deepmd.main import main
    from deepmd.pt.utils import env

    os.chdir(folder)
    main(["--pt", *arguments.split()])
    env.CUSTOM_OP_USE_JIT = False  # training leaves this set, and then no model can be loaded


def predict(model, frames, head=None):
    from ase.io import read
    from deepmd.calculator import DP

    # Compiling a checkpoint takes most of the time. A frozen model is compiled already.
    with patch("torch.jit.script", lambda module: module):
        calculator, results = DP(model, head=head), []
    for atoms in read(frames, ":"):
        atoms.calc = calculator
        if "charge" in atoms.info:
            atoms.info["charge_spin"] = np.array([atoms.info["charge"], atoms.info["spin"]], float)
        stress = atoms.get_stress() if atoms.pbc.all() else []
        results += [atoms.get_potential_energy(), *atoms.get_forces().ravel(), *stress]
    return [float(number) for number in results]


for line in sys.stdin:
    name, *arguments = json.loads(line)
    print(json.dumps(globals()[name](*arguments)), file=answers, flush=True)
