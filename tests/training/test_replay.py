"""What fine-tuning keeps of its parent: elements, heads, energy zeros, lone atoms and novelty."""

import shutil
import warnings

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk
from ase.io import write
from ase.units import GPa

import minidp
from minidp import InputError
from minidp.data import Dataset, read_data
from minidp.training.loop import Trainer
from minidp.training.setup.element_energies import center_energies
from tests.helpers import (
    CONDITIONED,
    assert_same,
    labelled,
    needs_shared,
    random_potential,
    small_run,
    with_energy,
)

LONE = {"Ni": 4.44, "Cu": 3.51}  # EMT's


def cell(formula, seed, **info):
    """A rattled fcc cell of four atoms."""
    atoms = bulk("Cu", cubic=True)
    atoms.symbols, atoms.info = formula, info
    a = np.mean([{"Ni": 3.5, "Cu": 3.6, "Au": 4.06}[symbol] for symbol in atoms.symbols])
    atoms.set_cell(np.eye(3) * a * (0.985 + 0.005 * (seed % 7)), scale_atoms=True)
    atoms.rattle(0.07, seed=seed)
    return atoms


def frames(formulas, count, first=0, scale=1.0, **zeros):
    """`scale` makes another level of theory of EMT, and `zeros` another code."""
    found = [labelled(cell(f, seed)) for seed, f in enumerate(formulas.split() * count, first)]
    for atoms in found:
        atoms.calc.results = {key: scale * np.array(x) for key, x in atoms.calc.results.items()}
        atoms.calc.results["energy"] += sum(zeros.get(symbol, 0) for symbol in atoms.symbols)
    return found


def gaps(potential, structures):
    """The mean errors of the energy per atom and of the forces."""
    pairs = zip(potential.predict(structures), structures, strict=True)
    each = [
        (abs(r.energy - a.get_potential_energy()) / len(a), abs(r.forces - a.get_forces()).mean())
        for r, a in pairs
    ]
    return np.mean(each, 0)


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """Only its file, without the frames that a run leaves beside it."""
    folder, data = tmp_path_factory.mktemp("parent"), frames("Ni4 Ni2Cu2 Cu4", 20)
    config = small_run(folder, data, "equivariant", steps=300, batch_size=4, validations=1)
    minidp.train(config).save(folder / "parent")
    return minidp.load(folder / "parent", device="cpu")


def tuning(folder, parent, data, keep=None, **training):
    training = {"init_from": parent.source, "validations": 1, "batch_size": 4} | training
    return small_run(folder, data, **training) | {"model": {"elements": keep}}


def test_an_element_with_no_data_is_refused_or_kept(tmp_path, parent):
    data, nickel = frames("Cu4", 10, scale=1.5), frames("Ni4", 7, first=50)
    copper = minidp.train(tuning(tmp_path, parent, data, steps=1))
    assert copper.elements == ["Cu"]
    with pytest.raises(InputError, match=r"does not know Ni.* model\.elements"):
        copper.predict(nickel)
    kept, forgetful = (
        minidp.train(tuning(tmp_path, parent, data, ["Ni"], steps=100, **more), overwrite=True)
        for more in ({}, {"replay": 0})
    )
    assert gaps(kept, nickel)[0] < gaps(parent, nickel)[0] + 0.015
    assert gaps(kept, nickel)[1] < 0.2 * gaps(forgetful, nickel)[1]
    new = frames("Cu4", 7, first=50, scale=1.5)  # where the two disagree, the data wins
    assert gaps(kept, new)[1] < 0.3 * gaps(parent, new)[1]
    assert np.median(kept.predict(nickel[0], novelty=True).novelties) < 1


def test_a_head_with_no_data_keeps_its_predictions(tmp_path, parent):
    config = tuning(tmp_path, parent, frames("Cu4", 10, scale=1.5), ["Ni"], steps=100, report=True)
    config["data"]["head"] = "stiff"
    child, old = minidp.train(config), frames("Ni4 Ni2Cu2 Cu4", 4, first=50)
    energy, forces = gaps(child.with_head("default"), old)
    assert energy < gaps(parent, old)[0] + 0.01 and forces < gaps(parent, old)[1] + 0.015
    for atoms in (old[0], Atoms("Ni")):
        with pytest.raises(InputError, match="head stiff was never trained on Ni"):
            child.with_head("stiff").predict(atoms)
    for name in ("train.log", "report.html"):
        text = (tmp_path / "run" / name).read_text()
        assert "The parent" in text and "Held answers on Ni, Cu at the head default" in text


