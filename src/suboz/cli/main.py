"""The `suboz` command. Only the chosen subcommand's module is imported."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from suboz.errors import SubozError

# Each has a module `suboz.cli.NAME` with `configure(parser)` and `run(args) -> int`.
# The module's docstring is its help text, example included.
COMMANDS = {
    "demo": "tune a bundled example, run it and show the saving",
    "tune": "search for a smaller build of your project and write a plan",
    "report": "show where the bytes went, for a plan or for any two builds",
    "doctor": "list the compilers found and what each supports",
    "trace": "write the training log of one compile",
    "estimate": "estimate each function's native size from IR",
    "log": "show, summarise and convert training logs",
    "model": "show, check, optimise and quantise TFLite models",
    "corpus": "make, merge, filter and split corpora of modules to train on",
    "train": "train a policy on a corpus, and export it",
    "compare": "compare policies on a corpus, and show which features matter",
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="suboz",
        description="Make C and C++ programs smaller than -Oz with stock clang.",
        epilog="example: suboz tune --budget 60 -- make -B CC='suboz-cc clang'",
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        if argv and argv[0] == name:
            module = import_module(f"suboz.cli.{name}")
            command.description = module.__doc__
            module.configure(command)
            command.set_defaults(run=module.run)
            if getattr(module, "TAKES_BUILD_COMMAND", False):
                # argparse cannot tell the words after `--` from other positional arguments.
                end = argv.index("--") if "--" in argv else len(argv)
                command.set_defaults(command=list(argv[end + 1 :]))
                argv = argv[:end]
    args = parser.parse_args(argv)
    if args.version:
        from importlib.metadata import version

        print(f"suboz {version('suboz')}")
        parser.exit()
    if "run" not in args:
        parser.print_help(sys.stderr)
        parser.exit(2)
    return args


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a letter of a user's name
    try:
        args = parse(sys.argv[1:] if argv is None else argv)
        status: int = args.run(args)
        sys.stdout.flush()
        return status
    except SubozError as error:
        print(f"suboz: error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
