"""The native kernels against their PyTorch twin. `make sanitize` runs these under ASan."""

from dataclasses import replace

import pytest
import torch
from ase import Atoms
from hypothesis import given, settings
from hypothesis import strategies as st

import minidp
from minidp.models.dpa3.angles import close_counts
from minidp.native.library import instruction_sets
from tests.helpers import (
    CONDITIONED,
    DEEPMD_STYLE,
    assert_same,
    collision,
    crystal,
    graph_of,
    loss_gradients,
    methanol,
    needs_native,
    random_potential,
)

NATIVE, TORCH = {"kernels": "native"}, {"kernels": "torch", "aggregate": "index_add"}
MIXED = [crystal(), Atoms("H"), methanol(), Atoms("HO", [(0, 0, 0), (3.5, 0, 0)]), collision()]
MODELS = {
    "odd widths": {},
    "deepmd": DEEPMD_STYLE,
    "deepmd defaults": {"radial_basis": "inverse", "smooth_edge_update": False, "max_edges": 12},
    "tanh": {"activation": "tanh", "fitting_activation": "silut", "max_angle_edges": 4},
    "conditioned": CONDITIONED | {"head_dim": 3},
    "gates where widths allow": {"fitting_gates": True, "fitting_dims": [11, 5, 10, 10]},
    "one layer": {"layers": 1, "fitting_dims": []},
    "two layers": {"layers": 2, "fitting_dims": [3]},
    "wide": {"node_dim": 83, "edge_dim": 67, "angle_dim": 35, "angle_edge_dim": 33, "layers": 4},
    "whole vectors": {"node_dim": 32, "edge_dim": 16, "angle_dim": 16, "angle_size": 17},
}
MODELS |= {
    f"equivariant, {name}": {"family": "equivariant"} | settings
    for name, settings in {
        "two layers": {},
        "one layer": {"layers": 1, "node_dim": 16, "fitting_dims": [], "radial_size": 1},
        "deep": {"layers": 4, "degree": 2, "node_degree": 2, "correlation": 4},
        "scalars between layers": {"degree": 1, "node_degree": 0, "correlation": 2},
        "wide": {"node_dim": 83, "radial_size": 32, "activation": "silut:0.5"},
        "conditioned": CONDITIONED | {"activation": "tanh"},
        "as medium": {"node_dim": 32, "node_degree": 0, "radial_size": 19, "radial_middle": 3.0},
    }.items()
}
MODELS |= {
    f"nequip, {name}": {"family": "nequip"} | settings
    for name, settings in {
        "three layers": {},
        "one layer": {"layers": 1, "fitting_dims": [], "radial_dims": [], "first_dim": None},
        "every path": {"degree": 3, "higher_dims": [17, 2, 3], "parity": False, "node_dim": 35},
        "as SevenNet": {"layer_norm": False, "element_scales": True, "envelope_start": 3.5}
        | {"frequencies": [0.9, 2.2, 3.1], "radial_dims": [5, 19]},
        "conditioned": CONDITIONED
        | {"activation": "silut:0.5", "higher_dims": [], "envelope_power": 3},
    }.items()
}


def assert_twins(structures, labels=("forces",), **model):
    native, twin = random_potential(NATIVE, **model), random_potential(TORCH, **model)
    tolerance = 1e-10 if native.architecture.precision == "float64" else 1e-4
    # Whatever the kernels read without having written it first is now NaN.
    loss_gradients(native, structures)
    native.kernels._workspace[:], native.kernels._packed = 0xFF, None

    ours, theirs = (
        vars(p.evaluate(graph_of(p, structures), atom_stress=True)) for p in (native, twin)
    )
    ours |= loss_gradients(native, structures, labels)
    theirs |= loss_gradients(twin, structures, labels)
    del theirs["descriptors"], theirs["dipole"]  # not asked for
    for name, expected in theirs.items():
        limit = tolerance * expected.abs().numpy().max(initial=1e-2)
        torch.testing.assert_close(
            ours[name], expected, atol=limit, rtol=0, msg=f"{name}: {{}}".format
        )
    return theirs


