"""Modules from compile commands: those of a compile_commands.json, or those that a build runs."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from suboz.compiler.command import KEEP_USE_ORDER, NO_OPTIMISER, Compile, Declined, classify, compiler_length
from suboz.compiler.host import run
from suboz.compiler.probe import probe
from suboz.compiler.toolchain import cxx_driver
from suboz.errors import SubozError
from suboz.train.corpus import Corpus, Link, Module, driver_cc1, first_error, read_json, with_default_links
from suboz.train.corpus_bitcode import clang_version
from suboz.train.corpus_writer import common_version, distinct
from suboz.workers import InputPath, core_count, local_workers

MAX_DATABASE_BYTES = 1 << 30
_NO_LTO = "-fno-lto"  # a module is replayed on its own, down to an object
_FRONT_END_ONLY = ["-emit-llvm", "-w", *NO_OPTIMISER, *KEEP_USE_ORDER]
# These make the launcher leave a compile alone, but change nothing that a corpus keeps.
_IMMATERIAL = ("-fembed-bitcode", "-frecord-", "-grecord-", "-save-temps", "--save-temps", "-ffat-lto-")


@dataclass(frozen=True)
class Recipe:
    """How to make modules."""

    scratch: Path  # a folder for bitcode, which must last until the corpus is written
    project: str = ""  # default: the name of the folder that holds the sources
    flags: tuple[str, ...] = ()  # of the driver; they come last in each command
    compiler: str = ""  # in place of each command's own
    jobs: int = 0  # default: all cores


@dataclass
class Collected:
    """Modules on their way into a corpus."""

    modules: list[Module] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    versions: set[str] = field(default_factory=set)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # what, and why

    def corpus(self, folder: Path) -> Corpus:
        links = with_default_links(self.modules, self.links)
        return Corpus(folder, tuple(self.modules), links, common_version(self.versions))


class Job(NamedTuple):
    command: Compile
    cwd: str
    bitcode: str  # where it is, or where to write it

    @property
    def source(self) -> str:
        return os.path.normpath(os.path.join(self.cwd, self.command.source))


def from_database(path: str | os.PathLike[str], recipe: Recipe) -> Collected:
    """Run the front end once on each source file of a compile_commands.json."""
    entries = read_json(path, MAX_DATABASE_BYTES)
    if not isinstance(entries, list):
        raise SubozError(f"{path} is not a list of compile commands", fix="name a compile_commands.json")
    collected, jobs = Collected(), dict[str, Job]()
    home = os.path.dirname(os.path.abspath(path))
    for number, entry in enumerate(entries, 1):
        try:
            argv, cwd = _read_entry(entry, home)
            job = job_for(argv, cwd, str(recipe.scratch / f"{number}.bc"), recipe)
        except SubozError as error:
            label = entry.get("file") if isinstance(entry, dict) else None
            collected.skipped.append((str(label or f"entry {number}"), error.cause))
            continue
        if jobs.setdefault(job.source, job) is not job:
            collected.skipped.append((job.source, "an earlier entry compiles the same file"))
    run_jobs(list(jobs.values()), recipe, collected)
    return collected


def _read_entry(entry: Any, home: str) -> tuple[list[str], str]:
    try:
        argv = entry["arguments"] if "arguments" in entry else shlex.split(entry["command"] + "")
        cwd = os.path.join(home, entry.get("directory", ""))
        if isinstance(argv, list) and argv and b"\0" not in os.fsencode("".join([*argv, cwd])):
            return argv, cwd
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise SubozError("it has no well-formed `command` or `arguments`", fix="make the file again")


def job_for(argv: Sequence[str], cwd: str, bitcode: str, recipe: Recipe) -> Job:
    """Raises SubozError, with the reason, for a command that cannot give a module."""
    argv = argv[1:] if len(argv) > 1 and os.path.basename(argv[0]) == "suboz-cc" else argv
    compiler, *given = argv[compiler_length(list(argv)) - 1 :]
    if recipe.compiler:
        compiler = cxx_driver(recipe.compiler) if "++" in os.path.basename(compiler) else recipe.compiler
    elif os.sep in compiler:
        compiler = os.path.join(cwd, compiler)
    words: list[str] = []
    for word in given:
        if not word.startswith(_IMMATERIAL):
            words.append(word)
        elif words[-1:] == ["-Xclang"]:
            words.pop()
    end = words.index("--") if "--" in words else len(words)
    command = classify([compiler, *words[:end], *recipe.flags, *words[end:]], cwd)
    if not isinstance(command, Compile):
        reason = command.reason if isinstance(command, Declined) and "-c" in words else "it has no -c"
        raise SubozError(reason, fix="none is needed")
    if command.level == "-O0":
        raise SubozError("it is not optimised; add --flags=-Oz", fix="none is needed")
    return Job(command, cwd, bitcode)


def run_jobs(jobs: Sequence[Job], recipe: Recipe, collected: Collected) -> None:
    """Add each job's module to `collected`, or else the reason why it gives none."""
    if not jobs:
        return
    root = os.path.commonpath([os.path.dirname(job.source) for job in jobs])
    project = recipe.project or project_name(root)
    names = distinct(os.path.relpath(job.source, root) for job in jobs)
    versions = {name: _version_of(name) for name in {job.command.compiler[-1] for job in jobs}}
    common_version(versions.values())
    with local_workers(recipe.jobs or core_count()) as workers:
        futures = [versions[job.command.compiler[-1]] and workers.submit(_front_end, job) for job in jobs]
        for job, name, future in zip(jobs, names, futures, strict=True):
            compiler = job.command.compiler[-1]
            if isinstance(future, str):
                collected.skipped.append((job.source, f"{compiler} is missing or not clang; add --compiler"))
                continue
            try:
                collected.modules.append(
                    Module(f"{name}.o", project, InputPath(job.bitcode), future.result())
                )
                collected.versions.add(versions[compiler])
            except SubozError as error:
                collected.skipped.append((job.source, error.cause))


def project_name(folder: str) -> str:
    """The folder's name, unless that says nothing."""
    telling = [
        part for part in Path(folder).parts[1:] if part not in ("src", "source", "lib", "build", "obj")
    ]
    return telling[-1] if telling else "project"


def _version_of(compiler: str) -> str:
    try:
        return clang_version(probe([compiler]).version)
    except SubozError:
        return ""


def _front_end(job: Job) -> tuple[str, ...]:
    """Write the job's bitcode, if it is not there yet. Return the cc1 words of the plain compile."""
    if os.path.exists(job.bitcode):  # the build may have removed its source and its folder since
        flags = job.command.private_flags()
        argv = [job.command.compiler[-1], *flags, "-c", "-x", job.command.language, os.devnull]
        return driver_cc1(argv, job.cwd if os.path.isdir(job.cwd) else None)
    finished = run(job.command.private_argv(job.bitcode, [_NO_LTO, *_FRONT_END_ONLY]), job.cwd)
    if finished.status:
        raise SubozError(first_error(finished.stderr.decode(errors="replace")), fix="make it compile")
    return driver_cc1(job.command.private_argv(os.devnull, [_NO_LTO]), job.cwd)
