"""inspect, predict, select, ensembles and the report."""

import copy
import json
import os
from html.parser import HTMLParser

import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from ase.io import read, write
from ase.neighborlist import neighbor_list
from numpy.testing import assert_allclose, assert_array_equal

import minidp
from minidp import InputError
from minidp.cli import main
from minidp.data import read_data
from minidp.native.edges import NeighborSearch
from tests.data.test_data import write_system
from tests.helpers import alloy, crystal, labelled, methanol, random_potential, small_run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """With three models, of which one has another family and cutoff, and some frames."""
    monkeypatch.chdir(tmp_path)
    elements = ["H", "C", "O", "Ni", "Cu"]
    for seed, more in enumerate([{}, {}, {"cutoff": 4.5, "family": "equivariant"}]):
        random_potential(seed=seed, elements=elements, **more).save(f"m{seed}")
    write("a.xyz", [*(labelled(crystal(seed)) for seed in range(8)), labelled(methanol())])


def test_inspect_counts(capsys):
    assert main(["inspect", "a.xyz", "--json", "--cutoff=4"]) == 0
    found, frames = json.loads(capsys.readouterr().out), read("a.xyz", ":")
    assert found["frames"] == 9 and found["elements"]["H"] == {"atoms": 12, "frames": 9}
    assert found["periodicity"] == {"T T T": 8, "F F F": 1}
    assert found["labels"]["stress"] == {"stress": 8}
    counts = np.concatenate([np.bincount(neighbor_list("i", atoms, 4)) for atoms in frames])
    assert found["neighbors"] == pytest.approx(
        {"least": 5, "mean": counts.mean(), "most": counts.max()}
    )
    assert found["shortest"]["distance"] == pytest.approx(neighbor_list("d", frames[8], 2).min())


def test_inspect_finds_the_suspects(capsys):
    frames = [labelled(alloy(seed)) for seed in range(30)]
    frames[4].calc.results["energy"] += 40
    frames[9].calc.results["forces"][1] = 80
    frames[20] = frames[11]
    frames[25].positions[1] = frames[25].positions[0] + 0.3
    frames[26].positions[1] = frames[26].positions[0]
    frames[27].info["REF_energy"] = 1.0
    write("b.xyz", frames)
    suspects = {(s["frame"].split()[-1], s["kind"]) for s in minidp.inspect("b.xyz")["suspects"]}
    assert suspects == {
        *[("4", "outlier"), ("9", "outlier"), ("20", "duplicate")],
        *[("25", "overlap"), ("26", "overlap"), ("27", "labels")],
    }
    assert main(["inspect", "b.xyz"]) == 0
    assert "it repeats b.xyz, frame 11" in capsys.readouterr().out


def test_a_rare_elements_frames_are_no_outliers():
    """Both are among the worst tenth, which leaves the fit with no frame of that element."""
    frames = [labelled(alloy(seed)) for seed in range(1, 90, 3)]
    for atoms, shift in zip(frames[:2], (-900.0, -901.0), strict=True):
        atoms.symbols[0] = "Au"
        labelled(atoms).calc.results["energy"] += shift
    write("b.xyz", frames)
    assert "outlier" not in minidp.inspect("b.xyz")["suspect_counts"]


def test_inspect_a_model(tmp_path, capsys):
    minidp.train(small_run(tmp_path))
    found = minidp.inspect("run")
    assert (found["elements"], found["config"]["layers"]) == (["Ni", "Cu"], 3)
    assert found["origin"]["data"]["valid_fraction"] == 0.2
    assert main(["inspect", "m0", "run"]) == 0
    assert "H C O Ni Cu" in capsys.readouterr().out


