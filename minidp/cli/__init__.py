"""The `minidp` command: parse, call the Python API, print."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from minidp.cli.arguments import parsers
from minidp.cli.console import showing_the_log
from minidp.core.errors import InputError


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"minidp: warning: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser, subcommands = parsers()
    if arguments and arguments[0] in subcommands:  # so that flags may stand between overrides
        options = subcommands[arguments[0]].parse_intermixed_args(arguments[1:])
    else:
        options = parser.parse_args(arguments)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a file's name need not be valid text
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), showing_the_log():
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
