"""Nothing is lost: checkpoints, signals, full disks and used folders."""

import errno
import fcntl
import os
import signal
import socket
import subprocess
import sys

import pytest
import torch
import yaml
from ase.calculators.emt import EMT
from ase.io import write

import minidp
from minidp import InputError
from minidp.config.model import family_of
from minidp.core import locks
from minidp.core.errors import DivergenceError
from minidp.core.storage import read_file
from minidp.training.folder import RunFolder
from minidp.training.loop import Trainer
from tests.helpers import alloy, labelled, small_run

# Runs the real command, which signals itself during one step.
SIGNALLED = """
import os, sys
from minidp.cli import main
from minidp.training.loop import Trainer
step = Trainer.step
def signalled(self):
    if self.position.step == 12:
        for repeat in range(2):  # as schedulers do
            os.kill(os.getpid(), int(sys.argv[1]))
    return step(self)
Trainer.step = signalled
sys.exit(main(["train", sys.argv[2]]))
"""


def checkpoint(folder):
    return read_file(folder / "checkpoint.safetensors", "checkpoint").header


def assert_resumes_exactly(config, folder):
    minidp.train(config, resume=True)
    minidp.train(config, [f"output={folder}/whole"])
    for name, kind in [("checkpoint", "checkpoint"), ("model", "model"), ("last", "model")]:
        resumed, whole = (
            read_file(folder / run / f"{name}.safetensors", kind).tensors
            for run in ("run", "whole")
        )
        torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    curves = [checkpoint(folder / run)["position"]["curve"] for run in ("run", "whole")]
    assert [row | {"seconds": 0} for row in curves[0]] == [
        row | {"seconds": 0} for row in curves[1]
    ]


def fail_at(monkeypatch, number, action):
    step = Trainer.step
    monkeypatch.setattr(
        Trainer, "step", lambda self: (self.position.step == number and action(self), step(self))[1]
    )


@pytest.mark.parametrize(
    ("number", "status", "saved"),
    [(signal.SIGKILL, -9, 10), (signal.SIGTERM, -15, 13), (signal.SIGINT, 130, 13)],
)
def test_resume_after_a_signal(tmp_path, number, status, saved):
    config = small_run(tmp_path, steps=20, average_decay=0.9)
    config["model"]["precision"] = "float32"
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    command = [sys.executable, "-c", SIGNALLED, str(int(number)), tmp_path / "c.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status and "Traceback" not in result.stderr
    assert checkpoint(tmp_path / "run")["position"]["step"] == saved
    assert_resumes_exactly(config, tmp_path)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_full_disk_keeps_the_previous_checkpoint(tmp_path, monkeypatch, kernels, sparse):
    config = small_run(tmp_path, steps=9, validations=3)
    config["ops"] = {"kernels": kernels, "sparse_gradients": sparse}

    def full(descriptor):
        if any(tmp_path.glob("run/.checkpoint.safetensors.*")):
            os.ftruncate(descriptor, 100)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        fail_at(patch, 4, lambda _: patch.setattr(os, "fsync", full))
        with pytest.raises(InputError, match=r"checkpoint.safetensors: .*No space left"):
            minidp.train(config)
    assert checkpoint(tmp_path / "run")["position"]["step"] == 3
    assert not list((tmp_path / "run").glob(".*"))
    assert_resumes_exactly(config, tmp_path)


def test_a_nan_loss_stops_and_names_the_frames(tmp_path, monkeypatch):
    config = small_run(tmp_path)
    with monkeypatch.context() as patch:
        fail_at(patch, 4, lambda trainer: trainer.optimizer.flat[:1].fill_(torch.nan).any())
        with pytest.raises(
            DivergenceError, match=r"not finite at step 5, on: .*train.extxyz, frame \d"
        ):
            minidp.train(config)
    assert "not finite" in (tmp_path / "run/train.log").read_text()
    assert_resumes_exactly(config, tmp_path)


def test_a_used_folder_is_refused(tmp_path):
    config = small_run(tmp_path)
    with pytest.raises(InputError, match="no checkpoint to resume"):
        minidp.train(config, resume=True)
    minidp.train(config)
    before = (tmp_path / "run/model.safetensors").read_bytes()
    with pytest.raises(InputError, match=r"already holds a run.*--resume.*--overwrite"):
        minidp.train(config)
    with pytest.raises(InputError, match="no such file"):
        minidp.train(config, ["data.train=typo.xyz"], overwrite=True)
    minidp.train(config, resume=True)  # it is finished, so there is nothing to do
    assert (tmp_path / "run/model.safetensors").read_bytes() == before


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_either_command_goes_on_before_the_first_checkpoint(tmp_path, monkeypatch, fault, resume):
    """Nothing is cleaned up after the first fault, as after a kill."""
    config = small_run(tmp_path)

    def fsync(descriptor):
        if any(tmp_path.glob("run/.checkpoint.safetensors.*")):
            raise fault

    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, InputError)):
        patch.setattr(os, "fsync", fsync)
        minidp.train(config)
    assert (tmp_path / "run/config.yaml").exists()
    assert minidp.train(config, resume=resume).origin["step"] == 6


