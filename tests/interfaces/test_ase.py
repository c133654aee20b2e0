import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.emt import EMT
from ase.calculators.fd import calculate_numerical_stress
from ase.calculators.mixing import SumCalculator
from ase.filters import FrechetCellFilter, UnitCellFilter
from ase.io import read, write
from ase.mep import NEB
from ase.optimize import FIRE
from ase.phonons import Phonons
from numpy.testing import assert_allclose

import minidp
from tests.helpers import assert_same, crystal, methanol, random_potential


@pytest.fixture
def potential(kernels):
    return random_potential({"kernels": kernels})


def attached(atoms, potential):
    atoms.calc = minidp.Calculator(potential)
    return atoms


@pytest.fixture
def evaluations(monkeypatch, potential):
    calls, evaluate = [], potential.evaluate
    monkeypatch.setattr(potential, "evaluate", lambda *a, **k: calls.append(1) or evaluate(*a, **k))
    return calls


def test_types_and_one_evaluation(potential, evaluations):
    atoms = attached(crystal(), potential)
    assert type(atoms.get_potential_energy()) is float
    assert type(atoms.get_potential_energy(force_consistent=True)) is float
    assert atoms.get_forces().shape == (4, 3)
    assert atoms.get_stress().shape == (6,)
    assert atoms.get_potential_energies().shape == (4,)
    assert len(evaluations) == 1
    assert_allclose(atoms.get_stresses().sum(0), atoms.get_stress(), atol=1e-12)


@pytest.mark.parametrize("cell_filter", [FrechetCellFilter, UnitCellFilter])
def test_cell_filters(potential, cell_filter):
    atoms = attached(crystal(), potential)
    before = atoms.get_potential_energy(), atoms.get_volume()
    FIRE(cell_filter(atoms), logfile=None, maxstep=0.02).run(fmax=1e-9, steps=4)
    assert atoms.get_potential_energy() < before[0]
    assert atoms.get_volume() != before[1]


def test_sum_calculator(potential):
    atoms, emt, ours = crystal(), crystal(), potential.predict(crystal())
    atoms.calc, emt.calc = SumCalculator([minidp.Calculator(potential), EMT()]), EMT()
    assert atoms.get_potential_energy() == pytest.approx(ours.energy + emt.get_potential_energy())
    assert_allclose(atoms.get_stress(), ours.stress + emt.get_stress(), atol=1e-12)
    assert_allclose(atoms.get_stress(), calculate_numerical_stress(atoms, 1e-6), atol=1e-6)


def test_neb_with_one_calculator(potential):
    images = [methanol() for _ in range(4)]
    images[-1].positions[3] += (0.3, 0.2, 0.5)
    band = NEB(images, method="improvedtangent", allow_shared_calculator=True)
    band.interpolate()
    shared = minidp.Calculator(potential)
    for image in images:
        image.calc = shared
    FIRE(band, logfile=None).run(steps=2)
    expected = [result.energy for result in potential.predict(images)]
    assert_allclose([image.get_potential_energy() for image in images], expected, atol=1e-10)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_phonons_have_three_zero_modes(potential, tmp_path):
    calculator = minidp.Calculator(potential)
    phonons = Phonons(crystal(), calculator, (1, 1, 1), delta=1e-4, name=tmp_path)
    phonons.run()
    phonons.read(method="standard", acoustic=False, symmetrize=0)
    stiffness = np.sort(np.abs(np.linalg.eigvals(phonons.get_force_constant()[0])))
    assert stiffness[2] < 1e-4 * stiffness[-1]


def test_a_molecule_has_no_stress(potential):
    with pytest.raises(PropertyNotImplementedError):
        attached(methanol(), potential).get_stress()
    molecule, solid = potential.predict([methanol(), crystal()])
    assert molecule.stress is None
    assert np.isfinite(solid.stress).all()


