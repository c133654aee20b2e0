import json
import time

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, graphene, molecule
from ase.calculators.emt import EMT
from ase.io import read

import minidp
from minidp.cli import main
from minidp.evaluation import simulations
from minidp.evaluation.curves import energy_curves, example_structures
from tests.helpers import ROOT, alloy, labelled, random_potential, small_run, with_energy
from tests.training.test_heads import two_heads


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(simulations, "HEATING_STEPS", 20)
    monkeypatch.setattr(simulations, "MD_STEPS", 40)


def test_elastic_constants_against_the_energys_curvature():
    atoms = bulk("Cu", a=3.7, cubic=True)
    atoms.calc = EMT()
    found = simulations.relax_crystal(atoms, time.monotonic() + 100)
    assert found["cell"] == pytest.approx([3.590] * 3 + [90] * 3, abs=2e-3)

    def modulus(strain):
        energies = []
        for size in (-0.005, 0, 0.005):
            cell = atoms.cell @ (np.eye(3) + size * np.array(strain))
            moved = Atoms(
                atoms.numbers, scaled_positions=atoms.get_scaled_positions(), cell=cell, pbc=True
            )
            energies.append(EMT().get_potential_energy(moved))
        return np.diff(energies, 2)[0] / 0.005**2 / atoms.get_volume() * 160.2177

    c = np.array(found["elastic_constants"])
    assert c[0, 0] == pytest.approx(modulus(np.diag([1, 0, 0])), rel=0.02)
    assert 3 * c[0, 0] + 6 * c[0, 1] == pytest.approx(modulus(np.eye(3)), rel=0.02)
    assert c[3, 3] == pytest.approx(modulus([[0, 0, 0], [0, 0, 0.5], [0, 0.5, 0]]), rel=0.02)


def test_what_counts_as_a_crystal():
    for atoms in (bulk("Si") * 3, bulk("Mg") * 2, bulk("NaCl", "rocksalt", 5.6) * 2, bulk("Mo")):
        atoms.rattle(0.08)
        assert simulations.is_crystalline(atoms)
    assert not any(map(simulations.is_crystalline, read(ROOT / "data/water/test.extxyz", ":8")))


def test_what_counts_as_bulk():
    graphite = graphene(vacuum=3.35 / 2)
    graphite.pbc = True
    assert all(map(simulations.is_bulk, [graphite, bulk("Ar"), bulk("Cs"), bulk("Si") * 2]))
    boxed = molecule("CH3CH2OH", vacuum=3, pbc=True)
    slab = fcc111("Cu", (1, 1, 4), vacuum=4, periodic=True)
    assert not any(map(simulations.is_bulk, [boxed, slab, molecule("H2O"), graphene()]))


def test_each_head_is_tried_on_its_own_structures(tmp_path):
    potential = minidp.train(two_heads(tmp_path))
    soft, stiff = (example_structures(potential.with_head(head)) for head in potential.heads)
    assert "Ni" in sum(soft, Atoms()).symbols and sum(stiff, Atoms()).symbols.species() == {"Cu"}


def test_a_hole_is_found_and_the_repulsion_fills_it(tmp_path, family):
    frames = [labelled(alloy(3 * seed)) for seed in range(12)]
    config = small_run(tmp_path, frames, family, steps=150)
    sound = minidp.train(config)
    assert energy_curves(sound, 100)["problems"] == []
    # The same network upside down, with nothing to protect it.
    sound.network.repulsion.contact_distances.zero_(), sound.network.repulsion.crowding.zero_()
    sound.network.fitting.output.weight.detach().neg_()
    found = minidp.check(sound)
    assert not found["passed"] and found["compression"][0]["hole"]["depth"] > 0.1
    assert any("Compressed Cu4 has a hole" in problem for problem in found["problems"])


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frames = [labelled(alloy(3 * seed + 1)) for seed in range(12)] + [with_energy(Atoms("Ni"), 3.5)]
    minidp.train(small_run(tmp_path, frames, "equivariant", steps=150, report=True))
    assert "no isolated atoms of Cu," in (tmp_path / "run/report.html").read_text("utf-8")
    assert main(["check", "run"]) == 0
    assert "no isolated atoms of Cu," in capsys.readouterr().out
    assert main(["check", "run", "--json"]) == 0  # and its own page is replaced
    (run,) = json.loads(capsys.readouterr().out)["simulations"]
    assert run["crystal"]["converged"] and run["md"]["largest_change"] < 1
    (tmp_path / "check.html").write_text("mine")
    assert main(["check", "run"]) == 2 and (tmp_path / "check.html").read_text() == "mine"


def test_a_model_that_records_no_structure(tmp_path):
    found = minidp.check(random_potential(charge_spin=True), report=tmp_path / "page.html")
    assert len(found["dimers"]) == 10 and not found["simulations"]
    assert "Only dimers were tried" in (tmp_path / "page.html").read_text("utf-8")
