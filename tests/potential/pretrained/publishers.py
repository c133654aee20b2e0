"""Files of random weights in each publisher's layout, and their energies by its own equations."""

import json
from itertools import pairwise, product

import numpy as np
import torch
from ase.neighborlist import neighbor_list

from minidp.nn.harmonics import coefficients, harmonics

NUMBERS = [8, 1, 29, 6]
CUTOFF = 4.0


def silu(x):
    return x / (1 + np.exp(-x))


def linear(x, weight):
    return x @ weight / len(weight) ** 0.5


def draw_layers(rng, dims, degree, parity, radial_dims):
    """`dims` has each degree's channels before each layer, and after the last."""
    for before, after in pairwise(dims):
        every = product(range(len(after)), range(len(before)), range(degree + 1))
        paths = [(a, b, c) for c, a, b in every if abs(a - b) <= c <= a + b]
        paths = [path for path in paths if not parity or sum(path) % 2 == 0]
        gated = [sum(after), *after[1:]]
        rows = [sum(before[a] for a, _, c in paths if c == to) for to in range(len(after))]
        shapes = {
            "hidden": pairwise(radial_dims),
            "radial": [(radial_dims[-1], before[a]) for a, _, _ in paths],
            "send": zip(before, before, strict=True),
            "mix": zip(rows, gated, strict=True),
            "skip": zip(before, gated, strict=False),
            "norm": gated,
        }
        drawn = {k: [rng.normal(size=s).astype("f") for s in v] for k, v in shapes.items()}
        couplings = {p: coefficients(*p).reshape(2 * p[2] + 1, 2 * p[0] + 1, -1) for p in paths}
        yield drawn | {"couplings": couplings, "after": after}


def last_features(atoms, first, layers, basis, radial_layer, gain):
    i, j, d = neighbor_list("ijD", atoms, CUTOFF)
    r, h = np.linalg.norm(d, axis=1, keepdims=True), [first[:, None]]
    y = harmonics(torch.from_numpy(d / r), 3).numpy()
    for layer in layers:
        hidden, m = basis(r), [[] for _ in layer["mix"]]
        for k, weight in enumerate(layer["hidden"]):
            hidden = silu(radial_layer(hidden, weight, k))
        for (a, b, c), weight in zip(layer["couplings"], layer["radial"], strict=True):
            parts = linear(h[a], layer["send"][a])[j], y[:, b * b : (b + 1) ** 2]
            each = np.einsum("cab,ean,eb->ecn", layer["couplings"][a, b, c], *parts)
            each *= radial_layer(hidden, weight, len(layer["hidden"]))[:, None]
            m[c].append(np.stack([each[i == atom].sum(0) for atom in range(len(atoms))]))
        u = [linear(np.concatenate(m[c], -1), w) for c, w in enumerate(layer["mix"])]
        u = [x / layer["denominator"] for x in u]
        for c, weight in enumerate(layer["skip"]):
            u[c] += linear(h[c], weight)
        if layer["norm"]:
            size = np.mean([(x**2).sum((1, 2), keepdims=True) / x.shape[1] ** 2 for x in u], 0)
            u = [x * w / np.sqrt(size + 1e-12) for x, w in zip(u, layer["norm"], strict=True)]
        scalars, *gates = np.split(gain * silu(u[0]), np.cumsum(layer["after"])[:-1], -1)
        h = [scalars, *(gate * x for gate, x in zip(gates, u[1:], strict=True))]
    return h[0][:, 0]


def polynomial(t, p):
    return 1 - t**p * ((p + 1) * (p + 2) / 2 - p * (p + 2) * t + p * (p + 1) / 2 * t**2)


def write_nequix(path, dims=(8, 4, 3), degree=3, norm=True, **changes):
    """Returns the function from a structure to its atoms' energies."""
    rng = np.random.default_rng(0)
    layers = list(draw_layers(rng, [[4], dims, dims, dims[:1]], degree, True, [5, 6, 6]))
    energies, readout = rng.normal(size=4).astype("f"), rng.normal(size=(dims[0], 1)).astype("f")
    config = {
        "atomic_numbers": NUMBERS,
        "hidden_irreps": " + ".join(f"{n}x{k}{'eo'[k % 2]}" for k, n in enumerate(dims)),
        **{"lmax": degree, "n_layers": 3, "cutoff": CUTOFF, "layer_norm": norm},
        **{"radial_basis_size": 5, "radial_mlp_size": 6, "radial_mlp_layers": 2},
        **{"radial_polynomial_p": 5.0, "index_weights": False},
        **{"avg_n_neighbors": 36.0, "scale": 0.8, "shift": -4.3},
    }
    arrays = [energies]
    for layer in layers:
        layer |= {"denominator": 6.0, "norm": layer["norm"] if norm else []}
        arrays += [*layer["hidden"], np.hstack(layer["radial"])]
        arrays += [x for part in ("send", "mix", "skip", "norm") for x in layer[part]]
    with open(path, "wb") as file:
        file.write(json.dumps(config | changes).encode() + b"\n")
        for array in [*arrays, readout, 0.003]:  # the published files end in their settings again
            np.save(file, array)

    def basis(r):
        t = r / CUTOFF
        return 2 / CUTOFF * np.sin(np.pi * np.arange(1, 6) * t) / r * polynomial(t, 5)

    def atom_energies(atoms):
        rows = np.searchsorted(sorted(NUMBERS), atoms.numbers)
        h = last_features(atoms, np.eye(4)[rows], layers, basis, lambda x, w, _: x @ w, 1.676562056)
        return 0.8 * linear(h, readout)[:, 0] - 4.3 + energies[rows]

    return atom_energies