CHANGES = {
    "cell": lambda atoms: atoms.set_cell(atoms.cell * 0.9),
    "pbc": lambda atoms: atoms.set_pbc([True, False, True]),
    "elements": lambda atoms: atoms.set_chemical_symbols("CCOH"),
    "charge": lambda atoms: atoms.info.update(charge=0),
    "wrap": lambda atoms: atoms.wrap(),
    "count": lambda atoms: atoms.pop(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_gives_a_fresh_result(potential, evaluations, change):
    atoms = attached(crystal(), potential)
    atoms.positions[0] += atoms.cell[0] * 2
    atoms.get_forces()
    CHANGES[change](atoms)
    forces = atoms.get_forces()
    assert len(evaluations) == 2
    assert_allclose(forces, potential.predict(atoms).forces, atol=1e-12)


def test_huge_total_energy_keeps_its_digits(kernels):
    potential = random_potential({"kernels": kernels}, precision="float32")
    potential.element_energies -= 50_000
    atoms = attached(methanol(), potential)
    before, force = atoms.get_potential_energy(), atoms.get_forces()[0, 0]
    atoms.positions[0, 0] += 0.001
    force = (force + atoms.get_forces()[0, 0]) / 2
    assert before < -300_000 and abs(force) > 0.05
    assert atoms.get_potential_energy() - before == pytest.approx(-0.001 * force, abs=2e-5)


def test_two_precisions_leave_torch_alone(potential, tmp_path):
    def state():
        subnormal = (torch.tensor([1e-39] * 100_000) * 0.5).count_nonzero().item()
        flags = torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled()
        return *flags, subnormal, torch.get_rng_state().tolist()

    potential.save(tmp_path / "m.safetensors")
    before, forces = state(), []
    for dtype in ("float32", "float64"):
        ops = potential.ops.config.model_dump()
        calculator = minidp.Calculator(tmp_path / "m.safetensors", dtype=dtype, ops=ops)
        forces.append(calculator.get_forces(crystal()))
    assert state() == before
    assert 0 < np.abs(forces[0] - forces[1]).max() < 1e-4


def test_unknown_element(potential):
    atoms = attached(methanol(), potential)
    atoms.get_forces()
    atoms.symbols[0] = "Xe"
    for _ in range(2):  # and no stale result on asking again
        with pytest.raises(minidp.InputError, match="does not know Xe; it knows H, C, O, Cu"):
            atoms.get_forces()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inside_torch_modes(potential, mode, tmp_path):
    potential.save(tmp_path / "m.safetensors")
    with mode():
        result = minidp.load(tmp_path / "m.safetensors", ops=potential.ops.config).predict(
            crystal()
        )
    assert_same(result, potential.predict(crystal()))


def test_copies_threads_and_trajectories(potential, tmp_path):
    atoms = attached(crystal(), potential)
    forces = atoms.get_forces()
    for twin in (copy.deepcopy(atoms.calc), pickle.loads(pickle.dumps(atoms.calc))):
        assert_allclose(
            twin.get_forces(crystal(1)), potential.predict(crystal(1)).forces, atol=1e-12
        )
    write(tmp_path / "a.traj", atoms)
    assert_allclose(read(tmp_path / "a.traj").get_forces(), forces)
    structures = [crystal(seed) * (1, 1, 1 + seed % 3) for seed in range(12)]
    with ThreadPoolExecutor(3) as pool:
        for a, b in zip(
            pool.map(potential.predict, structures), potential.predict(structures), strict=True
        ):
            assert_same(a, b)


def test_ops_reach_the_calculator(potential):
    calculator = minidp.Calculator(potential, ops={"kernels": "torch", "layout": "padded"})
    assert "layout=padded" in calculator.potential.ops.describe()
    with pytest.raises(minidp.InputError, match="Did you mean 'kernels'"):
        minidp.Calculator(potential, ops={"kernel": "torch"})
    assert calculator.get_potential_energy(Atoms("H")) == pytest.approx(
        potential.predict(Atoms("H")).energy
    )


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "minidp", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "train" in result.stdout and "argparse" in result.stderr and "torch" not in result.stderr
