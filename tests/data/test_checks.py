"""Labels that cannot be right are named with a cure that works, and sound ones draw nothing."""

import re
import shlex
import warnings

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.io import read, write

import minidp
from minidp.config import Source
from minidp.data import read_data
from minidp.data.checks import Sample, check, twins
from minidp.data.checks.sample import CHOSEN_FRAMES, KEPT_FRAMES
from minidp.training.setup import frames as setup
from tests.helpers import ROOT, SHARED, alloy, labelled, methanol, needs_shared, small_run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def copper(count=16, a=3.6, strain=0.03, rattle=0.05, group=None, shift=-30.0):
    rng, frames = np.random.default_rng(count), []
    for seed in range(count):
        atoms = bulk("Cu", a=a, cubic=True) * (2, 1, 1)
        atoms.set_cell(atoms.cell @ rng.normal(np.eye(3), strain), scale_atoms=True)
        atoms.rattle(rattle, seed=seed)
        atoms.info = {"config_type": group} if group else {}
        frames.append(labelled(atoms, shift=shift))
    return frames


def spoilt(frames, length=1.0, order=range(6), **factors):
    for atoms in frames:
        results = atoms.calc.results
        for label, factor in factors.items():
            results[label] = results[label] * factor
        if "stress" in results:
            results["stress"] = results["stress"][list(order)]
        atoms.set_cell(atoms.cell * length)
        atoms.positions *= length
        atoms.calc.atoms = atoms.copy()
    return frames


def found(data, **reading):
    if isinstance(data, list) and isinstance(data[0], Atoms):
        write("a.xyz", data)
        data = "a.xyz"
    suspects = minidp.inspect(data, **reading)["suspects"]
    return [f"{s['frame']}: {s['problem']}" for s in suspects if s["kind"] == "physics"]


def problems(frames):
    write("a.xyz", frames)
    return minidp.inspect("a.xyz")["problems"]


def warned(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments, **options)
    return "\n".join(str(warning.message) for warning in caught)


def follow_the_advice(message):
    """The labels of a.xyz, read with the first cure that the message gives."""
    from minidp.config.loading import apply_overrides

    words = shlex.split(re.search(r"Set (.*?)(, or| in the config)", message)[1])
    return read_data("a.xyz", **apply_overrides({}, [word for word in words if "=" in word]))


LABELS = "energy", "forces", "stress"
SWAPPED = [0, 1, 2, 4, 3, 5]
FAULTS = {
    "forces_sign=-1": {"forces": -1},
    "forces_unit=Hartree/Bohr": {"forces": units.Bohr / units.Hartree},
    "stress_sign=-1": {"stress": -1},
    "stress_unit=GPa": {"stress": 1 / units.GPa},
    "stress_unit=kbar with stress_sign=-1": {"stress": -10 / units.GPa},
    "stress_order=xz yz xy": {"order": SWAPPED},
    "stress_order=xy yz xz": {"order": [0, 1, 2, 5, 3, 4]},
}


@pytest.mark.parametrize("cure", FAULTS)
@pytest.mark.parametrize("strain", [0, 0.02])
def test_the_cure_gives_the_labels_back(cure, strain):
    (message,) = found(spoilt(copper(strain=strain), **FAULTS[cure]))
    assert message.startswith("a.xyz: ") and cure in message
    for frame, atoms in zip(follow_the_advice(message), copper(strain=strain), strict=True):
        for label, value in frame.labels.items():
            np.testing.assert_allclose(value, atoms.calc.results[label], atol=1e-6)


def test_molecules_may_turn():
    frames = [methanol(seed) for seed in range(12)]
    for seed, atoms in enumerate(frames):
        atoms.rotate(70 * seed, (1, seed, 2))
        labelled(atoms)
    assert not found(frames)
    assert "gradients" in found(spoilt(frames, forces=-1))[0]


@pytest.mark.parametrize("length", [1, units.Bohr])
def test_atomic_units_agree_with_each_other_but_not_with_covalent_bonds(length):
    frames = read(ROOT / "data/ethanol/train.extxyz", ":20")
    assert not found(frames)
    (message,) = found(spoilt(frames, energy=1 / units.Hartree, forces=length / units.Hartree))
    assert "energy_unit=Hartree with forces_unit=Hartree/Bohr" in message


def test_atomic_units_in_a_metal():
    (message,) = problems(spoilt(copper(), **dict.fromkeys(LABELS, 1 / units.Hartree)))
    assert "energy_unit=Hartree" in message


@pytest.mark.parametrize("wrong", ["strained", "hot"])
def test_shears_exchanged_in_one_group(wrong):
    def groups():
        hot = copper(strain=0, rattle=0.1, group="hot")
        return {"strained": copper(strain=0.02, rattle=0, group="strained"), "hot": hot}

    frames = groups()
    spoilt(frames[wrong], order=SWAPPED)
    (message,) = found([*frames["strained"], *frames["hot"]])
    assert message.startswith(f"a.xyz, config_type {wrong}: ")
    right = [atoms.get_stress() for part in groups().values() for atoms in part]
    cured = [frame.labels["stress"] for frame in follow_the_advice(message)]
    np.testing.assert_allclose(cured, right, atol=1e-9)