def test_the_corrected_command_goes_on_after_a_failure_in_the_first_steps(tmp_path, monkeypatch):
    config = small_run(tmp_path)
    stop_at(monkeypatch, 1, config)
    assert minidp.train(config, ["training.batch_size=1"]).origin["step"] == 6


@pytest.mark.parametrize("name", ["model.safetensors", "config.yaml"])
def test_files_with_no_checkpoint_are_kept_and_the_advice_can_be_followed(tmp_path, name):
    config, file = small_run(tmp_path), tmp_path / "run" / name
    file.parent.mkdir()
    file.write_text("mine")
    for resume in (False, True):
        with pytest.raises(InputError, match=rf"{name}.*--overwrite") as refusal:
            minidp.train(config, resume=resume)
        assert "--resume" not in str(refusal.value)
        with pytest.raises(InputError, match=r"not empty .*\. Choose another folder"):
            minidp.learn(alloy(0) * 2, EMT(), output=file.parent, resume=resume)
    assert file.read_text() == "mine"


def test_a_runs_own_structures_are_not_taken_for_data(tmp_path):
    config = small_run(tmp_path)
    minidp.train(config)
    for data in (tmp_path, tmp_path / "**/*.extxyz"):
        assert minidp.inspect(data)["frames"] == 12


def test_what_may_change_on_resume(tmp_path):
    config = small_run(tmp_path)
    minidp.train(config)
    minidp.train(
        tmp_path / "run/config.yaml", ["training.steps=8", "ops.kernels=torch"], resume=True
    )
    assert checkpoint(tmp_path / "run")["position"]["step"] == 8
    for override in ("model.node_dim=12", "training.learning_rate=0.5"):
        with pytest.raises(InputError, match=f"{override.split('=')[0]} was"):
            minidp.train(config, [override], resume=True)
    write(tmp_path / "train.extxyz", labelled(alloy(99)), append=True)
    with pytest.raises(InputError, match="data has changed"):
        minidp.train(config, ["training.steps=8"], resume=True)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.seed=1", "training.seed was 0 and is now 1"),
        ("data.valid_fraction=0.5", "data.valid_fraction was 0.2 and is now 0.5"),
        ("training.steps=3", "training.steps is 3, but the run has already reached 6"),
        ("training.epochs=1", "training.epochs is 1, but the run has already reached 2"),
        ("training.minutes=1e-6", "training.minutes is 1e-06, but"),
    ],
)
def test_a_refusal_names_the_real_cause(tmp_path, override, message):
    config = small_run(tmp_path)
    minidp.train(config)
    with pytest.raises(InputError, match=message):
        minidp.train(config, [override], resume=True)


def stop_at(monkeypatch, step, config, **flags):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        fail_at(patch, step, lambda _: 1 / 0)
        minidp.train(config, **flags)


def test_a_resumed_run_keeps_its_settings_whatever_the_defaults(tmp_path, monkeypatch, family):
    """Keys that the config leaves out stand for defaults that a later release has changed."""
    config = small_run(tmp_path, learning_rate=0.02, seed=5, clip_norm=None, stress_weight=7)
    config["model"] = {"family": family, "preset": "small", "cutoff": 4.0}
    expected = minidp.train(config | {"output": tmp_path / "whole"})
    stop_at(monkeypatch, 4, config)
    monkeypatch.setitem(family_of(family).config.presets["small"], "node_dim", 48)
    bare = {"data": {"train": config["data"]["train"]}, "output": config["output"]}
    with pytest.raises(InputError, match="was"):
        minidp.train(bare | {"model": {"family": family, "preset": "large"}}, resume=True)
    resumed = minidp.train(bare | {"model": {"family": family, "preset": "small"}}, resume=True)
    torch.testing.assert_close(resumed.tensors(), expected.tensors(), atol=0, rtol=0)


def contents(folder):
    return {
        path: path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
        if path.suffix != ".log"
    }


