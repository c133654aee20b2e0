"""Each key under `ops` changes how the model is computed, and never the model."""

import numpy as np
import pytest
import torch
from ase import Atoms
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import minidp
from minidp.config import OpsConfig
from minidp.ops.dispatch import Ops
from minidp.potential import Potential
from tests.helpers import (
    CONDITIONED,
    DEEPMD_STYLE,
    DEVICE,
    STYLES,
    TRITON,
    alloy,
    assert_same,
    collision,
    crystal,
    graph_of,
    labelled,
    loss_gradients,
    methanol,
    needs_cuda,
    needs_native,
    needs_scatter,
    random_potential,
    skip_without,
    small_run,
)

PLAINEST = {
    "kernels": "torch",
    "embedding": "index",
    "aggregate": "index_add",
    "device_indices": False,
}
SPARSE = {"embedding": "embedding", "sparse_gradients": True}
FLAGS = [
    pytest.param(flags, id=" ".join(f"{k}={v}" for k, v in flags.items()), marks=marks)
    for flags, *marks in [
        ({"embedding": "embedding"},),
        (SPARSE,),
        ({"aggregate": "auto"},),
        ({"aggregate": "scatter_reduce"},),
        ({"aggregate": "segment_coo"}, needs_scatter),
        ({"aggregate": "embedding_bag"} | SPARSE,),
        ({"layout": "padded"},),
        ({"layout": "padded", "aggregate": "embedding_bag", "device_indices": True},),
        ({"device_indices": True},),
        ({"kernels": "triton", "aggregate": "auto", "device_indices": True}, *TRITON),
        ({"kernels": "native"}, needs_native),
        ({"kernels": "native", "aggregate": "segment_coo"} | SPARSE, needs_native, needs_scatter),
    ]
]
STRUCTURES = [crystal(), methanol(), collision(), Atoms("H")]


def trained(folder, family, ops, **training):
    skip_without(ops["kernels"], family)
    frames = [labelled(alloy(seed)) for seed in range(8)]
    frames += [labelled(methanol(seed)) for seed in range(3)]
    if ops["kernels"] == "triton":
        training["device"] = DEVICE
    config = small_run(folder, frames, family, clip_norm=0.5, validations=1, **training)
    config["model"]["elements"] = ["H", "C", "O", "Ni", "Cu", "Au"]
    return minidp.train(config | {"ops": ops})


@pytest.fixture(scope="module")
def plainest(tmp_path_factory, family):
    return trained(tmp_path_factory.mktemp("plainest"), family, PLAINEST)


@pytest.fixture(scope="module")
def untrained(tmp_path_factory, family):
    return trained(tmp_path_factory.mktemp("untrained"), family, PLAINEST, steps=0)


@pytest.mark.parametrize("flags", FLAGS)
def test_training_ends_at_the_same_model(tmp_path, family, plainest, untrained, flags):
    model = trained(tmp_path, family, PLAINEST | flags)
    assert_same(model.predict(crystal()), plainest.predict(crystal()), 1e-8)
    assert (
        np.abs(model.predict(crystal()).forces - untrained.predict(crystal()).forces).max() > 1e-4
    )
    tables = [each.network.type_embedding.table.cpu() for each in (model, untrained)]
    moved = (tables[0] != tables[1]).any(1)
    assert moved.tolist() == [True] * 5 + [False]  # gold is not in the data
    log = (tmp_path / "run/train.log").read_text()
    assert all(f"{k}={str(v).lower()}" in log for k, v in flags.items() if v != "auto")
    assert "=auto" not in log


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize(
    "style", [*STYLES.values(), DEEPMD_STYLE | {"smooth_edge_update": False, "max_edges": 9}]
)
def test_weight_gradients_of_a_force_only_loss(flags, style):
    for structures in (STRUCTURES, [Atoms("HO", [(0, 0, 0), (3.5, 0, 0)])], [Atoms("H")]):
        ours, expected = (
            loss_gradients(random_potential(ops, **style), structures)
            for ops in (PLAINEST | flags, PLAINEST)
        )
        torch.testing.assert_close(ours, expected, atol=1e-9, rtol=1e-9)