def test_only_the_wrong_source_is_named_and_a_wrong_setting_is_undone():
    write("good.xyz", copper(30))
    write("bad.xyz", spoilt(copper(), stress=-1))
    (message,) = found(["good.xyz", "bad.xyz"])
    assert message.startswith("bad.xyz: ") and "that source alone" in message
    assert not found(["good.xyz", {"path": "bad.xyz", "stress_sign": -1}])
    assert "stress_sign=1 " in found("good.xyz", stress_sign=-1)[0]


@pytest.mark.parametrize(
    ("fault", "cure"),
    [
        ({"stress": -10 / units.GPa}, "stress_unit=kbar"),
        ({"forces": 1000}, "forces_unit="),
        ({"length": 1 / units.Bohr}, "length_unit=Bohr"),
        ({"length": 0.1}, "length_unit=nm"),
    ],
)
def test_one_frame_is_enough_for_an_impossible_size(fault, cure):
    (message,) = problems(spoilt(copper(1), **fault))
    assert cure in message


def test_a_far_energy_is_found_among_many_frames():
    write("a.xyz", copper(4))
    frames, sample = list(read_data("a.xyz")) * 2000, Sample()
    write("b.xyz", spoilt(copper(8), energy=0)[:1])
    frames.insert(5005, read_data("b.xyz")[0])
    for frame in frames:
        sample.add(frame)
    assert len(sample.kept()) < 1.1 * KEPT_FRAMES and len(sample.chosen()) == CHOSEN_FRAMES
    (finding,) = check(sample, [Source(path="*.xyz")], 5.0)
    assert finding.sure
    assert finding.where == "b.xyz, frame 0" and "exactly 0" in finding.problem


def test_energies_from_another_code():
    frames = copper()
    frames[3].calc.results["energy"] -= 8 * 900
    assert re.match(r"a.xyz, frame 3: .* 900.* eV/atom", found(frames)[0])
    assert "lone atoms" in found([*copper(), labelled(Atoms("Cu"), shift=-2000)])[0]


SOUND = {
    "hot": lambda: copper(rattle=0.4),
    "compressed": lambda: copper(a=2.5),
    "expanded": lambda: copper(a=4.6),
    "taut": lambda: copper(14, a=4.5, strain=0, rattle=0.15),
    "equation of state": lambda: [labelled(bulk("Cu", a=a)) for a in np.linspace(2, 7, 20)],
    "dimers": lambda: [labelled(Atoms("N2", [(0, 0, 0), (r / 4, 0, 0)])) for r in range(2, 20)],
    "dimers in a box": lambda: [
        labelled(Atoms("Cu2", [(0, 0, 0), (r / 4, 0, 0)], cell=[15] * 3, pbc=True))
        for r in range(16, 24)
    ],
    "lone atoms": lambda: [labelled(Atoms(symbol)) for symbol in ("H", "Cu")],
    "no labels": lambda: [alloy(seed) for seed in range(6)],
    "argon": lambda: [bulk("Ar", cubic=True)],
}


@pytest.mark.parametrize("case", SOUND)
def test_sound_data_draws_nothing(case):
    frames = SOUND[case]()
    for count in (1, 2, 5, len(frames)):
        assert not found(frames[:count])


def scaled(atoms, scales, rattle, keep=LABELS):
    frames = [atoms.copy() for _ in scales]
    for seed, (own, scale) in enumerate(zip(frames, scales, strict=True)):
        own.cell, own.positions = own.cell * scale, own.positions * scale
        own.rattle(rattle, seed=seed)
    return [labelled(own, keep) for own in frames]


CELL = bulk("Cu", cubic=True) * (2, 1, 1)
EXTREME = {
    "as if in Bohr": lambda: scaled(CELL, [1.8] * 6, 0.1),
    "a molecule as if in Bohr": lambda: scaled(methanol(), [1.7] * 6, 0.05),
    "as if in GPa": lambda: scaled(bulk("Pt", cubic=True), [0.8] * 6, 0.01),
    "one at rest among squeezed": lambda: scaled(bulk("Pt", cubic=True), [0.6] * 9 + [1], 0.01),
    "hot and taut, with no stress": lambda: scaled(CELL, [1.3] * 24, 0.25, LABELS[:2]),
    "about to break": lambda: scaled(molecule("N2"), [1.3] * 20, 0.05),
}


@pytest.mark.parametrize("case", EXTREME)
def test_extreme_sound_data_is_no_problem(case):
    assert not problems(EXTREME[case]())