def test_predict_leaves_the_labels_untouched_and_keeps_the_order(kernels):
    frames = [labelled(crystal(seed) * (1, 1, 1 + seed % 9)) for seed in range(30)] + [methanol()]
    frames[0].set_constraint(FixAtoms([0]))
    frames[1].info["note"] = 'a "quoted" <name>'
    write("b.xyz", frames)
    arguments = ["predict", "m0", "b.xyz", "-o", "out.extxyz", "--descriptors"]
    assert main([*arguments, "--ops", f"kernels={kernels}"]) == 0
    twin = minidp.load("m0", ops={"kernels": "torch"})
    for before, after in zip(read("b.xyz", ":"), read("out.extxyz", ":"), strict=True):
        assert before == after and before.info.items() <= after.info.items()
        np.testing.assert_equal(*(getattr(a.calc, "results", {}) for a in (before, after)))
        expected = twin.predict(before, descriptors=True)
        assert after.info["minidp_energy"] == pytest.approx(expected.energy, abs=1e-9)
        assert_allclose(after.arrays["minidp_forces"], expected.forces, atol=1e-9)
        assert_allclose(after.arrays["minidp_descriptors"], expected.descriptors, atol=1e-9)
        assert ("minidp_stress" in after.info) == before.pbc.all()
    errors = minidp.test("m0", "out.extxyz", energy_key="minidp_energy", stress_key="minidp_stress")
    assert errors["energy_rmse"] < 1e-9 and errors["stress_rmse"] < 1e-9


@pytest.mark.parametrize("source", ["system", "b.traj"])
def test_predict_on_other_formats(tmp_path, source):
    frames = [labelled(alloy(seed)) for seed in (1, 4)]
    write_system(tmp_path / "system", frames)
    write("b.traj", frames)
    assert minidp.predict("m0", source, "out.xyz.gz") == 2
    for before, after in zip(read_data(source), read_data("out.xyz.gz"), strict=True):
        assert before.energy == after.energy
        assert_allclose(before.forces, after.forces, atol=1e-8)
        assert_allclose(before.labels.get("stress"), after.labels.get("stress"), atol=1e-12)


