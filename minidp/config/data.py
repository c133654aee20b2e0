"""The `data` section: where the frames are, and how to read them."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from minidp.config.model import Elements, known_elements
from minidp.config.section import Fraction, Path, Section, generated
from minidp.core.targets import TARGETS
from minidp.core.units import LENGTHS


def _one_of(sizes: Mapping[str, float]) -> AfterValidator:
    def spelling(given: str) -> str:
        plain = given.lower().replace("å", "angstrom").replace("³", "^3")
        for name in sizes:
            # The exact case decides, because an MeV is not an meV.
            if name.lower() == plain and not given.startswith("Me"):
                return name
        raise ValueError(f"'{given}' is no unit here. Use one of {', '.join(sizes)}.")

    return AfterValidator(spelling)


def _label_keys() -> dict[str, tuple[Any, Any, str]]:
    keys: dict[str, tuple[Any, Any, str]] = {}
    for name, target in TARGETS.items():
        meaning = f"The key that holds the {name}. Default: the one usual name that is there."
        keys[f"{name}_key"] = str | None, None, meaning
        keys[f"{name}_unit"] = Annotated[str, _one_of(target.units)] | None, None, target.unit_help
    return keys


if TYPE_CHECKING:
    _LabelKeys = Section
else:
    _LabelKeys = generated("LabelKeys", _label_keys())


class Reading(_LabelKeys):
    """How to read a source of frames."""

    format: str | None = None
    """One of ASE's formats, or `dpdata:` and one of dpdata's. Default: from the file."""
    weight_key: str | None = None
    """The key of a frame's weight in the loss. Default: `config_weight`, where there is one."""
    length_unit: Annotated[str, _one_of(LENGTHS)] | None = None
    """Of positions and cells: `Angstrom` (default), `Bohr`, `nm`."""
    stress_sign: Literal[1, -1] | None = None
    """−1 if stress is positive in compression, or a virial is +stress × volume."""
    type_map: Elements | None = None
    """The element of each type, for DeePMD systems that have no `type_map.raw`."""


class Source(Reading):
    """An item of `train` or `valid`: a path alone, or these keys and any of `data`'s on reading."""

    path: Path
    """A file, a folder or a glob."""
    weight: NonNegativeFloat = 1.0
    """Multiplies the weights of its frames in the loss."""

    def within(self, defaults: Reading) -> "Source":
        inherited = {k: getattr(defaults, k) for k in Reading.model_fields if not getattr(self, k)}
        return self.model_copy(update=inherited)

    @model_serializer(mode="wrap")
    def _briefly(self, usual: SerializerFunctionWrapHandler) -> Any:
        given = {key: value for key, value in usual(self).items() if value is not None}
        return self.path if given.keys() <= {"path", "weight"} and self.weight == 1 else given


def _sources(given: Any) -> Any:
    items = given if isinstance(given, list | tuple) else [given]
    return [{"path": item} if isinstance(item, str | os.PathLike) else item for item in items]


def _element_energies(given: Any) -> Any:
    if isinstance(given, dict):
        known_elements(list(given))
    elif given not in ("fit", "isolated"):
        raise ValueError("give fit, isolated, or energies such as {H: -13.6, O: -2041.3}.")
    return given


Sources = Annotated[list[Source], BeforeValidator(_sources), Field(min_length=1)]


class DataConfig(Reading):
    """The labelled frames."""

    train: Sources
    """A file, a folder, a glob, or a list of them."""
    valid: Sources | None = None
    """Validation frames. Default: a seeded split of `train`."""
    valid_fraction: Fraction = 0.05
    """The share of `train` to split off, up to 5,000 frames. With 0, `train` itself is measured."""
    element_energies: Annotated[
        dict[str, float] | Literal["fit", "isolated"], BeforeValidator(_element_energies)
    ] = "fit"
    """`fit` them, or fix each lone atom's energy: to the data's `isolated` atoms, or as given
    in eV, such as `{H: -13.6, O: -2041.3}`."""
