"""Print docs/config.md from the schema. `make docs` runs this."""

import json
import typing

from minidp.config import Config, Source
from minidp.config.section import Section

INTRODUCTION = """\
# Config reference

Generated from the schema by `make docs`. Only `data.train` is required.

```sh
minidp train config.yaml training.steps=500 ops.kernels=torch   # any key can be overridden
```

Paths are relative to the working directory. An unknown or repeated key is an error. `1e-3` is a
number and `No` is an element, as in YAML 1.2. A config may be up to 1 MB and 20 levels deep, with
100 aliases and 200,000 values. Overriding one of `steps`, `epochs` and `minutes` clears the other
two, and the same goes for the three `batch_` keys.
"""


def table(section: type[Section], keys: list[str]) -> str:
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key in keys:
        field = section.model_fields[key]
        default = json.dumps(field.default).strip('"') if not field.is_required() else None
        meaning = " ".join(str(field.description).split())
        if typing.get_origin(field.annotation) is typing.Literal:
            meaning += f" One of {', '.join(f'`{v}`' for v in typing.get_args(field.annotation))}."
        lines.append(f"| `{key}` | {f'`{default}`' if default else 'required'} | {meaning} |")
    return "\n".join(lines)


print(INTRODUCTION)
print(table(Config, ["output"]))
for name, field in Config.model_fields.items():
    if isinstance(section := field.annotation, type) and issubclass(section, Section):
        print(f"\n## `{name}`\n\n{section.__doc__}\n\n{table(section, list(section.model_fields))}")
print(f"\n## A source\n\n{Source.__doc__}\n\n{table(Source, [*Source.__annotations__])}")
