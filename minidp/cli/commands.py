"""The commands. An argument has the name of the Python function's own, and goes straight to it.
Imports are late, so that `--help` and a config's errors do not wait for torch."""

from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

import minidp
from minidp.cli import printing
from minidp.core.files import require_new

Command = Callable[..., list[str] | None]  # it returns the problems that it has found

PARSER = ArgumentParser(prog="minidp", description=minidp.__doc__)
PARSER.add_argument("--version", action="version", version=f"minidp {minidp.__version__}")
COMMANDS = PARSER.add_subparsers(required=True, metavar="COMMAND")

argument = partial(methodcaller, "add_argument")  # a call to make on a command's parser
switch = partial(argument, action="store_true")
keys = partial(argument, action="append", default=[], metavar="key=value")
files = partial(argument, nargs="+", help="files, folders or globs")
config = partial(argument, "config", metavar="CONFIG")
output = partial(argument, "-o", "--output", required=True)
report = partial(argument, "--report", metavar="PAGE")

MODEL = argument("model", metavar="MODEL")
HEAD = argument("--head", metavar="NAME", help="of a model with several")
READ = keys("--read", help="how to read it, as in the config's `data`, such as energy_key=E")
DATA = files("data", metavar="DATA"), READ
OVERRIDES = argument("overrides", nargs="*", metavar="key.path=value", help="changes to it")
RESUME = switch("--resume", help="continue the run in `output`")
OVERWRITE = switch("--overwrite", help="replace the output if it exists")
EXTXYZ = output(metavar="OUT.extxyz"), OVERWRITE
JSON = switch("--json", help="print JSON; a model's errors are then in ASE's units")
DTYPE = argument("--dtype", help="float32 or float64 (default: the model's)")
DEVICE = argument("--device", default="auto", help="cpu, cuda or auto")
LOADING = HEAD, DTYPE, DEVICE, keys("--ops", help="as in `ops`")
STRUCTURES = argument("structures", nargs="*", metavar="STRUCTURE", help="default: the run's own")
AGAINST = argument("--against", metavar="OTHER", help="a model or a calculator to compare with")
PLOTS = report(help="the page of plots (default: check.html, which replaces an earlier check's)")
REPORT = report(nargs="?", const="report.html", help="write an HTML page (default: report.html)")
CUTOFF = argument("--cutoff", type=float, default=5.0, help="for neighbours (default: 5 Å)")
SOURCE = argument("source", metavar="SOURCE", help="a name, a .nqx, a .pth or a .pt")
_WHICH = "with LAMMPS's pair.h and its MPI's mpi.h (default: those of the lammps wheel here)"
HEADERS = argument("--headers", nargs="+", default=[], metavar="DIR", help=_WHICH)


def command(*arguments: methodcaller) -> Callable[[Command], None]:
    def register(run: Command) -> None:
        name, words = run.__name__.removesuffix("_"), run.__doc__
        parser = COMMANDS.add_parser(name, help=words, description=words, allow_abbrev=False)
        parser.set_defaults(run=run)
        for add_to in arguments:
            add_to(parser)

    return register


def execute(run: Command, **options: Any) -> list[str] | None:
    """Run a command, with `--read` as keywords, and its models loaded as LOADING's flags say."""
    from minidp.config import Reading
    from minidp.config.loading import apply_overrides, validate

    reading = {}
    if "read" in options:
        reading = validate(Reading, apply_overrides({}, options.pop("read")), "--read").model_dump()
    if "ops" in options:
        flags = {key: options.pop(key) for key in ("head", "dtype", "device")}
        flags["ops"] = apply_overrides({}, options.pop("ops"))
        if "models" in options:
            options["models"] = [minidp.load(path, **flags) for path in options["models"]]
        else:
            options["model"] = minidp.load(options["model"], **flags)
    return run(**options, **reading)


@command(config(help="a YAML file, or a DeePMD-kit input"), OVERRIDES, RESUME, OVERWRITE)
def train(**options: Any) -> None:
    """Train a potential."""
    minidp.train(**options)


@command(config(help="a file of structures, or a YAML file"), OVERRIDES, RESUME)
def learn(**options: Any) -> None:
    """Gather labels from a teacher, train a potential on them, and test it."""
    from minidp.workflows.learn import learn_from_config

    learn_from_config(**options)


