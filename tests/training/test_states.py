"""A structure's charge, spin and head are read or refused, in training and in predicting."""

import pytest
from ase import Atoms
from ase.build import molecule
from ase.io import read, write

import minidp
from minidp import InputError
from minidp.core.storage import read_file
from minidp.data import read_data, split
from minidp.evaluation.curves import chosen_structures, energy_curves
from minidp.potential.file import unpack
from tests.helpers import (
    HEADS,
    ROOT,
    alloy,
    assert_same,
    crystal,
    labelled,
    methanol,
    random_potential,
    small_run,
    with_energy,
)

ION = {"charge": 1, "spin": 2}


def water(seed=0, **info):
    """Ionising it costs 3 eV."""
    atoms = molecule("H2O", info=info)
    atoms.rattle(0.01, seed=seed)
    return with_energy(atoms, -14 + 3 * info.get("charge", info.get("total_charge", 0)))


def train(folder, frames, *overrides, **training):
    folder.mkdir(exist_ok=True)
    settings = {"steps": 1, "validations": 1} | training
    return minidp.train(small_run(folder, frames, "equivariant", **settings), overrides)


def forms_of_the_ion():
    names = [("total_charge", "total_spin"), ("Charge", "multiplicity"), ("charge", "mult")]
    forms = [molecule("H2O", info={charge: 1, spin: 2}) for charge, spin in names]
    forms.append(molecule("H2O", charges=[0.33, 0.33, 0.33], magmoms=[1, 0, 0]))
    forms.append(molecule("H2O", charges=[1, 0, 0], magmoms=[(0, 0.6, 0), (0, 0, 0.8), (0, 0, 0)]))
    return forms


def test_varying_states_are_learnt_with_no_setting(tmp_path):
    frames = [water(i, total_charge=i % 2, total_spin=1 + i % 2) for i in range(8)]
    potential = train(tmp_path, frames, steps=120, batch_size=6)
    ions = [*forms_of_the_ion(), molecule("H2O", info={"charge": 1})]
    write(tmp_path / "ions.xyz", ions)
    minidp.predict(potential, tmp_path / "ions.xyz", tmp_path / "out.xyz")
    written = [atoms.info["minidp_energy"] for atoms in read(tmp_path / "out.xyz", ":")]
    calculator = minidp.Calculator([potential, potential])
    energies = [calculator.get_potential_energy(atoms) for atoms in [molecule("H2O"), *ions]]
    assert energies == pytest.approx([-14] + [-11] * len(ions), abs=0.2)
    assert written == pytest.approx(energies[1:], abs=1e-6)
    for info, problem in [({"charge": -1}, "charge is -1"), ({"spin": 3}, "spin is 3")]:
        with pytest.raises(InputError, match=f"structure 0: its {problem}"):
            potential.predict(water(**info))
    minidp.train(tmp_path / "run/config.yaml", resume=True)


def test_a_model_that_reads_no_state_accepts_only_its_datas(tmp_path):
    ions = train(tmp_path, [water(i, **ION) for i in range(4)])
    assert not ions.architecture.charge_spin
    results = ions.predict([*forms_of_the_ion(), molecule("H2O", info={"charge": 1})])
    assert [result.energy for result in results] == pytest.approx([-11] * 6, abs=0.1)
    for info in [{}, {"total_charge": 0}, {"charge": 2}, {"charge": 1, "spin": 4}]:
        with pytest.raises(InputError, match="and the model accepts"):
            ions.predict(water(**info))


def test_a_model_that_records_no_state_takes_the_neutral_and_lowest():
    potential = random_potential()
    guessed = crystal()
    guessed.set_initial_magnetic_moments([2, 0, 2, 0])
    guessed.set_initial_charges([2, -2, 2, 1])
    assert_same(potential.predict(guessed), potential.predict(crystal()))
    potential.predict([water(charge=0, spin=1), water(spin=0), molecule("OH"), molecule("O")])
    halves = molecule("H2O", charges=[0.5, 0, 0])
    guessed.info["spin"] = 2
    odd = [guessed, water(spin=2), water(spin="triplet"), water(charge=0, total_charge=1), halves]
    for atoms in [*forms_of_the_ion(), molecule("O2"), *odd]:
        with pytest.raises(InputError, match=r"structure 1: (its )?'?(charge|spin)"):
            potential.predict([water(), atoms])


def test_a_format_3_model_accepts_the_state_of_its_examples():
    stored = read_file(ROOT / "tests/formats/v3/conditioned.safetensors", "model")
    stored.header["model"]["charge_spin"] = False
    stored.header["origin"] = {
        "examples": {"default": [{"info": {"charge": [1.0], "spin": [4.0]}}]}
    }
    model, _ = unpack(stored, "old", "model")
    assert (model.known_charges, model.known_spins) == ([0, 1], [1, 4])


