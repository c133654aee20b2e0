"""What every section of the config has in common."""

import json
import os
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PlainValidator,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)


def _path(given: Any) -> str:
    # Not pydantic's `str`, which refuses a name that is not UTF-8.
    if not (isinstance(given, str | os.PathLike) and str(given)):
        raise ValueError(f"expected a path, not {str(given)[:60]!r}. Put it in quotes.")
    return os.path.expanduser(given)


Path = Annotated[str, PlainValidator(_path)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    """Immutable, finite, and with no unknown key."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The defaults that depend on other keys."""
        return {}

    @classmethod
    def unknown_key_cure(cls, key: str) -> str:
        if close := get_close_matches(key.lower(), cls.model_fields, n=1):
            return f"Did you mean '{close[0]}'?"
        return f"The valid keys are {', '.join(cls.model_fields)}."

    def plain(self, **options: Any) -> dict[str, Any]:
        """As JSON's types. Pydantic's own JSON mode refuses a path that is not UTF-8."""
        return json.loads(json.dumps(self.model_dump(**options)))

    @model_validator(mode="wrap")
    @classmethod
    def _known_keys(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if given is None:  # a heading with nothing under it
            given = {}
        if not isinstance(given, dict):
            return validate(given)
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {cls.unknown_key_cure(str(key))}")
        section = validate({**cls.implied(given), **given})
        section.model_fields_set.intersection_update(given)  # only what the user gave
        return section

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and kind not in (bool, bool | None):
            raise ValueError("this key does not take true or false")
        return value


def generated(name: str, keys: Mapping[str, tuple[Any, Any, str]]) -> type[Section]:
    """A section of these keys, each with its type, its default and its meaning."""
    fields: dict[str, Any] = {
        key: (kind, Field(default, description=meaning))
        for key, (kind, default, meaning) in keys.items()
    }
    return create_model(name, __base__=Section, **fields)
