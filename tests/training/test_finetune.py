from pathlib import Path

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.io import write

import minidp
from minidp import InputError
from tests.helpers import (
    FAMILIES,
    alloy,
    assert_same,
    collision,
    labelled,
    random_potential,
    small_run,
    with_energy,
)


@pytest.fixture
def parent(tmp_path, family):
    random_potential(family=family, elements=["H", "O", "Ni", "Cu"]).save(
        tmp_path / "parent.safetensors"
    )
    return minidp.load(tmp_path / "parent.safetensors", device="cpu")


def tuning(folder, parent, frames=None, **training):
    family = parent.architecture.family
    return small_run(folder, frames, family, init_from=parent.source, **training)


def oxide(seed):
    atoms = alloy(seed)
    atoms.symbols[atoms.symbols == "Ni"] = "O"
    return atoms


def test_a_shift_is_absorbed_before_the_first_step_and_only_once(tmp_path, parent):
    frames = [
        with_energy(a, parent.predict(a).energy + 100 * a.symbols.count("O"))
        for a in map(oxide, range(6))
    ]
    child = minidp.train(tuning(tmp_path, parent, frames, steps=0))
    again = tuning(tmp_path, child, frames, steps=0) | {"output": tmp_path / "again"}
    for model in (child, minidp.train(again)):
        assert model.elements == ["O", "Cu"]
        shifts = model.element_energies - parent.element_energies[[1, 3]]
        assert shifts.tolist() == pytest.approx([100, 0], abs=1e-5)


def test_no_step_and_no_refit_give_the_parent(tmp_path, parent):
    frames = [labelled(Atoms("Cu2", [(0, 0, 0), (0.7, 0, 0)])), labelled(alloy(1))]
    config = tuning(tmp_path, parent, frames, steps=0, refit=False)
    del config["model"]
    assert_same(minidp.train(config).predict(collision()), parent.predict(collision()), 0)


def test_the_architecture_comes_from_the_file(tmp_path, parent):
    with pytest.raises(
        InputError, match=rf"model.layers is 5, but .* has {parent.architecture.layers}"
    ):
        minidp.train(tuning(tmp_path, parent), ["model.layers=5"])


def test_model_keys_are_read_as_the_parents_family(tmp_path):
    model = {"preset": "small", "degree": 2}
    first = small_run(tmp_path, steps=0) | {"model": model | {"family": "equivariant"}}
    parent = minidp.train(first)
    config = tuning(tmp_path, parent, steps=2) | {"model": model, "output": tmp_path / "child"}
    with pytest.raises(InputError, match=r"'edge_dim'\. It belongs to the dpa3 family"):
        minidp.train(config, ["model.edge_dim=8"])
    with pytest.raises(InputError, match=r"remove model\.preset"):
        minidp.train(config, ["model.preset=large"])
    assert minidp.train(config).architecture == parent.architecture
    Path(parent.source).unlink()
    assert minidp.train(config, resume=True).architecture == parent.architecture


def test_a_resumed_run_needs_no_parent(tmp_path, parent):
    config = tuning(tmp_path, parent, steps=2) | {"model": None}
    child = minidp.train(config)
    (tmp_path / "parent.safetensors").unlink()
    assert_same(minidp.train(config, resume=True).predict(alloy(1)), child.predict(alloy(1)), 0)
    for family in FAMILIES:  # another model has taken its place
        random_potential(family=family).save(tmp_path / "parent.safetensors")
        assert_same(minidp.train(config, resume=True).predict(alloy(1)), child.predict(alloy(1)), 0)


def test_a_new_element_leaves_the_known_ones_as_they_were(tmp_path, parent):
    frames = [alloy(seed) for seed in range(6)]
    for atoms in frames:
        atoms.symbols[3] = "Au"
    config = tuning(tmp_path, parent, [labelled(a, shift=-500) for a in frames], refit=False)
    child = minidp.train(config, ["training.steps=0"])
    assert child.elements == [*parent.elements, "Au"]
    assert_same(child.predict(collision()), parent.predict(collision()), 0)
    assert minidp.test(child.guessing(), tmp_path / "train.extxyz")["energy_mae"] < 3
    row = minidp.train(config, overwrite=True).network.type_embedding.table[-1]
    assert (row != child.network.type_embedding.table[-1]).all()


def test_frozen_parts_stay(tmp_path, parent):
    config = tuning(tmp_path, parent, freeze=["type_embedding", "layers.0"])
    config["model"]["elements"] = ["H", "O"]
    before, after = (dict(p.network.named_parameters()) for p in (parent, minidp.train(config)))
    same = {name for name in before if torch.equal(before[name], after[name])}
    assert same == {name for name in before if name.startswith(("type_embedding.", "layers.0."))}
    with pytest.raises(InputError, match=r"no part 'layers.7'. Choose from .*layers.1"):
        minidp.train(config, ["training.freeze=[layers.7]"], overwrite=True)


def test_fine_tuning_beats_training_from_scratch_on_20_frames(tmp_path):
    def stiffer(seed):
        """Another level of theory."""
        atoms = labelled(alloy(seed))
        atoms.calc.results = {key: 1.2 * np.array(x) for key, x in atoms.calc.results.items()}
        return atoms

    many = small_run(
        tmp_path, [labelled(alloy(seed)) for seed in range(100)], steps=400, validations=1
    )
    parent = minidp.train(many | {"output": tmp_path / "parent"})
    write(tmp_path / "test.xyz", [stiffer(seed) for seed in range(300, 320)])
    few = small_run(tmp_path, [stiffer(seed) for seed in range(200, 220)], steps=100, validations=1)
    scratch, tuned = (
        minidp.test(minidp.train(few, overrides, overwrite=True), tmp_path / "test.xyz")
        for overrides in ([], [f"training.init_from={parent.source}"])
    )
    assert tuned["forces_rmse"] < 0.7 * scratch["forces_rmse"]
