"""The config of `minidp learn`."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from minidp.config.section import Path, Section
from minidp.config.training import LENGTH_KEYS


def _listed(given: Any) -> Any:
    given = given.tolist() if hasattr(given, "tolist") else given  # NumPy's
    return given if isinstance(given, list | tuple) else [given]


Kind = Literal[
    "rattle", "strain", "vacancy", "interstitial", "surface", "swap", "substitution", "lattice",
    "element", "push", "stretch", "turn",
]  # fmt: skip
KINDS: tuple[str, ...] = get_args(Kind)
TEACHER = "nequix-oam-1"
Kelvin = Annotated[float, Field(gt=0, le=1e5)]
Temperatures = Annotated[list[Kelvin], BeforeValidator(_listed), Field(min_length=1)]


class LearnSettings(Section):
    """Give `minutes`, `labels` or both."""

    temperatures: Temperatures = [300, 1000]  # noqa: RUF012
    """In K. MD explores from the lowest to the highest."""
    minutes: PositiveFloat | None = None
    """For the whole run, the teacher's time included. Default, without `labels`: 10."""
    labels: Annotated[int, Field(ge=2)] | None = None
    """The most labels, the test's included. Calls that fail do not count."""
    explore: Annotated[list[Literal[Kind, "melt"]], BeforeValidator(_listed)] = [*KINDS, "melt"]  # type: ignore[list-item]  # noqa: RUF012
    """[What it tries](learn.md#what-it-explores) beside MD. Default: all that suits."""
    atoms: Annotated[int, Field(ge=2)] | None = None
    """The most in a cell to train on; the test's have about twice as many. Default: 48, or 25 for a
    costly teacher, or a structure's own up to 250."""
    strain: Annotated[float, Field(ge=0, le=0.3)] = 0.04
    """Periodic cells are scaled by up to this share of their lengths, and sheared by half of it.
    A melt swells by up to twice as much again."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Of the exploration."""
    data: dict[Literal["trust_labels"], bool] = {}  # noqa: RUF012
    """As for training, with only `trust_labels`."""
    model: dict[str, Any] = {}  # noqa: RUF012
    """As for training."""
    training: dict[str, Any] = {}  # noqa: RUF012
    """As for training, without a length. `init_from` starts from a trained model."""
    ops: dict[str, Any] = {}  # noqa: RUF012
    """As for training."""
    output: Path = "runs/learnt"
    """The folder for the labels and the model."""

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        for key in LENGTH_KEYS:
            if self.training.get(key) is not None:
                raise ValueError(f"training.{key} has no effect here. Set minutes or labels.")
        return self


class LearnConfig(LearnSettings):
    """Give `minutes`, `labels` or both."""

    structures: Annotated[list[Path], BeforeValidator(_listed), Field(min_length=1)]
    """Files of the structures to start from."""
    teacher: Path = TEACHER
    """A model, by its file or its pretrained name; a calculator that ASE knows by name, such as
    `emt`; or a class or function that returns one, such as `tblite.ase.TBLite`. That is imported,
    from `PYTHONPATH` too, and run."""
    teacher_arguments: dict[str, Any] = {}  # noqa: RUF012
    """For that class or function; for a model file, the calculator's, such as `head`."""
