"""The commands' arguments."""

from argparse import ArgumentParser
from typing import Any

import minidp
from minidp.cli import commands


def _data(command: ArgumentParser, name: str = "data", shown: str = "DATA") -> None:
    command.add_argument(name, nargs="+", metavar=shown, help="files, folders or globs")
    words = "how to read it, as in the config's `data`, such as energy_key=E"
    command.add_argument("--read", action="append", default=[], metavar="key=value", help=words)


def _head(command: ArgumentParser) -> None:
    command.add_argument("--head", metavar="NAME", help="of a model with several")


def _running(command: ArgumentParser) -> None:
    _head(command)
    command.add_argument("--dtype", help="float32 or float64 (default: the model's)")
    command.add_argument("--device", default="auto", help="cpu, cuda or auto")
    command.add_argument(
        "--ops", action="append", default=[], metavar="key=value", help="as in `ops`"
    )


def _output(command: ArgumentParser, shown: str) -> None:
    command.add_argument("-o", "--output", required=True, metavar=shown)
    command.add_argument("--overwrite", action="store_true", help="replace it if it exists")


def parsers() -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    """The whole parser, and each command's."""
    parser = ArgumentParser(prog="minidp", description=minidp.__doc__)
    parser.add_argument("--version", action="version", version=f"minidp {minidp.__version__}")
    group = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any) -> ArgumentParser:
        sub = group.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
        sub.set_defaults(run=run)
        return sub

    train = command("train", commands.train)
    train.add_argument("config", metavar="CONFIG", help="a YAML file, or a DeePMD-kit input")
    train.add_argument("overrides", nargs="*", metavar="key.path=value", help="changes to it")
    train.add_argument("--resume", action="store_true", help="continue the run in `output`")
    train.add_argument("--overwrite", action="store_true", help="replace the run in `output`")

    learn = command("learn", commands.learn)
    learn.add_argument("config", metavar="CONFIG", help="a YAML file with structures and a teacher")
    learn.add_argument("overrides", nargs="*", metavar="key.path=value", help="changes to it")
    learn.add_argument("--resume", action="store_true", help="continue the run in `output`")

    check = command("check", commands.check)
    check.add_argument("model", metavar="MODEL")
    check.add_argument("--json", action="store_true", help="print one JSON object")
    words = "the page of plots (default: check.html, which replaces an earlier check's)"
    check.add_argument("--report", metavar="PAGE", help=words)
    check.add_argument("--overwrite", action="store_true", help="replace PAGE if it exists")
    _running(check)

    test = command("test", commands.test)
    test.add_argument("model", metavar="MODEL")
    _data(test)
    test.add_argument("--json", action="store_true", help="print one JSON object, in ASE's units")
    test.add_argument(
        "--report",
        nargs="?",
        const="report.html",
        metavar="PAGE",
        help="write an HTML page (default: report.html)",
    )
    test.add_argument("--overwrite", action="store_true", help="replace PAGE if it exists")
    _running(test)

    predict = command("predict", commands.predict)
    predict.add_argument("model", metavar="MODEL")
    _data(predict)
    _output(predict, "OUT.extxyz")
    predict.add_argument("--descriptors", action="store_true", help="add each atom's features")
    predict.add_argument("--novelty", action="store_true", help="add each atom's novelty")
    predict.add_argument("--prefix", default="minidp_", help="of the new keys (default: minidp_)")
    _running(predict)

    inspect = command("inspect", commands.inspect)
    _data(inspect, "paths", "DATA_OR_MODEL")
    inspect.add_argument("--json", action="store_true", help="print JSON")
    inspect.add_argument("--cutoff", type=float, default=5.0, help="for neighbours (default: 5 Å)")

    select = command("select", commands.select)
    _data(select)
    select.add_argument(
        "--models", nargs="+", required=True, metavar="MODEL", help="one, or a committee"
    )
    _output(select, "OUT.extxyz")
    select.add_argument("--low", type=float, default=0.05, help="the window's start (0.05 eV/Å)")
    select.add_argument("--high", type=float, default=0.5, help="its end (0.5 eV/Å)")
    words = "the window of a single model (1 10)"
    select.add_argument("--novelty", nargs=2, type=float, metavar=("LOW", "HIGH"), help=words)
    select.add_argument("--most", type=int, metavar="N", help="keep N frames that are unlike")
    _running(select)

    convert = command("import", commands.import_model)
    convert.add_argument("checkpoint", metavar="DEEPMD_CHECKPOINT", help="a .pt, or a frozen .pth")
    _head(convert)
    _output(convert, "MODEL")

    export = command("export", commands.export_model)
    export.add_argument("model", metavar="MODEL")
    _head(export)
    _output(export, "DEEPMD_CHECKPOINT")

    plugin = command("plugin", commands.plugin)
    words = "with LAMMPS's pair.h and its MPI's mpi.h (default: those of the lammps wheel here)"
    plugin.add_argument("--headers", nargs="+", default=[], metavar="DIR", help=words)
    plugin.add_argument("-o", "--output", required=True, metavar="OUT", help="a folder")
    return parser, group.choices