def test_no_output_is_half_written_or_silently_replaced(tmp_path):
    write("b.xyz", [crystal() * 5, Atoms("Au")])
    minidp.predict("m0", "a.xyz", "out.xyz")
    before = {name: (tmp_path / name).read_bytes() for name in os.listdir()}
    for call, message in [
        (lambda: minidp.predict("m0", "a.xyz", "out.xyz"), "out.xyz exists"),
        (lambda: minidp.select(["m0", "m1"], "a.xyz", "out.xyz"), "out.xyz exists"),
        (lambda: minidp.test("m0", "a.xyz", report="out.xyz"), "out.xyz exists"),
        (lambda: minidp.predict("m0", "b.xyz", "out.xyz", overwrite=True), "frame 1: .* know Au"),
        (lambda: minidp.select(["m0", "m1"], "b.xyz", "new.xyz"), "frame 1: .* know Au"),
        (lambda: minidp.predict("m1", "out.xyz", "new.xyz"), "already has 'minidp_energy'"),
        (lambda: minidp.predict("m0", "a.xyz", "new.traj"), "the output is extxyz"),
        (lambda: minidp.select(["m0"], "a.xyz", "new.xyz", low=0.1), "at least two models"),
        (lambda: minidp.select("m0", "a.xyz", "new.xyz"), "no statistics for novelty"),
        (lambda: minidp.select(["m0", "m1"], "a.xyz", "new.xyz", low=2, high=1), "is empty"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert {name: (tmp_path / name).read_bytes() for name in os.listdir()} == before


def deviation(atoms, models):
    """DP-GEN's: the largest, over atoms, of √⟨|F − ⟨F⟩|²⟩."""
    forces = np.array([minidp.load(model).predict(atoms).forces for model in models])
    return max(
        np.mean(np.linalg.norm(f - f.mean(0), axis=1) ** 2) ** 0.5 for f in forces.swapaxes(0, 1)
    )


def test_an_ensemble_shares_one_neighbour_search(monkeypatch):
    atoms, models, searches = crystal(), ["m0", "m1", "m2"], []
    each, expected = [minidp.load(m).predict(atoms) for m in models], deviation(atoms, models)
    find = NeighborSearch.find
    monkeypatch.setattr(NeighborSearch, "find", lambda *a: searches.append(a) or find(*a))
    atoms.calc = minidp.Calculator(models)
    assert atoms.get_potential_energy() == pytest.approx(np.mean([r.energy for r in each]))
    assert_allclose(atoms.get_forces(), np.mean([r.forces for r in each], 0), atol=1e-10)
    assert_allclose(atoms.get_stress(), np.mean([r.stress for r in each], 0), atol=1e-10)
    assert atoms.calc.get_property("force_deviation", atoms) == pytest.approx(expected)
    assert len(searches) == 1


def test_an_ensembles_results_are_ases():
    atoms, models = crystal(), ["m0", "m1"]
    atoms.calc = minidp.Calculator(models)
    energy = atoms.get_properties(["energy"])["energy"]
    assert SinglePointCalculator(atoms, **atoms.calc.results).get_potential_energy(atoms) == energy
    for results in (atoms.calc.results, copy.deepcopy(atoms.calc).results):
        assert "force_deviation" in results
        assert results["force_deviation"] == results.get("force_deviation")
        assert results["force_deviation"] == pytest.approx(deviation(atoms, models))


def test_select(capsys):
    frames = read("a.xyz", ":")
    deviations = np.array([deviation(atoms, ["m0", "m2"]) for atoms in frames])
    low, high = np.sort(deviations)[[2, 7]] - 1e-9
    window = ["--low", str(low), "--high", str(high)]
    assert main(["select", "a.xyz", "--models", "m0", "m2", "-o", "out.xyz", *window]) == 0
    chosen, wanted = read("out.xyz", ":"), np.flatnonzero((deviations >= low) & (deviations < high))
    assert chosen == [frames[index] for index in wanted]
    assert_allclose([a.info["minidp_force_deviation"] for a in chosen], deviations[wanted])

    write("a.xyz", Atoms("H2"), append=True)
    with pytest.warns(UserWarning, match="above the window: a.xyz, frame 9"):
        counts = minidp.select(["m0", "m2"], "a.xyz", "few.xyz", low=low, high=high, most=3)
    assert counts == {"below": 2, "within": 5, "above": 3, "written": 3}
    places = [chosen.index(atoms) for atoms in read("few.xyz", ":")]
    assert_array_equal(places, np.unique(places))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.rows, self.in_cell = set(), [], [], False
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]
        self.rows += [[]] * (tag == "tr")
        self.in_cell = tag == "td"

    def handle_data(self, data):
        if self.in_cell and data.strip():
            self.rows[-1].append(data)


def test_the_report(tmp_path):
    name = "<script>alert(1)</script> &amp; $x^{$ {{7*7}}"
    frames = [labelled(alloy(seed)) for seed in range(9)]
    frames[5].info["config_type"] = name
    frames[5].calc.results["forces"] += 30
    model = minidp.train(small_run(tmp_path, frames, report=True))
    write("<b>.xyz", frames)
    assert main(["test", "run", "<b>.xyz", "--report"]) == 0
    for path in (tmp_path / "run/report.html", tmp_path / "report.html"):
        page = Page(path)
        assert not page.tags & {"script", "b", "link"}
        assert [link[:14] for link in page.links] == ["data:image/png"] * 3

    rows = {row[0]: row[1:] for row in page.rows if row}
    assert rows[name][0] == "1" and rows["<b>.xyz"][0] == "8"
    errors = [
        (r.forces - a.get_forces())[a.symbols == "Ni"]
        for a, r in zip(frames, model.predict(frames), strict=True)
    ]
    assert float(rows["Ni"][1]) == pytest.approx(
        1000 * np.abs(np.concatenate(errors)).mean(), rel=1e-3
    )
    assert [row for row in page.rows if row and "frame" in row[0]][9][:2] == [
        "<b>.xyz, frame 5",
        name,
    ]
