"""The errors that a user can cure."""


class InputError(ValueError):
    """A mistake in a file, a structure or a setting. The message names it and the cure."""


class StructureError(InputError):
    """A mistake in one structure or frame."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name, self.problem = name, problem

    def __str__(self) -> str:
        return f"{self.name}: {self.problem}"


class GeometryError(StructureError):
    """A structure that the model cannot be run on, such as one from a simulation that blew up."""


class OverlapError(GeometryError):
    """Two atoms at one place."""


class TooLargeError(InputError, MemoryError):
    """A calculation that would not fit in memory."""


class DivergenceError(InputError):
    """A loss, a gradient or a weight that is no longer finite."""


class FailedTestError(InputError):
    """A model was made, and is not fit for use."""
