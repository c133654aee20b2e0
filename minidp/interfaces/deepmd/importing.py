"""Read DeePMD-kit's DPA3 checkpoints."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from minidp.config import validate
from minidp.core.errors import InputError
from minidp.core.files import PathLike
from minidp.interfaces.deepmd.model import read_model
from minidp.interfaces.deepmd.options import Reader
from minidp.interfaces.deepmd.weights import FLOWS, their_name
from minidp.models.dpa3.config import DPA3Architecture
from minidp.models.dpa3.geometry import SIGMA
from minidp.models.network import build_network
from minidp.potential import Potential, assemble
from minidp.potential.migrations import elements_with_energies

# Tensors that we need not read: copies, statistics, and updates that cannot reach the energy.
_SPARE = re.compile(
    r"out_std|.*\.(_networks\..*|mean|stddev|type_mask)|.*\.layers\.\d+\."
    r"((edge_self|edge_angle|angle_self)_linear\d?\.(matrix|bias)|(e_residual\.[01]|a_residual\.0))"
)


def _choose_head(params: Mapping[str, Any], head: str | None, path: PathLike) -> tuple[str, Any]:
    heads = params.get("model_dict", {"Default": params})
    names = {a: name for name, p in heads.items() for a in p.get("model_branch_alias") or []}
    names |= {name: name for name in heads}
    if head is None and len(heads) == 1:
        head = next(iter(heads))
    if not (
        found := names.get(head) or {k.lower(): v for k, v in names.items()}.get(str(head).lower())
    ):
        problem = "it has several heads" if head is None else f"it has no head '{head}'"
        raise InputError(f"{path}: {problem}. Choose with --head from: {', '.join(heads)}.")
    return found, heads[found]


def _convert(state: Mapping[str, Any], head: str | None, path: PathLike) -> Potential:
    head, params = _choose_head(state["_extra_state"]["model_params"], head, path)
    reader, prefix = Reader(str(path)), f"model.{head}.atomic_model."
    settings, _ = read_model(reader, params)
    reader.finish()
    model = validate(DPA3Architecture, settings, str(path))
    theirs: dict[str, Tensor] = {
        k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)
    }
    if theirs[f"{FLOWS}.mean"].any() or ((theirs[f"{FLOWS}.stddev"] - SIGMA).abs() > 1e-7).any():
        raise InputError(f"{path}: minidp lacks fitted input statistics. Run it in DeePMD-kit.")
    ours = build_network(model, "meta").state_dict()
    tensors = {
        name: theirs.pop(their_name(name, model)) if like.numel() else torch.empty(0)
        for name, like in ours.items()
    }
    biases = theirs.pop("fitting_net.bias_atom_e"), theirs.pop("out_bias")
    tensors["element_energies"] = biases[0].double().flatten() + biases[1].double().flatten()
    # A weight that we passed over would make every number silently wrong.
    if unread := [k for k, v in theirs.items() if torch.is_tensor(v) and not _SPARE.fullmatch(k)]:
        raise InputError(f"{path}: minidp has no place for {unread[0]}. Run it in DeePMD-kit.")
    observed = (params.get("info") or {}).get("observed_type")  # older releases do not record it
    trained = observed or elements_with_energies(model.elements, tensors["element_energies"])
    potential = assemble(model, tensors, trained, path)
    potential.origin = {"imported_from": str(path), "head": head}
    return potential


def import_deepmd(path: PathLike, *, head: str | None = None) -> Potential:
    """The potential in a DPA3 checkpoint of DeePMD-kit's PyTorch back end, or in one head of it."""
    cure = "Give a model.ckpt.pt that `dp --pt train` wrote, not a frozen model."
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file. Check the path.") from error
    except Exception as error:  # the unpickler fails in many ways on a damaged file
        raise InputError(f"{path}: not a checkpoint that can be read safely. {cure}") from error
    try:
        return _convert(checkpoint.get("model", checkpoint), head, path)
    except (LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise InputError(f"{path}: not a whole DPA3 checkpoint ({error!r}). {cure}") from error
