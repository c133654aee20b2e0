"""The settings and weights in a frozen model, read as data. None of its code is compiled or run.

A TorchScript file is a zip archive: a pickled tree of modules, each tensor's bytes, and the code.
"""

import json
import pickle
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from minidp.core.files import PathLike

_DTYPES = {"Double": torch.float64, "Float": torch.float32, "Half": torch.float16}
_DTYPES |= {"BFloat16": torch.bfloat16, "Long": torch.int64, "Int": torch.int32, "Bool": torch.bool}


class _Object:
    """Stands for any class of the file's, and only holds its attributes."""

    state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    """Never imports what the file names."""

    def __init__(self, archive: zipfile.ZipFile, root: str) -> None:
        super().__init__(archive.open(f"{root}/data.pkl"))
        self._archive, self._root = archive, root

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "__torch__":
            return type(name, (_Object,), {})
        if module == "torch" and name.removesuffix("Storage") in _DTYPES:
            return _DTYPES[name.removesuffix("Storage")]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda numbers, start, shape, steps, *_: numbers.as_strided(shape, steps, start)
        if module == "torch.jit._pickle" or name in ("OrderedDict", "device"):
            return lambda value=None, *_: value  # typed lists, a tensor's hooks and a device
        raise pickle.UnpicklingError(f"it calls {module}.{name}")

    def persistent_load(self, key: Any) -> Tensor:
        _, dtype, name, *_ = key
        content = bytearray(self._archive.read(f"{self._root}/data/{name}"))
        return torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)


def _tensors(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, _Object) and isinstance(value.state, dict):
        for key, part in value.state.items():
            yield from _tensors(part, f"{name}.{key}")


def read_frozen(path: PathLike) -> dict[str, Any] | None:
    """In the form of a checkpoint's state; None for a file that is not frozen."""
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if found := re.fullmatch(r"([^/]*)/constants\.pkl", name):
                model = _Unpickler(archive, found[1]).load()
                params = json.loads(model.state["model_def_script"])
                return dict(_tensors(model, "model.Default"), _extra_state={"model_params": params})
            if name.endswith("/model_def_script.json"):  # a .pt2 or .pte: enough to name its kind
                return {"_extra_state": {"model_params": json.loads(archive.read(name))}}
    return None
