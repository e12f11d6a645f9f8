"""Make, merge, filter and split corpora: modules of bitcode to train on, in the layout of mlgo-utils.

example:
  suboz corpus make -o zlib build/compile_commands.json
  suboz corpus make -o mine -- make -B CC="suboz-cc clang"
  suboz corpus merge -o all zlib mine
  suboz corpus split -o parts all --hold-out mine
  suboz corpus show all
"""

import argparse
import json
import os
import re
import shlex
import sys
from collections import Counter
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from suboz.cli.building import count
from suboz.cli.plain import print_table
from suboz.compiler.process import Guard
from suboz.errors import SubozError
from suboz.text import printable
from suboz.train.corpus import Corpus, Module, load_corpus
from suboz.train.corpus_compiles import Collected, Recipe, from_database
from suboz.train.corpus_files import from_files
from suboz.train.corpus_writer import (
    check_destination,
    merged,
    random_projects,
    require_projects,
    split,
    write_corpus,
)

TAKES_BUILD_COMMAND = True
_PARTS = ("train", "held-out")
_MOST_SKIPS_SHOWN = 20


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def action(name: str, summary: str, example: str, writes: bool = True) -> argparse.ArgumentParser:
        sub = actions.add_parser(name, help=summary, description=summary)
        sub.epilog = f"example: suboz corpus {name} {example}"
        sub.set_defaults(action=name)
        if writes:
            sub.add_argument("-o", "--output", required=True, metavar="FOLDER", help="the folder to write")
            sub.add_argument("--force", action="store_true", help="replace a corpus that is there")
        return sub

    add = action(
        "make", "make a corpus from SOURCE, or from a build command after --", "-o zlib compile_commands.json"
    ).add_argument
    add(
        "source",
        nargs="?",
        metavar="SOURCE",
        help="a compile_commands.json; or objects with embedded bitcode, or bitcode: a file or a folder",
    )
    add("--project", default="", metavar="NAME", help="default: the name of the sources' folder")
    add("--flags", type=_words, default=(), help="clang flags to add to each compile, as in --flags=-Oz")
    add("--compiler", default="", metavar="CLANG", help="in place of those in a compile_commands.json")
    add("--jobs", "-j", type=count, default=0, metavar="N", help="compiles at once (default: all cores)")

    add = action("merge", "join corpora of one clang version", "-o all zlib mine").add_argument
    add("corpora", nargs="+", metavar="CORPUS")
    add("--icf", choices=("none", "safe", "all"), help="let every link fold identical code in this way")

    add = action(
        "filter", "keep the modules that pass every test", "-o arm all --target 'thumb*'"
    ).add_argument
    add("corpus", metavar="CORPUS")
    add("--project", action="append", default=[], metavar="NAME", help="may be repeated")
    add("--name", action="append", default=[], metavar="GLOB", help="of the module; may be repeated")
    add("--exclude", action="append", default=[], metavar="GLOB", help="names to drop; may be repeated")
    add("--target", default="*", metavar="GLOB", help="of the triple")
    add("--argument", type=_pattern, metavar="REGEX", help="found in a word of the command, as in ^-Oz$")
    add("--min-bytes", type=count, default=0, metavar="N", help="of bitcode")
    add("--max-bytes", type=count, default=sys.maxsize, metavar="N", help="of bitcode")

    add = action(
        "split", "write FOLDER/train and FOLDER/held-out, which share no project", "-o parts all --share 0.2"
    ).add_argument
    add("corpus", metavar="CORPUS")
    add("--hold-out", action="append", default=[], metavar="PROJECT", help="may be repeated")
    add("--share", type=_share, default=0.2, help="else, the share of projects to hold out (default: 0.2)")
    add("--seed", type=int, default=0, help="chooses them (default: 0)")

    add = action("show", "summarise a corpus by project", "all", writes=False).add_argument
    add("corpus", metavar="CORPUS")
    add("--json", action="store_true", help="print JSON")


