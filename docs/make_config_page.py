"""Print docs/config.md from the schema. `make docs` runs this."""

import inspect
import json
import typing
from collections.abc import Iterable

from minidp.config import (
    Config,
    DataConfig,
    ModelConfig,
    OpsConfig,
    Reading,
    Source,
    TrainingConfig,
)
from minidp.config.learning import LearnConfig, LearnSettings
from minidp.config.model import FAMILIES, family_of
from minidp.config.section import Section
from minidp.core.targets import TARGETS

INTRODUCTION = """\
# Config reference

Generated from the schema by `make docs`. Only `data.train` is required.

```sh
minidp train config.yaml training.steps=500 ops.kernels=torch   # any key can be overridden
```

Paths are relative to the working directory. An unknown or repeated key is an error. `1e-3` is a
number and `No` is an element, as in YAML 1.2; `<<:` merges. A config may be up to 1 MB and 20
levels deep, with 100 aliases and 200,000 values. Overriding one of `steps`, `epochs` and `minutes`
clears the other two, and the same goes for the three `batch_` keys.
"""


def table(section: type[Section], keys: Iterable[str]) -> str:
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    by_preset = {key for preset in getattr(section, "presets", {}).values() for key in preset}
    for key in keys:
        field = section.model_fields[key]
        default = "required"
        if key in by_preset or (field.is_required() and section is ModelConfig):
            default = "by preset"
        elif not field.is_required():
            default = "`{}`".format(json.dumps(field.default).strip('"'))
        meaning = " ".join(str(field.description).split())
        if typing.get_origin(field.annotation) is typing.Literal:
            meaning += f" One of {', '.join(f'`{v}`' for v in typing.get_args(field.annotation))}."
        lines.append(f"| `{key}` | {default} | {meaning} |")
    return "\n".join(lines)


def show(heading: str, section: type[Section], keys: Iterable[str] = ()) -> None:
    text = inspect.getdoc(section)
    print(f"\n{heading}\n\n{text}\n\n{table(section, keys or section.model_fields)}")


def show_family(name: str, config: type[ModelConfig]) -> None:
    # A documented base class, such as the keys for imported models, gets a table of its own.
    groups = [c for c in config.__mro__[1:] if c.__module__ == config.__module__ and c.__doc__]
    elsewhere = {key for group in (ModelConfig, *groups) for key in group.model_fields}
    show(f"### `family: {name}`", config, [k for k in config.model_fields if k not in elsewhere])
    presets = [config(preset=preset) for preset in config.presets]
    print(f"\n| Preset | `{'` | `'.join(config.presets)}` |\n|---{'|---' * len(presets)}|")
    for key in dict.fromkeys(key for preset in config.presets.values() for key in preset):
        print(f"| `{key}` | {' | '.join(str(getattr(preset, key)) for preset in presets)} |")
    for group in groups:
        print(f"\n{group.__doc__}\n\n{table(group, group.model_fields)}")


print(INTRODUCTION)
print(table(Config, ["output"]))
show("## `data`", DataConfig, [*DataConfig.__annotations__, *Reading.model_fields])
show("### A source", Source, Source.__annotations__)
show("## `model`", ModelConfig)
for family in FAMILIES:
    show_family(family, family_of(family).config)
show("## `ops`", OpsConfig)
show(
    "## `training`",
    TrainingConfig,
    [*TrainingConfig.__annotations__, *(f"{t}_weight" for t in TARGETS)],
)
show("## `minidp learn`", LearnConfig, [*LearnConfig.__annotations__, *LearnSettings.model_fields])
