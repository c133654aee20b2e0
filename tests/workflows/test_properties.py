"""Each value is against one that is found in another way, with EMT."""

import json

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc100, fcc111, molecule
from ase.calculators.emt import EMT
from ase.calculators.morse import MorsePotential
from ase.io import write
from ase.optimize import BFGS
from scipy.optimize import minimize_scalar

import minidp
from minidp.cli import main
from minidp.evaluation import properties
from minidp.evaluation.properties import Properties, side_by_side
from tests.helpers import random_potential


@pytest.fixture(autouse=True)
def small_cells(monkeypatch):
    monkeypatch.setattr(properties, "DEFECT_ATOMS", 32)
    monkeypatch.setattr(properties, "PHONON_ATOMS", 8)


def relaxed_energy(atoms):
    atoms.calc = EMT()
    BFGS(atoms, logfile=None).run(0.005)
    return atoms.get_potential_energy()


def least(build):
    """The lattice constant, and the energy for each atom."""
    found = minimize_scalar(lambda a: relaxed_energy(build(a)), bounds=(2.5, 4.3), method="bounded")
    return found.x, found.fun / len(build(3))


def test_a_metal_from_a_turned_supercell():
    start = bulk("Cu", a=3.7) * (2, 1, 1)
    start.rotate(30, (1, 2, 3), rotate_cell=True)
    found = Properties(start, EMT(), 100)
    a, energy = least(lambda a: bulk("Cu", a=a))
    cube = bulk("Cu", a=a, cubic=True)
    expected = {"a (Å)": a, "vacancy (eV)": relaxed_energy((cube * 2)[1:]) - 31 * energy}
    bcc = least(lambda a: bulk("Cu", "bcc", a=a))[1]
    expected["bcc lattice (meV/atom)"] = 1000 * (bcc - energy)
    for name, build in {"100": fcc100, "111": fcc111}.items():
        slab = build("Cu", (1, 1, 7), a=a, vacuum=6)
        excess = relaxed_energy(slab) - 7 * energy
        expected[f"({name}) surface (J/m²)"] = 16.022 * excess / 2 / slab.cell.area(2)
    # At X, the (100) planes move against each other.
    cube.positions[:, 0] += np.where(cube.positions[:, 0] > 0, 0.005, -0.005)
    stiffness = abs(EMT().get_forces(cube)[0, 0]) / 0.005
    at_x = (stiffness / cube.get_masses()[0]) ** 0.5 * units.s / (2e12 * np.pi)
    phonons = found.curves["phonons"]
    row = np.abs(np.subtract(phonons["x"], phonons["ticks"][0][1])).argmin()
    assert phonons["ticks"][1][1] == "X" and phonons["y"][row][2] == pytest.approx(at_x, rel=0.01)
    assert {key: found.values[key] for key in expected} == pytest.approx(expected, rel=0.01)
    c11, c12, c44, modulus = (
        found.values[f"{x} (GPa)"] for x in ("C11", "C12", "C44", "bulk modulus")
    )
    assert [c11, c12, c44] == pytest.approx([172, 115, 90], rel=0.02)
    assert modulus == pytest.approx((c11 + 2 * c12) / 3, rel=0.02) and not found.skipped


def test_phonons_do_not_depend_on_which_image_of_an_atom_is_given(monkeypatch):
    for part in ("_equation_of_state", "_vacancy", "_surfaces", "_lattices", "_mixing"):
        monkeypatch.setattr(Properties, part, lambda _: None)
    monkeypatch.setattr(properties, "PHONON_ATOMS", 16)
    inside, outside = (bulk("NiAl", "cesiumchloride", 2.9) for _ in range(2))
    outside.positions[1] -= outside.cell[0]
    first, second = (Properties(x, EMT(), 100).curves["phonons"]["y"] for x in (inside, outside))
    np.testing.assert_allclose(first, second, atol=0.02)


def test_an_alloys_mixing_energy(monkeypatch):
    for part in ("_phonons", "_vacancy", "_surfaces", "_lattices"):
        monkeypatch.setattr(Properties, part, lambda _: None)
    monkeypatch.setattr(properties, "DEFECT_ATOMS", 8)
    monkeypatch.setattr("minidp.data.crystals.LATTICES", {"fcc": 1})

    def ordered(a):
        atoms = bulk("Cu", a=a, cubic=True)
        atoms.symbols[0] = "Au"
        return atoms

    copper, gold = (least(lambda a, s=s: bulk(s, a=a))[1] for s in ("Cu", "Au"))
    mixing = 1000 * (least(ordered)[1] - 0.75 * copper - 0.25 * gold)
    found = Properties(ordered(3.7), EMT(), 100).values["mixing (meV/atom)"]
    assert found == pytest.approx(mixing, abs=0.2)


def test_a_molecule_and_what_is_skipped():
    def morse(depth):
        dimer = Atoms("N2", [(0, 0, 0), (0.6, 0.6, 0.6)])
        return Properties(dimer, MorsePotential(epsilon=depth, r0=1.1, rho0=3), 100)

    wavenumber = (2 * 9 * (3 / 1.1) ** 2 / 7.0035) ** 0.5 * units.s / (2e2 * np.pi * units._c)
    table = side_by_side(morse(9), morse(4))["table"]
    assert {name: row["model"] for name, row in table.items()} == pytest.approx(
        {"N–N (Å)": 1.1, "mode 1 (cm⁻¹)": wavenumber}, rel=2e-3
    )
    assert [row["differs"] for row in table.values()] == [False, True]
    assert "H–O–H (°)" in Properties(molecule("H2O"), EMT(), 100).values
    ((what, why),) = Properties(fcc111("Cu", (1, 1, 3), vacuum=5), EMT(), 100).skipped.items()
    assert "phonons" in what and "neither a bulk crystal" in why


def test_the_command_against_a_calculator(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("minidp.workflows.check.hot_run", lambda *_: {})
    monkeypatch.setattr("minidp.workflows.check.Calculator", lambda _: MorsePotential())
    monkeypatch.setattr("minidp.workflows.check._findings", lambda _: [])
    random_potential(family="equivariant", elements=["H", "W"]).save("m")
    write("h2.xyz", molecule("H2"))
    main(["check", "m", "h2.xyz", "--against", "emt"])
    said = " ".join(capsys.readouterr().out.split())
    assert "Curves of H2" in (tmp_path / "check.html").read_text("utf-8")
    monkeypatch.setattr("minidp.evaluation.report.write_page", lambda *_: None)
    main(["check", "m", "h2.xyz", "--against", "emt", "--json"])
    (run,) = json.loads(capsys.readouterr().out)["simulations"]
    relaxed_energy(dimer := molecule("H2"))
    bond = run["table"]["H–H (Å)"]["against"]
    assert bond == pytest.approx(dimer.get_distance(0, 1), abs=1e-3)
    assert f"H–H (Å) 1.000 {bond:.3f} differs" in said
    with pytest.raises(minidp.InputError, match="against: it fails on W"):
        minidp.check("m", bulk("W"), against=EMT())
