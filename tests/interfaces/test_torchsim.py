"""The TorchSim model. TorchSim 0.3, the last for Python 3.11, has one `pbc` and no extras."""

import sys

import numpy as np
import pytest
import torch
from ase.optimize import FIRE
from numpy.testing import assert_allclose

import minidp
from minidp.native.edges import NeighborSearch
from tests.helpers import (
    CONDITIONED,
    collision,
    crystal,
    methanol,
    needs_native,
    needs_torchsim,
    random_potential,
    slab,
    wire,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def ts():
    assert minidp.TorchSimModel  # first, or TorchSim 0.3 does not import
    import torch_sim

    return torch_sim


def state_of(ts, frames):
    return ts.io.atoms_to_state(frames, torch.device("cpu"), torch.float64)


def assert_matches_ase(model, state, frames):
    output, calculator = model(state), minidp.Calculator(model.potential)
    forces = output["forces"].split([len(atoms) for atoms in frames])
    for i, atoms in enumerate(frames):
        atoms.calc = calculator
        stress = atoms.get_stress(voigt=False) if atoms.cell.rank == 3 else 0
        assert_allclose(output["energy"][i], atoms.get_potential_energy(), rtol=0, atol=1e-9)
        assert_allclose(forces[i], atoms.get_forces(), rtol=0, atol=1e-9)
        assert_allclose(output["stress"][i], stress, rtol=0, atol=1e-9)


def test_the_cure_where_torchsim_is_absent(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_sim", None)
    monkeypatch.delitem(sys.modules, "minidp.interfaces.torchsim", raising=False)
    with pytest.raises(ImportError, match="pip install torch-sim-atomistic"):
        minidp.TorchSimModel("model")


@needs_torchsim
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_torchsims_validator(ts, family, kernels, dtype):
    elements = ["H", "C", "Mg", "Si", "Fe"]
    potential = random_potential({"kernels": kernels}, family=family, elements=elements)
    model = minidp.TorchSimModel(potential, dtype=dtype)
    ts.models.interface.validate_model_outputs(model, model.device, dtype)


@needs_torchsim
def test_mixed_batches_agree_with_ase(ts, family):
    model = minidp.TorchSimModel(random_potential(family=family))
    crystals = [crystal(), collision(), crystal(1) * (4, 4, 4), crystal(2) * (2, 1, 1)]
    molecules = [methanol(), methanol(1)[:4], methanol()[:1]]
    for frames in (crystals, crystals[::-1], crystals[1:], molecules):
        assert_matches_ase(model, state_of(ts, frames), frames)


@needs_torchsim
def test_slabs_and_wires_are_right_or_refused(ts):
    model = minidp.TorchSimModel(random_potential())
    if (state := state_of(ts, [slab()])).pbc is False:
        with pytest.raises(minidp.InputError, match="takes a slab or a wire for a molecule"):
            model(state)
    frames = [slab(), crystal(), wire(), methanol()]
    state = state_of(ts, [type(a)(a.numbers, a.positions, cell=a.cell) for a in frames])
    state.pbc = torch.tensor(np.array([atoms.pbc for atoms in frames]))
    assert_matches_ase(model, state, frames)


@needs_torchsim
@pytest.mark.parametrize("prefix", ["", "total_"])
def test_charge_spin_and_fparam_come_from_the_state(ts, prefix):
    model = minidp.TorchSimModel(random_potential(**CONDITIONED))
    frames = [methanol(), methanol()]
    state = state_of(ts, frames)
    with pytest.raises(minidp.InputError, match="reads charge, spin, fparam, but the state has no"):
        model(state)
    frames[0].info = frames[1].info = {"charge": 1, "spin": 2, "fparam": [0.5, 0.2]}
    assert_matches_ase(minidp.TorchSimModel(model.potential, **frames[0].info), state, frames)
    frames[0].info = {"charge": -1, "spin": 2, "fparam": [0.1, 0.2]}
    frames[1].info = {"charge": 2, "spin": 3, "fparam": [1.0, -0.5]}
    for key in frames[0].info:
        values = torch.tensor(np.array([atoms.info[key] for atoms in frames]))
        extras = getattr(state, "system_extras", vars(state))
        extras[key if key == "fparam" else prefix + key] = values
    assert_matches_ase(model, state, frames)


@needs_torchsim
def test_the_zeros_that_torchsim_fills_in_are_no_state(ts):
    frames, reading = [methanol(), methanol(1)], random_potential(charge_spin=True)
    state = state_of(ts, frames)
    vars(state).update(charge=torch.zeros(2), spin=torch.zeros(2))
    assert_matches_ase(minidp.TorchSimModel(random_potential()), state, frames)
    with pytest.raises(minidp.InputError, match=r"system 0 of the batch: .* reads charge, spin"):
        minidp.TorchSimModel(reading)(state)
    state.charge[1] = 1
    with pytest.raises(minidp.InputError, match="system 1 of the batch: its charge is 1"):
        minidp.TorchSimModel(random_potential())(state)


@needs_torchsim
@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("atomic_numbers", 79, "does not know Au"), ("positions", np.nan, "a finite position")],
)
def test_a_broken_system_is_named(ts, field, value, message):
    state = state_of(ts, [crystal(), crystal(1)])
    getattr(state, field)[-1] = value
    with pytest.raises(minidp.InputError, match=f"system 1 of the batch: .*{message}"):
        minidp.TorchSimModel(random_potential())(state)


@needs_torchsim
@needs_native
def test_neighbour_lists_outlive_a_system_that_leaves(ts, monkeypatch):
    model, frames = minidp.TorchSimModel(random_potential()), [crystal(i) for i in range(4)]
    for _ in range(2):  # the second search has the skin
        model(state_of(ts, frames))
    monkeypatch.setattr(NeighborSearch, "_search", lambda *_: pytest.fail("searched again"))
    model(state_of(ts, frames[1:]))


@needs_torchsim
def test_a_batch_relaxes_as_in_ase(ts, family):
    potential, frames = random_potential(family=family), [crystal(i) for i in range(3)]
    state = ts.optimize(
        frames,
        minidp.TorchSimModel(potential),
        optimizer=getattr(ts, "Optimizer", ts.optimizers).fire,
        convergence_fn=ts.generate_force_convergence_fn(1e-3, include_cell_forces=False),
        max_steps=1000,
    )
    for atoms, relaxed, energy in zip(frames, state.to_atoms(), state.energy, strict=True):
        atoms.calc = minidp.Calculator(potential)
        before = atoms.get_potential_energy()
        assert FIRE(atoms, logfile=None).run(1e-3, 1000)
        assert before - 0.01 > energy == pytest.approx(atoms.get_potential_energy(), abs=1e-4)
        assert_allclose(
            relaxed.get_all_distances(mic=True), atoms.get_all_distances(mic=True), atol=0.02
        )
