"""Heads and dipoles, for every family and every kind of kernel."""

import numpy as np
import pytest
import torch
from ase import Atoms
from numpy.testing import assert_allclose

from minidp.core.structure import Structure
from minidp.potential import assemble
from tests.helpers import (
    CONDITIONED,
    DEVICE,
    HEADS,
    assert_same,
    collision,
    crystal,
    graph_of,
    methanol,
    random_potential,
)


@pytest.fixture
def make(style, kernels):
    device = "cpu" if kernels == "native" else DEVICE
    return lambda **more: random_potential(
        {"kernels": kernels}, device=device, **style | HEADS | more
    )


def test_a_head_is_a_model_with_its_read_out(make):
    both = make(**CONDITIONED)
    tensors = {k: v for k, v in both.tensors().items() if not k.startswith("dipoles.")}
    for name in [name for name in tensors if name.startswith("heads.1.")]:
        tensors[name.replace("heads.1.", "fitting.")] = tensors.pop(name)
    tensors["element_energies"] = tensors.pop("element_energies.1")
    alone = both.architecture.model_copy(update={"heads": both.architecture.heads[:1]})
    alone = assemble(alone, tensors, both.elements, "", ops={"kernels": "torch"})
    first, second = (both.with_head(name).predict(collision()) for name in both.heads)
    assert_same(second, alone.predict(collision()), 1e-9)
    assert np.abs(first.forces - second.forces).max() > 1e-3


def test_a_dipole_turns_and_shifts_with_the_molecule(make):
    turn = np.linalg.qr(np.random.default_rng(5).normal(size=(3, 3)))[0]
    turn *= -np.sign(np.linalg.det(turn))
    atoms, shift = methanol() + Atoms("H", [(0, 1.2, 0.6)]), np.array([3.0, -40, 7])
    atoms.info["charge"] = -1
    moved, ion = atoms[::-1], Atoms("Cu", [shift], info={"charge": 2})
    moved.positions = moved.positions @ turn + shift
    before, after, lone, periodic = (
        make().with_head("hybrid").predict([atoms, moved, ion, crystal()])
    )
    assert np.abs(before.dipole + atoms.positions.mean(0)).max() > 1e-3
    assert_allclose(after.dipole, before.dipole @ turn - shift, atol=1e-9)
    assert_allclose(lone.dipole, 2 * shift)
    assert periodic.dipole is None


def test_the_dipoles_weight_gradients(make, style):
    """Against finite differences of the PyTorch twin, along one direction of all the weights."""
    potential = make().with_head("hybrid")
    twin = random_potential({"kernels": "torch"}, **style | HEADS).with_head("hybrid")
    molecules = [methanol(0), methanol(1)[1:]]
    structures = [Structure.from_atoms(atoms, "test") for atoms in molecules]

    def loss(model, training=False):
        dipoles = model.dipoles(graph_of(model, molecules), structures, training).cpu()
        return dipoles.flatten() @ torch.arange(1.0, 7).double()

    weights, generator = list(twin.network.parameters()), torch.Generator().manual_seed(0)
    steps = [1e-6 * torch.randn(w.shape, generator=generator).double() for w in weights]
    gradients = torch.autograd.grad(
        value := loss(potential, True), list(potential.network.parameters()), materialize_grads=True
    )
    ends = []
    for factor in (1, -2):
        with torch.no_grad():
            torch._foreach_add_(weights, steps, alpha=factor)
        ends.append(loss(twin).item())
    change = sum(
        (g.to_dense().cpu() * step).sum() for g, step in zip(gradients, steps, strict=True)
    )
    assert value.item() == pytest.approx(np.mean(ends), abs=1e-8)
    assert change.item() == pytest.approx((ends[0] - ends[1]) / 2, rel=1e-5)