@needs_shared
def test_a_listed_element_is_not_held_at_crushed_lattices(tmp_path, monkeypatch):
    held, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda t: (held.extend(t.held), step(t)))
    minidp.train(tuning(tmp_path, minidp.load("nequix-oam-1"), frames("Cu4", 4), ["O"], steps=1))
    pure = [frame for frame in held[-1].between(0, 300) if set(frame.structure.numbers) == {8}]
    assert pure and max(abs(frame.labels["stress"]).max() for frame in pure) < 50 * GPa


@needs_shared
def test_a_head_with_no_data_is_held_at_the_datas_pressure(tmp_path, monkeypatch):
    held, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda t: (held.extend(t.held), step(t)))
    dense = [cell("Cu4", seed) for seed in range(4)]
    for atoms in dense:
        atoms.set_cell(0.87 * atoms.cell, scale_atoms=True)
    config = tuning(tmp_path, minidp.load("nequix-oam-1"), list(map(labelled, dense)), steps=1)
    config["data"]["head"] = "emt"
    minidp.train(config)
    assert max(abs(frame.labels["stress"]).max() for frame in held[-1].probes.frames) > 100 * GPa


@pytest.mark.parametrize("astray", [0, 1, 3])
def test_held_elements_lose_their_drift_and_gain_no_other_error(tmp_path, parent, astray):
    cells = [cell(formula, seed) for seed, formula in enumerate(["Ni4", "NiCu3", "Cu4"] * 5)]
    energies = np.array([found.energy for found in parent.predict(cells)])
    energies[: 3 * astray : 3] += np.array([2, 3, 8])[:astray]  # pure Ni that the model fails on
    write(tmp_path / "held.extxyz", list(map(with_energy, cells, energies)))
    model = minidp.load(parent.source, device="cpu")
    model.element_energies = model.element_energies + torch.tensor([0.02, -0.01])
    held = Dataset(read_data(tmp_path / "held.extxyz"), model.reach)
    center_energies(model, held, 1000, {"Ni", "Cu"}, held=True)
    assert (model.element_energies - parent.element_energies).abs().max() < 0.003


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("formulas", ["Cu2Au2", "Cu2Au2 Cu3Au"])
def test_a_new_element_takes_up_the_difference(tmp_path, parent, formulas):
    data = frames(formulas, 8, Au=-900)
    child = minidp.train(tuning(tmp_path, parent, data, steps=0))
    assert_same(child.predict(cell("Cu4", 1)), parent.predict(cell("Cu4", 1)))
    assert gaps(child.guessing(), data)[0] < 0.3


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        ("Cu4", "does not fix those of Ni."),
        ("Ni2Cu2", "does not fix those of Ni, Cu."),
        ("Ni2Cu2 Cu4", None),
    ],
)
def test_two_energy_zeros_are_never_mixed_unannounced(tmp_path, parent, formulas, message):
    data = frames(formulas, 6, Ni=-12, Cu=-19)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        child = minidp.train(tuning(tmp_path, parent, data, ["Ni"], steps=0))
    said = [str(warning.message) for warning in caught if "zeros" in str(warning.message)]
    assert [message in text for text in said] == [True] * bool(message)
    assert gaps(child, data if message else frames("Ni4", 3, Ni=-12))[0] < 0.05


def test_lone_atoms_that_the_parent_never_saw_move_no_zero(tmp_path, parent):
    lone = [with_energy(Atoms(symbol), energy) for symbol, energy in LONE.items()]
    child = minidp.train(tuning(tmp_path, parent, frames("Cu4", 5) + lone, steps=0))
    for crystal in (cell("Ni4", 1), cell("Cu4", 1)):
        assert child.predict(crystal).energy == pytest.approx(
            parent.predict(crystal).energy, abs=0.1
        )


def test_a_small_shift_of_a_zero_is_announced(tmp_path, parent):
    with pytest.warns(UserWarning, match="does not fix those of Ni"):
        minidp.train(tuning(tmp_path, parent, frames("Cu4", 5, Cu=-0.2), ["Ni"], steps=0))


@pytest.mark.filterwarnings("ignore:the data's energy zeros")
def test_a_model_with_two_zeros_says_so_where_it_mixes_them(tmp_path, parent):
    data = frames("Cu2Ni2", 6, Ni=-12, Cu=-19)
    child = minidp.train(tuning(tmp_path, parent, data, steps=0))
    (later := tmp_path / "later").mkdir()
    grandchild = minidp.train(tuning(later, child, data, steps=0))
    for model in (child, grandchild):
        with pytest.warns(UserWarning, match="mixes two zeros"):
            model.predict(cell("Cu3Ni", 1))
        with warnings.catch_warnings(action="error"):
            model.predict(cell("Cu2Ni2", 1) * 2)
    (last := tmp_path / "last").mkdir()
    pure = [with_energy(x, child.guessing().predict(x).energy) for x in frames("Cu4", 3)]
    cured = minidp.train(tuning(last, child, pure, ["Ni"], steps=0))
    with warnings.catch_warnings(action="error"):
        cured.predict(cell("Cu3Ni", 1))


