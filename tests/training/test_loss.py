"""The loss and its written-out derivative, against autograd on the plain formulas."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from ase.io import read, write
from torch.testing import assert_close

from minidp.core.targets import TARGETS
from minidp.data import Dataset, read_data
from minidp.data.dataset import label_rows
from minidp.evaluation.loss import batch_loss, summed_loss
from tests.helpers import crystal, labelled, methanol, random_potential

WEIGHTS = {"energy": 0.7, "forces": 1.3, "stress": 2.1}


def plain_loss(frames, output, kind):
    terms = {name: [] for name in WEIGHTS}
    forces = output.forces.split([len(atoms) for atoms in frames])
    for k, atoms in enumerate(frames):
        count, rows = len(atoms), []  # of the label's name, the error, and its factor when squared
        if "energy" in atoms.calc.results:
            rows += [("energy", (output.energy[k] - atoms.get_potential_energy()) / count, count)]
        if "forces" in atoms.calc.results:
            rows += [("forces", error, 1) for error in forces[k] - torch.tensor(atoms.get_forces())]
        if "stress" in atoms.calc.results:
            stress, volume = torch.tensor(atoms.get_stress(voigt=False)), atoms.get_volume()
            rows += [("stress", output.strain_gradient[k] / volume - stress, volume**2 / count)]
        for name, error, factor in rows:
            corner = TARGETS[name].rounding
            length = (error.square().sum() + corner**2).sqrt() - corner
            row = length if kind == "length" else factor * error.square().mean()
            terms[name].append(row * atoms.info.get("config_weight", 1))
    return sum(WEIGHTS[name] * sum(rows) / len(rows) for name, rows in terms.items())


@pytest.mark.parametrize("kind", ["length", "squared"])
@pytest.mark.parametrize("mixed", [False, True])
def test_loss_and_derivative(tmp_path, kind, mixed):
    frames = [labelled(crystal(0)), labelled(crystal(1) * (1, 1, 2))]
    if mixed:
        frames += [labelled(methanol(), ["forces"]), labelled(crystal(2), ["energy", "stress"])]
        frames[1].info["config_weight"] = 2.5
    write(tmp_path / "a.xyz", frames)
    frames, potential = read(tmp_path / "a.xyz", ":"), random_potential()
    batch = Dataset(read_data([tmp_path]), potential.reach).batch(range(len(frames)), potential)
    predicted = potential.evaluate(batch.graph)
    names = ["energy", "forces", "strain_gradient"]
    leaves = [getattr(predicted, name).requires_grad_() for name in names]
    output = SimpleNamespace(**dict(zip(names, leaves, strict=True)))
    found = 3 * batch_loss(output, batch, kind, WEIGHTS, label_rows(batch.frames))
    expected = 3 * plain_loss(frames, output, kind)
    assert_close(found, expected)
    assert_close(torch.autograd.grad(found, leaves), torch.autograd.grad(expected, leaves))

    for label in batch.labels.values():  # on a GPU, the same lines are given tensors
        errors = label.errors(label.own(getattr(output, label.target.output)))
        arrays = {key: getattr(label, key) for key in ("divisor", "atoms", "weights")}
        tensors = {key: torch.tensor(x) for key, x in arrays.items() if x is not None}
        assert_close(
            summed_loss(torch.tensor(errors), replace(label, **tensors), kind, 0.3),
            [torch.as_tensor(x) for x in summed_loss(errors, label, kind, 0.3)],
            rtol=1e-12,
            atol=1e-14,
        )
