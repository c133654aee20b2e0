"""Model files and checkpoints: safetensors, with a kind, a version, a checksum and a header."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import safetensors.torch
import torch
from torch import Tensor

from minidp.core.errors import InputError
from minidp.core.files import PathLike, write_atomically

# Raise it whenever a file's meaning changes; docs/architecture.md has the steps.
VERSION = 5
_LONGEST_HEADER = 100_000_000  # bytes, as safetensors allows
_CURES = {
    "model": "Copy it again, or use its run's other model (model.safetensors or last.safetensors).",
    "checkpoint": "Copy it again, or continue from last.safetensors with training.init_from.",
}


@dataclass
class Stored:
    tensors: dict[str, Tensor]
    header: dict[str, Any]
    version: int


def damaged(path: PathLike, kind: str, problem: str) -> InputError:
    return InputError(f"{path}: damaged: {problem}. {_CURES[kind]}")


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    """CRC-32 of the metadata's sorted keys and values, then of the sorted tensors."""
    words = [text for item in sorted(metadata.items()) for text in item]
    crc = zlib.crc32("\0".join(words).encode(errors="replace"))
    for name, tensor in sorted(tensors.items()):
        kind = str(tensor.dtype).removeprefix("torch.")
        crc = zlib.crc32(" ".join(map(str, [name, kind, *tensor.shape])).encode(), crc)
        if tensor.numel():
            crc = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def write_file(
    path: PathLike, kind: str, tensors: Mapping[str, Tensor], header: Mapping[str, Any]
) -> None:
    metadata = {"format": f"minidp-{kind}", "format_version": str(VERSION)}
    metadata |= {key: json.dumps(value) for key, value in header.items()}
    stored = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    metadata["crc32"] = _checksum(stored, metadata)
    write_atomically(path, safetensors.torch.save(stored, metadata))


def _metadata(file: BinaryIO) -> dict[str, str]:
    # Not `safe_open`, which takes only UTF-8 file names.
    if (length := int.from_bytes(file.read(8), "little")) > _LONGEST_HEADER:
        raise ValueError("it has no safetensors header")
    return dict(json.loads(file.read(length)).get("__metadata__") or {})


def _read(file: BinaryIO, path: PathLike, kind: str) -> Stored:
    metadata = _metadata(file)
    found, version = metadata.get("format", ""), metadata.get("format_version", "")
    checksum = metadata.pop("crc32", None)
    other_kind = InputError(
        f"{path}: this is {f'a {found}' if found else 'another safetensors'} file, "
        f"not a minidp {kind}. Give a run's {kind}.safetensors."
        + ("" if found else f" If that is what it is, it is damaged. {_CURES[kind]}")
    )
    if not (found.startswith("minidp-") or checksum):
        raise other_kind
    if version not in map(str, range(1, VERSION + 1)):
        raise InputError(
            f"{path}: format version {version} is unknown to this release, which reads up to "
            f"version {VERSION}. Upgrade minidp. Or else the file is damaged. {_CURES[kind]}"
        )
    file.seek(0)
    tensors = safetensors.torch.load(file.read())
    if (checksum or version != "1") and checksum != _checksum(tensors, metadata):
        raise damaged(path, kind, "its content does not match its checksum")
    if found != f"minidp-{kind}":
        raise other_kind
    del metadata["format"], metadata["format_version"]
    return Stored(tensors, {key: json.loads(text) for key, text in metadata.items()}, int(version))


def read_file(path: PathLike, kind: str) -> Stored:
    """As it was written: the caller migrates an older version."""
    try:
        with open(path, "rb") as file:
            return _read(file, path, kind)
    except (InputError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file. Check the path.") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except Exception as error:  # the header's and the tensors' parsers fail in many ways
        raise InputError(
            f"{path}: not a readable minidp {kind} ({error}). If it was one, it is damaged. "
            f"{_CURES[kind]} A DeePMD-kit checkpoint needs `minidp import`."
        ) from error
