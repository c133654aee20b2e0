"""Model files and checkpoints: safetensors, with a kind, a format version and JSON metadata."""

import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from minidp.errors import InputError
from minidp.files import PathLike, write_atomically

# Raise a version whenever a file's meaning changes. Migrate the older ones in `read_file`, and
# add a sample to tests/formats.
VERSIONS = {"model": 1, "checkpoint": 1}


def write_file(
    path: PathLike, kind: str, tensors: Mapping[str, Tensor], header: Mapping[str, Any]
) -> None:
    metadata = {"format": f"minidp-{kind}", "format_version": str(VERSIONS[kind])}
    metadata |= {key: json.dumps(value) for key, value in header.items()}
    stored = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(stored, metadata))


def read_file(path: PathLike, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    cure = "Convert a DeePMD-kit checkpoint with `minidp import`; copy a damaged file again."
    try:
        with safe_open(path, "pt") as file:
            metadata = dict(file.metadata() or {})
            found, version = metadata.pop("format", ""), metadata.pop("format_version", "")
            if found != f"minidp-{kind}":
                raise InputError(
                    f"{path}: this is {f'a {found}' if found else 'another safetensors'} file, "
                    f"not a minidp {kind}. Give a run's {kind}.safetensors."
                )
            if version != str(VERSIONS[kind]):
                raise InputError(
                    f"{path}: format version {version} is unknown to this release, which reads "
                    f"up to version {VERSIONS[kind]}. Upgrade minidp."
                )
            header = {key: json.loads(text) for key, text in metadata.items()}
            # Cloned, because the file is only mapped and may be replaced while we run.
            return {name: file.get_tensor(name).clone() for name in file.keys()}, header  # noqa: SIM118
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file. Check the path.") from error
    except (SafetensorError, OSError, json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not a readable minidp {kind} ({error}). {cure}") from error
