"""Import DeePMD-kit's DPA3 checkpoints. DeePMD-kit's names stay in this file."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from minidp.config import Architecture, validate
from minidp.errors import InputError
from minidp.files import PathLike
from minidp.nn import Network
from minidp.nn.geometry import SIGMA
from minidp.potential import Potential, assemble

# Options that change the result and that we lack, with the values at which they do nothing.
_NEUTRAL: dict[str, dict[str, list[Any]]] = {
    "model": {
        "type": ["standard"],
        "pair_exclude_types": [[]],
        "atom_exclude_types": [[]],
        "use_srtab": [],
        "spin": [],
        "bridging_method": ["None", "none"],
    },
    "descriptor": {
        "concat_output_tebd": [False],
        "add_chg_spin_ebd": [False],
        "exclude_types": [[]],
        "env_protection": [0],
        "use_econf_tebd": [False],
        "use_tebd_bias": [False],
    },
    "repflow": {
        "n_multi_edge_message": [1],
        "fix_stat_std": [SIGMA],
        "update_angle": [True],
        "update_style": ["res_residual"],
        "sequential_update": [False],
    },
    "fitting_net": {
        "type": ["ener"],
        "numb_fparam": [0],
        "numb_aparam": [0],
        "dim_case_embd": [0],
        "atom_ener": [[]],
    },
}

_LAYER_NAMES = {
    "node_self": "node_self_mlp",
    "node_symmetric": "node_sym_linear",
    "node_message": "node_edge_linear",
    "edge_self": "edge_self_linear",
    "angle_message": "edge_angle_linear1",
    "edge_angle": "edge_angle_linear2",
    "angle_self": "angle_self_linear",
    "node_self_scale": "n_residual.0",
    "node_symmetric_scale": "n_residual.1",
    "node_message_scale": "n_residual.2",
    "edge_self_scale": "e_residual.0",
    "edge_angle_scale": "e_residual.1",
    "angle_self_scale": "a_residual.0",
}


def _refuse_unsupported(params: Mapping[str, Any], path: PathLike) -> None:
    if "model_dict" in params:
        raise InputError(f"{path}: a multi-task checkpoint. Only single-task ones can be imported.")
    descriptor = params["descriptor"]
    if str(descriptor["type"]).lower() != "dpa3":
        raise InputError(
            f"{path}: the descriptor is {descriptor['type']}. Only dpa3 can be imported."
        )
    sections = {
        "model": params,
        "descriptor": descriptor,
        "repflow": descriptor["repflow"],
        "fitting_net": params["fitting_net"],
    }
    used = [
        f"{section}.{key} = {value}"
        for section, options in _NEUTRAL.items()
        for key, neutral in options.items()
        if (value := sections[section].get(key)) is not None and value not in neutral
    ]
    if sections["repflow"]["a_compress_rate"] and not sections["repflow"]["a_compress_use_split"]:
        used.append("repflow.a_compress_use_split = False")
    if used:
        raise InputError(f"{path}: minidp lacks {'; '.join(used)}. Run this model in DeePMD-kit.")


def _architecture(params: Mapping[str, Any]) -> dict[str, Any]:
    descriptor, fitting = params["descriptor"], params["fitting_net"]
    flow = descriptor["repflow"]
    reduce = flow.get("sel_reduce_factor", 10.0) if flow.get("use_dynamic_sel") else 1
    rate = flow["a_compress_rate"]
    single = descriptor["precision"] == fitting["precision"] == "float32"
    return {
        "elements": params["type_map"],
        "precision": "float32" if single else "float64",
        "layers": flow["nlayers"],
        "node_dim": flow["n_dim"],
        "edge_dim": flow["e_dim"],
        "angle_dim": flow["a_dim"],
        "axis_dim": flow["axis_neuron"],
        "angle_node_dim": flow["a_dim"] // rate if rate else flow["n_dim"],
        "angle_edge_dim": (
            flow["a_dim"] // (2 * rate) * flow["a_compress_e_rate"] if rate else flow["e_dim"]
        ),
        "activation": descriptor["activation_function"].lower(),
        "cutoff": flow["e_rcut"],
        "switch_start": flow["e_rcut_smth"],
        "angle_cutoff": flow["a_rcut"],
        "angle_switch_start": flow["a_rcut_smth"],
        "switch": "exponential" if flow.get("use_exp_switch") else "polynomial",
        "radial_basis": "distance" if flow.get("edge_init_use_dist") else "inverse",
        "pair_embedding": False,
        "angle_basis": "cosine",
        "direction": "inverse",
        "max_edges": flow["e_sel"],
        "max_angle_edges": flow["a_sel"],
        "edge_norm": flow["e_sel"] / reduce,
        "angle_norm": flow["a_sel"] / reduce,
        "smooth_edge_update": flow.get("smooth_edge_update", False),
        "residual_init": flow["update_residual"],
        "fitting_dims": fitting["neuron"],
        "fitting_activation": fitting["activation_function"].lower(),
        "fitting_gates": fitting["resnet_dt"],
        "energy_scale": 1.0,
        "repulsion": False,
    }


def _their_name(name: str, model: Architecture) -> str:
    """DeePMD-kit's name for one of our weights."""
    fitting = "fitting_net.filter_layers.networks.0.layers"
    match name.replace("weight", "matrix").split("."):
        case ["type_embedding", _]:
            return "descriptor.type_embedding.embedding.embedding_net.layers.0.matrix"
        case ["edge_embedding", part]:
            return f"descriptor.repflows.edge_embd.{part}"
        case ["angle_embedding"]:
            return "descriptor.repflows.angle_embd.matrix"
        case ["layers", index, block, *part]:
            return ".".join(["descriptor.repflows.layers", index, _LAYER_NAMES[block], *part])
        case ["fitting", "hidden", index, *_, part]:
            return f"{fitting}.{index}.{'idt' if part == 'gate' else part}"
        case ["fitting", "output", part]:
            return f"{fitting}.{len(model.fitting_dims)}.{part}"
    raise KeyError(name)


def _convert(state: Mapping[str, Any], path: PathLike) -> Potential:
    params = state["_extra_state"]["model_params"]
    _refuse_unsupported(params, path)
    model = validate(Architecture, _architecture(params), str(path))

    def theirs(name: str) -> Tensor:
        return state[f"model.Default.atomic_model.{name}"]

    mean, spread = theirs("descriptor.repflows.mean"), theirs("descriptor.repflows.stddev")
    if mean.any() or ((spread - SIGMA).abs() > 1e-7).any():
        raise InputError(f"{path}: minidp lacks fitted input statistics. Run it in DeePMD-kit.")
    with torch.device("meta"):
        names = Network(model).state_dict()
    tensors = {name: theirs(_their_name(name, model)) for name in names}
    biases = theirs("fitting_net.bias_atom_e"), theirs("out_bias")
    tensors["element_energies"] = biases[0].double().flatten() + biases[1].double().flatten()
    return assemble(model, tensors, path)


def import_checkpoint(path: PathLike) -> Potential:
    """The potential in a single-task DPA3 checkpoint of DeePMD-kit's PyTorch back end."""
    cure = "Give a model.ckpt.pt that `dp --pt train` wrote, not a frozen model."
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file. Check the path.") from error
    except Exception as error:  # the unpickler fails in many ways on a damaged file
        raise InputError(f"{path}: not a checkpoint that can be read safely. {cure}") from error
    try:
        return _convert(checkpoint.get("model", checkpoint), path)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: not a whole DPA3 checkpoint ({error!r}). {cure}") from error
