"""The errors that a user can cure."""


class InputError(ValueError):
    """A mistake in a file, a structure or a setting. The message names it and the cure."""


class GeometryError(InputError):
    """A structure that the model cannot be run on, such as one from a simulation that blew up."""


class TooLargeError(InputError, MemoryError):
    """A calculation that would not fit in memory."""
