"""Small random models, structures and data sets."""

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io import write

from minidp.config import OpsConfig, validate_architecture
from minidp.config.model import FAMILIES as REGISTRY
from minidp.core.structure import Structure
from minidp.models.network import build_network
from minidp.native.library import instruction_sets
from minidp.ops.dispatch import resolve_device
from minidp.potential import Potential
from minidp.potential.novelty import fit_novelty

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
DEEPMD = ROOT / ".venv-deepmd/bin"  # from `make deepmd`
SEVENN = ROOT / ".venv-sevenn"  # from `make sevenn`
LAMMPS_WHEEL = ROOT / ".venv-lammps"  # from `make lammps`
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ.setdefault("TRITON_INTERPRET", "1")


def has_torch_scatter():
    try:
        import torch_scatter  # noqa: F401
    except (ImportError, OSError):
        return False
    return True


needs_deepmd = pytest.mark.skipif(not DEEPMD.is_dir(), reason="DeePMD-kit is absent: make deepmd")
needs_sevenn = pytest.mark.skipif(not SEVENN.is_dir(), reason="SevenNet is absent: make sevenn")
needs_lammps_wheel = pytest.mark.skipif(not LAMMPS_WHEEL.is_dir(), reason="absent: make lammps")
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference data is absent")
needs_native = pytest.mark.skipif(
    not instruction_sets(), reason="the native kernels were not built"
)
needs_scatter = pytest.mark.skipif(not has_torch_scatter(), reason="torch-scatter is absent")
needs_dftd3 = pytest.mark.skipif(not find_spec("dftd3"), reason="dftd3 is absent")
needs_tblite = pytest.mark.skipif(not find_spec("tblite"), reason="tblite is absent")
needs_torchsim = pytest.mark.skipif(not find_spec("torch_sim"), reason="TorchSim is absent")
needs_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="there is no GPU")
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is absent")
TRITON = [needs_triton] if DEVICE == "cuda" else [needs_triton, pytest.mark.slow]
BACKENDS = [
    "index_add",
    "scatter_reduce",
    pytest.param("segment_coo", marks=needs_scatter),
    "embedding_bag",
]

SMALL = {
    "family": "dpa3",
    "layers": 3,
    "node_dim": 11,
    "edge_dim": 7,
    "angle_dim": 5,
    "axis_dim": 3,
}
SMALL |= {"fitting_dims": [11, 22], "radial_size": 6, "angle_size": 4}
SMALL |= {"cutoff": 4.0, "angle_cutoff": 3.0, "precision": "float64"}
DEEPMD_STYLE = {"radial_basis": "distance", "angle_basis": "cosine", "direction": "inverse"}
DEEPMD_STYLE |= {"switch": "exponential", "switch_start": 3.5, "angle_switch_start": 2.6}
DEEPMD_STYLE |= {"activation": "silut:0.5", "fitting_gates": True, "repulsion": False}
DEEPMD_STYLE |= {"pair_embedding": False}
CONDITIONED = {"charge_spin": True, "default_charge_spin": (0, 1)}
CONDITIONED |= {"frame_parameters": 2, "default_frame_parameters": [0.3, -1.2]}
HEADS = {"heads": [{"name": "pbe"}, {"name": "hybrid", "dipole_charges": [-1, 0, 2]}]}
# For each family: a small config, and what an architecture needs beside it.
FAMILIES = {
    "dpa3": (
        SMALL,
        {"switch_start": 2.0, "angle_switch_start": 1.5, "angle_norm": 5}
        | {"angle_node_dim": 4, "angle_edge_dim": 3},
    ),
    "equivariant": (
        {"family": "equivariant", "layers": 2, "node_dim": 11, "fitting_dims": [11, 22]}
        | {"node_degree": 1, "radial_size": 6, "cutoff": 4.0, "precision": "float64"},
        {"radial_middle": 1.0},
    ),
    "nequip": (
        {"family": "nequip", "layers": 3, "node_dim": 11, "fitting_dims": [11, 22]}
        | {"higher_dims": [5, 3], "degree": 2, "radial_dims": [7], "first_dim": 6}
        | {"cutoff": 4.0, "precision": "float64"},
        {},
    ),
}
CROWDED = 0.02  # `collision` has crowded atoms, and `crystal` and `methanol` have none
# The contract suite runs on each family in minidp/models, and on the one in tests/toy, with each
# kind of kernel that it has. Those that have no settings above get these.
SHARED_KEYS = {"layers": 2, "node_dim": 11, "fitting_dims": [11, 22]}
SHARED_KEYS |= {"cutoff": 4.0, "precision": "float64"}
UNDER_CONTRACT = [*REGISTRY, "toy"]
STYLES = {name: {"family": name} for name in UNDER_CONTRACT} | {"deepmd": DEEPMD_STYLE}


def small_settings(family):
    return FAMILIES.get(family, (SHARED_KEYS | {"family": family}, {}))


def skip_without(kernels, family):
    """Kernels are an addition to a family."""
    sources = {"native": f"cpp/{family}/network.h", "triton": f"minidp/models/{family}/fused.py"}
    if kernels in sources and not (ROOT / sources[kernels]).exists():
        pytest.skip(f"the {family} family has no {kernels} kernels")


