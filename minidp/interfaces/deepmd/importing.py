"""Read DeePMD-kit's DPA3 checkpoints and frozen models."""

import json
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.show_pickle import DumpUnpickler, FakeObject

from minidp.config import validate
from minidp.core.errors import InputError
from minidp.core.files import PathLike
from minidp.interfaces.deepmd.model import read_model, refuse_dpa4
from minidp.interfaces.deepmd.options import Options
from minidp.interfaces.deepmd.weights import FLOWS, their_name
from minidp.models.dpa3.config import DPA3Architecture
from minidp.models.dpa3.geometry import SIGMA
from minidp.models.network import build_network
from minidp.potential import Potential, assemble
from minidp.potential.migrations import elements_with_energies

_DTYPES = {"Double": torch.float64, "Float": torch.float32, "Half": torch.float16}
_DTYPES |= {"BFloat16": torch.bfloat16, "Long": torch.int64, "Int": torch.int32, "Bool": torch.bool}


def _tensors(value: Any, name: str, folder: zipfile.Path) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, FakeObject) and value.name == "_rebuild_tensor_v2":
        storage, start, shape, steps, *_ = value.args
        _, kind, key, *_ = storage.args[0]
        dtype = _DTYPES[kind.name.removesuffix("Storage")]
        data = bytearray((folder / "data" / key).read_bytes())
        numbers = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
        yield name, numbers.as_strided(shape, steps, start)
    elif isinstance(value, FakeObject) and isinstance(value.state, dict):
        for key, part in value.state.items():
            yield from _tensors(part, f"{name}.{key}", folder)


def read_frozen(path: PathLike) -> dict[str, Any] | None:
    """In the form of a checkpoint's state; None for a file that is not frozen. That is a zip of a
    pickled tree of modules, each tensor's bytes, and code, which is never compiled or run."""
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if found := re.fullmatch(r"([^/]*)/constants\.pkl", name):
                # It never imports what the file names: each call only becomes a FakeObject.
                model = DumpUnpickler(archive.open(f"{found[1]}/data.pkl")).load()
                params = json.loads(model.state["model_def_script"])
                tensors = _tensors(model, "model.Default", zipfile.Path(archive) / found[1])
                return dict(tensors, _extra_state={"model_params": params})
            if name.endswith("/model_def_script.json"):  # a .pt2 or .pte: enough to name its kind
                return {"_extra_state": {"model_params": json.loads(archive.read(name))}}
    return None


# Tensors that we need not read: copies, statistics, and updates that cannot reach the energy.
_SPARE = re.compile(
    r"out_std|.*\.(_networks\..*|mean|stddev|type_mask|default_fparam_tensor)|.*\.layers\.\d+\."
    r"((edge_self|edge_angle|angle_self)_linear\d?\.(matrix|bias)|(e_residual\.[01]|a_residual\.0))"
)


def _choose_head(params: Mapping[str, Any], head: str | None, path: PathLike) -> tuple[str, Any]:
    heads = params.get("model_dict", {"Default": params})
    names = {a: name for name, p in heads.items() for a in p.get("model_branch_alias") or []}
    names |= {name: name for name in heads}
    if head is None:
        head = next(iter(heads)) if len(heads) == 1 else names.get("Default")
    any_case = {name.lower(): found for name, found in names.items()}
    found = names.get(head) or any_case.get(str(head).lower())
    if not found:
        problem = "it has several heads" if head is None else f"it has no head '{head}'"
        raise InputError(f"{path}: {problem}. Choose with --head from: {', '.join(heads)}.")
    return found, heads[found]


def _states_in_fparam(params: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """DeePMD-kit 3.1.3 embeds the first two frame parameters as the charge and the spin. Later
    releases have an input for them, and always store its default, if only as null."""
    older = settings["charge_spin"] and "default_chg_spin" not in params["descriptor"]
    if not older or settings["frame_parameters"] < 2:
        return {}
    default = settings["default_frame_parameters"]
    # With no default fparam, libminidp asks for it instead of using another charge's.
    defaults = {"default_charge_spin": default and default[:2], "default_frame_parameters": None}
    return defaults | {"states_in_fparam": True}


def _convert(state: Mapping[str, Any], head: str | None, path: PathLike) -> Potential:
    refuse_dpa4(state["_extra_state"]["model_params"], str(path))
    head, params = _choose_head(state["_extra_state"]["model_params"], head, path)
    options = Options(str(path), {"model": params})
    settings, _ = read_model(options)
    options.finish()
    model = validate(DPA3Architecture, settings | _states_in_fparam(params, settings), str(path))
    prefix = f"model.{head}.atomic_model."
    theirs = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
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
    potential.origin = {"made_by": "DeePMD-kit", "head": head}
    return potential


def import_deepmd(path: PathLike, *, head: str | None = None) -> Potential:
    """The DPA3 in a checkpoint or a frozen model of DeePMD-kit's PyTorch back end, or one head."""
    cure = "Give a .pt that `dp --pt train` wrote, or a .pth from `dp --pt freeze`."
    if not os.path.exists(path):
        raise InputError(f"{path}: no such file. Check the path.")
    try:
        checkpoint = read_frozen(path) or torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # the unpickler fails in many ways on a damaged file
        raise InputError(f"{path}: not a checkpoint that can be read safely. {cure}") from error
    try:
        return _convert(checkpoint.get("model", checkpoint), head, path)
    except (LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise InputError(f"{path}: not a whole DPA3 checkpoint ({error!r}). {cure}") from error