@pytest.mark.parametrize("charges", [[1], [-1, 0]])
def test_check_tries_a_model_at_states_that_it_knows(tmp_path, charges):
    frames = [water(i, charge=q) if q else water(i) for i in range(3) for q in charges]
    potential = train(tmp_path, frames)
    (chosen,), _ = chosen_structures(potential, [frames[-1]])
    assert_same(potential.predict(chosen), potential.predict(frames[-1]))
    assert energy_curves(potential, 0, [])["dimers"]


def test_states_that_are_not_to_be_read_stop_the_run(tmp_path):
    frames = [water(0), water(1, spin=3), water(2), water(3, spin=3)]
    with pytest.raises(InputError, match=r"train.extxyz, frame \d: its 'spin' differs from"):
        train(tmp_path, frames, "model.charge_spin=false")
    assert not (tmp_path / "run").exists() or not list((tmp_path / "run").glob("[!.]*"))
    train(tmp_path, frames, "model.charge_spin=false", "model.known_spins=[1, 3]").predict(frames)


def test_a_parent_learns_to_read_states(tmp_path):
    parent = train(tmp_path / "parent", [water(i) for i in range(4)])
    frames, start = [water(i, **ION if i % 2 else {}) for i in range(8)], parent.source
    with pytest.raises(InputError, match="has yet to learn"):
        train(tmp_path / "a", frames, steps=0, init_from=start)
    untouched = train(tmp_path / "a", frames, init_from=start, refit=False, learning_rate=1e-12)
    assert untouched.predict(water()).forces == pytest.approx(parent.predict(water()).forces)
    tuned = train(
        tmp_path / "b",
        frames,
        steps=120,
        batch_size=6,
        init_from=start,
        learning_rate=0.01,
        replay=0,
    )
    assert [r.energy for r in tuned.predict(frames[:2])] == pytest.approx([-14, -11], abs=0.2)
    ions = train(tmp_path / "c", frames[1::2], init_from=start)
    assert ions.predict(frames[1]).energy == pytest.approx(-11, abs=0.1)
    with pytest.raises(InputError, match="its charge is 0"):
        ions.predict(water())
    with pytest.raises(InputError, match="Do not freeze that"):
        train(tmp_path / "d", frames, init_from=start, freeze=["type_embedding"])
    with pytest.raises(InputError, match="its 'fparam' differs"):
        train(tmp_path / "d", [water(i, fparam=i) for i in range(4)], init_from=start)


def test_lone_atoms_are_pinned_at_their_own_state(tmp_path):
    lone = [with_energy(molecule("O"), -2.0), with_energy(molecule("H"), -1.0)]
    frames = [*(water(i) for i in range(4)), *lone]
    assert not train(tmp_path / "a", frames).architecture.charge_spin
    frames += [water(5, **ION), with_energy(Atoms("O", info={"charge": -1}), -3.5)]
    potential = train(tmp_path / "b", frames, "data.element_energies=isolated")
    results = potential.predict([*lone, Atoms("O"), Atoms("H")])
    assert [result.energy for result in results] == pytest.approx([-2, -1, -2, -1])
    # Only lone atoms were triplets or anions, and only the cation was a molecular doublet.
    for atoms in [water(spin=3), water(charge=-1), water(spin=2), Atoms("H", info={"charge": -1})]:
        with pytest.raises(InputError, match="accepts"):
            potential.predict(atoms)


def test_a_given_energy_holds_for_an_atom_in_its_ground_state(tmp_path):
    frames = [water(i, **ION if i % 2 else {}) for i in range(4)]
    potential = train(tmp_path, frames, "data.element_energies={H: -1, O: -2}")
    assert [r.energy for r in potential.predict([molecule("O"), Atoms("O")])] == pytest.approx(
        [-2] * 2
    )


def test_a_head_refuses_a_state_that_only_another_saw(tmp_path):
    frames = [water(i, head="b", **ION) if i % 2 else water(i, head="a") for i in range(6)]
    potential = train(tmp_path, frames)
    potential.with_head("b").predict(water(**ION))
    with pytest.raises(InputError, match=r"are \(1, 2\), .* head a accepts \[\(0, 1\)\]"):
        potential.with_head("a").predict(water(**ION))


def test_a_model_of_triplets_refuses_a_molecule_that_states_no_spin(tmp_path):
    with pytest.raises(InputError, match="its spin is 1, since it states none"):
        train(tmp_path, [water(i, spin=3) for i in range(4)]).predict(water())