@pytest.mark.parametrize("fault", ["divergence", "full disk", "memory"])
def test_overwriting_keeps_the_old_run_until_the_new_one_is_done(tmp_path, monkeypatch, fault):
    config = small_run(tmp_path)
    parent = minidp.train(config).source
    before = contents(tmp_path / "run")

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError):
        actions = {
            "divergence": lambda trainer: trainer.optimizer.flat.fill_(torch.nan),
            "full disk": lambda trainer: patch.setattr(os, "fsync", full),
            "memory": lambda trainer: torch.empty(1 << 50),
        }
        fail_at(patch, 1, actions[fault])
        minidp.train(config, [f"training.init_from={parent}"], overwrite=True)
    assert contents(tmp_path / "run") == before
    assert "error: " in (tmp_path / "run/train.log").read_text().splitlines()[-1]


def test_a_stopped_replacement_outlasts_another_that_fails(tmp_path, monkeypatch):
    config = small_run(tmp_path)
    minidp.train(config)
    stop_at(monkeypatch, 4, config, overwrite=True)
    before = contents(tmp_path / "run")
    stop_at(monkeypatch, 1, config, overwrite=True)
    assert contents(tmp_path / "run") == before
    with pytest.raises(InputError, match="belongs to the run above it"):
        minidp.train(config | {"output": tmp_path / "run/overwrite-in-progress"}, resume=True)
    minidp.train(config, overwrite=True)
    assert not [path for path in (tmp_path / "run").iterdir() if path.is_dir()]


def test_an_overwriting_run_resumes_and_then_takes_the_old_ones_place(tmp_path, monkeypatch):
    minidp.train(small_run(tmp_path, seed=1, report=True))
    before, config = contents(tmp_path / "run"), small_run(tmp_path)
    stop_at(monkeypatch, 4, config, overwrite=True)
    assert before.items() < contents(tmp_path / "run").items()
    assert_resumes_exactly(config, tmp_path)
    assert sorted(os.listdir(tmp_path / "run")) == sorted(os.listdir(tmp_path / "whole"))
    assert "Done" in (tmp_path / "run/train.log").read_text().splitlines()[-1]


@pytest.mark.parametrize("flags", [{}, {"resume": True}, {"overwrite": True}])
def test_a_second_run_in_a_live_folder_is_refused(tmp_path, monkeypatch, flags):
    config, refusals = small_run(tmp_path), []

    def second(trainer):
        with pytest.raises(InputError, match="in use by another run") as refusal:
            minidp.train(config, **flags)
        refusals.append(refusal)

    with monkeypatch.context() as patch:
        fail_at(patch, 4, second)
        minidp.train(config)
    assert refusals
    assert_resumes_exactly(config, tmp_path)


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524])
def test_a_file_system_with_no_flock(tmp_path, monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.2)
    config, lease = small_run(tmp_path), tmp_path / "run/.lock.lease"
    lease.parent.mkdir()
    with RunFolder(lease.parent).locked():
        held = lease.read_text()
    assert socket.gethostname() in held
    lease.write_text(held.replace(socket.gethostname(), "other"))  # a job killed on another node
    assert minidp.train(config).origin["step"] == 6
    assert not list(lease.parent.glob(".*"))


def test_with_no_flock_a_live_folder_is_still_refused(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.0)
    with RunFolder(tmp_path / "run").locked(), pytest.raises(InputError, match="in use by"):
        minidp.train(small_run(tmp_path))


def test_resuming_removes_what_a_killed_save_left(tmp_path, monkeypatch):
    config = small_run(tmp_path)
    stop_at(monkeypatch, 4, config)
    (tmp_path / "run/.checkpoint.safetensors.123.partial").write_bytes(b"half")
    (another_commands := tmp_path / "run/.out.xyz.123.partial").touch()
    minidp.train(config, resume=True)
    assert list((tmp_path / "run").glob(".*")) == [another_commands]


def test_a_damaged_checkpoint_names_the_cure(tmp_path):
    config = small_run(tmp_path)
    minidp.train(config)
    content = bytearray((path := tmp_path / "run/checkpoint.safetensors").read_bytes())
    content[-5000] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"damaged.*last\.safetensors"):
        minidp.train(config, resume=True)


def test_a_resumed_run_keeps_its_family_with_no_edit(tmp_path, monkeypatch):
    config = small_run(tmp_path) | {"model": {"preset": "small"}}
    stop_at(monkeypatch, 4, config | {"model": {"preset": "small", "family": "dpa3"}})
    assert minidp.train(config, resume=True).architecture.family == "dpa3"
