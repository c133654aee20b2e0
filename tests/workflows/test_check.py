import json
import shutil
import time
from types import SimpleNamespace

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, graphene, molecule
from ase.calculators.emt import EMT
from ase.io import read, write

import minidp
from minidp.cli import main
from minidp.core.storage import read_file, write_file
from minidp.data.crystals import extended
from minidp.evaluation import simulations
from minidp.evaluation.curves import compressed_energies, energy_curves, pushed_energies
from minidp.evaluation.examples import example_structures
from minidp.evaluation.properties import Properties
from minidp.potential import Potential
from tests.helpers import (
    ROOT,
    SHARED,
    alloy,
    labelled,
    methanol,
    needs_shared,
    random_potential,
    small_run,
    with_energy,
)
from tests.training.test_heads import two_heads


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(simulations, "HEATING_STEPS", 20)
    monkeypatch.setattr(simulations, "MD_STEPS", 40)
    for part in ("_lattices", "_mixing", "_phonons", "_vacancy", "_surfaces"):  # tested apart
        monkeypatch.setattr(Properties, part, lambda _: None)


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
    assert all(extended(x).all() for x in [graphite, bulk("Ar"), bulk("Cs"), bulk("Si") * 2])
    boxed = molecule("CH3CH2OH", vacuum=3, pbc=True)
    slab = fcc111("Cu", (1, 1, 4), vacuum=4, periodic=True)
    assert [extended(x).sum() for x in [boxed, slab, molecule("H2O"), graphene()]] == [0, 2, 0, 2]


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
    found = energy_curves(sound, 100)
    assert found["compression"][0]["hole"]["depth"] > 0.1
    assert any("Compressed Cu4 has a hole" in problem for problem in found["problems"])


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frames = [labelled(alloy(3 * seed + 1)) for seed in range(12)] + [with_energy(Atoms("Ni"), 3.5)]
    minidp.train(small_run(tmp_path, frames, "equivariant", steps=150, report=True))
    assert "no isolated atoms of Cu," in (tmp_path / "run/report.html").read_text("utf-8")
    status = main(["check", "run"])  # so short a run may well be unstable
    assert "no isolated atoms of Cu," in capsys.readouterr().out
    assert main(["check", "run", "--json"]) == status  # and its own page is replaced
    found = json.loads(capsys.readouterr().out)
    assert status == (not found["passed"]) and len(found["pushes"]) == 3
    (run,) = found["simulations"]
    assert run["crystal"]["converged"] and run["md"]["largest_change"] < 1
    (tmp_path / "check.html").write_text("mine")
    assert main(["check", "run"]) == 2 and (tmp_path / "check.html").read_text() == "mine"


def test_a_model_that_records_no_structure(tmp_path):
    found = minidp.check(random_potential(charge_spin=True), report=tmp_path / "page.html")
    assert len(found["dimers"]) == 10 and not found["simulations"] and not found["passed"]
    assert "only dimers were tried" in (tmp_path / "page.html").read_text("utf-8")


def test_the_pushes_and_the_compression_are_the_geometries_they_claim():
    potential = random_potential(family="equivariant", elements=["Na", "Cl"])
    salt = bulk("NaCl", "rocksalt", 5.0)
    curves = pushed_energies(potential, salt)
    assert set(curves) == {("Na", "Cl"), ("Cl", "Na")}  # like ions have an unlike one between
    distances, energies = curves["Cl", "Na"]
    assert distances[[0, 20, -1]] == pytest.approx([2.5, 1.5, 0.5])
    large = bulk("NaCl", "rocksalt", 5.0, cubic=True) * 3
    pushed = large.copy()
    pushed.positions[1, 0] -= 1.0
    before, after = (result.energy for result in potential.predict([large, pushed]))
    assert energies[20] - energies[0] == pytest.approx(after - before, rel=1e-2)
    scales, energies = compressed_energies(potential, salt)
    assert np.diff(scales) == pytest.approx(-0.02) and scales[15] == pytest.approx(0.8)
    assert energies[15] == pytest.approx(potential.predict(bulk("NaCl", "rocksalt", 4)).energy / 2)


