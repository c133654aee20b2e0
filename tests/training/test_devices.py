"""What a GPU needs of a run. Torch's meta device stands in for one: it has no numbers, so reading
one, a shape that depends on one, or a host tensor among its own, raises."""

import threading
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from ase import Atoms

import minidp
from minidp.config import load_config
from minidp.data import Dataset
from minidp.potential import Potential
from minidp.training import loader, loop, ranks, run
from minidp.training.folder import RunFolder
from minidp.training.optimizer import Optimizer
from tests.helpers import (
    CONDITIONED,
    alloy,
    labelled,
    methanol,
    needs_cuda,
    needs_triton,
    skip_without,
    small_run,
    with_energy,
)

KERNELS = ["torch", pytest.param("triton", marks=needs_triton)]
OPTIONS = [{}, {"optimizer": "adamw", "loss": "squared", "embedding_noise": 0.1}]


def trainer_on(device, folder, family, kernels, options):
    """Every branch of a step: absent labels, weights, inputs, dipoles, lone atoms, contacts."""
    frames = [labelled(alloy(seed)) for seed in range(5)] + [labelled(methanol(), ["forces"])]
    frames += [with_energy(Atoms(symbol), -1) for symbol in ["H", "C", "O", "Ni", "Cu"]]
    frames[0].info["config_weight"] = 2.0
    frames[5].calc.results["dipole"] = [0.1, 0.2, 0.3]
    config = small_run(folder, frames, family, batch_size=4, **options)
    config["data"] |= {"element_energies": "isolated", "valid_fraction": 0}
    config["model"] |= CONDITIONED
    config = load_config(config | {"ops": {"kernels": "torch"}})
    host = run._trainer(
        config, RunFolder(Path(config.output)), ranks.Ranks(torch.device("cpu")), False
    )
    host.potential.network.repulsion.contact_distances.fill_(2.5)
    ops = config.ops.model_copy(update={"kernels": kernels})
    potential = Potential(host.potential.network, host.potential.element_energies, ops, device)
    optimizer = Optimizer(potential.network, host.settings)
    return replace(host, potential=potential, optimizer=optimizer, ranks=ranks.Ranks(device))


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.slow
def test_no_step_waits_for_the_device(tmp_path, monkeypatch, family, kernels, options):
    skip_without(kernels, family)
    trainer, events = trainer_on(torch.device("meta"), tmp_path, family, kernels, options), []

    class Late:
        def __init__(self, outcome):
            assert outcome.is_meta
            self.step = trainer.position.step

        def read(self):
            events.append(trainer.position.step - self.step)
            return 1.0, 1.0

    threads, batch = [], Dataset.batch
    monkeypatch.setattr(loop, "Readback", Late)
    monkeypatch.setattr(
        Dataset, "batch", lambda *a: threads.append(threading.get_ident()) or batch(*a)
    )
    for _ in range(4):
        trainer.step()
    assert events == [2, 2]
    trainer.loader._next.result()
    assert [thread == threading.get_ident() for thread in threads] == [True] + [False] * 4


@needs_cuda
@pytest.mark.parametrize("kernels", KERNELS)
def test_a_real_gpu_agrees_that_nothing_waits(tmp_path, family, kernels):
    trainer = trainer_on(torch.device("cuda", 0), tmp_path, family, kernels, {})
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(4):
            trainer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.position.loss_sum > 0


@needs_cuda
@needs_triton
def test_a_run_with_triton_repeats_exactly(tmp_path, family):
    frames = [labelled(alloy(seed) * 6) for seed in range(5)]  # torch's ways change with the size
    config = small_run(tmp_path, frames, family, device="cuda", batch_size=4) | {
        "ops": {"kernels": "triton"}
    }
    first, second = (minidp.train(config, overwrite=True).tensors() for _ in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_batches_prepared_ahead_change_nothing(tmp_path, monkeypatch):
    expected, start = (
        minidp.train(small_run(tmp_path, steps=12)).tensors(),
        loop.Trainer.__post_init__,
    )

    def with_loader(self):
        start(self)
        self.loader._thread = loader.ThreadPoolExecutor(1)

    monkeypatch.setattr(loop.Trainer, "__post_init__", with_loader)
    found = minidp.train(small_run(tmp_path, steps=12), overwrite=True).tensors()
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


def test_a_full_gpu_names_the_setting_to_lower(tmp_path, monkeypatch):
    potential = minidp.train(small_run(tmp_path, steps=0))

    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setattr(Potential, "evaluate", full)
    with pytest.raises(minidp.InputError, match=r"out of GPU memory\. Lower training\.batch_atoms"):
        minidp.train(small_run(tmp_path), overwrite=True)
    with pytest.raises(minidp.InputError, match=r"out of GPU memory\. Use fewer atoms"):
        potential.predict(alloy(0))


def test_cuda_where_there_is_none(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(minidp.InputError, match=r"'cuda' is not available.*CUDA.*or use cpu"):
        minidp.train(small_run(tmp_path, device="cuda"))


def test_auto_is_the_cpu_for_the_native_kernels(tmp_path, monkeypatch, kernels):
    minidp.train(small_run(tmp_path, steps=0))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: kernels == "native")
    assert minidp.load(tmp_path / "run", ops={"kernels": kernels}).device.type == "cpu"


@pytest.mark.parametrize(("name", "gpus"), [("auto", 4), ("cuda", 4), ("cuda", 2), ("cuda:0", 4)])
def test_each_rank_gets_its_own_gpu(monkeypatch, name, gpus):
    given = {"WORLD_SIZE": 8, "LOCAL_WORLD_SIZE": 4, "LOCAL_RANK": 3, "MASTER_ADDR": "unused"}
    for key, value in given.items():
        monkeypatch.setenv(key, str(value))
    calls = []
    for module, patches in {
        torch.cuda: {
            "is_available": lambda: True,
            "device_count": lambda: gpus,
            "set_device": calls.append,
        },
        ranks.dist: {
            "init_process_group": calls.append,
            "get_rank": lambda: 7,
            "get_world_size": lambda: 8,
        },
        ranks: {"resolve_device": lambda name, _: torch.device(name)},
    }.items():
        for key, value in patches.items():
            monkeypatch.setattr(module, key, value)
    if gpus < 4 or ":" in name:
        with pytest.raises(minidp.InputError, match="each rank needs its own GPU"):
            ranks.join_ranks(name)
    else:
        assert ranks.join_ranks(name) == ranks.Ranks(torch.device("cuda:3"), 7, 8)
        assert calls == [torch.device("cuda:3"), "cpu:gloo,cuda:nccl"]
