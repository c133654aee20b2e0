"""The subcommands. They import late, so that `--help` and config errors do not wait for torch."""

from argparse import Namespace
from pathlib import Path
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
    return minidp.load(path, dtype=options.dtype, ops=ops, device=options.device, head=options.head)


def train(options: Namespace) -> None:
    """Train a potential."""
    flags = {"resume": options.resume, "overwrite": options.overwrite}
    minidp.train(options.config, options.overrides, **flags)


def learn(options: Namespace) -> None:
    """Gather labels from a teacher, and train a potential on them."""
    from minidp.workflows.learn import learn_from_config

    learn_from_config(options.config, options.overrides, options.resume)


def check(options: Namespace) -> None:
    """Try a model beyond its data: holes, crystals and hot MD."""
    page = Path(options.report or "check.html")
    ours = not options.report and page.is_file() and b'content="minidp"' in page.read_bytes()
    potential = _load(options.model, options)
    found = minidp.check(potential, report=page, overwrite=options.overwrite or ours)
    print(printing.as_json(found) if options.json else printing.verdict(found, page))


def test(options: Namespace) -> None:
    """Print a model's errors on labelled data."""
    settings = _reading(options) | {"report": options.report, "overwrite": options.overwrite}
    metrics = minidp.test(_load(options.model, options), options.data, **settings)
    print(printing.as_json(metrics) if options.json else printing.errors(metrics))


def predict(options: Namespace) -> None:
    """Write frames with a model's predictions beside their labels."""
    settings = {
        key: vars(options)[key] for key in ("descriptors", "novelty", "prefix", "overwrite")
    }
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
    """Pick the frames that are novel to a model, or on which several disagree."""
    settings = {key: vars(options)[key] for key in ("low", "high", "novelty", "most", "overwrite")}
    settings |= _reading(options)
    models = [_load(path, options) for path in options.models]
    counts = minidp.select(models, options.data, options.output, **settings)
    from minidp.workflows.select import window

    name, low, high = window(len(models), options.low, options.high, options.novelty)
    name, unit = ("Novelty", "") if name == "novelty" else ("Force deviation", " eV/Å")
    print(
        f"{name} below {low:g}{unit}: {counts['below']} frames; up to {high:g}: "
        f"{counts['within']}; above: {counts['above']}.\n"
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
    minidp.export_deepmd(
        options.model, options.output, overwrite=options.overwrite, head=options.head
    )
    print(f"Wrote {options.output}")


def plugin(options: Namespace) -> None:
    """Build the LAMMPS plugin for `pair_style minidp`."""
    from minidp.interfaces.plugin import build_plugin

    print(f"Wrote {build_plugin(options.output, options.headers)}")