def test_a_head_with_no_data_keeps_its_own_elements(tmp_path):
    heads = [{"name": "metal", "elements": ["Cu"]}, {"name": "water", "elements": ["H", "O"]}]
    random_potential(heads=heads).save(tmp_path / "parent")
    config = tuning(tmp_path, minidp.load(tmp_path / "parent"), frames("Cu4", 3), steps=0)
    assert minidp.train(config, ["data.head=metal"]).with_head("water").head_elements == ["H", "O"]


def test_weights_decay_towards_the_parents(tmp_path, parent):
    def distances(decay):
        config = tuning(tmp_path, parent, frames("Cu4", 3, scale=1.5), steps=30, warmup=0)
        child = minidp.train(config, [f"training.weight_decay={decay}"], overwrite=True)
        old, new = (dict(model.network.named_parameters()) for model in (parent, child))
        each = [old[k].dist(new[k]).item() for k in old if "type_embedding" not in k]
        pairs = zip(*(model.network.hidden_matrices() for model in (parent, child)), strict=True)
        return sum((a - b).detach().norm() for a, b in pairs), np.array(each)

    (hidden, each), (hidden_free, each_free) = distances(300), distances(0)
    assert hidden < 0.3 * hidden_free
    assert (each < 0.4 * each_free).all()


def test_a_timed_run_on_few_frames_ends_early(tmp_path, parent, monkeypatch):
    monkeypatch.setattr("minidp.training.schedule.TUNING_STEPS", 120)
    config = tuning(tmp_path, parent, frames("Cu4", 3), steps=None, minutes=10)
    assert minidp.train(config).origin["step"] == 120


def test_the_parents_data_is_still_not_novel(tmp_path, parent):
    data = frames("Ni4 Ni2Cu2 Cu4", 20)
    child = minidp.train(tuning(tmp_path, parent, data[:5], steps=20))
    scores = [result.novelties for result in child.predict(data, novelty=True)]
    assert np.median(scores) < 1
    sparse = bulk("Cu", "sc", a=2.5)
    assert child.predict(sparse, novelty=True).novelties.min() > 3


def test_lone_atoms_stay_from_generation_to_generation(tmp_path):
    config = small_run(tmp_path, frames("Ni2Cu2 Cu4", 6), "equivariant", steps=150, validations=1)
    config["data"]["element_energies"] = LONE
    model = minidp.train(config)
    for name in ("child", "grandchild"):
        config = tuning(tmp_path, model, frames("Cu4", 6, scale=1.2), ["Ni"], steps=10)
        model = minidp.train(config | {"output": tmp_path / name})
        assert {s: model.predict(Atoms(s)).energy for s in LONE} == pytest.approx(LONE, abs=1e-9)


def test_a_resumed_run_replays_the_same_without_its_parent(tmp_path, parent, monkeypatch):
    copy = minidp.load(shutil.copy(parent.source, tmp_path / "copy"))
    config = tuning(tmp_path, copy, frames("Cu4", 6), ["Ni"], steps=12, validations=2)
    whole, step = minidp.train(config | {"output": tmp_path / "whole"}), Trainer.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda t: step(t) if t.position.step < 8 else 1 / 0)
        minidp.train(config)
    (tmp_path / "copy").unlink()
    resumed = minidp.train(config, resume=True)
    assert_same(*(model.predict(cell("Ni2Cu2", 1), novelty=True) for model in (whole, resumed)), 0)


@pytest.mark.parametrize(
    ("formula", "state", "head", "lesson"),
    [
        ("Cu4", (1, 1), "a", r"the charge and spin \(1, 1\)"),
        ("Cu4", (1, 2), "b", r"the charge and spin \(1, 2\)"),
        ("Ni4", (0, 1), "b", "Ni"),
    ],
)
def test_no_steps_teach_a_head_nothing(tmp_path, formula, state, head, lesson):
    heads = [
        {"name": "a", "elements": ["Cu", "Ni"], "states": [(0, 1, 0), (1, 2, 0)]},
        {"name": "b", "elements": ["Cu"], "states": [(0, 1, 0)]},
    ]
    known = {"known_charges": [0, 1], "known_spins": [1, 2], "elements": ["Ni", "Cu"]}
    random_potential(heads=heads, **known, **CONDITIONED).save(tmp_path / "parent")
    data = [with_energy(cell(formula, 0, charge=state[0], spin=state[1]), 0)]
    config = tuning(tmp_path, minidp.load(tmp_path / "parent"), data, steps=0)
    with pytest.raises(InputError, match=f"has {lesson}, which the head {head} .* yet to learn"):
        minidp.train(config, [f"data.head={head}"])
