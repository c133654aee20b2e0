import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io import read, write
from numpy.testing import assert_allclose

import minidp
from minidp.cli import main
from minidp.potential.novelty import fit_novelty, novelties
from tests.helpers import ROOT, alloy, assert_same, crystal, labelled, random_potential, small_run


@pytest.fixture
def run(tmp_path, family):
    config = small_run(tmp_path, [labelled(alloy(seed)) for seed in range(40)], family, steps=20)
    config["data"]["valid_fraction"] = 0
    config["model"]["elements"] = ["Ni", "Cu", "Au"]
    minidp.train(config)
    return tmp_path / "run"


def test_it_is_the_root_of_the_leverage():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(4000, 5)) @ (np.eye(5) + 0.2 * rng.normal(size=(5, 5))) + 7
    types = np.zeros(4000, int)
    design = np.column_stack([features, np.ones(4000)])
    leverage = np.square(np.linalg.qr(design)[0]).sum(1) - 1 / 4000
    found = novelties(fit_novelty(features, types, 1), features, types, np.zeros(len(types)))
    assert_allclose(found, np.sqrt(leverage / leverage.max()), atol=3e-3)


def test_training_frames_are_within_one_and_strangers_are_not(run):
    potential = minidp.load(run).guessing()  # as it explores

    def novelty(atoms):
        return potential.predict(atoms, novelty=True).novelties.max()

    assert 0.99 < max(novelty(alloy(seed)) for seed in range(40)) <= 1
    dimer, gold, squeezed = Atoms("Cu2", [(0, 0, 0), (2.3, 0, 0)]), alloy(0), alloy(0)
    gold.symbols[0] = "Au"
    squeezed.set_cell(0.6 * squeezed.cell, scale_atoms=True)
    assert min(novelty(dimer), novelty(gold), novelty(squeezed)) > 1.5
    assert potential.predict(dimer).novelties is None


def test_the_calculator_and_the_command(run, tmp_path):
    atoms, expected = alloy(50), minidp.load(run).predict(alloy(50), novelty=True).novelties
    atoms.calc = minidp.Calculator(run, ops={"kernels": "torch"})
    atoms.get_forces()
    assert "novelty" not in atoms.calc.results
    assert atoms.calc.get_property("novelty", atoms) == pytest.approx(expected.max())
    assert_allclose(atoms.calc.get_property("novelties", atoms), expected)
    SinglePointCalculator(atoms, **atoms.calc.results)
    write(tmp_path / "a.xyz", atoms)
    assert (
        main(
            ["predict", *map(str, [run, tmp_path / "a.xyz", "-o", tmp_path / "b.xyz"]), "--novelty"]
        )
        == 0
    )
    assert_allclose(read(tmp_path / "b.xyz").arrays["minidp_novelties"], expected, rtol=1e-5)


def test_a_model_without_the_statistics_says_how_to_get_them(tmp_path):
    old = ROOT / "tests/formats/v1/default.safetensors"
    with pytest.raises(minidp.InputError, match="no statistics for novelty") as caught:
        minidp.Calculator(old).get_property("novelty", crystal())
    cure = [word.rstrip(".") for word in str(caught.value).split() if word.startswith("training.")]
    write(tmp_path / "a.xyz", [labelled(crystal(seed)) for seed in range(9)])
    config = {"data": {"train": tmp_path / "a.xyz"}, "output": tmp_path / "run"}
    new = minidp.train(config, [word.replace("MODEL", str(old)) for word in cure])
    assert_same(new.predict(crystal()), minidp.load(old).predict(crystal()), 1e-5)
    assert new.predict(crystal(), novelty=True).novelties.max() < 2


def test_stale_statistics_do_not_follow_a_fine_tune(run, tmp_path):
    config = small_run(tmp_path, init_from=str(run)) | {"model": {}, "output": tmp_path / "tuned"}
    assert not np.array_equal(minidp.train(config).novelty_maps, minidp.load(run).novelty_maps)
    assert minidp.load(tmp_path / "tuned/last.safetensors").novelty_maps is None
    assert random_potential().novelty_maps is None