class Recorder(TorchDispatchMode):
    """Notes each operator, and the devices that it touches."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        tensors = [x for x in tree_leaves([args, kwargs, result]) if isinstance(x, torch.Tensor)]
        self.calls.append((function.overloadpacket.__name__, {x.device.type for x in tensors}))
        return result


@pytest.mark.parametrize(
    ("flags", "operator"),
    [
        ({"embedding": "embedding"}, "embedding_dense_backward"),
        ({"aggregate": "scatter_reduce"}, "scatter_reduce_"),
        ({"aggregate": "embedding_bag"}, "_embedding_bag_per_sample_weights_backward"),
        ({"layout": "padded"}, "masked_fill"),
        (SPARSE, "_sparse_coo_tensor_with_dims_and_tensors"),
    ],
)
def test_each_flag_is_on_the_real_path(family, flags, operator):
    def operators(ops):
        potential = random_potential(ops, family=family)
        with Recorder() as recorder:
            loss_gradients(potential, STRUCTURES)
        return {name for name, _ in recorder.calls}

    assert operator in operators(PLAINEST | flags) - operators(PLAINEST)


def on_meta_device(family, flags, layers=2):
    """What a training step runs on a device with no values, where any synchronising read raises."""
    host = random_potential(PLAINEST, family=family, layers=layers, **CONDITIONED)
    meta = Potential(host.network, host.element_energies, OpsConfig(**flags), torch.device("meta"))
    graph = graph_of(meta, [crystal(), methanol(), Atoms("H")])
    with Recorder() as recorder:
        output = meta.evaluate(graph, training=True)
        (output.forces.square().sum() + output.energy.sum()).backward()
    return recorder.calls


@pytest.mark.parametrize(
    ("layout", "aggregate", "device_indices"),
    [
        ("flat", "auto", True),
        ("flat", "scatter_reduce", False),
        ("flat", "embedding_bag", True),
        ("padded", "auto", False),
        ("padded", "embedding_bag", True),
    ],
)
def test_a_step_reads_nothing_back_and_layers_copy_nothing(
    family, layout, aggregate, device_indices
):
    flags = {"layout": layout, "aggregate": aggregate, "device_indices": device_indices}
    # The first run also copies constants, once for the process.
    _, shallow, deep = (on_meta_device(family, flags, layers) for layers in (3, 2, 3))
    on_host = [[name for name, devices in calls if "cpu" in devices] for calls in (shallow, deep)]
    assert len(deep) > len(shallow) + 20 and on_host[0] == on_host[1]
    built = [devices for name, devices in deep if name == "repeat_interleave"]
    assert built and all(where == {"meta" if device_indices else "cpu"} for where in built)


def test_a_read_within_a_step_would_be_caught(monkeypatch, family):
    monkeypatch.setattr(Ops, "embed", lambda self, table, rows: table[rows] * table.max().item())
    with pytest.raises(RuntimeError, match=r"item\(\) cannot be called on meta"):
        on_meta_device(family, {})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"embedding": "index", "sparse_gradients": True}, "cannot give sparse gradients"),
        ({"kernels": "native", "layout": "padded"}, "no padded layout"),
        ({"kernels": "triton", "layout": "padded"}, "no padded layout"),
    ],
)
def test_senseless_combinations(flags, message):
    with pytest.raises(minidp.InputError, match=message):
        minidp.train({"data": {"train": "unused"}, "ops": flags})


def test_other_devices_take_the_pytorch_path():
    elsewhere = torch.device("meta")
    assert "kernels=torch" in Ops(OpsConfig(), elsewhere, "dpa3").describe()
    with pytest.raises(minidp.InputError, match="runs on the CPU"):
        Ops(OpsConfig(kernels="native"), elsewhere, "dpa3")


@pytest.mark.parametrize("kernels", [pytest.param("native", marks=needs_native), "triton"])
def test_a_family_without_kernels_runs_by_default_and_refuses_them_by_name(kernels):
    assert "kernels=torch" in random_potential(family="toy").ops.describe()
    with pytest.raises(minidp.InputError, match=f"(?i)the toy family has no {kernels} kernels"):
        Ops(OpsConfig(kernels=kernels), torch.device("cpu"), "toy")


@needs_cuda
@pytest.mark.parametrize("flags", [each for each in FLAGS if "native" not in each.id])
def test_a_gpu_ends_at_the_same_model(tmp_path, family, plainest, flags):
    model = trained(tmp_path, family, PLAINEST | flags, device="cuda")
    assert model.network.type_embedding.table.is_cuda and plainest.device.type == "cpu"
    assert "on cuda" in (tmp_path / "run/train.log").read_text()
    assert_same(model.predict(collision()), plainest.predict(collision()), 1e-7)


def test_a_preset_that_a_family_lacks_is_refused(tmp_path):
    config = {"data": {"train": "none"}, "model": {"family": "toy", "preset": "small"}}
    with pytest.raises(minidp.InputError, match="'small' is no preset of its family"):
        minidp.train(config | {"output": tmp_path / "run"})
