"""The `data` section: where the frames are, and how to read them."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from minidp.config.model import HeadName, known_elements
from minidp.config.section import Fraction, Path, generated
from minidp.core.elements import from_kinds
from minidp.core.targets import SHEARS, TARGETS
from minidp.core.units import LENGTHS, unit_name


def _one_of(sizes: Mapping[str, float]) -> AfterValidator:
    def spelling(given: str) -> str:
        if name := unit_name(given, sizes):
            return name
        raise ValueError(f"'{given}' is no unit here. Use one of {', '.join(sizes)}.")

    return AfterValidator(spelling)


def _kinds(given: list[str]) -> list[str]:
    try:
        from_kinds(given)
    except ValueError as error:
        raise ValueError(f"{error}. Use symbols such as H or Si.") from error
    return given


def _shears(given: str | dict[str, str]) -> str | dict[str, str]:
    for order in given.values() if isinstance(given, dict) else [given]:
        if sorted(order.split()) != sorted(SHEARS):
            raise ValueError(f"'{order}' is no order. Give yz, xz and xy, with spaces between.")
    return given


def _label_keys() -> dict[str, tuple[Any, Any, str]]:
    keys: dict[str, tuple[Any, Any, str]] = {}
    for name, target in TARGETS.items():
        meaning = f"The key that holds the {name}. Default: the one usual name that is there."
        keys[f"{name}_key"] = str | None, None, meaning
        keys[f"{name}_unit"] = Annotated[str, _one_of(target.units)] | None, None, target.unit_help
    return keys


_LabelKeys: Any = generated("LabelKeys", _label_keys())


class Reading(_LabelKeys):
    """How to read a source of frames."""

    format: str | None = None
    """One of ASE's formats, or `dpdata:` and one of dpdata's. Default: from the file."""
    head: HeadName | None = None
    """The name of the frames' level of theory. Each gets [a head](heads.md) of the model."""
    weight_key: str | None = None
    """The key of a frame's weight in the loss. Default: `config_weight` or `weight`."""
    length_unit: Annotated[str, _one_of(LENGTHS)] | None = None
    """Of positions and cells: `Angstrom` (default), `Bohr`, `nm`."""
    stress_sign: Literal[1, -1] | None = None
    """−1 if stress is positive in compression, or a virial is +stress × volume."""
    forces_sign: Literal[1, -1] | None = None
    """−1 if the data holds gradients in the place of forces."""
    stress_order: Annotated[str | dict[str, str], AfterValidator(_shears)] | None = None
    """The order that the shears are really in, such as `xy yz xz`; or one for each of some
    `config_type`s, such as `{Elastic: xz yz xy}`. Default: `yz xz xy`."""
    type_map: Annotated[list[str], Field(min_length=1), AfterValidator(_kinds)] | None = None
    """The element of each type, for data that numbers its types and does not name them."""
    keep_unconverged: bool | None = None
    """Read the steps whose SCF did not converge too. Default: they are left out and named."""


class Source(Reading):
    """An item of `train` or `valid`: a path alone, or these keys and any of `data`'s on reading."""

    path: Path
    """A file, a folder or a glob."""
    weight: NonNegativeFloat = 1.0
    """Multiplies the weights of its frames in the loss."""

    def within(self, defaults: Reading) -> "Source":
        unset = (key for key in Reading.model_fields if getattr(self, key) in (None, ""))
        return self.model_copy(update={key: getattr(defaults, key) for key in unset})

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
    """The share of `train` to split off, up to 5,000 frames; and one from each `config_type`, or
    file, of 3 or more that this missed. With 0, `train` itself is measured."""
    element_energies: Annotated[
        dict[str, float] | Literal["fit", "isolated"], BeforeValidator(_element_energies)
    ] = "fit"
    """`fit` them, or fix each lone atom's energy: to the data's `isolated` atoms, or as given
    in eV, such as `{H: -13.6, O: -2041.3}`."""
    trust_labels: bool = False
    """Train although [the checks](checks.md) have found labels that cannot be right."""
