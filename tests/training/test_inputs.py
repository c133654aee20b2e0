"""What a model learns from beside geometry: lone atoms' energies, charge, spin and parameters."""

import numpy as np
import pytest
from ase import Atoms
from ase.io import write

import minidp
from minidp import InputError
from tests.helpers import (
    CONDITIONED,
    alloy,
    assert_same,
    crystal,
    labelled,
    random_potential,
    small_run,
    with_energy,
)

LONE = {"Cu": 3.51, "Ni": 4.44}


@pytest.mark.parametrize("setting", [LONE, "isolated"], ids=["given", "isolated"])
def test_lone_atoms_keep_their_energies_through_training(tmp_path, family, setting):
    lone = [Atoms("Cu"), Atoms("Ni", cell=[20] * 3, pbc=True, info={"config_type": "IsolatedAtom"})]
    frames = [labelled(alloy(seed)) for seed in range(6)]
    frames += [with_energy(a, LONE[a.symbols[0]]) for a in lone if setting == "isolated"]
    config = small_run(tmp_path, frames, family)
    config["data"]["element_energies"] = setting
    minidp.train(config)
    for name in ("model", "last"):
        results = minidp.load(tmp_path / f"run/{name}.safetensors").predict(lone)
        assert [result.energy for result in results] == pytest.approx([*LONE.values()], abs=1e-9)


def test_a_lone_atom_that_is_missing_or_in_doubt(tmp_path):
    frames = [labelled(alloy(1)), with_energy(Atoms("Cu"), 1.0)]
    with pytest.raises(InputError, match="no lone atom's energy for Ni"):
        minidp.train(small_run(tmp_path, frames), ["data.element_energies=isolated"])
    frames.append(with_energy(Atoms("Cu"), 1.2))
    with pytest.raises(InputError, match=r"frame 2: this lone Cu has 1\.2 eV"):
        minidp.train(small_run(tmp_path, frames), ["data.element_energies=isolated"])


def test_an_element_in_one_frame_of_a_thousand(tmp_path):
    frames = [
        with_energy(Atoms("H2", [(0, 0, 0), (0.7 + i / 1e4, 0, 0)]), -30.0) for i in range(1000)
    ]
    frames[873] = with_energy(Atoms("HF", [(0, 0, 0), (0.9, 0, 0)]), -2715.0)
    potential = minidp.train(small_run(tmp_path, frames, steps=0))
    assert potential.element_energies.tolist() == pytest.approx([-15, -2700])


def dimer(length, **info):
    """A spring whose stiffness depends on one input."""
    atoms = with_energy(Atoms("H2", [(0, 0, 0), (length, 0, 0)], info=info), 0.0)
    stiffness = 1 + 2 * sum(info.values())
    atoms.calc.results["energy"] = stiffness * (length - 1) ** 2 / 2
    atoms.calc.results["forces"][:, 0] = stiffness * (length - 1) * np.array([1, -1])
    return atoms


@pytest.mark.parametrize("key", ["charge", "spin", "fparam"])
def test_the_model_learns_from_an_input(tmp_path, family, key):
    frames = [dimer(r, **{key: value}) for r in np.linspace(0.7, 1.5, 10) for value in (0, 1)]
    steps = 400 if family == "nequip" else 200
    config = small_run(tmp_path, frames, family, steps=steps, batch_size=8, validations=1)
    atoms = dimer(1.4, **{key: 0})
    atoms.calc = minidp.Calculator(minidp.train(config))
    assert atoms.get_forces()[0, 0] == pytest.approx(0.4, abs=0.15)
    atoms.info[key] = 1
    assert atoms.get_forces()[0, 0] == pytest.approx(1.2, abs=0.15)
    atoms.info[key] = [1, 2] if key == "fparam" else 2
    with pytest.raises(InputError, match=r"should be 1 number|accepts \[0, 1\]"):
        atoms.get_forces()


def test_each_frame_of_a_batch_has_its_own_inputs(family, kernels):
    potential, frames = (
        random_potential({"kernels": kernels}, family=family, **CONDITIONED),
        [crystal() for _ in range(4)],
    )
    for atoms, info in zip(
        frames, [{}, {"Charge": -2}, {"spin": 3}, {"fparam": [1, 2]}], strict=True
    ):
        atoms.info = info
    results = potential.predict(frames)
    assert len({round(result.energy, 6) for result in results}) == 4
    for atoms, result in zip(frames, results, strict=True):
        assert_same(potential.predict(atoms), result)


def test_a_missing_input_is_named():
    with pytest.raises(InputError, match="structure 0: the model needs 'charge'"):
        random_potential(charge_spin=True).predict(crystal())


@pytest.mark.parametrize("listed_by", ["model.elements", "a lone atom"])
def test_an_element_never_seen_with_a_neighbour(tmp_path, listed_by):
    frames, lone = [labelled(alloy(seed)) for seed in range(6)], with_energy(Atoms("N"), 5.1)
    overrides = ["model.elements=[N, Ni, Cu]"] if listed_by == "model.elements" else []
    minidp.train(small_run(tmp_path, frames if overrides else [*frames, lone]), overrides)
    nitrogen = labelled(Atoms("N2", [(0, 0, 0), (1.1, 0, 0)]))
    write(tmp_path / "n2.xyz", nitrogen)
    potential = minidp.load(tmp_path / "run")
    for use in (
        lambda: potential.predict(nitrogen),
        lambda: minidp.Calculator(potential, dtype="float32").get_forces(nitrogen),
        lambda: minidp.test(potential, tmp_path / "n2.xyz"),
    ):
        with pytest.raises(InputError, match="never trained on N with a neighbour"):
            use()
    potential.predict([alloy(1)] if overrides else [alloy(1), lone])
    with pytest.raises(InputError, match=r"n2\.xyz, frame 0: .* never trained on N"):
        minidp.train(
            small_run(tmp_path, frames) | {"output": str(tmp_path / "other")},
            ["model.elements=[N, Ni, Cu]", f"data.valid={tmp_path}/n2.xyz"],
        )
    tuning = small_run(tmp_path, [nitrogen], init_from=potential.source)
    tuning["model"]["elements"] = ["Ni", "Cu"]
    with pytest.raises(InputError, match="never trained on N"):
        minidp.train(tuning, ["training.steps=0"], overwrite=True).predict(nitrogen)
    minidp.train(tuning, resume=True).predict([nitrogen, alloy(1)])