def _words(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from error


def _share(text: str) -> float:
    if not re.fullmatch(r"0?\.\d*[1-9]\d*", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number between 0 and 1")
    return float(text)


def run(args: argparse.Namespace) -> int:
    if args.command and args.action != "make":
        raise SubozError(f"`suboz corpus {args.action}` runs no command", fix="remove the --")
    {"make": _make, "merge": _merge, "filter": _filter, "split": _split, "show": _show}[args.action](args)
    return 0


def _make(args: argparse.Namespace) -> None:
    if bool(args.source) == bool(args.command):
        raise SubozError("a corpus needs one source", fix="give either SOURCE or a build command after --")
    is_database = bool(args.source) and args.source.lower().endswith(".json")
    if args.compiler and not is_database:
        raise SubozError("--compiler goes with a compile_commands.json only", fix="leave it out")
    if args.flags and args.command:
        raise SubozError("--flags does not go with a build command", fix="give the flags to the build")
    check_destination(args.output, args.force)
    with Guard() as guard:
        recipe = Recipe(Path(guard.folder), args.project, args.flags, args.compiler, args.jobs)
        if args.command:
            from suboz.train.corpus_build import from_build  # only this needs the tuner

            collected = from_build(args.command, recipe)
        else:
            collected = (from_database if is_database else from_files)(args.source, recipe)
        _print_skipped(collected)
        if not collected.modules:
            raise SubozError(
                f"{args.source or 'the build'} gave no module",
                fix="mend what is listed above"
                if collected.skipped
                else "name a compile_commands.json, or a folder with .bc, .o or .a files",
            )
        _write(collected.corpus(Path(args.output)), args.output, args.force)


def _print_skipped(collected: Collected) -> None:
    skips = Counter(collected.skipped)
    for what, why in list(skips)[:_MOST_SKIPS_SHOWN]:
        times = f" ({skips[what, why]} times)" * (skips[what, why] > 1)
        print(printable(f"suboz: skipped {what}: {why}{times}"), file=sys.stderr)
    if len(skips) > _MOST_SKIPS_SHOWN:
        print(f"suboz: skipped {len(collected.skipped)} in all", file=sys.stderr)


def _write(corpus: Corpus, folder: str, overwrite: bool) -> None:
    write_corpus(corpus, folder, overwrite)
    counts = {"module": len(corpus.modules), "project": len(corpus.projects), "link": len(corpus.links)}
    print(f"{printable(folder)}:", ", ".join(f"{n} {noun}{'s' * (n != 1)}" for noun, n in counts.items()))


def _merge(args: argparse.Namespace) -> None:
    corpus = merged([load_corpus(path) for path in args.corpora])
    if args.icf:
        folding = "" if args.icf == "none" else args.icf
        corpus = replace(corpus, links=tuple(replace(link, folding=folding) for link in corpus.links))
    _write(corpus, args.output, args.force)


def _filter(args: argparse.Namespace) -> None:
    corpus = load_corpus(args.corpus)
    require_projects(corpus, args.project)

    def passes(module: Module) -> bool:
        return (
            (not args.project or module.project in args.project)
            and any(fnmatchcase(module.name, glob) for glob in args.name or ["*"])
            and not any(fnmatchcase(module.name, glob) for glob in args.exclude)
            and fnmatchcase(module.target, args.target)
            and (not args.argument or any(map(args.argument.search, module.arguments)))
            and args.min_bytes <= os.path.getsize(module.bitcode) <= args.max_bytes
        )

    _write(corpus.only(filter(passes, corpus.modules)), args.output, args.force)


def _split(args: argparse.Namespace) -> None:
    corpus = load_corpus(args.corpus)
    parts = split(corpus, args.hold_out or random_projects(corpus, args.share, args.seed))
    folders = [os.path.join(args.output, name) for name in _PARTS]
    for folder in folders:
        check_destination(folder, args.force)
        if corpus.folder.resolve().is_relative_to(Path(folder).resolve()):
            raise SubozError(f"{folder} holds the corpus that is being split", fix="name another folder")
    for part, folder in zip(parts, folders, strict=True):
        _write(part, folder, args.force)


def _show(args: argparse.Namespace) -> None:
    corpus = load_corpus(args.corpus)
    members: dict[str, list[Module]] = {}
    for module in corpus.modules:
        members.setdefault(module.project, []).append(module)
    project_of = {module.name: module.project for module in corpus.modules}
    links = Counter(project_of[link.modules[0]] for link in corpus.links)
    sizes = {name: sum(os.path.getsize(m.bitcode) for m in modules) for name, modules in members.items()}
    targets = {name: sorted({module.target for module in modules}) for name, modules in members.items()}
    is_thin = bool(corpus.modules[0].thinlto_index)
    if args.json:
        projects = [
            {
                "name": name,
                "modules": len(modules),
                "links": links[name],
                "bitcode_bytes": sizes[name],
                "targets": targets[name],
            }
            for name, modules in members.items()
        ]
        facts = {"version": 1, "compiler": corpus.compiler_version, "thinlto": is_thin, "projects": projects}
        print(json.dumps(facts, indent=2))
        return
    print(f"Made by {printable(corpus.compiler_version) or 'an unknown compiler'}{', for ThinLTO' * is_thin}")
    rows = [
        [name, f"{len(modules):,}", f"{links[name]:,}", f"{sizes[name]:,}", " ".join(targets[name])]
        for name, modules in members.items()
    ]
    rows.append(
        ["total", f"{len(corpus.modules):,}", f"{len(corpus.links):,}", f"{sum(sizes.values()):,}", ""]
    )
    print_table(["project", "modules", "links", "bitcode bytes", "targets"], rows, "<>>><")