@pytest.mark.parametrize(("depth", "status"), [(0.4, 0), (0.6, 1)])
def test_a_well_that_only_a_close_pair_in_the_bulk_has(tmp_path, monkeypatch, depth, status):
    def predict(self, atoms):
        if not isinstance(atoms, Atoms):
            return [predict(self, each) for each in atoms]
        close = (
            len(atoms) > 4 and atoms.get_distances(0, range(1, len(atoms)), mic=True).min() < 1.5
        )
        return SimpleNamespace(energy=-depth * close)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Potential, "predict", predict)
    monkeypatch.setattr("minidp.workflows.check._findings", lambda run: [])
    monkeypatch.setattr("minidp.workflows.check.SIMULATION_SECONDS", 0)
    monkeypatch.setattr("minidp.evaluation.report.write_page", lambda *_: None)
    random_potential(family="equivariant").save("m")
    write("copper.cif", bulk("Cu", cubic=True))
    assert main(["check", "m", "copper.cif"]) == status


@needs_shared
@pytest.mark.parametrize("structures", [None, bulk("W", a=3.19)])
def test_the_well_of_a_released_tungsten_model(structures, monkeypatch):
    monkeypatch.setattr("minidp.workflows.check.SIMULATION_SECONDS", 0)
    found = minidp.check(SHARED / "inputs/tungsten_well.safetensors", structures=structures)
    (hole,) = (curve["hole"] for curve in found["pushes"] if curve["name"] == "W at W in W")
    assert not found["passed"] and hole["depth"] > 150 and 1.3 < hole["at"] < 1.6


def test_a_fault_of_a_given_structure_is_not_the_models(tmp_path):
    write(tmp_path / "s.xyz", [bulk("Cu"), bulk("Au")])
    with pytest.raises(minidp.InputError, match=r"s\.xyz, frame 1: .*does not know Au"):
        minidp.check(random_potential(), tmp_path / "s.xyz")
    with pytest.raises(minidp.InputError, match=r"structure 1: .*same place"):
        minidp.check(random_potential(), [methanol(), Atoms("H2")])


def test_a_runs_structures_reach_every_element(tmp_path):
    frames = [labelled(alloy(seed)) for seed in range(12)] + [labelled(bulk("Au") * (2, 1, 1))]
    examples = example_structures(minidp.train(small_run(tmp_path, frames, steps=1)))
    formulas = {atoms.get_chemical_formula() for atoms in examples}
    assert formulas == {"Cu4", "Cu3Ni", "Cu2Ni2", "Au2"}


def assert_publishable(path):
    header = json.dumps(read_file(path, "model").header)
    assert "secret" not in header and "positions" not in header


def test_a_model_file_holds_no_structure_and_no_path(tmp_path, monkeypatch):
    monkeypatch.setattr("minidp.workflows.learn._test", lambda *_: [])
    (folder := tmp_path / "secret").mkdir()
    config = small_run(folder, steps=1)
    data = config["data"]["train"]
    config["data"] = {"train": [{"path": data, "energy_unit": "eV"}, data], "valid": data}
    parent = minidp.train(config).source
    minidp.train(config, [f"training.init_from={parent}", f"output={folder}/tuned"])
    settings = {"model": config["model"], "training": {"report": False}, "minutes": 0.01}
    minidp.learn(alloy(1) * (2, 1, 1), parent, output=folder / "learnt", **settings)
    models = [*folder.rglob("model.safetensors"), *folder.rglob("last.safetensors")]
    assert len(models) == 7
    for path in models:
        assert_publishable(path)
        assert example_structures(minidp.load(path))
    assert minidp.inspect(parent)["origin"]["data"]["train"] == [
        {"energy_unit": "eV", "weight": 1},
        {},
    ]
    assert not example_structures(minidp.load(shutil.copy(parent, tmp_path)))


def test_a_released_file_is_checked_on_its_examples_and_saved_without_them(tmp_path):
    stored = read_file(ROOT / "tests/formats/v4/default.safetensors", "model")
    stored.header["origin"] = {
        "examples": {"default": [{"numbers": [1, 1], "positions": [[0, 0, 0], [0, 0, 0.7]]}]},
        "data": {
            "train": ["/secret/a", {"path": "secret", "energy_key": "E"}],
            "valid": ["secret"],
        },
        "training": {"init_from": "/secret/parent", "seed": 3},
        "imported_from": "secret.pt",
    }
    write_file(tmp_path / "old", "model", stored.tensors, stored.header)
    old = minidp.load(tmp_path / "old")
    old.save(tmp_path / "new")
    assert [atoms.get_chemical_formula() for atoms in example_structures(old)] == ["H2"]
    assert_publishable(tmp_path / "new")
    origin = minidp.load(tmp_path / "new").origin
    assert origin == {"data": {"train": [{}, {"energy_key": "E"}]}, "training": {"seed": 3}}
