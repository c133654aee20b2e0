import json
from itertools import islice

import numpy as np
import pytest
import yaml
from ase import Atoms, units
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.io import read, write
from ase.md.langevin import Langevin
from numpy.testing import assert_allclose

import minidp
from minidp.cli import main
from minidp.config.learning import LearnSettings
from minidp.data.variations import deform
from minidp.evaluation.simulations import is_crystalline
from minidp.learning import loop
from minidp.learning.exploring import Explorer
from minidp.learning.picking import diverse, summary
from tests.helpers import HEADS, crystal, random_potential

LOGS = "labels", "test"
SMALL = {"model": {"preset": "small"}, "training": {"report": False}}


@pytest.fixture
def quick(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, value in {
        "ROUNDS": 2,
        "LEAST_STEPS": 30,
        "LAST_EPOCHS": 1,
        "ROUND_EPOCHS": 1,
    }.items():
        monkeypatch.setattr(loop, name, value)
    monkeypatch.setattr("minidp.learning.exploring.STEPS", 2)
    for name, value in {"COSTLY_ATOMS": 8, "ATOMS": 8, "CANDIDATES_PER_LABEL": 2}.items():
        monkeypatch.setattr(loop, name, value)
    # So short a training would fail its test.
    monkeypatch.setattr("minidp.workflows.learn._test", lambda *_: [])


class Teacher(EMT):
    """It notes each frame, and misbehaves on the calls that `faults` names."""

    def __init__(self, faults=()):
        super().__init__()
        self.faults, self.seen = dict(faults), []

    def calculate(self, atoms, *others):
        self.seen.append(atoms.positions.round(6).tobytes())
        self.converged = self.faults.get(len(self.seen)) != 0
        if isinstance(fault := self.faults.get(len(self.seen)), BaseException):
            raise fault
        super().calculate(atoms, *others)
        self.results["forces"] = self.results["forces"] + (fault or 0)


def test_failures_cost_one_frame_and_a_resumed_run_repeats_none(quick, tmp_path):
    faults = {2: RuntimeError("no convergence"), 4: np.nan, 5: 0, 9: KeyboardInterrupt()}
    first, second, settings = Teacher(faults), Teacher(), SMALL | {"labels": 12, "output": "run"}
    with pytest.raises(KeyboardInterrupt), pytest.warns(UserWarning, match="teacher failed"):
        minidp.learn([bulk("Cu", cubic=True)], first, **settings)
    assert [len(read(f"run/{name}.extxyz", ":")) for name in ("labels", "failed")] == [5, 3]
    with open("run/labels.extxyz", "a") as file:
        file.write("4\nLattice=")  # as a full disk would leave it
    with pytest.raises(minidp.InputError, match=r"not empty.*--resume"):
        minidp.learn([bulk("Cu", cubic=True)], second, **settings)
    potential = minidp.learn([bulk("Cu", cubic=True)], second, resume=True, **settings)
    assert second.seen[0] in first.seen  # to see that the teacher is the same
    assert len(set(first.seen[:8] + second.seen)) == 15 == 7 + len(second.seen)
    assert potential.architecture.family == "equivariant"
    for frame in read("run/labels.extxyz", ":"):
        assert_allclose(frame.get_forces(), EMT().get_forces(frame.copy()), atol=1e-5)
        assert_allclose(frame.get_stress(), EMT().get_stress(frame.copy()), atol=1e-6)


def test_a_finished_run_is_kept_or_extended(quick, tmp_path):
    starts, model = [bulk("Cu", cubic=True)], tmp_path / "runs/learnt/model.safetensors"
    minidp.learn(starts, Teacher(), labels=4, **SMALL)
    before, idle = model.read_bytes(), Teacher()
    minidp.learn(starts, idle, labels=4, resume=True, **SMALL)
    assert model.read_bytes() == before and not idle.seen

    starts += [bulk("Ag", cubic=True), bulk("Si")]  # which EMT lacks
    with pytest.warns(UserWarning) as caught:
        potential = minidp.learn(starts, EMT(), labels=16, resume=True, **SMALL)
    said = " ".join(str(warning.message) for warning in caught)
    assert "no label of Si2" in said and potential.elements == ["Cu", "Ag"]
    assert [len(read(model.with_stem(x).with_suffix(".extxyz"), ":")) for x in LOGS] == [14, 2]


@pytest.mark.parametrize("change", [{"forces": 0.05}, {"free_energy": 0.05}])
def test_a_teacher_that_only_behaves_differently_is_refused(quick, tmp_path, change):
    class Other(Teacher):
        def calculate(self, *arguments):
            super().calculate(*arguments)
            self.results |= {key: self.results[key] + x for key, x in change.items()}

    with pytest.raises(KeyboardInterrupt):
        minidp.learn(bulk("Cu"), Teacher({4: KeyboardInterrupt()}), labels=12, output="run")
    before = (tmp_path / "run/labels.extxyz").read_bytes()
    with pytest.raises(minidp.InputError, match=r"labels.extxyz, frame \d: this teacher is"):
        minidp.learn(bulk("Cu"), Other(), labels=12, output="run", resume=True)
    assert (tmp_path / "run/labels.extxyz").read_bytes() == before


def test_an_earlier_releases_folder_resumes_though_it_lacks_the_moments(quick, tmp_path):
    class Magnetic(EMT):
        def calculate(self, atoms, *others):
            super().calculate(atoms, *others)
            self.results["free_energy"] += atoms.get_initial_magnetic_moments().sum()

    start = bulk("Ni", cubic=True)
    old = Atoms(start.numbers, start.positions, cell=start.cell, pbc=True)
    old.calc = EMT()
    old.get_forces()
    old.calc.results = {"energy": old.calc.results["energy"] + 4 * 0.6, "forces": np.zeros((4, 3))}
    (tmp_path / "run").mkdir()
    write("run/labels.extxyz", old)
    state = {"teacher": "Magnetic {}", "spent": 0, "seconds": 1, "round": 5}
    (tmp_path / "run/progress.json").write_text(json.dumps(state))
    minidp.learn(start, Magnetic(), labels=6, output="run", resume=True, **SMALL)
    new = read("run/labels.extxyz", "1:")
    assert new and all((atoms.get_initial_magnetic_moments() == 0.6).all() for atoms in new)


def test_a_teacher_that_fails_on_the_tests_only_frame_gets_another(quick):
    with pytest.warns(UserWarning, match="did not converge"):
        minidp.learn(bulk("Cu"), Teacher({2: 0}), labels=2, output="run", **SMALL)
    assert len(read("run/test.extxyz", ":")) == 1


def test_a_costly_teacher_gets_nothing_that_is_not_novel_and_one_lone_atom(quick, monkeypatch):
    monkeypatch.setattr("minidp.potential.potential.novelties", lambda *x: np.full(len(x[1]), 0.5))
    starts, teacher = [Atoms("Cu"), bulk("Cu")], Teacher()
    minidp.learn(starts, teacher, labels=30, output="run", explore="vacancy", **SMALL)
    trained, tested = (read(f"run/{name}.extxyz", ":") for name in LOGS)
    assert [len(trained), len(teacher.seen)] == [8, 11]
    assert [atoms.info["config_type"] for atoms in trained] == ["given"] * 2 + ["vacancy"] * 6
    assert min(map(len, tested)) > 8 >= max(map(len, trained))
    minidp.learn(starts, teacher, labels=30, output="run", resume=True, **SMALL)
    assert len(teacher.seen) == 11


def test_a_model_that_fails_its_test_is_reported_and_its_labels_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loop, "LEAST_STEPS", 1)
    monkeypatch.setattr("minidp.workflows.learn.write_page", lambda *_: None)
    monkeypatch.setattr(
        "minidp.workflows.learn.examine", lambda *_: {"problems": [], "verdict": ""}
    )
    write("copper.cif", bulk("Cu"))
    command = "learn copper.cif teacher=emt labels=2 model.preset=small training.report=false"
    for more in ([], ["--resume"]):
        assert main(command.split() + more) == 1
        said = capsys.readouterr().err
        assert "failed its test. On 1 new frames" in said and "Done" not in said
    assert len(read("runs/learnt/labels.extxyz", ":")) == 1


