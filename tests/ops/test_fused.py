"""The Triton kernels against the PyTorch path. tests/contract has the physics."""

import os
import subprocess
import sys

import pytest
import torch
from ase import Atoms

import minidp
from minidp.ops import dispatch
from tests.contract.test_flags import PLAINEST, Recorder
from tests.helpers import (
    DEEPMD_STYLE,
    ROOT,
    assert_same,
    collision,
    crystal,
    graph_of,
    loss_gradients,
    methanol,
    needs_triton,
    random_potential,
    small_run,
)

pytestmark = needs_triton
FUSED, LABELS = {"kernels": "triton"}, ("energy", "forces", "strain_gradient")
COMPILING = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
EQUIVARIANT = {"family": "equivariant"}


def assert_twins(structures, tolerance=1e-9, **style):
    fused, plain = random_potential(FUSED, **style), random_potential(PLAINEST, **style)
    for pair in zip(fused.predict(structures), plain.predict(structures), strict=True):
        assert_same(*pair, tolerance)
    gradients = [loss_gradients(each, structures, LABELS) for each in (fused, plain)]
    torch.testing.assert_close(*gradients, atol=tolerance, rtol=tolerance)


def test_forces_and_weight_gradients(family):
    assert_twins([collision(), Atoms("H"), methanol()], family=family)


@pytest.mark.slow
@pytest.mark.parametrize(
    "style",
    [
        {"activation": "tanh", "layers": 1},
        {"node_dim": 64, "edge_dim": 33, "angle_dim": 16, "max_angle_edges": 5},
        DEEPMD_STYLE | {"radial_basis": "inverse", "precision": "float32"},
        EQUIVARIANT | {"degree": 1, "node_degree": 0, "correlation": 2, "radial_size": 1},
        EQUIVARIANT | {"degree": 2, "node_degree": 2, "layers": 3, "correlation": 4},
        EQUIVARIANT | {"node_dim": 48, "precision": "float32"},
    ],
)
def test_other_shapes(style):
    assert_twins([crystal(), methanol()], 2e-4 if "precision" in style else 1e-9, **style)


@pytest.mark.slow
@pytest.mark.parametrize("style", [{}, EQUIVARIANT | {"node_dim": 9, "radial_size": 2}])
def test_with_a_gpus_tiles(monkeypatch, style):
    """The interpreter's own are so large that a loop may turn only once."""
    monkeypatch.setattr("minidp.ops.fused.interpreted", lambda _: False)
    monkeypatch.setattr("minidp.models.equivariant.fused.interpreted", lambda _: False)
    monkeypatch.setattr("minidp.models.equivariant.fused._RADIAL_RUN", 7)
    monkeypatch.setattr("minidp.models.dpa3.fused._TILE", 16)
    assert_twins([methanol()[:4]], **style)


def test_the_kernels_are_on_the_path_and_what_they_keep(family):
    potential, structures, saved = random_potential(FUSED, family=family), [crystal()], []
    hooks = torch.autograd.graph.saved_tensors_hooks(
        lambda x: saved.append(x.shape) or x, lambda x: x
    )
    with hooks, Recorder() as recorder:
        loss_gradients(potential, structures, LABELS)
    names = [name for name, _ in recorder.calls]
    own = {"dpa3": {"message", "activate"}, "equivariant": {"sum_neighbors", "contract"}}
    assert own[family] <= set(names) and not any("scatter_" in name for name in names)
    if family == "equivariant":
        edges = graph_of(potential, structures).edge_count
        assert saved and not [shape for shape in saved if shape[:1] == (edges,)]


def test_without_triton(monkeypatch):
    monkeypatch.setattr(dispatch, "find_spec", lambda name: name != "triton")
    with pytest.raises(minidp.InputError, match=r"Triton is not installed.*pip install triton"):
        random_potential(FUSED)


def test_on_a_cpu_without_the_interpreter(monkeypatch, tmp_path):
    monkeypatch.setattr("minidp.ops.fused.INTERPRETING", False)
    with pytest.raises(minidp.InputError, match=r"CUDA device, not cpu.*TRITON_INTERPRET=1"):
        minidp.train(small_run(tmp_path) | {"ops": FUSED})


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "targets"), [("float32", ["80", "90"]), ("float64", ["90"])])
def test_every_kernel_compiles_for_real_gpus(precision, targets):
    command = ["benchmarks/gpu_counts.py", "--precision", precision, "--architectures", *targets]
    table = subprocess.check_output([sys.executable, *command], cwd=ROOT, env=COMPILING, text=True)
    for name in ("activate", "message", "sum_neighbors", "contract"):
        assert all(f"| `{name}` | sm_{target} |" in table for target in targets)
