"""What every section of the config has in common."""

import os
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)


def _text(path: Any) -> Any:
    return os.path.expanduser(path) if isinstance(path, str | os.PathLike) else path


Path = Annotated[str, BeforeValidator(_text), Field(min_length=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    """Immutable, finite, and with no unknown key."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if given is None:  # a heading with nothing under it
            return {}
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                close = get_close_matches(str(key).lower(), cls.model_fields, n=1)
                valid = f"The valid keys are {', '.join(cls.model_fields)}."
                cure = f"Did you mean '{close[0]}'?" if close else valid
                raise ValueError(f"unknown key '{key}'. {cure}")
        return given

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation != bool:  # noqa: E721
            raise ValueError("this key does not take true or false")
        return value
