import gc
import weakref

import numpy as np
import pytest
import torch
from ase import Atoms

import minidp
from minidp.native.edges import NeighborSearch
from tests.helpers import assert_same, crystal, random_potential, small_run


def test_a_generator_that_moves_one_atoms_object(kernels):
    potential, atoms, copies = random_potential({"kernels": kernels}), crystal(), []

    def moving():
        for step in range(3):
            atoms.positions[0] += 0.05
            atoms.cell[0, 0] += 0.1
            atoms.numbers[1], atoms.pbc[2] = (1, 6, 8)[step], step % 2
            copies.append(atoms.copy())
            yield atoms

    for result, geometry in zip(potential.predict(moving()), copies, strict=True):
        assert_same(result, potential.predict(geometry))


def test_autocast_changes_nothing(tmp_path, family, kernels):
    config = small_run(tmp_path, family=family) | {"ops": {"kernels": kernels}}
    config["model"]["precision"] = "float32"
    expected = minidp.train(config).tensors()
    potential = random_potential({"kernels": kernels}, family=family, precision="float32")
    with torch.autocast("cpu"):
        result, trained = potential.predict(crystal()), minidp.train(config, overwrite=True)
    assert_same(result, potential.predict(crystal()), 0)
    torch.testing.assert_close(trained.tensors(), expected, atol=0, rtol=0)


def test_tf32_is_off_inside_and_restored():
    potential, seen = random_potential({"kernels": "torch"}, precision="float32"), []
    matmul, expected = torch.backends.cuda.matmul, potential.predict(crystal())
    potential.network.register_forward_hook(lambda *_: seen.append(matmul.allow_tf32))
    try:
        matmul.allow_tf32 = True
        potential.predict(crystal())
        assert matmul.allow_tf32
        torch.set_float32_matmul_precision("medium")  # bfloat16, on CPUs that have it
        assert_same(potential.predict(crystal()), expected, 0)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == [False, False]


def test_a_discarded_calculator_frees_its_memory_at_once(tmp_path, family, kernels):
    random_potential({"kernels": kernels}, family=family).save(tmp_path / "model")
    atoms = crystal()
    gc.disable()
    try:
        atoms.calc = minidp.Calculator(tmp_path / "model", ops={"kernels": kernels})
        atoms.get_forces()
        potential = atoms.calc.potential
        parts = [atoms.calc, potential, potential.network, potential.kernels or potential.ops]
        alive = list(map(weakref.ref, parts))
        atoms.calc = potential = parts = None
        assert [part() for part in alive] == [None] * 4
    finally:
        gc.enable()


def test_a_structure_too_large_is_refused_before_its_search(family, kernels, monkeypatch):
    potential = random_potential({"kernels": kernels}, family=family)
    atoms = Atoms(np.full(64_000, 29), 2.3 * np.indices((40, 40, 40)).reshape(3, -1).T)
    search = NeighborSearch.find

    def find(self, structure):
        assert len(structure) < 1000
        return search(self, structure)

    monkeypatch.setattr(NeighborSearch, "find", find)
    monkeypatch.setattr("minidp.core.memory.available_bytes", lambda: 1 << 20)
    for use in (potential.predict, minidp.Calculator(potential).get_forces):
        with pytest.raises(MemoryError, match="the model on 64000 atoms needs about"):
            use(atoms)


@pytest.mark.parametrize(("device", "message"), [("meta", "no numbers"), ("mps", "no float64")])
def test_devices_that_cannot_serve(device, message):
    with pytest.raises(minidp.InputError, match=message):
        minidp.Calculator(random_potential(), device=device)