@pytest.fixture(params=instruction_sets())
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("MINIDP_INSTRUCTION_SET", request.param)
    assert request.param in random_potential(NATIVE).ops.describe()


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("precision", ["float32", "float64"])
class TestEachInstructionSet:
    @pytest.mark.parametrize("model", MODELS)
    def test_values_forces_and_force_loss_gradients(self, precision, model):
        expected = assert_twins(MIXED, precision=precision, **MODELS[model])
        assert max(g.abs().max() for name, g in expected.items() if "layers.0." in name) > 1e-3

    def test_energy_and_stress_loss_gradients(self, precision, family):
        assert_twins(MIXED, ("energy", "strain_gradient"), precision=precision, family=family)

    def test_no_edges(self, precision, family):
        assert_twins(
            [Atoms("H"), Atoms("O")], ("energy", "forces"), precision=precision, family=family
        )

    def test_large_arguments_saturate_the_activation(self, precision):
        for name in ("silu", "tanh", "silut:3"):
            pair = [
                random_potential(ops, precision=precision, fitting_activation=name)
                for ops in (NATIVE, TORCH)
            ]
            for potential in pair:
                potential.network.fitting.hidden[0].linear.bias.data[:4] = torch.tensor(
                    [-3e3, -90, 90, 3e3]
                )
            ours, theirs = (potential.predict(crystal()).energy for potential in pair)
            assert ours == pytest.approx(theirs, rel=1e-5)


@needs_native
@settings(max_examples=15)
@given(st.integers(1, 5), *[st.integers(4, 40)] * 3, st.integers(1, 4))
def test_any_widths(layers, node_dim, edge_dim, angle_dim, axis_dim):
    sizes = {"node_dim": node_dim, "edge_dim": edge_dim, "angle_dim": angle_dim}
    assert_twins(MIXED[:3], layers=layers, axis_dim=axis_dim, **sizes)


@needs_native
def test_threads_add_no_rows_for_each_atom(threads, family):
    def workspace(count, cells):
        threads(count)
        potential = random_potential(NATIVE, family=family, precision="float32")
        potential.predict(crystal() * (cells, 2, 2))
        return potential.kernels._workspace.size

    alone, together = (workspace(count, 128) - workspace(count, 64) for count in (1, 16))
    assert together < 1.02 * alone


