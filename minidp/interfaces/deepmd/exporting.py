"""Write a model as a checkpoint that DeePMD-kit loads."""

import io
import math
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from minidp.core.errors import InputError
from minidp.core.files import PathLike, require_new, write_atomically
from minidp.graph.neighbors import MAX_NEIGHBORS
from minidp.interfaces.deepmd.model import FITTING, FIXED, REPFLOW, compressed_widths
from minidp.interfaces.deepmd.weights import FLOWS, their_name
from minidp.models.dpa3.config import DPA3Architecture
from minidp.models.dpa3.geometry import SIGMA
from minidp.models.dpa3.layer import Layer
from minidp.potential import ModelLike, Potential, as_potential

DENSEST = 1.2  # atoms/Å³ that a cap leaves room for, where the model has none; diamond has 0.18


def _exportable(potential: Potential) -> DPA3Architecture:
    model = potential.architecture
    lacking = f"the {model.family} family"
    if isinstance(model, DPA3Architecture):
        keys = [key for key, value in FIXED.items() if getattr(model, key) != value]
        if model.radial_basis == "bessel":
            keys.append("radial_basis")
        if not model.smooth_edge_update and model.angle_norm != model.max_angle_edges:
            keys.append("smooth_edge_update")
        if not keys:
            return model
        lacking = ", ".join(f"model.{key}: {str(getattr(model, key)).lower()}" for key in keys)
    raise InputError(
        f"{potential.source}: DeePMD-kit lacks {lacking}. To export, train from a DeePMD-kit "
        "input, or with the model section of configs/dpa3.yaml in minidp's repository."
    )


def _cap(given: int | None, radius: float) -> int:
    return given or min(MAX_NEIGHBORS, math.ceil(DENSEST * 4 / 3 * math.pi * radius**3))


def _repflow(model: DPA3Architecture) -> dict[str, Any]:
    edges = _cap(model.max_edges, model.cutoff)
    angle_edges = _cap(model.max_angle_edges, model.angle_cutoff)
    flow = {key: getattr(model, name) for key, (name, _) in REPFLOW.items()} | {
        "e_sel": edges,
        "a_sel": min(angle_edges, edges),
        "use_dynamic_sel": angle_edges != model.angle_norm or angle_edges > edges,
        "sel_reduce_factor": min(angle_edges, edges) / model.angle_norm,
        "fix_stat_std": SIGMA,
        "edge_init_use_dist": model.radial_basis == "distance",
        "use_exp_switch": model.switch == "exponential",
        "a_compress_use_split": True,
    }
    widths = model.angle_node_dim, model.angle_edge_dim
    for rate in range(1, model.angle_dim // 2 + 1):
        edge_rate = model.angle_edge_dim // (model.angle_dim // (2 * rate))
        fits = compressed_widths(model.angle_dim, rate, edge_rate) == widths
        if fits and model.angle_dim * edge_rate % (2 * rate) == 0:
            return flow | {"a_compress_rate": rate, "a_compress_e_rate": edge_rate}
    return flow | {"a_compress_rate": 0, "a_compress_e_rate": 1}


def _params(model: DPA3Architecture, flow: dict[str, Any]) -> dict[str, Any]:
    descriptor: dict[str, Any] = {
        "type": "dpa3",
        "repflow": flow,
        "activation_function": model.activation,
        "precision": model.precision,
        "concat_output_tebd": False,
        "use_tebd_bias": False,
    }
    fitting = {key: getattr(model, name) for key, (name, _) in FITTING.items()}
    fitting |= {"type": "ener", "precision": model.precision}
    if model.charge_spin:  # only then, since older releases do not know these keys
        default = model.default_charge_spin and list(map(float, model.default_charge_spin))
        descriptor |= {"add_chg_spin_ebd": True, "default_chg_spin": default}
    if model.states_in_fparam:  # as 3.1.3 wrote it
        needs = "this model's charge and spin in both fparam and charge_spin"
        warnings.warn(f"DeePMD-kit 3.2 needs {needs}.", stacklevel=3)
        default = descriptor.pop("default_chg_spin")
        fitting["default_fparam"] = default if model.frame_parameters == 2 else None
    return {"type_map": list(model.elements), "descriptor": descriptor, "fitting_net": fitting}


def _weights(
    potential: Potential, model: DPA3Architecture, flow: dict[str, Any]
) -> dict[str, Tensor]:
    """By our names, with the scales that DeePMD-kit has no setting for multiplied in."""
    weights = potential.network.state_dict()
    weights |= potential.network.readout(potential.head_index).state_dict(prefix="fitting.")
    weights = {
        name: weight.cpu().clone()
        for name, weight in weights.items()
        if weight.numel() and not name.startswith(("heads.", "dipoles."))
    }
    for part in ("weight", "bias"):
        weights[f"fitting.output.{part}"] *= model.energy_scale
    norm = flow["e_sel"] / flow["sel_reduce_factor"] / model.edge_norm
    # Where no compression gives our widths, the angles read everything, with zeros for the rest.
    ours = [model.angle_dim, model.angle_node_dim, model.angle_edge_dim, model.angle_edge_dim]
    whole = [model.angle_dim, model.node_dim, model.edge_dim, model.edge_dim]
    full_layer = Layer(model, layers_after=2).to(getattr(torch, model.precision))
    for prefix in (f"layers.{index}." for index in range(model.layers)):
        for name, like in full_layer.state_dict(prefix=prefix).items():
            weights.setdefault(name, torch.zeros_like(like))
        weights[f"{prefix}node_message_scale"] *= norm
        weights[f"{prefix}node_symmetric.weight"] *= norm
        if not flow["a_compress_rate"]:
            for name in (f"{prefix}angle_message.weight", f"{prefix}angle_self.weight"):
                parts = zip(weights[name].split(ours), whole, strict=True)
                weights[name] = torch.cat([pad(w, (0, 0, 0, rows - len(w))) for w, rows in parts])
    return weights


def export_deepmd(
    model: ModelLike, output: PathLike, *, overwrite: bool = False, head: str | None = None
) -> None:
    """Write one head's energies as a checkpoint for `dp --pt freeze`, `dp --pt test` and
    `deepmd.calculator.DP`."""
    require_new(output, overwrite)
    if not str(output).endswith(".pt"):
        raise InputError(f"{output}: DeePMD-kit knows a checkpoint by its name. End it in .pt.")
    potential = as_potential(model, head=head)
    ours = _exportable(potential)
    flow = _repflow(ours)
    tensors = {their_name(name, ours): w for name, w in _weights(potential, ours, flow).items()}
    tensors |= {k.replace(".networks.", "._networks."): w for k, w in tensors.items()}
    zeros = torch.zeros(len(ours.elements), flow["e_sel"], 4, dtype=getattr(torch, ours.precision))
    energies = potential.element_energies.cpu().reshape(1, -1, 1)
    tensors |= {f"{FLOWS}.mean": zeros, f"{FLOWS}.stddev": zeros + SIGMA}
    tensors |= {"out_bias": energies, "out_std": torch.ones_like(energies)}
    tensors["fitting_net.bias_atom_e"] = torch.zeros_like(energies[0])
    state: dict[str, Any] = {f"model.Default.atomic_model.{k}": w for k, w in tensors.items()}
    state["model.Default.min_nbor_dist"] = torch.tensor(-1.0, dtype=torch.float64)
    state["_extra_state"] = {
        "model_params": _params(ours, flow) | {"info": {"observed_type": potential.head_elements}},
        "train_infos": {"lr": 0, "step": 0},
    }
    content = io.BytesIO()
    torch.save({"model": state}, content)
    write_atomically(output, content.getvalue())
