import numpy as np
import pytest
from ase import units
from ase.calculators.calculator import PropertyNotImplementedError
from ase.io import read
from numpy.testing import assert_allclose

import minidp
from minidp.data import read_data
from tests.helpers import HEADS, crystal, labelled, methanol, random_potential, small_run


def polar(seed):
    """With point charges that sum to −1, somewhere in space."""
    atoms = methanol(seed)
    atoms.rotate(70 * seed, (1, seed, 2))
    atoms.translate((seed, 0, -3))
    atoms.info["charge"] = -1
    charges = np.array([0.1, -0.8, 0, 0.3, 0, 0]) - 0.1
    labelled(atoms).calc.results["dipole"] = charges @ atoms.positions
    return atoms


def test_point_charges_are_learnt(tmp_path, family):
    config = small_run(
        tmp_path, [polar(seed) for seed in range(12)], family, steps=150, report=True
    )
    potential, atoms = minidp.train(config), polar(40)
    expected, atoms.calc = atoms.get_dipole_moment(), minidp.Calculator(tmp_path / "run")
    assert_allclose(atoms.get_dipole_moment(), expected, atol=0.03)
    assert "dipole (e·Å)" in (tmp_path / "run/report.html").read_text()

    minidp.predict(potential, config["data"]["train"], tmp_path / "out.xyz")
    errors = [
        a.info["minidp_dipole"] - a.get_dipole_moment() for a in read(tmp_path / "out.xyz", ":")
    ]
    measured = minidp.test(potential, config["data"]["train"])["dipole_mae"]
    assert measured == pytest.approx(np.abs(errors).mean(), rel=1e-4)
    del atoms.info["charge"]
    with pytest.raises(minidp.InputError, match="no dipole at a total charge of 0"):
        atoms.get_dipole_moment()
    atoms.set_initial_charges([0, -1, 0, 0, 0, 0])  # as tblite takes it
    assert_allclose(atoms.get_dipole_moment(), expected, atol=0.03)
    atoms.write(tmp_path / "ion.xyz")
    assert read_data(tmp_path / "ion.xyz")[0].structure.inputs["charge"] == -1


def test_a_model_without_dipoles_gains_them_by_fine_tuning(tmp_path):
    config = small_run(tmp_path, [polar(seed) for seed in range(6)], "equivariant")
    parent = minidp.train(config, ["training.dipole_weight=0"])
    assert not parent.network.dipoles and parent.predict(polar(0)).dipole is None
    assert "dipole_mae" not in minidp.test(parent, config["data"]["train"])
    with pytest.raises(PropertyNotImplementedError, match="learnt no dipoles"):
        minidp.Calculator(parent).get_dipole_moment(polar(0))
    changes = [f"training.init_from={tmp_path}/run", f"output={tmp_path}/tuned"]
    errors = [
        minidp.test(
            minidp.train(config, [*changes, steps], overwrite=True), config["data"]["train"]
        )
        for steps in ("training.steps=0", "training.steps=60")
    ]
    assert errors[1]["dipole_mae"] < 0.7 * errors[0]["dipole_mae"]


def test_a_calculator_computes_one_only_when_asked(monkeypatch):
    members, atoms = [random_potential(seed=seed, **HEADS) for seed in (0, 1)], methanol()
    atoms.calc = minidp.Calculator(members, head="hybrid")
    expected = np.mean([m.with_head("hybrid").predict(atoms).dipole for m in members], axis=0)
    assert_allclose(atoms.get_dipole_moment(), expected)
    with pytest.raises(minidp.InputError, match="periodic cell has no one dipole"):
        atoms.calc.get_dipole_moment(crystal())
    with pytest.raises(PropertyNotImplementedError):
        minidp.Calculator(members[0], head="pbe").get_dipole_moment(atoms)
    monkeypatch.delattr(minidp.Potential, "dipoles")
    assert np.isfinite(atoms.get_forces()).all()


def frame(folder, keys):
    (folder / "a.xyz").write_text(f"1\nenergy=1 {keys}\nH 0 0 0\n")
    return folder / "a.xyz"


@pytest.mark.parametrize(
    ("keys", "reading", "size"),
    [
        ('dipole="1 2 3"', {}, 1),
        ('REF_dipole="1 2 3" dipole_unit=D', {}, units.Debye),
        ('mu="1 2 3"', {"dipole_key": "mu", "dipole_unit": "a.u."}, units.Bohr),
        ('dipole_moment="1 2 3"', {"dipole_unit": "e·Å"}, 1),
    ],
)
def test_keys_and_units(tmp_path, keys, reading, size):
    (found,) = read_data(frame(tmp_path, keys), **reading)
    assert_allclose(found.labels["dipole"], size * np.array([1, 2, 3]))


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("dipole=1.85", "three numbers"),
        ('dipole="1 2 3" REF_dipole="3 2 1"', "could each be"),
        ('dipole="1 2 3" energy_unit=Ha', "Set dipole_unit"),
        ('dipole="1 2 3" Lattice="5 0 0 0 5 0 0 0 5"', "periodic cell has no one dipole"),
    ],
)
def test_an_unusable_dipole_costs_only_itself(tmp_path, keys, reason):
    with pytest.warns(UserWarning, match=f"is not read: .*{reason}"):
        (found,) = read_data(frame(tmp_path, keys))
    assert list(found.labels) == ["energy"]


def test_deepmds_dipole_npy(tmp_path):
    (tmp_path / "set.000").mkdir()
    for name, text in {"type.raw": "0 1", "type_map.raw": "O H", "nopbc": ""}.items():
        (tmp_path / name).write_text(text)
    for name, columns in {"coord": 6, "dipole": 3}.items():
        np.save(tmp_path / f"set.000/{name}.npy", np.arange(2.0 * columns).reshape(2, -1))
    assert_allclose([f.labels["dipole"] for f in read_data(tmp_path)], [[0, 1, 2], [3, 4, 5]])


def test_a_weight_for_dipoles_that_are_all_periodic_is_refused(tmp_path):
    atoms = labelled(crystal())
    atoms.calc.results["dipole"] = np.ones(3)
    config = small_run(tmp_path, [atoms], dipole_weight=1)
    with pytest.raises(minidp.InputError, match="usable dipole"), pytest.warns(match="periodic"):
        minidp.train(config)
