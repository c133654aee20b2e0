"""From each released format to the next one's. Never change what a step does."""

from contextlib import suppress
from typing import Any

from torch import Tensor


def elements_with_energies(elements: list[str], energies: Tensor) -> list[str]:
    """Those that were in the data, where nothing else says: the others' energies stay at 0."""
    fitted = [symbol for symbol, e in zip(elements, energies.tolist(), strict=False) if e != 0]
    return fitted or list(elements)


def _example_states(header: Any, key: str, usual: list[int], possible: range) -> list[int] | None:
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        each_head = header["origin"]["examples"].values()
        (value,) = {example["info"][key][0] for examples in each_head for example in examples}
        if value in possible and value not in usual:
            return [*usual, int(value)]
    return None


def migrate(header: dict[str, Any], tensors: dict[str, Tensor], version: int) -> None:
    """Bring the model in a model file or a checkpoint up to date, in place."""
    model = header["model"]
    if version < 2:  # format 1 had one family, and stored every key of it
        model["family"] = "dpa3"
        elements, energies = model["elements"], tensors["element_energies"]
        header["trained_elements"] = elements_with_energies(elements, energies)
    if version < 3:
        model["heads"] = [{"name": "default", "elements": None, "dipole_charges": []}]
        if (contacts := tensors.get("repulsion.contact_distances")) is not None:
            tensors["repulsion.crowding"] = contacts.new_zeros(len(contacts), 2)  # no limit
    if version < 4:  # a list of every spin marked a model from DeePMD-kit 3.1.3
        marked = len(model["known_spins"] or ()) == 100 and model["charge_spin"]
        model["states_in_fparam"] = marked and model["frame_parameters"] >= 2
        model["activate_embedding"] = True
        if not model["charge_spin"]:  # only its examples tell at which state it was trained
            model["known_charges"] = _example_states(header, "charge", [0], range(-100, 100))
            model["known_spins"] = _example_states(header, "spin", [1], range(2, 100))
        with suppress(KeyError, TypeError):  # the settings that its data was read with
            del header["origin"]["data"]["valid_every_group"]
    if version < 5 and model["family"] == "equivariant":
        model["radial_middle"] = 0.0
