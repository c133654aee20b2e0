"""The structures that a model is tried on, when it is given none."""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import ase.io
from ase import Atoms
from ase.build import bulk

from minidp.core.errors import InputError
from minidp.core.files import EXAMPLES_FILE, write_atomically
from minidp.core.structure import Structure
from minidp.potential import Potential


def bare_atoms(s: Structure) -> Atoms:
    """With only what a model reads."""
    info = {key: value.squeeze()[()] for key, value in s.inputs.items()}
    return Atoms(s.numbers, s.positions, cell=s.cell, pbc=s.pbc, info=info)


def write_examples(path: Path, each_head: Mapping[int, Sequence[Atoms]]) -> None:
    text = io.StringIO()
    for head_index, examples in each_head.items():
        for atoms in examples:
            atoms.info["head_index"] = head_index
            ase.io.write(text, atoms, "extxyz")
    write_atomically(path, text.getvalue().encode())


def _beside(potential: Potential) -> list[Atoms]:
    path = Path(potential.source).parent / EXAMPLES_FILE
    if not (Path(potential.source).is_file() and path.is_file()):
        return []
    try:
        frames = list(ase.io.iread(io.StringIO(path.read_text("utf-8")), format="extxyz"))
    except Exception as error:  # ASE's reader fails in many ways
        raise InputError(f"{path}: cannot be read ({error}). Delete it.") from error
    own = [atoms for atoms in frames if atoms.info.get("head_index") == potential.head_index]
    # The model may have been copied here from another run.
    return [atoms for atoms in own if atoms.symbols.species() <= set(potential.head_elements)]


def example_structures(potential: Potential) -> list[Atoms]:
    """Of the head's training data: those in the run's folder, or in a file of format 3."""
    each_head = potential.origin.get("examples")
    if not isinstance(each_head, dict):
        return _beside(potential)
    try:
        return [Atoms(**x) for x in each_head.get(potential.heads[potential.head_index], ())]
    except (TypeError, ValueError) as error:
        raise InputError(f"{potential.source}: its examples are damaged. Copy it again.") from error


def stand_ins(potential: Potential, examples: Sequence[Atoms]) -> list[Atoms]:
    """The usual crystal of each element that no example has. There are none for a model with an
    element that has no simple crystal: its data is of molecules or compounds."""
    seen = {symbol for atoms in examples for symbol in atoms.symbols}
    with suppress(ValueError, RuntimeError):
        crystals = {symbol: bulk(symbol) for symbol in potential.head_elements}
        return [atoms for symbol, atoms in crystals.items() if symbol not in seen]
    return []