def write_sevennet(path, version="0.13.0", scales=(1.5, 0.5, -2, 1), xplor=True, **changes):
    """Returns the same. `couplings=False` leaves their tensors out, as its GPU back ends do."""
    rng, gain, stored = np.random.default_rng(0), 1.679176792, changes.pop("couplings", True)
    layers = list(draw_layers(rng, [[7], [8, 4, 3], [8, 4, 3], [8]], 2, False, [5, 6, 9]))
    table, hidden, last = (rng.normal(size=s).astype("f") for s in [(4, 7), (8, 4), (4, 1)])
    waves, shifts = np.float32([0.6, 1.7, 2.2, 3.3, 3.9]), rng.normal(size=len(scales)).astype("f")
    state = {
        "edge_embedding.basis_function.coeffs": waves,
        "onehot_to_feature_x.linear.weight": table.ravel(),
        "onehot_to_feature_x.linear.bias": np.empty(0),
        "reduce_input_to_hidden.linear.weight": hidden.ravel(),
        "reduce_hidden_to_energy.linear.weight": last.ravel(),
        "rescale_atomic_energy.scale": np.float32(scales),
        "rescale_atomic_energy.shift": shifts,
    }
    for index, layer in enumerate(layers):
        layer |= {"denominator": 2.0 + index, "norm": []}
        own, radial = (
            f"{index}_convolution",
            dict(zip(layer["couplings"], layer["radial"], strict=True)),
        )
        order = sorted(radial) if version in ("0.9.1", "0.10.4", "0.11.0.dev0") else radial
        for k, weight in enumerate([*layer["hidden"], np.hstack([radial[p] for p in order])]):
            state[f"{own}.weight_nn.layer{k}.weight"] = weight
        state[f"{own}.denominator"] = [layer["denominator"]]
        for (a, b, c), tensor in layer["couplings"].items():
            if a and b and c and stored:
                tensor = layer["couplings"][a, b, c] = rng.choice([-1, 1]) * tensor
                name = f"{own}.convolution._compiled_main_left_right._w3j_{a}_{b}_{c}"
                state[name] = tensor.transpose(1, 2, 0) / (2 * c + 1) ** 0.5
        names = {"send": "interaction_1", "mix": "interaction_2", "skip": "connection_intro"}
        for part, name in names.items():
            state[f"{index}_self_{name}.linear.weight"] = np.concatenate(layer[part], None)
    state |= changes.pop("state", {})
    config = {
        **{"version": version, "cutoff": CUTOFF, "num_convolution_layer": 3},
        "_type_map": {z: NUMBERS.index(z) for z in sorted(NUMBERS)},
        "irreps_manual": ["7x0e", "8x0e+4x1e+3x2e", "8x0e+4x1e+3x2e", "8x0e"],
        **{"lmax": 2, "lmax_edge": -1, "is_parity": False, "_normalize_sph": True},
        "radial_basis": {"radial_basis_name": "bessel", "bessel_basis_num": 5},
        "cutoff_function": {"cutoff_on": 3.0} if xplor else {"poly_cut_p_value": 4},
        "weight_nn_hidden_neurons": [6, 9],
        **{key: {"e": "silu", "o": "tanh"} for key in ("act_scalar", "act_gate")},
        **{"act_radial": "silu", "self_connection_type": "linear"},
        **{"shift": shifts, "avg_num_neigh": np.float64(4), "device": torch.device("cpu")},
    }
    state = {name: torch.tensor(x, dtype=torch.float32) for name, x in state.items()}
    torch.save({"model_state_dict": state, "config": config | changes}, path)

    def basis(r):
        far, near = CUTOFF**2, 3.0**2
        fade = (far - r**2) ** 2 * (far + 2 * r**2 - 3 * near) / (far - near) ** 3
        fade = np.where(r < 3, 1, fade) if xplor else polynomial(r / CUTOFF, 4)
        return 2 / CUTOFF * np.sin(waves * r) / r * fade

    def radial_layer(x, weight, k):
        return linear(gain * x if k else x, weight)

    def atom_energies(atoms):
        rows = [NUMBERS.index(z) for z in atoms.numbers]
        h = last_features(atoms, linear(np.eye(4)[rows], table), layers, basis, radial_layer, gain)
        scale, shift = (np.broadcast_to(x, 4)[rows] for x in (scales, shifts))
        return scale * linear(linear(h, hidden), last)[:, 0] + shift

    return atom_energies
