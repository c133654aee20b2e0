from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk

import minidp
from minidp.core.structure import Structure
from minidp.evaluation.curves import compressed_energies, pushed_energies
from minidp.graph import find_neighbors
from minidp.training.wall import squeezed_copy, wall_loss
from tests.helpers import alloy, labelled, random_potential, small_run


def wells(potential, crystal):
    """The deepest fall along a push, and along a compression."""
    ((distances, pushed),) = pushed_energies(potential, crystal).values()
    scales, compressed = compressed_energies(potential, crystal)
    paths = pushed[distances < 2.3], compressed[scales < 0.95]
    return [(np.maximum.accumulate(energies) - energies).max() for energies in paths]


def test_squeezed_copies_fill_the_wells_that_the_data_leaves(tmp_path, monkeypatch):
    """A perfect crystal says nothing of what is inside, where this parent falls steeply."""
    crystal = labelled(bulk("Cu", a=3.59, cubic=True))
    steep = {"elements": ["Cu"], "layers": 1, "energy_scale": 100.0, "radial_middle": 0}
    parent = random_potential(None, 8, "equivariant", **steep)
    parent.network.repulsion.contact_distances.fill_(1.7)
    parent.network.repulsion.crowding[:] = torch.tensor([1.32, 0.005])
    parent.save(tmp_path / "parent")
    config = small_run(tmp_path, [crystal], steps=150, replay=0, init_from=str(tmp_path / "parent"))
    config["model"] = {}
    monkeypatch.setattr("minidp.training.loader.steps_per_copy", lambda *_: 1)
    assert max(wells(minidp.train(config), crystal)) < 0.1
    monkeypatch.setattr("minidp.training.loop.wall_loss", lambda *_: 0.0)
    assert min(wells(minidp.train(config, overwrite=True), crystal)) > 2


def emt(structure, sign=1, **_):
    atoms = labelled(Atoms(structure.numbers, structure.positions, cell=structure.cell, pbc=True))
    strain = sign * atoms.get_stress(voigt=False) * atoms.get_volume()
    forces = torch.from_numpy(sign * atoms.get_forces())
    return SimpleNamespace(forces=forces, strain_gradient=torch.from_numpy(strain[None]))


@pytest.mark.parametrize("a", [3.4, 3.6, 3.8, 4.3, 5.4])
def test_true_physics_meets_the_loss_and_its_mirror_image_does_not(a):
    """Under tension too, where shrinking rightly lowers the energy."""
    crystal = bulk("Cu", a=a, cubic=True)
    crystal.rattle(0.05)
    frame, potential = Structure.from_atoms(crystal, ""), random_potential(elements=["Cu"])
    potential.network.repulsion.contact_distances.fill_(0.9 * 2.0)
    potential.network.repulsion.crowding[:] = torch.tensor([1.32, 0.03])
    potential.graph, edges = lambda copies: copies[0], find_neighbors(frame, potential.reach)
    copies = [squeezed_copy(potential, frame, edges, np.random.default_rng(k)) for k in range(12)]
    for sign in (1, -1):
        potential.evaluate = partial(emt, sign=sign)
        losses = [wall_loss(potential, copy, emt(frame)) for copy in copies]
        assert (sum(losses) > 0) == (sign < 0)


def test_the_wall_starts_inside_data_too_large_for_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("minidp.data.frames.FRAMES_IN_MEMORY", 2)
    monkeypatch.setattr("minidp.training.setup.statistics.SAMPLED_FRAMES", 2)
    frames = [alloy(3 * seed) for seed in range(8)]
    frames[1].set_distance(0, 1, 1.6, mic=True)
    config = small_run(tmp_path, [labelled(atoms) for atoms in frames], steps=0)
    config["data"]["valid_fraction"] = 0
    assert minidp.train(config).network.repulsion.contact_distances == pytest.approx(0.9 * 1.6)
