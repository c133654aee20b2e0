"""From each released format to the next one's. Never change what a step does."""

from typing import Any

from torch import Tensor


def elements_with_energies(elements: list[str], energies: Tensor) -> list[str]:
    """Those that were in the data, where nothing else says: the others' energies stay at 0."""
    fitted = [symbol for symbol, e in zip(elements, energies.tolist(), strict=False) if e != 0]
    return fitted or list(elements)


def migrate(header: dict[str, Any], tensors: dict[str, Tensor], version: int) -> None:
    """Bring the model in a model file or a checkpoint up to date, in place."""
    if version < 2:  # format 1 had one family, and stored every key of it
        header["model"]["family"] = "dpa3"
        elements, energies = header["model"]["elements"], tensors["element_energies"]
        header["trained_elements"] = elements_with_energies(elements, energies)
    if version < 3:
        header["model"]["heads"] = [{"name": "default", "elements": None, "dipole_charges": []}]
        if (contacts := tensors.get("repulsion.contact_distances")) is not None:
            tensors["repulsion.crowding"] = contacts.new_zeros(len(contacts), 2)  # no limit
