"""The settings and weights in a frozen model, read as data. None of its code is compiled or run.

A TorchScript file is a zip archive: a pickled tree of modules, each tensor's bytes, and the code.
"""

import json
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.show_pickle import DumpUnpickler, FakeObject

from minidp.core.files import PathLike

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
    """In the form of a checkpoint's state; None for a file that is not frozen."""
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
