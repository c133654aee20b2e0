"""DeePMD-kit's `model` section, as our own."""

from collections.abc import Callable, Mapping
from typing import Any

from minidp.core.errors import InputError
from minidp.interfaces.deepmd.options import REQUIRED, Options

# The options that are settings of ours by another name: that name, and DeePMD-kit's default.
REPFLOW = {
    "nlayers": ("layers", 6),
    "n_dim": ("node_dim", 128),
    "e_dim": ("edge_dim", 64),
    "a_dim": ("angle_dim", 64),
    "axis_neuron": ("axis_dim", 4),
    "e_rcut": ("cutoff", REQUIRED),
    "e_rcut_smth": ("switch_start", REQUIRED),
    "a_rcut": ("angle_cutoff", REQUIRED),
    "a_rcut_smth": ("angle_switch_start", REQUIRED),
    "smooth_edge_update": ("smooth_edge_update", False),
    "update_residual": ("residual_init", 0.1),
}
FITTING = {
    "neuron": ("fitting_dims", [120, 120, 120]),
    "activation_function": ("fitting_activation", "tanh"),
    "resnet_dt": ("fitting_gates", True),
    "numb_fparam": ("frame_parameters", 0),
    "default_fparam": ("default_frame_parameters", None),
    "dim_case_embd": ("head_dim", 0),
}
# What DeePMD-kit's DPA3 always has, where we have a choice.
FIXED = {"pair_embedding": False, "angle_basis": "cosine", "direction": "inverse"}
FIXED |= {"repulsion": False, "activate_embedding": True}
_IGNORED = (
    "data_stat_nbatch data_stat_protect data_bias_nsample srtab_add_bias model_branch_alias info "
    "finetune_head bridging_r_inner bridging_r_outer hessian_mode"
)
_ONLY: dict[str, Any] = {"n_multi_edge_message": [1], "fix_stat_std": [0.3], "update_angle": [True]}
_ONLY |= {"update_style": ["res_residual"], "update_residual_init": ["const"]}
_DESCRIPTOR_PARTS = ["type_embedding", "edge_embedding", "angle_embedding", "layers"]


def compressed_widths(angle_dim: int, rate: int, edge_rate: int) -> tuple[int, int]:
    """How many of an atom's features, and of an edge's, the angles read."""
    return angle_dim // rate, angle_dim // (2 * rate) * edge_rate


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


def _read_repflow(flow: Options, sel: Callable[[Any, float], Any]) -> dict[str, Any]:
    ours = {name: flow.get(key, default) for key, (name, default) in REPFLOW.items()}
    rate, edge_rate = flow.get("a_compress_rate", 0), flow.get("a_compress_e_rate", 1)
    if not flow.get("a_compress_use_split", False) and rate:
        flow.refused["repflow.a_compress_use_split"] = False
    whole = ours["node_dim"], ours["edge_dim"]
    widths = compressed_widths(ours["angle_dim"], rate, edge_rate) if rate else whole
    ours["angle_node_dim"], ours["angle_edge_dim"] = widths
    ours["switch"] = "exponential" if flow.get("use_exp_switch", False) else "polynomial"
    ours["radial_basis"] = "distance" if flow.get("edge_init_use_dist", False) else "inverse"
    ours["max_edges"] = sel(flow.get("e_sel"), ours["cutoff"])
    ours["max_angle_edges"] = sel(flow.get("a_sel"), ours["angle_cutoff"])
    factor, dynamic = flow.get("sel_reduce_factor", 10.0), flow.get("use_dynamic_sel", False)
    ours["edge_norm"] = ours["max_edges"] / (factor if dynamic else 1)
    ours["angle_norm"] = ours["max_angle_edges"] / (factor if dynamic else 1)
    return ours


def read_model(
    top: Options, sel: Callable[[Any, float], Any] = lambda value, radius: value
) -> tuple[dict[str, Any], list[str]]:
    """Our `model` section, and the parts that do not learn. `sel` resolves a neighbour cap."""
    model = top.section("model", _IGNORED, type=["standard"], bridging_method=["None", "none"])
    descriptor = model.section("descriptor", "seed use_loc_mapping")
    if str(kind := descriptor.get("type", None)).lower() != "dpa3":
        raise InputError(f"{top.source}: the descriptor is {kind}. minidp has only dpa3.")
    fitting = model.section("fitting_net", "seed rcond", type=["ener"])

    ours: dict[str, Any] = FIXED | {"elements": model.get("type_map"), "energy_scale": 1.0}
    ours |= _read_repflow(descriptor.section("repflow", "optim_update skip_stat", **_ONLY), sel)
    ours |= {name: fitting.get(key, default) for key, (name, default) in FITTING.items()}
    ours["activation"] = descriptor.get("activation_function", "silu")
    ours["charge_spin"] = descriptor.get("add_chg_spin_ebd", False)
    ours["default_charge_spin"] = descriptor.get("default_chg_spin", None)
    if not ours["frame_parameters"]:
        ours["default_frame_parameters"] = None
    for name in ("activation", "fitting_activation"):
        ours[name] = ours[name].lower().replace("custom_silu", "silut")
    ours["precision"] = "float32"
    for part in (descriptor, fitting):
        precision = part.get("precision", "default")
        if precision in ("default", "float64"):
            ours["precision"] = "float64"
        elif precision != "float32":
            top.refused[f"{part.prefix}precision"] = precision

    frozen = [] if descriptor.get("trainable", True) else list(_DESCRIPTOR_PARTS)
    learns = fitting.get("trainable", True)
    each_layer = learns if isinstance(learns, list) else [learns]
    if len(set(each_layer)) > 1:
        top.refused["fitting_net.trainable"] = learns
    return ours, frozen if all(each_layer) else [*frozen, "fitting"]
