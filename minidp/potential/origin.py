"""What a model file may say of how it was made. People publish these files."""

from collections.abc import Mapping
from typing import Any

# Any other entry is left out, such as the structures and paths in files of formats up to 3.
_PUBLIC = (
    "made_by",
    "credits",
    "head",
    "data",
    "frames",
    "training",
    "step",
    "curve",
    "lone_elements",
)


def credits_of(*origins: Mapping[str, Any]) -> dict[str, Any]:
    """What a model inherits of the origins of those that it was fine-tuned or distilled from."""
    every = [credit for origin in origins for credit in origin.get("credits", ())]
    distinct = [credit for index, credit in enumerate(every) if credit not in every[:index]]
    return {"credits": distinct} if distinct else {}


def _without(settings: Any, key: str) -> dict[str, Any]:
    return {k: v for k, v in settings.items() if k != key} if isinstance(settings, dict) else {}


def public_origin(origin: Mapping[str, Any]) -> dict[str, Any]:
    """With no structure and no path. A source of data keeps only how it was read."""
    public = {key: origin[key] for key in _PUBLIC if key in origin}
    if "training" in public:
        public["training"] = _without(public["training"], "init_from")
    if "data" in public:
        public["data"] = data = _without(public["data"], "valid")
        data["train"] = [_without(source, "path") for source in data.get("train") or ()]
    return public
