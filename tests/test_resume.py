"""Nothing is lost: checkpoints, signals, full disks and used folders."""

import errno
import os
import signal
import subprocess
import sys

import pytest
import torch
import yaml
from ase.io import write

import minidp
from minidp import InputError
from minidp.storage import read_file
from minidp.training.loop import Trainer
from tests.helpers import alloy, labelled, small_run

# Runs the real command, which signals itself during one step.
SIGNALLED = """
import os, sys
from minidp.cli import main
from minidp.training.loop import Trainer
step = Trainer.step
def signalled(self):
    if self.at.step == 12:
        os.kill(os.getpid(), int(sys.argv[1]))
    return step(self)
Trainer.step = signalled
sys.exit(main(["train", sys.argv[2]]))
"""


def checkpoint(folder):
    return read_file(folder / "checkpoint.safetensors", "checkpoint")


def assert_resumes_exactly(config, folder):
    minidp.train(config, resume=True)
    minidp.train(config, [f"output={folder}/whole"])
    for name, kind in [("checkpoint", "checkpoint"), ("model", "model"), ("last", "model")]:
        resumed, whole = (
            read_file(folder / run / f"{name}.safetensors", kind)[0] for run in ("run", "whole")
        )
        torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    curves = [checkpoint(folder / run)[1]["position"]["curve"] for run in ("run", "whole")]
    assert [row | {"seconds": 0} for row in curves[0]] == [
        row | {"seconds": 0} for row in curves[1]
    ]


def fail_at(monkeypatch, number, action):
    step = Trainer.step
    monkeypatch.setattr(
        Trainer, "step", lambda self: (self.at.step == number and action(self), step(self))[1]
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
    assert checkpoint(tmp_path / "run")[1]["position"]["step"] == saved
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
    assert checkpoint(tmp_path / "run")[1]["position"]["step"] == 3
    assert not list((tmp_path / "run").glob(".*"))
    assert_resumes_exactly(config, tmp_path)


def test_a_nan_loss_stops_and_names_the_frames(tmp_path, monkeypatch):
    config = small_run(tmp_path)
    with monkeypatch.context() as patch:
        fail_at(patch, 4, lambda trainer: trainer.optimizer.flat[:1].fill_(torch.nan).any())
        with pytest.raises(InputError, match=r"not finite at step 5, on: .*train.extxyz, frame \d"):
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


def test_what_may_change_on_resume(tmp_path):
    config = small_run(tmp_path)
    minidp.train(config)
    minidp.train(
        tmp_path / "run/config.yaml", ["training.steps=8", "ops.kernels=torch"], resume=True
    )
    assert checkpoint(tmp_path / "run")[1]["position"]["step"] == 8
    for override in ("model.node_dim=12", "training.learning_rate=0.5"):
        with pytest.raises(InputError, match=f"{override.split('=')[0]} was"):
            minidp.train(config, [override], resume=True)
    write(tmp_path / "train.extxyz", labelled(alloy(99)), append=True)
    with pytest.raises(InputError, match="data has changed"):
        minidp.train(config, resume=True)
