"""The published models of the nequip family, read as if they were minidp's own model files."""

import io
import os
import re
from hashlib import sha256
from pathlib import Path

from minidp.core.errors import InputError
from minidp.core.files import PathLike
from minidp.core.storage import VERSION, Stored
from minidp.models.terms.repulsion import default_wall
from minidp.potential.pretrained.catalogue import credit, fetch, near_names
from minidp.potential.pretrained.nequix import read_nequix
from minidp.potential.pretrained.sevennet import read_sevennet

_READERS = {"nequix": read_nequix, "SevenNet": read_sevennet}
_LARGEST = 10**9  # bytes


def publisher(source: PathLike) -> str | None:
    """Whose model a name or a file is, if it is one of theirs."""
    if near_names(source):
        return "nequix"
    if re.fullmatch(r"(?i)(sevennet|7net)[\w-]*", str(source)) and not os.path.exists(source):
        raise InputError(
            f"{source}: SevenNet's models have no names here. Give a checkpoint's path. They are "
            "in sevenn/pretrained_potentials, after `pip install --no-deps --target . sevenn`."
        )
    if not (os.path.isfile(source) and os.access(source, os.R_OK)):
        return None
    with open(source, "rb") as file:
        start = file.read(100_000)
    if str(source).endswith(".nqx") or (start.startswith(b"{") and b'"hidden_irreps"' in start):
        return "nequix"
    return "SevenNet" if start.startswith(b"PK") and b".weight_nn." in start else None


def read_pretrained(source: PathLike, program: str) -> Stored:
    path = source if os.path.exists(source) else fetch(str(source))
    if os.path.getsize(path) > _LARGEST:
        raise InputError(f"{path}: over 1 GB, which no {program} model is. Check the path.")
    content = Path(path).read_bytes()
    try:
        model, tensors = _READERS[program](io.BytesIO(content))
    except InputError as error:
        raise InputError(f"{path}: not supported: {error} Run this model in {program}.") from error
    except Exception as error:  # the parsers fail in many ways on a damaged file
        problem = f"not a whole {program} model that can be read safely ({error!r:.80})"
        raise InputError(f"{path}: {problem}. Copy it again.") from error
    origin = {"made_by": program, "credits": [credit(program, sha256(content).hexdigest())]}
    header = {"model": model.plain(), "trained_elements": model.elements, "origin": origin}
    return Stored(tensors | default_wall(model.elements), header, VERSION)
