"""DeePMD-kit's `model` section, as our own."""

from collections.abc import Callable, Mapping
from typing import Any

from minidp.core.errors import InputError
from minidp.interfaces.deepmd.options import REQUIRED, Options, Reader

_MODEL = Options(
    {"type_map": REQUIRED, "descriptor": REQUIRED, "fitting_net": REQUIRED},
    {"type": ["standard"], "bridging_method": ["None", "none"]},
    "data_stat_nbatch data_stat_protect data_bias_nsample srtab_add_bias model_branch_alias info "
    "finetune_head bridging_r_inner bridging_r_outer hessian_mode",
)
_DESCRIPTOR = Options(
    {"repflow": REQUIRED, "activation_function": "silu", "precision": "default"}
    | {"add_chg_spin_ebd": False, "default_chg_spin": None, "trainable": True, "type": None},
    ignored="seed use_loc_mapping",
)
_REPFLOW = Options(
    dict.fromkeys(["e_rcut", "e_rcut_smth", "e_sel", "a_rcut", "a_rcut_smth", "a_sel"], REQUIRED)
    | {"n_dim": 128, "e_dim": 64, "a_dim": 64, "nlayers": 6, "axis_neuron": 4}
    | {"a_compress_rate": 0, "a_compress_e_rate": 1, "a_compress_use_split": False}
    | {"smooth_edge_update": False, "edge_init_use_dist": False, "use_exp_switch": False}
    | {"use_dynamic_sel": False, "sel_reduce_factor": 10.0, "update_residual": 0.1},
    {"n_multi_edge_message": [1], "fix_stat_std": [0.3], "update_angle": [True]}
    | {"update_style": ["res_residual"], "update_residual_init": ["const"]},
    "optim_update skip_stat",
)
_FITTING = Options(
    {"neuron": [120, 120, 120], "activation_function": "tanh", "resnet_dt": True}
    | {"numb_fparam": 0, "default_fparam": None, "dim_case_embd": 0}
    | {"precision": "default", "trainable": True},
    {"type": ["ener"]},
    "seed rcond",
)
_DESCRIPTOR_PARTS = ["type_embedding", "edge_embedding", "angle_embedding", "layers"]

# What DeePMD-kit's DPA3 always has, where we have a choice.
FIXED = {"pair_embedding": False, "angle_basis": "cosine", "direction": "inverse"}
FIXED |= {"repulsion": False}


def angle_widths(flow: Mapping[str, Any]) -> tuple[int, int]:
    """How many of an atom's features, and of an edge's, the angles read."""
    if not (rate := flow["a_compress_rate"]):
        return flow["n_dim"], flow["e_dim"]
    return flow["a_dim"] // rate, flow["a_dim"] // (2 * rate) * flow["a_compress_e_rate"]


def _activation(section: Mapping[str, Any]) -> str:
    return section["activation_function"].lower().replace("custom_silu", "silut")


def refuse_dpa4(section: Any, source: str) -> None:
    """Before anything else is read, since its other keys would be refused one by one."""
    if not isinstance(section, Mapping):
        return
    if str(kind := section.get("type")).lower().startswith(("dpa4", "sezm")):
        raise InputError(
            f"{source}: minidp lacks DPA4 (type = {kind}). Its own equivariant model is "
            "model.family: equivariant, which trains on the same data. See docs/equivariant.md."
        )
    for key, part in section.items():
        if not str(key).startswith("_"):
            refuse_dpa4(part, source)


def read_model(
    reader: Reader, given: Any, sel: Callable[[Any, float], Any] = lambda value, radius: value
) -> tuple[dict[str, Any], list[str]]:
    """Our `model` section, and the parts that do not learn. `sel` resolves a neighbour cap."""
    descriptor = given.get("descriptor") if isinstance(given, Mapping) else None
    if isinstance(descriptor, Mapping) and str(kind := descriptor.get("type")).lower() != "dpa3":
        raise InputError(f"{reader.source}: the descriptor is {kind}. minidp has only dpa3.")
    model = reader.section("model", given, _MODEL)
    descriptor = reader.section("descriptor", model["descriptor"], _DESCRIPTOR)
    flow = reader.section("repflow", descriptor["repflow"], _REPFLOW)
    fitting = reader.section("fitting_net", model["fitting_net"], _FITTING)
    if flow["a_compress_rate"] and not flow["a_compress_use_split"]:
        reader.refuse("repflow.a_compress_use_split", False)
    for name, section in [("descriptor", descriptor), ("fitting_net", fitting)]:
        if section["precision"] not in ("default", "float32", "float64"):
            reader.refuse(f"{name}.precision", section["precision"])
    if isinstance(fitting["trainable"], list) and len(set(fitting["trainable"])) > 1:
        reader.refuse("fitting_net.trainable", fitting["trainable"])
    frozen = [] if descriptor["trainable"] else list(_DESCRIPTOR_PARTS)
    learns = fitting["trainable"]
    if not (all(learns) if isinstance(learns, list) else learns):
        frozen.append("fitting")

    edges, angle_edges = sel(flow["e_sel"], flow["e_rcut"]), sel(flow["a_sel"], flow["a_rcut"])
    reduce = flow["sel_reduce_factor"] if flow["use_dynamic_sel"] else 1
    single = descriptor["precision"] == fitting["precision"] == "float32"
    settings = {
        "elements": model["type_map"],
        "precision": "float32" if single else "float64",
        "layers": flow["nlayers"],
        "node_dim": flow["n_dim"],
        "edge_dim": flow["e_dim"],
        "angle_dim": flow["a_dim"],
        "axis_dim": flow["axis_neuron"],
        "angle_node_dim": angle_widths(flow)[0],
        "angle_edge_dim": angle_widths(flow)[1],
        "activation": _activation(descriptor),
        "cutoff": flow["e_rcut"],
        "switch_start": flow["e_rcut_smth"],
        "angle_cutoff": flow["a_rcut"],
        "angle_switch_start": flow["a_rcut_smth"],
        "switch": "exponential" if flow["use_exp_switch"] else "polynomial",
        "radial_basis": "distance" if flow["edge_init_use_dist"] else "inverse",
        "max_edges": edges,
        "max_angle_edges": angle_edges,
        "edge_norm": edges / reduce,
        "angle_norm": angle_edges / reduce,
        "smooth_edge_update": flow["smooth_edge_update"],
        "residual_init": flow["update_residual"],
        "fitting_dims": fitting["neuron"],
        "fitting_activation": _activation(fitting),
        "fitting_gates": fitting["resnet_dt"],
        "energy_scale": 1.0,
        "charge_spin": descriptor["add_chg_spin_ebd"],
        "default_charge_spin": descriptor["default_chg_spin"],
        "frame_parameters": fitting["numb_fparam"],
        "default_frame_parameters": fitting["default_fparam"] if fitting["numb_fparam"] else None,
        "head_dim": fitting["dim_case_embd"],
    }
    return settings | FIXED, frozen
