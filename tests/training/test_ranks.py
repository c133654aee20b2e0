"""Real processes under torchrun, on loopback."""

import socket
import subprocess
import sys

import pytest
import yaml

import minidp
from minidp.core.storage import read_file
from tests.contract.test_flags import FLAGS, PLAINEST
from tests.helpers import alloy, assert_same, labelled, small_run

pytestmark = pytest.mark.slow

# The second rank signals itself in one step.
SIGNALLED = """
import os, sys
from minidp.cli import main
from minidp.training.loop import Trainer

step = Trainer.step
def signalled(self):
    if self.position.step == 4 and self.ranks.rank == 1:
        os.kill(os.getpid(), int(sys.argv[1]))
    return step(self)
Trainer.step = signalled
sys.exit(main(["train", "c.yaml"]))
"""
# As a scheduler does: every worker, and then torchrun, which passes it on.
PREEMPTED = """
import os, sys, time
from minidp.cli import main
from minidp.training.loop import Trainer

step = Trainer.step
def preempted(self):
    if self.position.step == 4:
        os.kill(os.getpid(), 15)
        time.sleep(0.02)
        if self.ranks.leads:
            os.kill(os.getppid(), 15)
        time.sleep(1)
    return step(self)
Trainer.step = preempted
sys.exit(main(["train", "c.yaml"]))
"""
# Each rank has a folder of its own, as on separate nodes, so that we see which one writes.
MANY_RUNS = """
import os, yaml, minidp
for name, overrides in yaml.safe_load(open("runs.yaml")).items():
    rank = os.environ["RANK"]
    minidp.train("c.yaml", [*overrides, f"output=rank{rank}/{name}"]).save(f"{name}.{rank}.model")
"""


def torchrun(folder, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200)


def prepare(folder, family="dpa3"):
    """Frames of uneven sizes and labels, and an epoch's last batch that leaves one rank idle."""
    keeps = [("energy", "forces", "stress"), ("forces",), ("energy", "forces")]
    frames = [labelled(alloy(s) * (1, 1, 1 + s % 2), keeps[s % 3]) for s in range(12)]
    config = small_run(folder, frames, family, batch_size=3, clip_norm=0.5)
    (folder / "c.yaml").write_text(yaml.safe_dump(config))
    return minidp.train(config | {"output": folder / "single"}).predict(alloy(1))


def test_two_ranks_end_at_the_single_processs_model_with_every_flag(tmp_path, family):
    expected = prepare(tmp_path, family)
    flags = [p for p in FLAGS if p.values[0].get("kernels") != "triton"]  # that needs two GPUs
    usable = [p.values[0] for p in flags if not any(mark.args[0] for mark in p.marks)]
    runs = {
        f"flags{i}": [f"ops.{k}={v}" for k, v in (PLAINEST | ops).items()]
        for i, ops in enumerate(usable)
    }
    (tmp_path / "runs.yaml").write_text(yaml.safe_dump(runs | {"timed": ["training.minutes=0.01"]}))
    (tmp_path / "runs.py").write_text(MANY_RUNS)
    result = torchrun(tmp_path, "runs.py")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Done.") == len(runs) + 1 and not (tmp_path / "rank1").exists()

    def predicted(name, rank):
        return minidp.load(tmp_path / f"{name}.{rank}.model", device="cpu").predict(alloy(1))

    for name in runs:
        assert_same(predicted(name, 0), expected, 1e-8)
    for name in [*runs, "timed"]:
        assert_same(predicted(name, 0), predicted(name, 1), 0)


def test_two_ranks_share_the_replay(tmp_path):
    prepare(tmp_path)
    tuning = [f"training.init_from={tmp_path}/single", "training.replay=4"]
    expected = minidp.train(tmp_path / "c.yaml", [*tuning, f"output={tmp_path}/tuned"])
    result = torchrun(tmp_path, "-m", "minidp", "train", "c.yaml", *tuning)
    assert result.returncode == 0 and "Held answers" in result.stderr, result.stderr
    assert_same(minidp.load(tmp_path / "run").predict(alloy(1)), expected.predict(alloy(1)), 1e-8)


@pytest.mark.parametrize(
    ("script", "signal", "saved"),
    [(SIGNALLED, 9, 3), (SIGNALLED, 15, 5), (PREEMPTED, 15, 5)],
    ids=["killed", "terminated", "preempted"],
)
def test_losing_one_rank_ends_the_job_and_it_resumes(tmp_path, script, signal, saved):
    expected = prepare(tmp_path)
    (tmp_path / "signalled.py").write_text(script)
    assert torchrun(tmp_path, "signalled.py", str(signal)).returncode != 0
    header = read_file(tmp_path / "run/checkpoint.safetensors", "checkpoint").header
    assert header["position"]["step"] == saved
    result = torchrun(tmp_path, "-m", "minidp", "train", "c.yaml", "--resume")
    assert result.returncode == 0 and "2 ranks" in result.stderr, result.stderr
    assert_same(minidp.load(tmp_path / "run").predict(alloy(1)), expected, 1e-8)
