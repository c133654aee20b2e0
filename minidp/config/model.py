"""The keys of the `model` section that every family has, and the registry of families."""

import math
import re
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from ase.data import chemical_symbols
from pydantic import AfterValidator, Field, PositiveFloat, model_validator

from minidp.config.section import Section
from minidp.core.structure import Reach

# The registry: each folder of `models` that has a config.py is a family, imported on first use.
FAMILIES = {
    path.parent.name: f"minidp.models.{path.parent.name}"
    for path in sorted(Path(__file__).parent.parent.glob("models/*/config.py"))
}
DEFAULT_FAMILY, DEFAULT_HEAD = "equivariant", "default"


def _activation(name: str) -> str:
    if not re.fullmatch(r"silu|tanh|silut(:\d{1,3}(\.\d*)?)?", name):
        raise ValueError(f"'{name}' is no activation. Use silu, tanh, silut or silut:THRESHOLD.")
    return name


def known_elements(symbols: list[str]) -> list[str]:
    for index, symbol in enumerate(symbols):
        if symbol not in chemical_symbols[1:]:
            raise ValueError(f"'{symbol}' is no element. Use symbols such as H or Si.")
        if symbol in symbols[:index]:
            raise ValueError(f"'{symbol}' is listed twice. Remove one.")
    return symbols


def head_name(name: str) -> str:
    if not (name.isprintable() and re.fullmatch(r"\S{1,64}", name)):
        raise ValueError(f"{name[:70]!r} cannot name a head. Use up to 64 characters and no space.")
    return name


HeadName = Annotated[str, AfterValidator(head_name)]
Activation = Annotated[str, AfterValidator(_activation)]
Elements = Annotated[list[str], Field(min_length=1), AfterValidator(known_elements)]
Width = Annotated[int, Field(ge=1, le=4096)]
Radius = Annotated[float, Field(gt=0, le=30)]
FittingDims = Annotated[list[Width], Field(max_length=16)]
CHARGES, SPINS = range(-100, 100), range(100)  # the rows of their embedding tables
Charge = Annotated[int, Field(ge=CHARGES.start, lt=CHARGES.stop)]
Spin = Annotated[int, Field(ge=SPINS.start, lt=SPINS.stop)]


class SharedKeys(Section):
    """Those that never depend on the data. A family's presets give the sizes."""

    family: str = DEFAULT_FAMILY
    """Which kind of network. Each has more keys, below, and one of those alone chooses it."""
    precision: Literal["float32", "float64"] = "float32"
    """Of the network. Energies, and sums over atoms, are always float64."""
    layers: Annotated[int, Field(ge=1, le=64)]
    """Message-passing layers."""
    node_dim: Width
    """Features of an atom."""
    activation: Activation = "silu"
    """`silu`, `tanh`, or `silut:T`, which is SiLU with a bounded tail above T."""
    activate_embedding: bool = True
    """Pass an atom's row of the element table through the activation."""
    fitting_dims: FittingDims
    """Hidden widths of the net that turns an atom's features into its energy."""
    fitting_activation: Activation = "silu"
    """The fitting net's activation."""
    fitting_gates: bool = False
    """Scale each fitting layer that has a skip connection by a learnt vector."""
    repulsion: bool = True
    """Add ZBL repulsion between atoms closer than any in the training data."""
    charge_spin: bool = False
    """Read each frame's `charge` and `spin` (the multiplicity). Default: if they vary."""
    default_charge_spin: tuple[Charge, Spin] | None = None
    """For a frame that lacks one of them, such as `[0, 1]`. Default: neutral, lowest spin."""
    known_charges: list[Charge] | None = None
    """The charges that the model accepts, even if it reads none. Default: those in the data."""
    known_spins: list[Spin] | None = None
    """The same for spins."""
    frame_parameters: Annotated[int, Field(ge=0, le=256)] = 0
    """How many numbers the fitting net reads from each frame's `fparam`. Default: all, if they
    vary."""
    default_frame_parameters: list[float] | None = None
    """The `fparam` of a frame that has none. Default: that is an error."""
    states_in_fparam: bool = False
    """The first two of `fparam` are the charge and the spin again, as in DeePMD-kit 3.1.3."""

    @classmethod
    def unknown_key_cure(cls, key: str) -> str:
        for name in FAMILIES:
            if key in family_of(name).config.model_fields and key not in ModelConfig.model_fields:
                return f"It belongs to the {name} family. Remove it, or set model.family: {name}."
        return super().unknown_key_cure(key)


