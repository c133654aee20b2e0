"""DeePMD-kit's names for our weights."""

from minidp.models.dpa3.config import DPA3Architecture

FLOWS = "descriptor.repflows"
_FITTING = "fitting_net.filter_layers.networks.0.layers"
_TABLES = {"table": "type", "charge_table": "chg", "spin_table": "spin"}
_CONDITIONS = {"parameter_mean": "fparam_avg", "parameter_scale": "fparam_inv_std"}
_CONDITIONS |= {"head": "case_embd"}
_BLOCKS = {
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


def their_name(name: str, model: DPA3Architecture) -> str:
    """Under `model.<head>.atomic_model`."""
    match name.replace("weight", "matrix").split("."):
        case ["type_embedding", "mix", part]:
            return f"descriptor.mix_cs_mlp.{part}"
        case ["type_embedding", table]:
            return f"descriptor.{_TABLES[table]}_embedding.embedding.embedding_net.layers.0.matrix"
        case ["edge_embedding", part]:
            return f"{FLOWS}.edge_embd.{part}"
        case ["angle_embedding"]:
            return f"{FLOWS}.angle_embd.matrix"
        case ["layers", index, block, *part]:
            return ".".join([FLOWS, "layers", index, _BLOCKS[block], *part])
        case ["fitting", "hidden", index, *_, part]:
            return f"{_FITTING}.{index}.{'idt' if part == 'gate' else part}"
        case ["fitting", "output", part]:
            return f"{_FITTING}.{len(model.fitting_dims)}.{part}"
        case ["fitting", constant]:
            return f"fitting_net.{_CONDITIONS[constant]}"
    raise KeyError(name)
