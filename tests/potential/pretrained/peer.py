"""Run SevenNet's own program: peer.py STRUCTURES OUT CHECKPOINT...

It also saves the first model as its trainer does after fine-tuning, as OUT.pth, and runs that.
"""

import json
import sys
from unittest.mock import Mock

import torch
from ase.io import read

sys.modules["sklearn.linear_model"] = Mock()  # imported, but only for training
from sevenn import __version__  # noqa: E402
from sevenn.calculator import SevenNetCalculator  # noqa: E402

structures, out, *checkpoints = sys.argv[1:]
found = {}


def run(path, calculator):
    found[path] = []
    for atoms in read(structures, ":"):
        atoms.calc = calculator
        stress = atoms.get_stress().tolist() if atoms.pbc.all() else None
        found[path].append([atoms.get_potential_energy(), atoms.get_forces().tolist(), stress])


for path in reversed(checkpoints):
    run(path, calculator := SevenNetCalculator(path, device="cpu"))
torch.manual_seed(0)
for weight in calculator.model.parameters():  # its scales, denominators and frequencies too
    weight.data *= 1 + 0.05 * torch.randn_like(weight)
config = calculator.sevennet_config | {"version": __version__}
torch.save({"model_state_dict": calculator.model.state_dict(), "config": config}, f"{out}.pth")
run(f"{out}.pth", calculator)
with open(out, "w") as file:
    json.dump(found, file)