@pytest.mark.parametrize(
    ("start", "explore", "hottest"),
    [(bulk("Al"), ["melt"], 1440), (bulk("Al"), [], 900), (molecule("CH4"), ["melt"], 900)],
)
def test_only_a_solid_is_overheated_to_melt_it(monkeypatch, start, explore, hottest):
    used = []
    monkeypatch.setattr(Explorer, "_advance", lambda _, x, c, kelvin, r: used.append(kelvin) or x)
    explorer = Explorer([start], LearnSettings(temperatures=900, explore=explore))
    list(islice(explorer.moving(None, 16, np.random.default_rng(1)), 70))
    assert (min(used), max(used), used[-1]) == (900, hottest, 900)


def test_a_files_moments_and_info_reach_the_teacher(quick, tmp_path, monkeypatch):
    seen, start = [], molecule("OH", magmoms=[1, 2], charges=[-1, 0], info={"mine": "x"})
    monkeypatch.setattr(EMT, "check_state", lambda _, atoms: seen.append(atoms) or ["numbers"])
    write("start.xyz", start)
    (tmp_path / "learn.yaml").write_text("{structures: start.xyz, teacher: emt, labels: 3}")
    assert main(["learn", "learn.yaml", "training.report=false"]) == 0
    assert {(*a.get_initial_magnetic_moments(), a.info["mine"]) for a in seen} == {(1, 2, "x")}
    kept = read("runs/learnt/labels.extxyz", ":")
    assert [(a.info["charge"], *a.get_initial_magnetic_moments()) for a in kept] == [(-1, 1, 2)] * 2


