"""One suite of physical laws, for every family and every kind of kernel."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.md.verlet import VelocityVerlet
from ase.stress import voigt_6_to_full_3x3_stress as full
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import minidp
from minidp.models.terms import repulsion
from tests.helpers import (
    CROWDED,
    assert_same,
    collision,
    crystal,
    graph_of,
    methanol,
    random_potential,
    slab,
    wire,
)

STRUCTURES = [crystal, slab, wire, methanol, collision]


@pytest.mark.parametrize("make", STRUCTURES)
@pytest.mark.parametrize("handedness", [1, -1])
def test_rotation_and_reflection(potential, make, handedness):
    turn = np.linalg.qr(np.random.default_rng(5).normal(size=(3, 3)))[0]
    turn *= handedness * np.sign(np.linalg.det(turn))
    atoms, turned = make(), make()
    turned.positions, turned.cell = atoms.positions @ turn, atoms.cell @ turn
    before, after = potential.predict([atoms, turned])
    assert np.abs(before.forces).max() > 1e-3
    assert_allclose(after.energies, before.energies, atol=1e-9)
    assert_allclose(after.forces, before.forces @ turn, atol=1e-9)
    if atoms.pbc.any():
        assert_allclose(full(after.stress), turn.T @ full(before.stress) @ turn, atol=1e-9)


@pytest.mark.parametrize("make", STRUCTURES)
def test_translation_and_permutation(potential, make):
    atoms = make()
    order = np.random.default_rng(0).permutation(len(atoms))
    moved = atoms[order]
    moved.translate((1.3, -7.1, 20.4))
    before, after = potential.predict([atoms, moved])
    assert_allclose(after.energies, before.energies[order], atol=1e-9)
    assert_allclose(after.forces, before.forces[order], atol=1e-8)


def test_supercell(potential):
    cell, many = potential.predict([crystal(), crystal() * (2, 1, 3)])
    assert many.energy == pytest.approx(6 * cell.energy, abs=1e-9)
    assert_allclose(many.forces, np.tile(cell.forces, (6, 1)), atol=1e-10)
    assert_allclose(many.stress, cell.stress, atol=1e-11)
    assert_allclose(many.stresses, np.tile(cell.stresses, (6, 1)) / 6, atol=1e-11)


def test_batch_against_single(potential):
    structures = [make() for make in STRUCTURES] + [Atoms("O")]
    for atoms, together in zip(structures, potential.predict(structures), strict=True):
        assert_same(together, potential.predict(atoms), 1e-9)


def test_atom_values_sum_to_totals(potential):
    result = potential.predict(collision())
    assert result.energies.sum() == pytest.approx(result.energy, abs=1e-10)
    assert_allclose(result.stresses.sum(0), result.stress, atol=1e-11)


def test_atom_virials_against_finite_differences(potential, differenced):
    """An atom's virial is the response to straining each of its edges, in or out, by half."""
    atoms = collision()
    graph, virials = graph_of(potential, [atoms]), potential.predict(atoms).stresses
    owners = torch.repeat_interleave(graph.edge_offsets.diff())
    strain = np.random.default_rng(0).normal(size=(3, 3))
    strain = torch.from_numpy(strain + strain.T)
    for atom, virial in enumerate(virials * atoms.get_volume()):
        shares = ((owners == atom).double() + (graph.neighbors == atom)) / 2
        change = 1e-6 * shares[:, None] * (graph.vectors @ strain)
        more, less = (
            differenced.evaluate(
                replace(graph, vectors=graph.vectors + sign * change)
            ).energy.item()
            for sign in (1, -1)
        )
        expected = (full(virial) * strain.numpy()).sum()
        assert (more - less) / 2e-6 == pytest.approx(expected, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("label", ["forces", "energy", "strain_gradient"])
def test_weight_gradients_against_finite_differences(potential, differenced, label):
    graph = graph_of(potential, [crystal(), Atoms("H"), methanol(), collision()])
    weights, generator = list(potential.network.parameters()), torch.Generator().manual_seed(0)

    def loss(training=False):
        model = potential if training else differenced
        return getattr(model.evaluate(graph, training), label).square().add(1).sqrt().sum()

    gradients = torch.autograd.grad(loss(training=True), weights, materialize_grads=True)
    for weight, gradient in zip(differenced.network.parameters(), gradients, strict=True):
        direction, losses = torch.randn(weight.shape, generator=generator).to(weight), []
        for step in (1e-6, -2e-6):
            weight.detach().add_(direction, alpha=step)
            losses.append(loss().item())
        weight.detach().add_(direction, alpha=1e-6)
        expected = (gradient * direction).sum().item()
        assert (losses[0] - losses[1]) / 2e-6 == pytest.approx(expected, rel=1e-5, abs=1e-5)


def test_save_and_load(potential, tmp_path):
    potential.save(tmp_path / "m")
    loaded = minidp.load(tmp_path / "m", ops=potential.ops.config, device=potential.device)
    assert loaded.architecture == potential.architecture
    atomics = potential.device.type == "cuda" and not potential.ops.fused
    assert_same(loaded.predict(collision()), potential.predict(collision()), 1e-10 * atomics)
    single = minidp.load(tmp_path / "m", ops=potential.ops.config, dtype="float32")
    assert_same(single.predict(crystal()), potential.predict(crystal()), 1e-4)


@pytest.mark.parametrize("make", STRUCTURES)
def test_finite_differences(potential, differenced, make):
    atoms = make()
    atoms.calc, result = minidp.Calculator(differenced), potential.predict(atoms)
    assert_allclose(result.forces, calculate_numerical_forces(atoms, 1e-6), 1e-6, 2e-7)
    if atoms.pbc.any():
        assert_allclose(result.stress, calculate_numerical_stress(atoms, 1e-6), 1e-6, 2e-8)


def trimer(r):
    return Atoms("OHC", [(0, 0, 0), (-0.6, 0.8, 0), (r, 0, 0)])


def assert_smooth(potential, radius, tolerance=1e-7):
    inside, outside = potential.predict([trimer(radius - 1e-9), trimer(radius + 1e-9)])
    work = 2e-9 * inside.forces[2, 0]
    assert inside.energy - outside.energy == pytest.approx(work, abs=tolerance)
    assert_allclose(inside.forces, outside.forces, atol=100 * tolerance, rtol=1e-6)


def test_smooth_across_each_cutoff(potential):
    model = potential.architecture.plain()
    for key in model.keys() & {"cutoff", "angle_cutoff", "switch_start", "angle_switch_start"}:
        # DeePMD-kit's exponential switch is not exactly zero at its cutoff.
        assert_smooth(potential, model[key], 1e-5 if model.get("switch") == "exponential" else 1e-7)


def repelled(potential, atoms):
    return potential.evaluate(graph_of(potential, [atoms])).repulsions > 0


def test_smooth_across_each_range_of_a_contact(family, kernels):
    potential = random_potential({"kernels": kernels}, family=family)
    potential.network.repulsion.crowding[:, 1] = 0  # or its stretch would move these ranges
    assert repelled(potential, trimer(0.749))[0] and not repelled(potential, trimer(0.751)).any()
    for share in (1, repulsion.BLIND_BELOW, repulsion.FULL_BELOW):
        assert_smooth(potential, 0.75 * share)


def test_smooth_across_each_range_of_crowding(family, kernels):
    potential = random_potential({"kernels": kernels}, family=family)
    potential.network.repulsion.contact_distances.fill_(0)

    def radius_at(spacing):  # of the oxygen's neighbours, over their least
        def excess(r):
            return CROWDED * repulsion.density_shares(np.array([1, r]), 1.4, 4.0).sum()

        return brentq(lambda r: excess(r) - spacing**-6, 0.1, 2, xtol=1e-14)

    onset = radius_at(1)
    assert repelled(potential, trimer(onset - 1e-3))[0]
    assert not repelled(potential, trimer(onset + 1e-3)).any()
    assert_smooth(potential, onset)
    assert_smooth(potential, radius_at(repulsion.CROWD_BLIND_BELOW))


def test_energy_is_conserved(potential):
    def wander(step):
        atoms = crystal()
        atoms.set_masses([20] * 4)
        atoms.set_velocities(0.05 * np.random.default_rng(0).normal(size=(4, 3)))
        atoms.calc = minidp.Calculator(potential)
        run = VelocityVerlet(atoms, step * units.fs)
        energies = [
            (atoms.get_total_energy(), atoms.get_kinetic_energy()) for _ in run.irun(int(30 / step))
        ]
        return np.ptp(energies, axis=0)

    (coarse, kinetic), (fine, _) = wander(1.0), wander(0.5)
    assert coarse < 0.01 * kinetic
    assert fine < coarse / 3  # what is left is the integrator's, which falls as the step squared


@pytest.mark.parametrize("seed", range(3))
def test_close_contacts_repel_whatever_the_weights(family, kernels, seed):
    potential = random_potential({"kernels": kernels}, seed, family, energy_scale=1000.0)
    distances = np.linspace(0.05, 0.6, 23)
    results = potential.predict([Atoms("HO", [(0, 0, 0), (r, 0, 0)]) for r in distances])
    assert all(result.forces[1, 0] > 0 for result in results)
    # From LAMMPS's `pair_style zbl`, in eV/Å, at 0.05, 0.2 and 0.35 Å.
    forces = [results[index].forces[1, 0] for index in (0, 6, 12)]
    assert_allclose(forces, [43436.77523, 1945.68683, 458.01215], rtol=1e-4)


def crowded(family, kernels, seed=0, **changes):
    """Its data would have held `crystal`, and nothing denser."""
    potential = random_potential({"kernels": kernels}, seed, family, **changes)
    potential.network.repulsion.crowding[:, 1] = 2.4
    return potential


def squeezed(scale):
    atoms = crystal()
    atoms.set_cell(scale * atoms.cell, scale_atoms=True)
    return atoms


@pytest.mark.parametrize(("scale", "count"), [(0.975, 1), (0.93, 4)])
def test_forces_and_stress_while_atoms_become_crowded(family, kernels, scale, count):
    atoms, potential = squeezed(scale), crowded(family, kernels)
    assert repelled(potential, atoms).sum() == count
    atoms.calc, result = minidp.Calculator(crowded(family, "torch")), potential.predict(atoms)
    assert result.energy == pytest.approx(atoms.get_potential_energy(), abs=1e-9)
    assert_allclose(result.forces, calculate_numerical_forces(atoms, 1e-6), 1e-6, 2e-7)
    assert_allclose(result.stress, calculate_numerical_stress(atoms, 1e-6), 1e-6, 2e-8)


@pytest.mark.parametrize("seed", range(2))
def test_a_crowded_crystal_repels_whatever_the_weights(family, kernels, seed):
    potential = crowded(family, kernels, seed, energy_scale=10.0)
    results = potential.predict(map(squeezed, np.linspace(0.8, 0.5, 7)))
    assert (np.diff([result.energy for result in results]) > 0).all()
    assert all(result.stress[:3].sum() < 0 for result in results)
