"""The keys and values of an extxyz comment, by libAtoms' specification.

ASE's parser lets an empty value, a lone quotation mark or bracket, or a last backslash swallow
the keys after it. Here a value is quoted only if its mark closes where a value can end.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

_QUOTED = r'"[^"\\]*+(?:\\.[^"\\]*+)*"'
_NEXT_KEY = rf'(?:{_QUOTED}|[^\s="]++)\s*+='
_ENCLOSED = "|".join(
    [
        _QUOTED,
        r'"(?:[^"]|(?<=\\)")*?"',  # as ASE writes them, with no escape for a backslash
        r"'[^'=]*+'",
        rf'\[(?:{_QUOTED}|[^="])*\]',
        rf'\{{(?:{_QUOTED}|[^="])*\}}',
    ]
)
_VALUE = rf"(?:{_ENCLOSED})(?=[\s,;]|$|\w++=)|(?:\\\s(?!\s*+{_NEXT_KEY})|\S)*"
# A key, then "=" and a value unless it stands alone.
PAIR = re.compile(
    rf"({_QUOTED}(?![^\s=])|[^\s=]++)(?:\s*+(=)(?:\s++(?!{_NEXT_KEY}))?({_VALUE}))?",
)
_SPELLINGS = {"lattice": "Lattice", "properties": "Properties", "pbc": "pbc"}
_TEXT_KEYS = {"properties", "pbc", "config_type"}
_FORTRAN = re.compile(r"(?<=[\d.])[dD](?=[-+]?\d)")
_SEPARATORS = str.maketrans("[]{},", "     ")
JSON = "_JSON "  # ASE's mark


def _text(token: str) -> str:
    if len(token) > 1 and token[0] == token[-1] and token[0] in "\"'":
        token, escaped = token[1:-1], r"\\(.)"
    else:
        escaped = r'\\([\s=",\[\]{}\\])'
    if "\\" not in token:
        return token
    return re.sub(escaped, lambda match: "\n" if match[1] == "n" else match[1], token)


def key_name(token: str) -> str:
    key = _text(token)
    return _SPELLINGS.get(key.lower(), key)


def floats(words: Sequence[Any]) -> np.ndarray:
    """From words or rows of words, which may have Fortran's exponents."""
    try:
        return np.array(words, np.float64)
    except ValueError:
        plain = [_FORTRAN.sub("e", word) for word in np.ravel(words).tolist()]
        return np.array(plain, np.float64).reshape(np.shape(words))


def _value(key: str, text: str) -> Any:
    try:
        if text.startswith(JSON):
            return json.loads(text.removeprefix(JSON), strict=False)
        decimal_commas = (
            "," in text and re.search(r"\d,\d", text) and re.search(r"\d\s+[-\d]", text)
        )
        if key.lower() in _TEXT_KEYS or (decimal_commas and "." not in text):
            return text
        words = text.translate(_SEPARATORS).split()
        return floats(words).squeeze()[()] if words else text
    except (ValueError, RecursionError):
        return text


def parse_comment(comment: str) -> dict[str, Any]:
    """Numbers as floats and flat arrays, and the rest as text. Words with no value are prose."""
    pairs = PAIR.findall(comment)
    if any(not equals and key.count('"') % 2 for key, equals, _ in pairs) and any(
        token.startswith('"') and "=" in token for key, _, value in pairs for token in (key, value)
    ):
        raise ValueError("a quotation mark in its comment is not closed")
    texts: dict[str, str] = {}
    for token, equals, value in pairs:
        if equals and texts.setdefault(key := key_name(token), text := _text(value)) != text:
            raise ValueError(f"the key '{key}' is there twice")
    return {key: _value(key, text) for key, text in texts.items()}