@pytest.mark.parametrize("start", [bulk("Cu") * (1, 1, 12), fcc111("Cu", (1, 5, 2), vacuum=5)])
def test_the_strain_is_bounded_in_any_cell(start):
    rng, atoms = np.random.default_rng(0), start.copy()
    for _ in range(50):
        deform(atoms, start, 0.04, rng)
        cell = atoms.cell
        strain = np.linalg.solve(start.cell, cell) - np.eye(3)
        assert_allclose(strain, strain.T, atol=1e-12)
        assert 0 < abs(strain).max() <= 0.06 and (cell[~start.pbc] == start.cell[~start.pbc]).all()


@pytest.mark.filterwarnings("ignore:the teacher failed")
def test_a_teacher_that_never_works(quick):
    with pytest.raises(minidp.InputError, match="20 frames in a row"), pytest.warns(UserWarning):
        minidp.learn(bulk("Si"), EMT(), labels=5)


@pytest.mark.filterwarnings("ignore:the teacher failed")
def test_a_mended_teacher_labels_the_given_structures(quick):
    given, broken = [bulk("Cu"), Atoms("Cu")], EMT()
    broken.converged = False
    with pytest.raises(minidp.InputError, match="20 frames in a row"):
        minidp.learn(given, broken, labels=8, **SMALL)
    minidp.learn(given, EMT(), labels=8, resume=True, **SMALL)
    first = read("runs/learnt/labels.extxyz", ":2")
    assert [(len(x), x.info["config_type"]) for x in first] == [(1, "given")] * 2


@pytest.mark.parametrize(
    ("teacher", "start", "model"),
    [
        ("emt", molecule("CH3OH"), {"family": "dpa3", "preset": "small"}),
        ("ase.calculators.emt.EMT", bulk("Al"), SMALL["model"]),
        ("teacher.safetensors", crystal(), SMALL["model"]),
    ],
)
def test_the_command(quick, tmp_path, teacher, start, model):
    random_potential().save("teacher.safetensors")
    write("start.xyz", start)
    config = SMALL | {"structures": "start.xyz", "teacher": teacher, "model": model}
    (tmp_path / "learn.yaml").write_text(yaml.safe_dump(config))
    assert main(["learn", "learn.yaml", "labels=7", "temperatures=400"]) == 0
    assert minidp.test("runs/learnt", "runs/learnt/labels.extxyz")["frames"] == 6


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("teacher=nothing", "no model file, and gives no calculator"),
        ("model.edge_dim=0", "model.edge_dim"),
        ("training.steps=4", "Set minutes or labels"),
        ("temperatures=[]", "temperatures"),
        ("training.init_from=nowhere", "nowhere"),
        ("training.init_from=heads", "has several heads"),
        ("training.device=meta", "holds no numbers"),
        ("minute=3", "Did you mean 'minutes'"),
    ],
)
def test_a_mistake_costs_no_label(quick, tmp_path, capsys, override, message):
    write("start.xyz", bulk("Cu"))
    random_potential(**HEADS).save("heads")
    (tmp_path / "learn.yaml").write_text("{structures: start.xyz, teacher: emt}")
    assert main(["learn", "learn.yaml", override]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "runs").exists()


def test_picks_are_not_near_copies():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(5, 3, 4))
    frames = [centres[0] + 0.01 * rng.normal(size=(3, 4)) for _ in range(50)] + list(centres[1:])
    summaries = [summary(np.array([1, 1, 8]), frame) for frame in frames]
    first, *others = diverse(summaries, [2.0] * 50 + [1.1] * 4, 5)
    assert first < 50 and sorted(others) == [50, 51, 52, 53]


@pytest.mark.slow
def test_a_primitive_cell_gives_a_model_that_holds_a_large_one(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "ROUNDS", 2)
    monkeypatch.setattr(loop, "LAST_EPOCHS", 60)
    monkeypatch.setattr("minidp.evaluation.simulations.MD_STEPS", 50)
    monkeypatch.setattr("minidp.workflows.learn.write_page", lambda *_: None)
    potential = minidp.learn(bulk("Al"), EMT(), labels=40, output=tmp_path, **SMALL)
    atoms, rng = bulk("Al") * 4, np.random.default_rng(1)
    atoms.calc = minidp.Calculator(potential)
    Langevin(atoms, 4 * units.fs, temperature_K=600, friction=0.1, fixcm=False, rng=rng).run(200)
    forces = EMT().get_forces(atoms)
    assert is_crystalline(atoms) and (atoms.get_forces() - forces).std() < 0.1 * forces.std()