def test_parameters_that_only_some_frames_have_are_not_dropped(tmp_path):
    with pytest.raises(InputError, match="needs 'fparam'"):
        train(tmp_path, [water(i, **{"fparam": 1} if i % 2 else {}) for i in range(6)])


def test_lone_atoms_and_validation_frames_need_not_name_the_only_head(tmp_path):
    lone = [with_energy(Atoms("O"), -2.0), with_energy(Atoms("H"), -1.0)]
    write(tmp_path / "valid.xyz", water(9))
    settings = "data.element_energies=isolated", f"data.valid={tmp_path}/valid.xyz"
    potential = train(tmp_path, [*lone, *(water(i, head="pbe") for i in range(4))], *settings)
    assert potential.heads == ["pbe"] and potential.predict(lone[0]).energy == pytest.approx(-2)


@pytest.mark.parametrize("seed", range(4))
def test_validation_takes_no_frame_that_alone_teaches_something(tmp_path, seed):
    frames = [water(i, charge=1) for i in range(4)] + [with_energy(Atoms("N"), 0.0)] * 4
    write(
        tmp_path / "a.xyz", [*frames, water(), with_energy(molecule("N2", info={"charge": 1}), 0.0)]
    )
    training, valid = split(read_data(tmp_path / "a.xyz"), 0.9, seed)
    assert len(valid) == 3 and {8, 9} <= {frame.structure.index for frame in training}


def test_a_head_refuses_an_element_that_it_saw_only_alone(tmp_path):
    write(tmp_path / "b.xyz", [labelled(alloy(0)), labelled(alloy(3)), labelled(Atoms("Ni"))])
    sources = f"[{{path: {tmp_path}/train.extxyz, head: a}}, {{path: {tmp_path}/b.xyz, head: b}}]"
    potential = train(tmp_path, None, f"data.train={sources}")
    potential.with_head("a").predict(alloy(1))
    with pytest.raises(InputError, match=r"structure 2: .* head b was never trained on Ni"):
        potential.with_head("b").predict([alloy(0), Atoms("Ni"), alloy(1)])


def test_a_structure_names_its_head(tmp_path):
    potential, frames = random_potential(**HEADS), [crystal() for _ in range(3)]
    for atoms, head in zip(frames, ["hybrid", "pbe", "hybrid"], strict=True):
        atoms.info["head"] = head
    for atoms, result in zip(frames, potential.predict(frames), strict=True):
        assert_same(result, potential.with_head(atoms.info["head"]).predict(crystal()))
    write(tmp_path / "a.xyz", frames)
    minidp.predict(potential, tmp_path / "a.xyz", tmp_path / "b.xyz")
    written = [atoms.info["minidp_energy"] for atoms in read(tmp_path / "b.xyz", ":")]
    assert written == pytest.approx([result.energy for result in potential.predict(frames)])
    only = random_potential(heads=[{"name": "pbe"}])
    calculator = minidp.Calculator(only, dtype="float64")
    calculator.get_forces(frames[1])
    with pytest.raises(InputError, match="it names the head 'hybrid', and a model has pbe"):
        calculator.get_forces(frames[0])
    assert_same(only.with_head("pbe").predict(frames[0]), only.predict(crystal()))


def test_what_is_set_on_a_calculator_is_used_or_refused():
    potential = random_potential(charge_spin=True, default_charge_spin=(0, 1), **HEADS)
    atoms, ion = methanol(), methanol()
    atoms.calc, ion.info = minidp.Calculator(potential, head="pbe"), ION
    neutral = atoms.get_potential_energy()
    for settings, head in [(ION, "pbe"), ({"head": "hybrid"}, "hybrid")]:
        atoms.calc.set(**settings)
        assert atoms.get_potential_energy() == potential.with_head(head).predict(ion).energy
    with pytest.raises(InputError, match="no dipole at a total charge of 1"):
        atoms.get_dipole_moment()
    assert potential.with_head("hybrid").predict(ion).dipole is None
    atoms.info["total_charge"] = -1
    with pytest.raises(InputError, match=r"its charge is \[-1.\], but \[1.\] was set"):
        atoms.get_forces()
    atoms.calc.set(charge=None, spin=None, head="pbe")
    assert atoms.calc.get_potential_energy(methanol()) == neutral
    for settings in [{"dtype": "float32"}, {"chrage": 1}, {"fparam": 1}, {"head": "none"}]:
        with pytest.raises(InputError):
            atoms.calc.set(**settings)
    plain = minidp.Calculator(random_potential())
    plain.set(**ION)
    with pytest.raises(InputError, match="its charge is 1"):
        plain.get_forces(methanol())
