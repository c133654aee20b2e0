import numpy as np
import pytest
import yaml
from ase import units
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.io import read, write
from ase.md.langevin import Langevin
from numpy.testing import assert_allclose

import minidp
from minidp.cli import main
from minidp.config.learning import LearnSettings
from minidp.learning import exploring, loop
from minidp.learning.picking import diverse, summary
from tests.helpers import HEADS, crystal, random_potential

pytestmark = pytest.mark.filterwarnings("ignore:structures. cells of under")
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
    monkeypatch.setattr("minidp.learning.exploring.STEPS", 5)


class Teacher(EMT):
    """It notes each frame, and misbehaves on the calls that `faults` names."""

    def __init__(self, faults=()):
        super().__init__()
        self.faults, self.seen = dict(faults), []

    def calculate(self, atoms, *others):
        self.seen.append(atoms.positions.round(6).tobytes())
        if isinstance(fault := self.faults.get(len(self.seen)), BaseException):
            raise fault
        super().calculate(atoms, *others)
        self.results["forces"] = self.results["forces"] + (fault or 0)


def test_failures_cost_one_frame_and_a_resumed_run_repeats_none(quick, tmp_path):
    faults = {2: RuntimeError("no convergence"), 4: np.nan, 9: KeyboardInterrupt()}
    first, second, settings = Teacher(faults), Teacher(), SMALL | {"labels": 12, "output": "run"}
    with pytest.raises(KeyboardInterrupt), pytest.warns(UserWarning, match="teacher failed"):
        minidp.learn([bulk("Cu", cubic=True)], first, **settings)
    assert [len(read(f"run/{name}.extxyz", ":")) for name in ("labels", "failed")] == [6, 2]
    with open("run/labels.extxyz", "a") as file:
        file.write("4\nLattice=")  # as a full disk would leave it
    with pytest.raises(minidp.InputError, match=r"not empty.*--resume"):
        minidp.learn([bulk("Cu", cubic=True)], second, **settings)
    potential = minidp.learn([bulk("Cu", cubic=True)], second, resume=True, **settings)
    assert len(set(first.seen[:8] + second.seen)) == 14 == 8 + len(second.seen)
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
    assert "from the teacher Teacher" in said and "no label of Si2" in said
    assert (
        potential.elements == ["Cu", "Ag"]
        and len(read(model.with_name("labels.extxyz"), ":")) == 16
    )


def test_a_files_moments_and_info_reach_the_teacher(quick, tmp_path, monkeypatch):
    seen, start = [], molecule("OH", magmoms=[1, 2], charges=[-1, 0], info={"mine": "x"})
    monkeypatch.setattr(EMT, "check_state", lambda _, atoms: seen.append(atoms) or ["numbers"])
    write("start.xyz", start)
    (tmp_path / "learn.yaml").write_text("{structures: start.xyz, teacher: emt, labels: 3}")
    assert main(["learn", "learn.yaml", "training.report=false"]) == 0
    assert {(*a.get_initial_magnetic_moments(), a.info["mine"]) for a in seen} == {(1, 2, "x")}
    assert [a.info["charge"] for a in read("runs/learnt/labels.extxyz", ":")] == [-1] * 3


@pytest.mark.parametrize("start", [bulk("Cu") * (1, 1, 12), fcc111("Cu", (1, 5, 2), vacuum=5)])
def test_the_strain_is_bounded_in_any_cell(start):
    rng, settings = np.random.default_rng(0), LearnSettings(strain=0.04)
    for _ in range(50):
        cell = exploring.rattled(start, settings, rng).cell
        strain = np.linalg.solve(start.cell, cell) - np.eye(3)
        assert_allclose(strain, strain.T, atol=1e-12)
        assert 0 < abs(strain).max() <= 0.06 and (cell[~start.pbc] == start.cell[~start.pbc]).all()


@pytest.mark.filterwarnings("ignore:the teacher failed")
def test_a_teacher_that_never_works(quick):
    with pytest.raises(
        minidp.InputError, match=r"element Si.*20 frames in a row|20 frames in a row"
    ):
        minidp.learn(bulk("Si"), EMT(), labels=5)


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
    assert minidp.test("runs/learnt", "runs/learnt/labels.extxyz")["frames"] == 7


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
def test_it_learns_the_teachers_own_dynamics(tmp_path):
    atoms = bulk("Ni", a=3.75, cubic=True) * 2
    atoms.symbols[::2] = "Pt"
    potential = minidp.learn(
        [atoms], EMT(), temperatures=[1800], labels=40, output=tmp_path, **SMALL
    )
    atoms.calc, rng = EMT(), np.random.default_rng(1)
    Langevin(atoms, 4 * units.fs, temperature_K=1800, friction=0.1, fixcm=False, rng=rng).run(100)
    errors = potential.predict(atoms).forces - atoms.get_forces()
    assert errors.std() < 0.1 * atoms.get_forces().std()
