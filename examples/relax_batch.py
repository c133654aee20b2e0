"""Relax every frame of a file in one batch: python examples/relax_batch.py MODEL FRAMES OUTPUT

Cells stay fixed. It needs: pip install torch-sim-atomistic
"""

import argparse

from ase.calculators.singlepoint import SinglePointCalculator
from ase.io import read, write

from minidp import TorchSimModel  # first, or TorchSim 0.3 does not import

# isort: split
import torch_sim as ts

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("frames")
parser.add_argument("output")
parser.add_argument("--steps", type=int, default=500)
options = parser.parse_args()

converged = ts.generate_force_convergence_fn(0.02, include_cell_forces=False)
state = ts.optimize(
    read(options.frames, ":"),
    TorchSimModel(options.model),
    optimizer=getattr(ts, "Optimizer", ts.optimizers).fire,  # the second is TorchSim 0.3's
    convergence_fn=converged,
    max_steps=options.steps,
)

relaxed = state.to_atoms()
for atoms, energy in zip(relaxed, state.energy.tolist(), strict=True):
    atoms.calc = SinglePointCalculator(atoms, energy=energy)
write(options.output, relaxed)
print(f"{converged(state).sum()} of {len(relaxed)} converged")
