"""From YAML text and `key.path=value` overrides to a checked config."""

import copy
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import webencodings
import yaml
from pydantic import ValidationError

from minidp.config.model import Architecture, family_for
from minidp.config.schema import Config
from minidp.config.section import Section
from minidp.config.training import ALTERNATIVES
from minidp.core.errors import InputError
from minidp.core.files import PathLike

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_ALIASES = 100
MAX_VALUES = 200_000  # with aliases written out

# Web pages and chat programs put these in the place of a space, or where nothing is seen.
_ODD_SPACES = "\xa0\u1680\u2000-\u200a\u202f\u205f\u3000"
_INVISIBLE = "\xad\u200b-\u200f\u2060\ufeff"
_GAP = f"[ {_ODD_SPACES}{_INVISIBLE}]"
# Quoted text, or else the gaps that are layout: at a line's ends, and beside punctuation.
_LAYOUT = re.compile(
    rf"""(?P<quoted>"(?:\\.|[^"\\\n])*"|'[^'\n]*')|^(?:{_GAP}|-(?={_GAP}))+"""
    rf"|(?<=[:,\[{{]){_GAP}+|(?<!{_GAP}){_GAP}++(?=[#:,\]}}\r]|$)",
    re.MULTILINE,
)

S = TypeVar("S", bound=Section)
ConfigLike = PathLike | Mapping[str, Any] | Config


class _Loader(yaml.SafeLoader):
    """YAML 1.2's scalars, so that `1e-3` is a number and `No` an element; no repeated keys."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012
    aliases = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.aliases += self.check_event(yaml.AliasEvent)
        if self.aliases > MAX_ALIASES:
            raise yaml.YAMLError(f"over {MAX_ALIASES} aliases")
        return super().compose_node(parent, index)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        seen = set()
        for key, _ in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.YAMLError(f"the key on line {line} is not a word")
            if key.value in seen and not key.value.startswith("_"):  # those are comments
                raise yaml.YAMLError(f"the key '{key.value}' is repeated on line {line}; keep one")
            seen.add(key.value)
        # Apply `<<:`, keeping each key's last value, or merges of merges would multiply.
        super().flatten_mapping(node)
        node.value = list({key.value: (key, value) for key, value in node.value}.values())


for _tag, _pattern in {
    "merge": r"<<",
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def _is_small(settings: Any) -> bool:
    """A few aliases of aliases can stand for billions of values, or for a loop."""
    level, count = [settings], 0
    for _ in range(MAX_DEPTH):
        groups: list[Any] = [x.values() for x in level if isinstance(x, dict)]
        groups += [x for x in level if isinstance(x, list)]
        count += sum(map(len, groups))
        if count > MAX_VALUES:
            return False
        level = [item for group in groups for item in group]
    return not level


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1 and not key.startswith("_"):
            raise ValueError(f"the key '{key}' is repeated; keep one")
    return dict(pairs)


def _with_plain_spaces(text: str) -> str:
    """Those inside a value stay, since a file's name may have them."""

    def plain(gap: re.Match[str]) -> str:
        return gap["quoted"] or re.sub(
            f"[{_ODD_SPACES}]", " ", re.sub(f"[{_INVISIBLE}]", "", gap[0])
        )

    return text if text.isascii() else _LAYOUT.sub(plain, text)


def _parse(text: str, source: str, language: str = "YAML") -> Any:
    text = _with_plain_spaces(text)
    try:
        with suppress(RecursionError):  # far too deep
            if language == "JSON":  # YAML would refuse its tabs, and misread some of its escapes
                settings = json.loads(text, object_pairs_hook=_json_object)
            else:
                settings = yaml.load(text, _Loader)
            if _is_small(settings):
                return settings
    except (yaml.YAMLError, ValueError) as error:
        problem = str(error)
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            problem = f"line {error.problem_mark.line + 1}: {error.problem}"
        if isinstance(error, yaml.reader.ReaderError):
            problem = "it is not UTF-8 text; save it as UTF-8"
        cure = " Indent with spaces, not tabs." if r"'\t'" in problem else ""
        if re.search(f"[{_ODD_SPACES}]", text):
            cure += " It holds no-break spaces, as from a web page; retype them."
        raise InputError(f"{source}: not valid {language}: {problem}.{cure}") from error
    raise InputError(
        f"{source}: over {MAX_DEPTH} levels deep or over {MAX_VALUES:,} values. Is it a config?"
    )


def _read(path: Path) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: over the 1 MB limit for a config. Is it a data file?")
    try:
        text, _ = webencodings.decode(content, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from error
    settings = _parse(text, str(path), "JSON" if path.suffix.lower() == ".json" else "YAML")
    if not isinstance(settings, dict | None):
        raise InputError(f"{path}: not a config. The smallest is 'data: {{train: FILE}}'.")
    return settings or {}


def apply_overrides(settings: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    """Set each `key.path=value` in `settings`."""
    for override in overrides:
        path, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"'{override}' is no override. Write it like training.steps=100.")
        if re.search(rf"[{_ODD_SPACES}](--|[\w.]+=)", text):  # which a shell does not split at
            raise InputError(f"{override!r} holds a no-break space, as from a web page. Retype it.")
        *parents, key = _with_plain_spaces(path).strip().split(".")
        section = settings
        for parent in parents:
            if section.get(parent) is None:
                section[parent] = {}
            section = section[parent]
            if not isinstance(section, dict):
                raise InputError(f"{override}: '{parent}' has no keys under it. Set it whole.")
        # YAML refuses a file name that is not UTF-8.
        raw = re.fullmatch("[^[{]*[\udc80-\udcff].*", text)
        value = text if raw else _parse(text, override)
        # training.steps=100 replaces the file's training.minutes, and so on.
        for group in ALTERNATIVES:
            if parents == ["training"] and key in group and value is not None:
                section.update(dict.fromkeys(group))
        section[key] = value
    return settings


def validate(schema: type[S], settings: Any, source: str) -> S:
    """Check `settings` against `schema`, naming `source` and the key in the error."""
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        key = ".".join(str(part) for part in first["loc"])
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "missing":
            key = "data.train" if key == "data" else key
            problem = "this key is required. Add it."
        elif first["type"] == "model_type":
            problem = f"expected keys and values under it, not {str(first['input'])[:60]!r}."
        elif first["type"] != "value_error" and not isinstance(first["input"], dict | list):
            problem += f", not {str(first['input'])[:60]!r}."
        raise InputError(": ".join(filter(None, [source, key, problem]))) from None


def validate_architecture(settings: Any, source: str) -> Architecture:
    """By the schema of the family that `settings` names."""
    try:
        family = family_for(settings)
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None
    return validate(family.architecture, settings, source)


def read_settings(source: ConfigLike) -> tuple[dict[str, Any], str]:
    """Its keys and values, unchecked, and its name for messages."""
    if isinstance(source, Config):
        return source.model_dump(exclude_unset=True), "config"
    if isinstance(source, Mapping):
        return copy.deepcopy(dict(source)), "config"
    return _read(Path(source)), str(source)


def load_config(source: ConfigLike, overrides: Iterable[str] = ()) -> Config:
    """A checked config from a YAML file, a mapping or a config, with overrides applied."""
    settings, name = read_settings(source)
    return validate(Config, apply_overrides(settings, overrides), name)