def random_potential(ops=None, seed=0, family="dpa3", device=None, **changes):
    """Every weight is random, so that no term hides behind a zero bias or a small scale."""
    skip_without((ops or {}).get("kernels"), family)
    small, rest = small_settings(family)
    settings = (
        small | rest | {"elements": ["H", "C", "O", "Cu"], "edge_norm": 9, "energy_scale": 1.7}
    )
    network = build_network(validate_architecture(settings | changes, "test")).initialize(seed)
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        network.fitting.output.weight *= 2
        for readout in network.dipoles.values():
            readout.output.weight.normal_(0, 0.3, generator=generator)
        for weight in network.parameters():
            if weight.dim() == 1:
                weight += 0.1 * torch.randn(weight.shape, generator=generator)
    if network.repulsion:
        network.repulsion.contact_distances.fill_(0.75)
        network.repulsion.crowding[:] = torch.tensor([0.7, CROWDED])
    energies = -10 * torch.arange(1.0, len(network.model.elements) + 1)
    energies = energies - torch.arange(len(network.model.heads))[:, None]
    ops = OpsConfig(**ops or {})
    device = device or (DEVICE if ops.kernels == "triton" else "cpu")
    return Potential(network, energies, ops, resolve_device(device))


def with_novelty(potential, structures):
    """As if it had been trained on these."""
    features = np.concatenate(
        [r.descriptors for r in potential.predict(structures, descriptors=True)]
    )
    types = graph_of(potential, structures).types.numpy()
    potential.novelty_maps = fit_novelty(features, types, len(potential.elements))
    return potential


def crystal(seed=0):
    atoms = bulk("Cu", "fcc", a=3.7, cubic=True)
    atoms.symbols = "CuOCuH"
    strain = 0.06 * np.random.default_rng(seed).normal(size=(3, 3))
    atoms.set_cell(atoms.cell @ (np.eye(3) + strain), scale_atoms=True)
    atoms.rattle(0.15, seed=seed)
    return atoms


def methanol(seed=0):
    atoms = molecule("CH3OH")
    atoms.rattle(0.03, seed=seed)
    return atoms


def slab():
    atoms = crystal(1)
    atoms.pbc = [True, True, False]
    return atoms


def wire():
    atoms = crystal(2)
    atoms.pbc = [True, False, False]
    atoms.rotate(37, (1, 2, 3), rotate_cell=True)
    return atoms


def collision():
    """Pairs in each range of the repulsion."""
    atoms = crystal(3) + Atoms("HH")
    atoms.positions[4] = atoms.positions[0] + (0.4, 0.4, 0.35)
    atoms.positions[5] = atoms.positions[1] + (0.3, -0.3, 0.2)
    return atoms


def graph_of(potential, structures):
    return potential.graph([Structure.from_atoms(atoms, "test") for atoms in structures])


def assert_same(a, b, tolerance=1e-10):
    """Two predictions, field by field."""
    for name, value in vars(a).items():
        if value is None:
            assert getattr(b, name) is None
        else:
            np.testing.assert_allclose(
                value, getattr(b, name), atol=tolerance, rtol=0, err_msg=name
            )


def loss_gradients(potential, structures, labels=("forces",)):
    """Each weight's gradient of a loss with random targets."""
    output = potential.evaluate(graph_of(potential, structures), training=True)
    generator, loss = torch.Generator().manual_seed(1), 0
    for label in labels:
        value = getattr(output, label)
        errors = torch.randn(value.shape, generator=generator).to(value.device)
        loss += (value - value.detach() - errors).square().sum()
    weights = dict(potential.network.named_parameters())
    gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    return {name: g.to_dense().cpu() for name, g in zip(weights, gradients, strict=True)}


def labelled(atoms, keep=("energy", "forces", "stress"), shift=0.0):
    atoms.calc = EMT()
    labels = {"energy": atoms.get_potential_energy() + shift, "forces": atoms.get_forces()}
    if atoms.pbc.all():
        labels["stress"] = atoms.get_stress()
    atoms.calc = SinglePointCalculator(atoms, **{k: v for k, v in labels.items() if k in keep})
    return atoms


def with_energy(atoms, energy):
    atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=np.zeros((len(atoms), 3)))
    return atoms


def alloy(seed):
    atoms = bulk("Cu", "fcc", a=3.6 + 0.03 * (seed % 7), cubic=True)
    atoms.symbols[: seed % 3] = "Ni"
    atoms.rattle(0.1, seed=seed)
    return atoms


def small_run(folder, frames=None, family="dpa3", **training):
    """A config for a quick run in `folder`, on Cu–Ni cells labelled with EMT."""
    write(folder / "train.extxyz", frames or [labelled(alloy(seed)) for seed in range(12)])
    return {
        "data": {"train": str(folder / "train.extxyz"), "valid_fraction": 0.2},
        "model": dict(small_settings(family)[0]),
        "training": {
            "steps": 6,
            "batch_size": 2,
            "validations": 2,
            "device": "cpu",
            "report": False,
        }
        | training,
        "output": str(folder / "run"),
    }
