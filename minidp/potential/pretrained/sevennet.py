"""SevenNet's checkpoints: a pickle of its config and its tensors."""

import re
import zipfile
from typing import Any, BinaryIO

import numpy as np
import torch
from ase.data import chemical_symbols
from torch import Tensor

from minidp.config import Architecture
from minidp.core.errors import InputError
from minidp.nn.harmonics import coefficients
from minidp.potential.pretrained.folding import channels, folded, layers_of, require

GAIN = 1.6791767923989418  # e3nn takes the mean over a million random numbers
_OFF = ["use_modality", "is_parity", "use_bias_in_linear", "readout_as_fcn"]
_SUPPORTED: dict[str, Any] = dict.fromkeys(_OFF, False) | {
    "_normalize_sph": True,
    "self_connection_type": "linear",
    "interaction_type": "nequip",
    "radial_basis_name": "bessel",
    "trainable_coeff": True,
    **dict.fromkeys(["act_radial", "act_scalar", "act_gate"], "silu"),
}
_LINEARS = {"send": "interaction_1", "mix": "interaction_2", "skip": "connection_intro"}


def _unpickle(file: BinaryIO) -> dict[str, Any]:
    """With NumPy's arrays and numbers, under the names of its releases 1 and 2, and no code."""
    if member := zipfile.ZipFile(file).testzip():  # torch does not check
        raise ValueError(f"{member} fails its checksum")
    file.seek(0)
    allowed: list[Any] = [np.ndarray, np.dtype, *(type(np.dtype(code)) for code in "?ilfdU")]
    makers: Any = np.empty(0).__reduce__()[0], np.float64().__reduce__()[0]
    for maker in makers:
        allowed += [(maker, f"numpy.{x}.multiarray.{maker.__name__}") for x in ("core", "_core")]
    with torch.serialization.safe_globals(allowed):
        return torch.load(file, map_location="cpu", weights_only=True)


def _settings(config: dict[str, Any], state: dict[str, Tensor]) -> dict[str, Any]:
    plain = {key: config[key]["e"] for key in ("act_scalar", "act_gate")}
    if config.get("self_connection_type") == ["linear"] * config["num_convolution_layer"]:
        plain["self_connection_type"] = "linear"
    require({"_normalize_sph": False} | config | config["radial_basis"] | plain, _SUPPORTED)
    dims = [channels(irreps, parity=False) for irreps in config["irreps_manual"] or ()]
    layers, rows = config["num_convolution_layer"], config["_type_map"]
    if not dims or dims != [dims[0][:1], *[dims[1]] * (layers - 1), dims[1][:1]]:
        raise InputError("irreps_manual must be set: scalars first and last, and alike in between.")
    waves = state["edge_embedding.basis_function.coeffs"]
    scales = state["rescale_atomic_energy.scale"]
    return {
        "elements": [chemical_symbols[z] for z in sorted(rows, key=rows.get)],
        "cutoff": config["cutoff"],
        "layers": layers,
        "first_dim": dims[0][0],
        "node_dim": dims[1][0],
        "higher_dims": dims[1][1:],
        "degree": config["lmax_edge"] if config["lmax_edge"] > 0 else config["lmax"],
        "parity": False,
        "layer_norm": False,
        "frequencies": (waves * config["cutoff"] / torch.pi).tolist(),
        "radial_dims": config["weight_nn_hidden_neurons"],
        "envelope_power": config["cutoff_function"].get("poly_cut_p_value", 6),
        "envelope_start": config["cutoff_function"].get("cutoff_on"),
        "edge_norm": state["0_convolution.denominator"].item() ** 2,
        "energy_scale": scales.abs().median().item(),
        "element_scales": bool((scales != scales.abs().median()).any()),
    }


def _layer(layer: Any, index: int, state: dict[str, Tensor], old: bool) -> dict[str, list[Tensor]]:
    """It takes the weights that it uses out of `state`."""
    own = f"{index}_convolution"
    net = [state.pop(f"{own}.weight_nn.layer{k}.weight") for k in range(len(layer.hidden) + 1)]
    *hidden, last = (x * (GAIN if k else 1) / len(x) ** 0.5 for k, x in enumerate(net))
    widths = {path: x.shape[1] for path, x in zip(layer.paths, layer.radial, strict=True)}
    order = sorted(layer.paths) if old else layer.paths  # release 0.11 reordered them
    radial = dict(zip(order, last.split([widths[path] for path in order], 1), strict=True))
    for a, b, c in layer.paths:  # e3nn's signs are now ours, but some were not
        theirs = state.get(f"{own}.convolution._compiled_main_left_right._w3j_{a}_{b}_{c}")
        ours = coefficients(a, b, c)
        if theirs is not None and np.vdot(theirs.permute(2, 0, 1).numpy(), ours) < 0:
            radial[a, b, c] = -radial[a, b, c]
    parts = {"hidden": hidden, "radial": [radial[path] for path in layer.paths]}
    for part, name in _LINEARS.items():
        like = getattr(layer, part)
        flat = state.pop(f"{index}_self_{name}.linear.weight").flatten()
        blocks = zip(flat.split([x.numel() for x in like]), like, strict=True)
        parts[part] = [block.view(x.shape) for block, x in blocks]
    share = state["0_convolution.denominator"] / state[f"{own}.denominator"]
    return parts | {"mix": [share * x for x in parts["mix"]]}


def read_sevennet(file: BinaryIO) -> tuple[Architecture, dict[str, Tensor]]:
    checkpoint = _unpickle(file)
    state = {name: x.detach().double() for name, x in checkpoint["model_state_dict"].items()}
    model, layers = layers_of(_settings(checkpoint["config"], state))
    count = len(model.elements)
    table = state.pop("onehot_to_feature_x.linear.weight").view(count, -1) / count**0.5
    scales = state["rescale_atomic_energy.scale"].expand(count)[:, None] / model.energy_scale
    last = state.pop("reduce_hidden_to_energy.linear.weight").view(-1, 1)
    readout = state.pop("reduce_input_to_hidden.linear.weight").view(model.node_dim, -1) @ last
    tensors = {
        "type_embedding.table": torch.cat([table, scales], 1)[:, : model.embedding_dim],
        "fitting.output.weight": readout / len(last) ** 0.5,
        "element_energies": state["rescale_atomic_energy.shift"].expand(count),
    }
    old = bool(re.match(r"0\.(\d\.|10\.|11\.0\.dev0)", checkpoint["config"]["version"]))
    for index, layer in enumerate(layers):
        for part, weights in _layer(layer, index, state, old).items():
            tensors |= {f"layers.{index}.{part}.{k}": x for k, x in enumerate(weights)}
    # A weight that we passed over would make every number silently wrong.
    if unread := [k for k, x in state.items() if k.endswith(("weight", "bias")) and x.numel()]:
        raise InputError(f"minidp has no place for {unread[0]}.")
    return model, folded(tensors, GAIN)