class ModelConfig(SharedKeys):
    """What is computed. A key left at null follows from the training data."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    # The default cutoff holds about so many neighbours, within these limits in Å.
    usual_edges: ClassVar[int] = 35
    cutoff_limits: ClassVar[tuple[float, float]] = (4.5, 6.0)
    # Factors on the default weight decay, for data without hydrogen and with it.
    decay_scales: ClassVar[tuple[float, float]] = (1.0, 1.0)
    relaxed_energy_scale: ClassVar[float] = 1.0  # on the energy's weight, for nearly relaxed frames
    relaxed_noise: ClassVar[float] = 0.0  # the `embedding_noise` where those are few
    batch_atoms: ClassVar[int] = 64  # the default

    preset: Literal["small", "medium", "large"] = "medium"
    """Sets the depth and the widths; other keys override it."""
    elements: Elements | None = None
    """The elements that the model knows. Default: those in the data. With `training.init_from`,
    the parent's to keep beside those."""
    cutoff: Radius | None = None
    """The longest edge, in Å. Default: by the density of the data."""
    edge_norm: PositiveFloat | None = None
    """Scales sums over edges down. Default: the mean edges of an atom."""
    energy_scale: PositiveFloat | None = None
    """Multiplies the network's output, in eV. Default: the RMS force times 1 Å."""

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        if (name := str(given.get("preset", "medium"))) not in cls.presets:
            raise ValueError(f"'{name}' is no preset of its family. Use {', '.join(cls.presets)}.")
        return cls.presets[name]

    def given(self) -> dict[str, Any]:
        """The architecture's keys that the user has set, directly or by naming a preset."""
        keys = self.model_fields_set - {"preset"}
        if self.preset != "medium":  # the default asks for nothing
            keys |= self.presets[self.preset].keys()
        return self.plain(include=keys, exclude_none=True)

    def choose_reach(self, density: float) -> Reach:
        """For data with this many atoms/Å³ around an atom."""
        return Reach(self.cutoff or radius_holding(self.usual_edges, density, self.cutoff_limits))

    def data_defaults(
        self, density: float, mean_edges: Callable[[Reach], float], bond: float
    ) -> dict[str, Any]:
        """The family's own keys that follow from the data, whose shorter bonds are `bond` long."""
        return {}


class Head(Section):
    """One level of theory. It has its own element energies and read-outs."""

    name: HeadName = DEFAULT_HEAD
    elements: list[str] | None = None  # those in its data; an only head needs no list
    dipole_charges: list[float] = []  # noqa: RUF012  # of the frames whose dipoles it has learnt
    # For a model that reads them, its data's charges and spins, with a lone atom's number or 0.
    states: list[tuple[Charge, Spin, int]] | None = None


class Architecture(SharedKeys):
    """A `ModelConfig` with nothing left open. Model files store every key."""

    elements: Elements
    cutoff: Radius
    edge_norm: PositiveFloat
    energy_scale: PositiveFloat
    heads: Annotated[list[Head], Field(min_length=1, max_length=256)] = [Head()]  # noqa: RUF012

    @property
    def reach(self) -> Reach:
        return Reach(self.cutoff)

    @property
    def embedding_dim(self) -> int:
        """The width of an atom's first features. `node_dim` is that of its last ones."""
        return self.node_dim

    @property
    def contact_limit(self) -> float:
        """The repulsion starts below this, so that it never moves an edge across a cutoff."""
        return self.cutoff

    @property
    def condition_dim(self) -> int:
        """How many numbers the fitting net reads beside an atom's features."""
        return self.frame_parameters

    def summary(self) -> str:
        layers = f"{self.layers} layer{'s' * (self.layers > 1)}"
        return f"{self.family}, {layers}, cutoff {self.cutoff:g} Å"

    @model_validator(mode="after")
    def _parameters_agree(self) -> Self:
        defaults = self.default_frame_parameters
        if defaults is not None and len(defaults) != self.frame_parameters:
            raise ValueError(f"default_frame_parameters must be {self.frame_parameters} numbers.")
        if self.states_in_fparam and not (self.charge_spin and self.frame_parameters >= 2):
            raise ValueError(
                "states_in_fparam needs charge_spin, and two frame_parameters or more."
            )
        return self


class Family(NamedTuple):
    config: type[ModelConfig]
    architecture: type[Architecture]


def family_of(name: Any) -> Family:
    if not isinstance(name, str) or name not in FAMILIES:
        raise ValueError(
            f"'{name}' is no family here. Use {' or '.join(FAMILIES)}, or upgrade minidp."
        )
    return import_module(f"{FAMILIES[name]}.config").FAMILY


def family_for(settings: Any) -> Family:
    """The one that is named; or else the one with the most of these keys, the default on a tie."""
    settings = settings if isinstance(settings, dict) else {}
    if "family" in settings:
        return family_of(settings["family"])
    families = map(family_of, [DEFAULT_FAMILY, *FAMILIES])
    return max(
        families, key=lambda family: len(settings.keys() & family.config.model_fields.keys())
    )


def radius_holding(neighbors: int, density: float, limits: tuple[float, float]) -> float:
    """The radius within `limits` that comes nearest to holding this many atoms, to 0.1 Å."""
    radius = (neighbors / density / (4 / 3 * math.pi)) ** (1 / 3)
    return round(min(max(radius, limits[0]), limits[1]), 1)
