"""nequix's .nqx files: a line of JSON, then unnamed arrays."""

import json
from typing import BinaryIO

import numpy as np
import torch
from ase.data import chemical_symbols
from torch import Tensor

from minidp.config import Architecture
from minidp.potential.pretrained.folding import channels, folded, layers_of, require

GAIN = 1.67656205608  # e3nn-jax takes the mean over a million quantiles


def read_nequix(file: BinaryIO) -> tuple[Architecture, dict[str, Tensor]]:
    def array() -> Tensor:
        return torch.from_numpy(np.lib.format.read_array(file, allow_pickle=False).astype(float))

    config = json.loads(file.readline())
    require(config, {"index_weights": False, "add_repulsion": False})  # some versions have it
    dims, count = channels(config["hidden_irreps"], parity=True), len(config["atomic_numbers"])
    settings = {
        "elements": [chemical_symbols[z] for z in sorted(config["atomic_numbers"])],
        "cutoff": config["cutoff"],
        "layers": config["n_layers"],
        "first_dim": count,
        "node_dim": dims[0],
        "higher_dims": dims[1:],
        "degree": config["lmax"],
        "layer_norm": config["layer_norm"],
        "frequencies": [*range(1, min(config["radial_basis_size"], 99) + 1)],
        "radial_dims": [config["radial_mlp_size"]] * min(config["radial_mlp_layers"], 99),
        "envelope_power": config["radial_polynomial_p"],
        "edge_norm": config["avg_n_neighbors"],
        "energy_scale": config["scale"],
    }
    model, layers = layers_of(settings)
    tensors = {"element_energies": array() + config["shift"]}
    tensors["type_embedding.table"] = torch.eye(count)
    for index, layer in enumerate(layers):
        for part in ("hidden", "radial", "send", "mix", "skip", "norm"):
            widths = [weight.shape[-1] for weight in getattr(layer, part)]
            weights = array().split(widths, 1) if part == "radial" else [array() for _ in widths]
            tensors |= {f"layers.{index}.{part}.{k}": x for k, x in enumerate(weights)}
    tensors["fitting.output.weight"] = array()  # what follows are settings again
    return model, folded(tensors, GAIN)
