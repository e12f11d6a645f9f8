"""Getting a unit ready for the search: its functions, LLVM's own result, and what an old plan had for it."""

import os
from dataclasses import dataclass
from functools import cached_property

from suboz.compiler.archive import is_archive, read_members
from suboz.compiler.binary import parse_binary
from suboz.compiler.command import NO_OPTIMISER, linker_flags, llvm_flags
from suboz.compiler.host import run
from suboz.compiler.ir import Function, call_graph, read_addresses, read_functions, read_tail_calls
from suboz.compiler.process import Guard
from suboz.tune.flags import OBJECT_NAME, generated_objects
from suboz.tune.objects import Pieces, local_key, read_pieces
from suboz.tune.plan import COMPILE, FULL_LTO, Entry
from suboz.tune.program import run_link
from suboz.tune.speed import Flow, read_flows
from suboz.tune.start import Shipped, Start, start_after_edit, start_from_plan, start_from_policy
from suboz.tune.table import SHORT_PIPELINE
from suboz.tune.unit import (
    OPTION,
    Choices,
    Request,
    Trial,
    TrialError,
    Unit,
    as_llvm_decides,
    time_left,
    try_choices,
    try_entry,
)

_LTO_START: Choices = {(OPTION, SHORT_PIPELINE): SHORT_PIPELINE}
_BITCODE_MAGIC = b"BC\xc0\xde"
# Our pipeline runs without the summary that control-flow integrity and devirtualisation work from.
_NEEDS_LTO_SUMMARY = ("@llvm.type.test", "@llvm.public.type.test", "@llvm.type.checked.load")


@dataclass
class Prepared:
    functions: dict[str, Function]
    address_taken: set[str]
    optimised_calls: dict[str, frozenset[str]]
    tail_calls: dict[str, set[str]]
    plain: Pieces
    first: Trial  # with LLVM's own decisions; in full LTO, nearly so
    plain_image_size: int  # of an LTO link
    flows: dict[str, Flow]
    resumed: Start | None = None

    @property
    def calls(self) -> dict[str, frozenset[str]]:
        return call_graph(self.functions)

    @cached_property
    def dispatchers(self) -> set[str]:
        return {name for name, flow in self.flows.items() if flow.dispatches}


def function_key(unit: Unit, prepared: Prepared, name: str) -> str:
    function = prepared.functions.get(name)
    return local_key(name, unit.index) if unit.kind != COMPILE or (function and function.is_local) else name


def prepare(
    unit: Unit, old: Entry | None, start_by: float, deadline: float, shipped: Shipped | None = None
) -> Prepared:
    request = Request(unit, {}, deadline, renumber=unit.can_skip_passes, keep=True)
    time_left(start_by)
    texts = _ir_texts(unit, deadline)
    functions = {name: function for text in texts for name, function in read_functions(text).items()}
    if unit.link is None:
        entry = Entry(unit.kind, unit.key, unit.label)
        entry.decisions, optimised = as_llvm_decides(unit, time_left(deadline))
        # Only the trial that the search starts from needs the numbers of its passes.
        first = try_entry(request._replace(renumber=False) if old or shipped else request, entry)[0]
        plain, size, optimised_functions = first.pieces, 0, read_functions(optimised)
    else:
        with Guard() as guard:
            extra = linker_flags(
                *llvm_flags("-stack-size-section"), f"--lto-obj-path={guard.path(OBJECT_NAME)}"
            )
            size = run_link(unit.link, guard, {}, extra, unit.label).stored_size()
            plain = read_pieces(map(parse_binary, generated_objects(guard)), unit.index, is_lto=True)
        first = try_choices(request._replace(choices=_LTO_START if unit.kind == FULL_LTO else {}))
        optimised, optimised_functions = "".join(texts), functions
    addresses = set[str]().union(*map(read_addresses, texts))
    calls, tail_calls = call_graph(optimised_functions), read_tail_calls(optimised)
    prepared = Prepared(functions, addresses, calls, tail_calls, plain, first, size, read_flows(optimised))
    prepared.resumed = start_from_plan(request, old) if old else None
    if not prepared.resumed:
        if shipped and (shipped.decisions or not old):
            callers = [name for name, callees in calls.items() if callees]
            prepared.resumed = start_from_policy(request, shipped, first, callers, prepared.dispatchers)
        if old:
            inlining = prepared.resumed.trial if prepared.resumed else first
            prepared.resumed = start_after_edit(request, old, inlining, functions) or prepared.resumed
    return prepared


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