@pytest.mark.parametrize("start", [methanol, alloy])
def test_one_geometry_with_two_energies(start):
    frames, twin = [labelled(start(seed)) for seed in range(5)], start(3)[::-1]
    twin.rotate(40, (1, 2, 3), rotate_cell=True)
    twin.translate((0.7, 0.2, 5))
    assert not problems([*frames, labelled(twin, shift=0.01)])
    (message,) = problems([*frames, labelled(twin, shift=4)])
    assert "a.xyz, frame 3 and a.xyz, frame 5" in message and "4 eV apart" in message
    for key, value in [("charge", 1), ("spin", 3), ("head", "other"), ("config_weight", 0)]:
        twin.info = {key: value}
        assert not problems([*frames, twin])
    twin.info = {"charge": 0, "spin": 1}  # which the others have too
    assert problems([*frames, twin])


def test_twins_outlast_the_thinning_of_large_data(monkeypatch):
    monkeypatch.setattr(twins, "KEPT_GEOMETRIES", 8)
    frames = [labelled(methanol(seed), shift=shift) for shift in (0, 4) for seed in range(30)]
    assert any("4 eV apart" in message for message in problems(frames))


@pytest.mark.parametrize(
    "path",
    [ROOT / "data/water", ROOT / "data/ethanol"]
    + [
        pytest.param(SHARED / "data" / name, marks=needs_shared)
        for name in ("silicon", "acetylacetone", "water", "mptrj")
    ],
    ids=lambda path: "/".join(path.parts[-3:]),
)
def test_real_data_draws_nothing(path):
    sample = Sample()
    for frame in read_data(path):
        sample.add(frame)
    assert check(sample, [Source(path=path)], 5.0) == []


def test_each_command_stops_until_the_labels_are_cured_or_trusted(tmp_path):
    frames = spoilt(copper(), forces=-1)
    frames[5].calc.results["energy"] = 0.0
    config = small_run(tmp_path, frames, steps=1)
    with pytest.raises(minidp.InputError, match="trust_labels") as stop:
        minidp.train(config)
    assert not (tmp_path / "run").exists()
    texts = [str(stop.value), " ".join(minidp.inspect("train.extxyz")["problems"])]
    texts += [warned(minidp.train, config, ["data.trust_labels=true", "training.report=true"])]
    with pytest.warns(UserWarning):
        texts += [" ".join(minidp.test("run", "train.extxyz")["problems"])]
    for text in [*texts, (tmp_path / "run/train.log").read_text()]:
        assert "forces_sign=-1" in text and "frame 5: the energy is exactly 0" in text
    for name in ("train.log", "report.html"):
        assert "data.trust_labels" in (tmp_path / "run" / name).read_text()
    assert minidp.load("run").origin["data"]["trust_labels"]
    cured = ["data.forces_sign=-1", "training.energy_weight=0"]
    assert not warned(minidp.train, config, cured, overwrite=True)
    assert "trust_labels" not in (tmp_path / "run/train.log").read_text()


def test_a_run_that_began_before_a_check_existed_resumes(tmp_path, monkeypatch):
    config = small_run(tmp_path, spoilt(copper(), forces=-1), steps=1)
    with monkeypatch.context() as patch:
        patch.setattr(setup, "check", lambda *_: [])
        minidp.train(config)
    with pytest.warns(UserWarning, match="forces_sign=-1"):
        assert minidp.train(config, ["training.steps=2"], resume=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            ["model.cutoff=0.5", "model.angle_cutoff=0.5"],
            "no neighbour within .* 0.5 Å.*model.cutoff",
        ),
        (["data.element_energies={Cu: -2004}"], "2000 eV/atom from data.element_energies"),
    ],
)
def test_settings_that_cannot_suit_the_data(tmp_path, settings, message):
    config = small_run(tmp_path, copper(4), steps=1)
    with pytest.raises(minidp.InputError, match=message):
        minidp.train(config, settings)
    assert re.search(message, warned(minidp.train, config, [*settings, "data.trust_labels=true"]))
    assert warned(minidp.test, "run", "train.extxyz")


def test_a_test_recalls_how_the_models_data_was_read(tmp_path):
    config = small_run(tmp_path, spoilt(copper(), stress=-10 / units.GPa), steps=40)
    assert not warned(minidp.train, config, ["data.stress_unit=kbar", "data.stress_sign=-1"])
    write("other.xyz", spoilt(copper(2), stress=-10 / units.GPa))
    write("sign.xyz", spoilt(copper(2, a=3.5), stress=-1))
    write("sound.xyz", copper(2))
    for name in ("train.extxyz", "other.xyz"):
        assert "--read stress_unit=kbar --read stress_sign=-1" in warned(minidp.test, "run", name)
    assert "--read stress_sign=-1" in warned(minidp.test, "run", "sign.xyz", stress_unit="eV/Å³")
    assert not warned(minidp.test, "run", "sound.xyz")
    assert not warned(minidp.test, "run", "other.xyz", stress_unit="kbar", stress_sign=-1)


def test_gradients_in_frames_that_have_no_partner():
    frames = copper(20, rattle=0.2)
    for index, atoms in enumerate(frames):
        atoms.symbols[[bool(index >> bit & 1) for bit in range(8)]] = "Ni"
        labelled(atoms)
    assert not found(frames)
    assert "forces_sign=-1" in found(spoilt(frames, forces=-1))[0]