@command(MODEL, STRUCTURES, AGAINST, READ, JSON, PLOTS, OVERWRITE, *LOADING)
def check(json: bool, report: str | None, overwrite: bool, **options: Any) -> list[str]:
    """Try a model beyond its data: holes, hot MD, and a crystal's or a molecule's properties."""
    page = Path(report or "check.html")
    ours = not report and page.is_file() and b'content="minidp"' in page.read_bytes()
    found = minidp.check(report=page, overwrite=overwrite or ours, **options)
    print(printing.as_json(found) if json else printing.verdict(found, page))
    return found["problems"]


@command(MODEL, *DATA, JSON, REPORT, OVERWRITE, *LOADING)
def test(json: bool, **options: Any) -> list[str] | None:
    """Print a model's errors on labelled data."""
    metrics = minidp.test(**options)
    print(printing.as_json(metrics) if json else printing.errors(metrics))
    return metrics.get("problems")


@command(
    MODEL,
    *DATA,
    *EXTXYZ,
    switch("--descriptors", help="add each atom's features"),
    switch("--novelty", help="add each atom's novelty"),
    argument("--prefix", default="minidp_", help="of the new keys (default: minidp_)"),
    *LOADING,
)
def predict(output: str, **options: Any) -> None:
    """Write frames with a model's predictions beside their labels."""
    print(f"Wrote {minidp.predict(output=output, **options)} frames to {output}")


@command(files("paths", metavar="DATA_OR_MODEL"), READ, JSON, CUTOFF)
def inspect(paths: list[str], json: bool, **options: Any) -> list[str]:
    """Describe data, and list its suspect frames; or describe a model."""
    from minidp.workflows.inspect import is_model

    results = [minidp.inspect(path) for path in paths if is_model(path)]
    if data := [path for path in paths if not is_model(path)]:
        results.append(minidp.inspect(data, **options))
    if json:
        print(printing.as_json(results if len(results) > 1 else results[0]))
    else:
        print("\n\n".join(map(printing.contents, results)))
    return [problem for result in results for problem in result.get("problems", ())]


@command(
    *DATA,
    argument("--models", nargs="+", required=True, metavar="MODEL", help="one, or a committee"),
    *EXTXYZ,
    argument("--low", type=float, default=0.05, help="the window's start (0.05 eV/Å)"),
    argument("--high", type=float, default=0.5, help="its end (0.5 eV/Å)"),
    argument("--novelty", nargs=2, type=float, metavar=("LOW", "HIGH"), help="one model's (1 10)"),
    argument("--most", type=int, metavar="N", help="keep N frames that are unlike"),
    *LOADING,
)
def select(models: list[Any], output: str, **options: Any) -> None:
    """Pick the frames that are novel to a model, or on which several disagree."""
    from minidp.workflows.select import window

    counts = minidp.select(models, output=output, **options)
    name, low, high = window(len(models), options["low"], options["high"], options["novelty"])
    name, unit = ("Novelty", "") if name == "novelty" else ("Force deviation", " eV/Å")
    print(
        f"{name} below {low:g}{unit}: {counts['below']} frames; up to {high:g}: "
        f"{counts['within']}; above: {counts['above']}.\n"
        f"Wrote {counts['written']} frames to {output}"
    )


@command(SOURCE, HEAD, output(metavar="MODEL"), OVERWRITE)
def import_(source: str, head: str | None, output: str, overwrite: bool) -> None:
    """Convert a pretrained model, or one of nequix, SevenNet or DeePMD-kit, to a model file."""
    require_new(output, overwrite)
    potential = minidp.import_model(source, head=head)
    potential.save(output)
    print(f"Wrote {output}, a model of {' '.join(potential.elements)}")


@command(MODEL, HEAD, output(metavar="DEEPMD_CHECKPOINT"), OVERWRITE)
def export(**options: Any) -> None:
    """Convert a model of DeePMD-kit's architecture to a checkpoint for it."""
    minidp.export_deepmd(**options)
    print(f"Wrote {options['output']}")


@command(HEADERS, output(metavar="OUT", help="a folder"))
def plugin(**options: Any) -> None:
    """Build the LAMMPS plugin for `pair_style minidp`."""
    from minidp.interfaces.plugin import build_plugin

    print(f"Wrote {build_plugin(**options)}")
