"""The `minidp` command: parse, call the Python API, print."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import minidp
from minidp.cli import commands
from minidp.errors import InputError


def _parser() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(prog="minidp", description=minidp.__doc__)
    parser.add_argument("--version", action="version", version=f"minidp {minidp.__version__}")
    group = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any) -> argparse.ArgumentParser:
        sub = group.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
        sub.set_defaults(run=run)
        return sub

    train = command("train", commands.train)
    train.add_argument("config", metavar="CONFIG", help="a YAML file; only data.train is required")
    train.add_argument("overrides", nargs="*", metavar="key.path=value", help="changes to it")
    train.add_argument("--resume", action="store_true", help="continue the run in `output`")
    train.add_argument("--overwrite", action="store_true", help="replace the run in `output`")

    test = command("test", commands.test)
    test.add_argument("model", metavar="MODEL")
    test.add_argument("data", nargs="+", metavar="DATA", help="files, folders or globs")
    test.add_argument("--json", action="store_true", help="print one JSON object, in ASE's units")
    for label in ("energy", "forces", "stress"):
        test.add_argument(f"--{label}-key", metavar="KEY", help=f"where extxyz keeps the {label}")
    test.add_argument("--dtype", help="float32 or float64 (default: the model's)")
    test.add_argument("--device", default="auto", help="cpu, cuda or auto")
    test.add_argument("--ops", action="append", default=[], metavar="key=value", help="as in `ops`")

    convert = command("import", commands.import_model)
    convert.add_argument("checkpoint", metavar="DEEPMD_CHECKPOINT")
    convert.add_argument("-o", "--output", required=True, metavar="MODEL")
    convert.add_argument("--overwrite", action="store_true", help="replace MODEL if it exists")
    return parser, group.choices


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"minidp: warning: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser, subcommands = _parser()
    if arguments and arguments[0] in subcommands:  # so that flags may stand between overrides
        options = subcommands[arguments[0]].parse_intermixed_args(arguments[1:])
    else:
        options = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            options.run(options)
    except InputError as error:
        print(f"minidp: error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as in `minidp test ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        print(f"minidp: error: {error}. Check the path and its permissions.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
