"""The subcommands. They import late, so that `--help` and config errors do not wait for torch."""

from argparse import Namespace
from typing import Any

import minidp
from minidp.cli import printing
from minidp.core.files import require_new


def _reading(options: Namespace) -> dict[str, Any]:
    from minidp.config import Reading, validate
    from minidp.config.loading import apply_overrides

    return validate(Reading, apply_overrides({}, options.read), "--read").model_dump()


def _load(path: str, options: Namespace) -> "minidp.Potential":
    from minidp.config.loading import apply_overrides

    ops = apply_overrides({}, options.ops)
    return minidp.load(path, dtype=options.dtype, ops=ops, device=options.device)


def train(options: Namespace) -> None:
    """Train a potential."""
    flags = {"resume": options.resume, "overwrite": options.overwrite}
    minidp.train(options.config, options.overrides, **flags)


def test(options: Namespace) -> None:
    """Print a model's errors on labelled data."""
    settings = _reading(options) | {"report": options.report, "overwrite": options.overwrite}
    metrics = minidp.test(_load(options.model, options), options.data, **settings)
    print(printing.as_json(metrics) if options.json else printing.errors(metrics))


def predict(options: Namespace) -> None:
    """Write frames with a model's predictions beside their labels."""
    settings = {key: vars(options)[key] for key in ("descriptors", "prefix", "overwrite")}
    settings |= _reading(options)
    count = minidp.predict(_load(options.model, options), options.data, options.output, **settings)
    print(f"Wrote {count} frames to {options.output}")


def inspect(options: Namespace) -> None:
    """Describe data, and list its suspect frames; or describe a model."""
    from minidp.workflows.inspect import is_model

    settings = _reading(options) | {"cutoff": options.cutoff}
    sources = [path for path in options.paths if is_model(path)]
    data = [path for path in options.paths if path not in sources]
    if data:
        sources.append(data)
    results = [minidp.inspect(source, **settings) for source in sources]
    if options.json:
        print(printing.as_json(results if len(results) > 1 else results[0]))
    else:
        print("\n\n".join(map(printing.contents, results)))


def select(options: Namespace) -> None:
    """Pick the frames on which several models disagree."""
    settings = {key: vars(options)[key] for key in ("low", "high", "most", "overwrite")}
    settings |= _reading(options)
    models = [_load(path, options) for path in options.models]
    counts = minidp.select(models, options.data, options.output, **settings)
    print(
        f"Force deviation below {options.low:g} eV/Å: {counts['below']} frames; up to "
        f"{options.high:g}: {counts['within']}; above: {counts['above']}.\n"
        f"Wrote {counts['written']} frames to {options.output}"
    )


def import_model(options: Namespace) -> None:
    """Convert a DeePMD-kit DPA3 checkpoint or frozen model to a model file."""
    require_new(options.output, options.overwrite)
    potential = minidp.import_deepmd(options.checkpoint, head=options.head)
    potential.save(options.output)
    print(f"Wrote {options.output}, a model of {' '.join(potential.elements)}")


def export_model(options: Namespace) -> None:
    """Convert a model of DeePMD-kit's architecture to a checkpoint for it."""
    minidp.export_deepmd(options.model, options.output, overwrite=options.overwrite)
    print(f"Wrote {options.output}")


def lammps(options: Namespace) -> None:
    """Run a LAMMPS input, with a model behind its `fix external`."""
    from minidp.interfaces.lammps import run_input

    run_input(options.input, _load(options.model, options), options.elements, options.arguments)


def plugin(options: Namespace) -> None:
    """Build the LAMMPS plugin for `pair_style minidp`."""
    from minidp.interfaces.plugin import build_plugin

    print(f"Wrote {build_plugin(options.output, options.headers)}")
