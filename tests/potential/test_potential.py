import pytest
import torch

import minidp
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


@pytest.mark.parametrize(("device", "message"), [("meta", "no numbers"), ("mps", "no float64")])
def test_devices_that_cannot_serve(device, message):
    with pytest.raises(minidp.InputError, match=message):
        minidp.Calculator(random_potential(), device=device)