@needs_native
@pytest.mark.parametrize("count", [1, 3, 7])
def test_any_thread_count_and_exact_repeats(threads, count, family):
    threads(count)
    assert_twins(MIXED, family=family)
    assert_twins(MIXED[3:4], family=family)  # fewer atoms than threads
    potential = random_potential(NATIVE, family=family, precision="float32")
    assert_same(potential.predict(crystal() * 2), potential.predict(crystal() * 2), 0)
    first, second = (loss_gradients(potential, MIXED) for _ in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


@needs_native
@pytest.mark.parametrize("layers", [3, 6, 8, 12])
def test_keeping_or_rebuilding_changes_no_bit(monkeypatch, layers):
    def run():
        potential = random_potential(NATIVE, layers=layers, precision="float32", residual_init=0.1)
        forces = potential.evaluate(graph_of(potential, MIXED)).forces
        return forces, loss_gradients(potential, MIXED), potential.kernels._workspace.size

    model = random_potential()
    angles = (close_counts(graph_of(model, MIXED), model.architecture) ** 2).sum()
    angle_bytes = int(4 * angles * model.architecture.angle_dim * layers)
    kept = run()
    monkeypatch.setattr("minidp.native.kernels.SPARE_BYTES", angle_bytes)  # for the angles alone
    stored = run()
    torch.testing.assert_close(kept[:2], stored[:2], atol=0, rtol=0)
    assert stored[2] < kept[2]
    monkeypatch.setattr("minidp.native.kernels.SPARE_BYTES", 0)
    rebuilt = run()
    torch.testing.assert_close(rebuilt[:2], stored[:2], atol=0, rtol=0)
    assert rebuilt[2] < stored[2] or layers == 3


@needs_native
def test_running_an_equivariant_layer_again_changes_no_bit(monkeypatch):
    def run():
        potential = random_potential(NATIVE, family="equivariant", layers=3, precision="float32")
        forces = potential.evaluate(graph_of(potential, MIXED)).forces
        return forces, loss_gradients(potential, MIXED), potential.kernels._workspace.size

    kept = run()
    monkeypatch.setattr("minidp.native.kernels.SPARE_BYTES", 0)
    again = run()
    torch.testing.assert_close(kept[:2], again[:2], atol=0, rtol=0)
    assert again[2] < kept[2]


@needs_native
@pytest.mark.parametrize("start", [None, 0.4, 3.92])
def test_the_radial_table_follows_any_envelope(start):
    """One at a time, so that each shorter dimer adds rows to the table."""
    model = {"family": "nequip", "precision": "float32", "envelope_start": start}
    native, twin = random_potential(NATIVE, **model), random_potential(TORCH, **model)
    lengths = [4.01, 3.99999, 3.99, 3.97, 3.95, 3.93, 3.91, 3.0, 2.0, 1.0]
    dimers = [Atoms("HO", [(0, 0, 0), (r, 0, 0)]) for r in lengths]
    ours, theirs = (
        [r.forces[1, 0] for r in found]
        for found in (map(native.predict, dimers), twin.predict(dimers))
    )
    assert ours == pytest.approx(theirs, abs=1e-4 * max(map(abs, theirs)))


@needs_native
def test_other_calls_between_forward_and_backward():
    potential = random_potential(NATIVE)
    weights = list(potential.network.parameters())
    losses = [
        potential.evaluate(graph_of(potential, MIXED), True).forces.square().sum() for _ in "ab"
    ]
    expected = torch.autograd.grad(losses[1], weights)
    potential.predict(crystal() * 3)
    torch.testing.assert_close(torch.autograd.grad(losses[0], weights), expected, atol=0, rtol=0)


@needs_native
def test_non_contiguous_weights():
    potential = random_potential(NATIVE)
    graph = graph_of(potential, MIXED)
    expected = potential.evaluate(graph).forces
    for weight in potential.network.parameters():
        weight.data = torch.stack([weight.data] * 2, -1)[..., 0]
    assert torch.equal(potential.evaluate(graph).forces, expected)


def changed(tensor, index, value):
    return tensor.index_fill(0, torch.tensor([index % len(tensor)]), value)


@needs_native
@pytest.mark.parametrize(
    ("field", "damage"),
    [
        ("neighbors", lambda t: changed(t, 3, 10**9)),
        ("neighbors", lambda t: changed(t, -1, -1)),
        ("neighbors", lambda t: t.int()),
        ("edge_offsets", lambda t: changed(t, 2, 10**9)),
        ("edge_offsets", lambda t: changed(t, 2, -5)),
        ("edge_offsets", lambda t: changed(t, -1, 10**6)),
        ("edge_offsets", lambda t: t[:-1]),
        ("vectors", lambda t: t[1:]),
        ("vectors", lambda t: t[:, :2]),
        ("vectors", lambda t: t.float()),
        ("vectors", lambda t: torch.stack([t, t], -1)[..., 0]),
    ],
)
def test_a_bad_graph_is_refused_before_it_is_read(field, damage):
    potential = random_potential(NATIVE)
    graph = graph_of(potential, MIXED)
    with pytest.raises(ValueError, match="kernels"):
        potential.evaluate(replace(graph, **{field: damage(getattr(graph, field))}))


@needs_native
def test_bad_weights_are_refused_before_they_are_read(family):
    potential = random_potential(NATIVE, family=family)
    graph, weights = graph_of(potential, MIXED), potential.network.kernel_weights("fitting")
    for name, weight in list(weights.items()):
        for instead in ({name: weight[1:]}, {name: torch.cat([weight] * 2)}, {}):
            del weights[name]
            weights |= instead
            with pytest.raises(ValueError, match=f"the weight '{name}'"):
                potential.evaluate(graph)
            weights[name] = weight
    table = potential.network.type_embedding.table
    table.data = table.data[:, 1:]
    with pytest.raises(ValueError, match="nodes have the wrong width"):
        potential.evaluate(graph)


def test_without_the_kernels(monkeypatch):
    monkeypatch.setattr("minidp.ops.dispatch.instruction_sets", list)
    with pytest.warns(RuntimeWarning, match="PyTorch path.*compiler"):
        assert "kernels=torch" in random_potential().ops.describe()
    with pytest.raises(minidp.InputError, match=r"ops.kernels is native.*compiler"):
        random_potential(NATIVE)
