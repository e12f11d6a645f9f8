"""Getting a unit ready for the search: its functions, LLVM's own result, and what an old plan had for it."""

import os
from dataclasses import dataclass

from suboz.compiler.archive import is_archive, read_members
from suboz.compiler.command import NO_OPTIMISER, linker_flags, llvm_flags
from suboz.compiler.elf import Elf, code_digest, read_elf
from suboz.compiler.host import run
from suboz.compiler.ir import Function, read_addresses, read_functions
from suboz.compiler.passes import numbers_of
from suboz.compiler.process import Guard
from suboz.tune.flags import OBJECT_NAME, lto_objects
from suboz.tune.objects import Pieces, read_pieces
from suboz.tune.plan import COMPILE, FULL_LTO, Entry
from suboz.tune.program import run_link
from suboz.tune.unit import (
    OPTION,
    SETTING,
    Choices,
    Request,
    Trial,
    TrialError,
    Unit,
    frozen,
    llvm_decisions,
    named_choices,
    skipped_runs,
    time_left,
    try_choices,
    try_entry,
)

_GUESSABLE_BYTES = 200_000  # in a file this small our guess at LLVM's rule is usually exact, and saves a run
_BITCODE_MAGIC = b"BC\xc0\xde"
# Our pipeline runs without the summary that control-flow integrity and devirtualisation work from.
_NEEDS_LTO_SUMMARY = ("@llvm.type.test", "@llvm.public.type.test", "@llvm.type.checked.load")


@dataclass
class Prepared:
    functions: dict[str, Function]
    address_taken: set[str]
    plain: Pieces
    first: Trial  # with LLVM's own decisions; in full LTO, nearly so
    resumed: tuple[Trial, Choices] | None = None
    plain_image_size: int = 0  # of an LTO link


def prepare(unit: Unit, old: Entry | None, start_by: float, deadline: float) -> Prepared:
    request = Request(unit, {}, deadline, renumber=unit.can_skip_passes, keep=True)
    time_left(start_by)
    texts = _ir_texts(unit, deadline)
    functions = {name: function for text in texts for name, function in read_functions(text).items()}
    addresses = set[str]().union(*map(read_addresses, texts))
    if unit.kind == COMPILE:
        first = _as_llvm_decides(request)
        prepared = Prepared(functions, addresses, first.pieces, first)
    else:
        assert unit.link
        with Guard() as guard:
            extra = linker_flags(
                *llvm_flags("-stack-size-section"), f"--lto-obj-path={guard.path(OBJECT_NAME)}"
            )
            size = run_link(unit.link, guard, {}, extra, unit.label).stored_size()
            plain = read_pieces(map(Elf, lto_objects(guard)), unit.index, is_lto=True)
        prepared = Prepared(functions, addresses, plain, try_choices(request), plain_image_size=size)
    if old:
        prepared.resumed = _resume(request, old, functions)
    return prepared


def plain_pieces(unit: Unit) -> Pieces:
    """For a unit that is not searched."""
    return read_pieces([read_elf(unit.plain_object)], unit.index) if unit.plain_object else Pieces()


def _as_llvm_decides(request: Request) -> Trial:
    unit = request.unit
    if "-Os" not in unit.flags and unit.has_sections and os.path.getsize(unit.bitcode) < _GUESSABLE_BYTES:
        trial = try_choices(request)
        if trial.entry.code == code_digest([read_elf(unit.plain_object)]):
            return trial
    entry = Entry(unit.kind, unit.key, unit.label)
    entry.decisions = llvm_decisions(unit, time_left(request.deadline))
    return try_entry(request, entry)[0]


def _resume(request: Request, old: Entry, functions: dict[str, Function]) -> tuple[Trial, Choices] | None:
    unit, code = request.unit, old.code
    try:
        if old.key == unit.key:
            trial, choices = try_entry(request, old)
            is_whole = numbers_of(skipped_runs(choices), trial.schedule or {}) == trial.entry.skips
            if is_whole and (trial.entry.code == code or not unit.has_sections):
                return trial, choices
    except TrialError:
        pass
    # The code has changed. What the entry says by name is still a better start than nothing.
    named = named_choices(old).items()
    choices = {
        key: name for key, name in named if key[0] == OPTION or (key[0] == SETTING and key[1] in functions)
    }
    try:
        trial = try_choices(request._replace(choices=choices))
    except TrialError:
        return None
    return trial, frozen(choices, trial)


def _ir_texts(unit: Unit, deadline: float) -> list[str]:
    with Guard() as guard:
        if unit.link is None:
            modules = [unit.bitcode]
        elif unit.kind == FULL_LTO:
            merge_only = linker_flags("--plugin-opt=emit-llvm", "--lto-newpm-passes=verify")
            argv = unit.link.argv(guard, guard.path("merged.bc"), {}, merge_only)
            run(argv, unit.cwd, time_left(deadline))
            modules = [guard.path("merged.bc")]
        else:
            contents = [data for path in unit.link.files().values() for data in _members(path)]
            bitcode = [data for data in contents if data.startswith(_BITCODE_MAGIC)]
            modules = [guard.write(f"{index}.bc", data) for index, data in enumerate(bitcode)]
        texts = []
        for module in modules:
            flags = [f"--target={unit.target}", "-w", "-S", "-emit-llvm", *NO_OPTIMISER]
            finished = run(
                [unit.compiler, *flags, "-o", "-", "-x", "ir", module], timeout=time_left(deadline)
            )
            if finished.status:
                raise TrialError(f"the IR of {unit.label} cannot be read", fix="link with lld")
            texts.append(finished.stdout.decode(errors="surrogateescape"))
    if unit.link and any(mark in text for text in texts for mark in _NEEDS_LTO_SUMMARY):
        raise TrialError(f"{unit.label} uses CFI or whole-program devirtualisation", fix="none is needed")
    return texts


def _members(path: str) -> list[bytes]:
    with open(path, "rb") as file:
        data = file.read()
    return (
        [contents for _, contents in read_members(data, os.path.dirname(path))]
        if is_archive(data)
        else [data]
    )
