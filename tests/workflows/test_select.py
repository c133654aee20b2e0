from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from ase.io import read, write

import minidp
from minidp.cli import main
from tests.helpers import crystal, labelled, random_potential, with_novelty


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def committee():
    return [random_potential(seed=seed) for seed in range(2)]


@pytest.mark.parametrize("name", ["md.traj", "md.extxyz"])
def test_predictions_are_not_written_as_labels_and_labels_stay(committee, name):
    frames = [crystal(0), crystal(1), labelled(crystal(2))]
    for atoms, models in zip(frames, [committee, committee[1]], strict=False):
        atoms.calc, atoms.info["tag"] = minidp.Calculator(models), "kept"
        atoms.set_tags([1, 2, 3, 4]), atoms.get_forces()
    write(name, frames)
    assert minidp.select(committee, name, "out.xyz", low=0, high=1e9)["written"] == 3
    *explored, real = read("out.xyz", ":")
    assert all(atoms.calc is None and atoms.info["tag"] == "kept" for atoms in explored)
    assert explored[0].get_tags().tolist() == [1, 2, 3, 4]
    assert real.get_forces() == pytest.approx(frames[2].get_forces(), abs=1e-7)


def test_near_copies_are_chosen_once(committee):
    frames = [crystal(0) for _ in range(40)] + [crystal(seed) for seed in (1, 2, 3)]
    for seed, atoms in enumerate(frames):
        atoms.rattle(1e-3, seed)
        atoms.info["index"] = seed
    write("md.xyz", frames)
    minidp.select(committee, "md.xyz", "out.xyz", low=0, high=1e9, most=4)
    assert [atoms.info["index"] for atoms in read("out.xyz", ":")][1:] == [40, 41, 42]


def test_a_frame_in_the_repulsions_range_is_never_safe(committee):
    write("md.xyz", Atoms("HO", [(0, 0, 0), (0.5, 0, 0)]))  # where only the shared term acts
    assert minidp.select(committee, "md.xyz", "out.xyz")["below"] == 0


def test_one_model_selects_by_novelty(capsys):
    potential = with_novelty(random_potential(), [crystal(seed) for seed in range(6)])
    potential.save("model")
    write("md.xyz", frames := [crystal(seed) for seed in range(12)])
    scores = np.array([r.novelties.max() for r in potential.predict(frames, novelty=True)])
    assert (
        main(["select", "md.xyz", "--models", "model", "-o", "out.xyz", "--novelty", "1", "1e9"])
        == 0
    )
    written = [atoms.info["minidp_novelty"] for atoms in read("out.xyz", ":")]
    assert written == pytest.approx(scores[scores >= 1], rel=1e-4) and 0 < len(written) <= 6
    assert main(["select", "md.xyz", "--models", "model", "-o", "more.xyz", "--low", "0.1"]) == 2
    assert "--novelty LOW HIGH" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["md.dump", "md.xyz"])
def test_forces_of_six_digits_are_no_labels(committee, name):
    atoms = crystal()
    atoms.cell = np.diag([3.7] * 3)
    atoms.positions += 111
    table = np.hstack([atoms.positions, committee[0].predict(atoms).forces])
    rows = [
        " ".join([s, *(f"{x:g}" for x in row)]) for s, row in zip(atoms.symbols, table, strict=True)
    ]
    start = ["4", 'Lattice="3.7 3.7 3.7" Properties=species:S:1:pos:R:3:forces:R:3']
    if name == "md.dump":
        start = ["ITEM: TIMESTEP", "0", "ITEM: NUMBER OF ATOMS", "4", "ITEM: BOX BOUNDS pp pp pp"]
        start += ["0 3.7"] * 3 + ["ITEM: ATOMS element x y z fx fy fz"]
    Path(name).write_text("\n".join([*start, *rows, ""]))
    assert minidp.select(committee, name, "out.xyz", low=0, high=1e9)["written"] == 1
    assert "forces" not in Path("out.xyz").read_text()
