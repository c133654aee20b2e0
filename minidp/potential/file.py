"""From a model file, or from another potential's tensors, to a potential."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from minidp.config import Architecture, OpsConfig, validate, validate_architecture
from minidp.core.files import PathLike
from minidp.core.memory import explained_memory_errors
from minidp.core.storage import Stored, damaged, read_file
from minidp.models.network import build_network
from minidp.ops.dispatch import resolve_device
from minidp.potential.migrations import migrate
from minidp.potential.potential import Potential, energies_name
from minidp.potential.pretrained import publisher, read_pretrained

ModelLike = PathLike | Potential
Dtype = str | torch.dtype | None
OpsLike = Mapping[str, Any] | OpsConfig | None


def assemble(
    model: Architecture,
    tensors: Mapping[str, Tensor],
    trained_elements: list[str],
    source: PathLike,
    *,
    dtype: Dtype = None,
    ops: OpsLike = None,
    device: str | torch.device = "cpu",
) -> Potential:
    """A potential with its own copy of `tensors`, which are as `Potential.tensors` gives them."""
    if dtype is not None:
        precision = str(dtype).removeprefix("torch.")
        model = validate_architecture(model.plain() | {"precision": precision}, "dtype")
    settings = ops if isinstance(ops, OpsConfig) else validate(OpsConfig, ops, "ops")
    with torch.inference_mode(False):
        network = build_network(model, "meta")  # a damaged header must not make us allocate
        shapes = {name: weight.shape for name, weight in network.state_dict().items()}
        tables = [energies_name(head) for head in range(len(model.heads))]
        expected = shapes | dict.fromkeys(tables, torch.Size([len(model.elements)]))
        for name in sorted(expected.keys() | tensors.keys()):
            found = tensors.get(name)
            if found is None or found.shape != expected.get(name) or not found.isfinite().all():
                problem = f"the tensor '{name}' is missing, unexpected, misshapen or not finite"
                raise damaged(source, "model", problem)
        kind = getattr(torch, model.precision)
        weights = {name: tensors[name].to(kind, copy=True).contiguous() for name in shapes}
        network.load_state_dict(weights, assign=True)
        energies = torch.stack([tensors[name] for name in tables])
        potential = Potential(network, energies, settings, resolve_device(device, settings.kernels))
    potential.source = str(source)
    potential.trained_elements = [s for s in model.elements if s in trained_elements]
    return potential


def unpack(stored: Stored, path: PathLike, kind: str) -> tuple[Architecture, list[str]]:
    """The architecture and the trained elements, of a file of any released version."""
    try:
        migrate(stored.header, stored.tensors, stored.version)
        settings, trained = dict(stored.header["model"]), list(stored.header["trained_elements"])
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, kind, f"a required entry is missing or wrong ({error})") from error
    model = validate_architecture(settings, str(path))
    # No default ever fills a file in, so changing one cannot alter a stored model.
    if missing := type(model).model_fields.keys() - settings.keys():
        raise damaged(path, kind, f"the setting '{min(missing)}' is missing")
    return model, trained


@explained_memory_errors("Loading the model")
def load(
    path: PathLike,
    *,
    dtype: Dtype = None,
    ops: OpsLike = None,
    device: str | torch.device = "auto",
    head: str | None = None,
) -> Potential:
    """Open a model file, a run's folder, or a pretrained model by its name or its publisher's file.

    `dtype` defaults to the precision that it was trained in. A model of several heads predicts
    only once `head`, or `Potential.with_head`, has chosen one.
    """
    if Path(path).is_dir():
        path = Path(path, "model.safetensors")
    program = publisher(path)
    stored = read_pretrained(path, program) if program else read_file(path, "model")
    potential = restored(stored, path, dtype=dtype, ops=ops, device=device)
    return potential if head is None else potential.with_head(head)


def restored(stored: Stored, path: PathLike, **settings: Any) -> Potential:
    """From what a model file holds. `settings` are those of `assemble`."""
    model, trained = unpack(stored, path, "model")
    maps, width = stored.tensors.pop("novelty", None), model.node_dim
    potential = assemble(model, stored.tensors, trained, path, **settings)
    if maps is not None:
        if maps.shape != (len(model.elements), width + 1, width) or not maps.isfinite().all():
            raise damaged(path, "model", "the tensor 'novelty' is misshapen or not finite")
        potential.novelty_maps = maps.float().numpy()
    if isinstance(origin := stored.header.get("origin"), dict):
        potential.origin = origin
    return potential


def as_potential(
    model: ModelLike,
    dtype: Dtype = None,
    ops: Mapping[str, Any] | None = None,
    device: str | torch.device | None = None,
    head: str | None = None,
) -> Potential:
    """For a function's `model` argument, at one head. A potential keeps each setting that is not
    given."""
    if not isinstance(model, Potential):
        return load(model, dtype=dtype, ops=ops, device=device or "auto").with_head(head)
    model = model.with_head(head)
    if (dtype, ops, device) == (None, None, None):
        return model
    parts = model.architecture, model.tensors(), model.trained_elements, model.source
    ops = model.ops.config.model_dump() | dict(ops or {})
    changed = assemble(*parts, dtype=dtype, ops=ops, device=device or model.device)
    changed.origin, changed.novelty_maps = model.origin, model.novelty_maps
    return changed.with_head(model.chosen_head)
