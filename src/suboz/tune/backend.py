"""A unit's optimised IR. Experiments on the code generator start from it, and take a third of the time."""

from dataclasses import replace
from typing import NamedTuple

from suboz.compiler.channel import replay_inlining
from suboz.compiler.command import KEEP_USE_ORDER, NO_OPTIMISER
from suboz.compiler.host import Session
from suboz.compiler.passes import Schedule
from suboz.compiler.process import Guard
from suboz.files import write_atomically
from suboz.tune.flags import OBJECT_NAME, flags_for
from suboz.tune.plan import Entry
from suboz.tune.unit import (
    SECTION_FLAGS,
    Request,
    TrialError,
    Unit,
    backend_choices,
    time_left,
    try_choices,
)
from suboz.workers import InputPath


class Backend(NamedTuple):
    unit: Unit  # compiles the optimised IR
    schedule: Schedule
    seconds: float


def make_backend(request: Request, entry: Entry) -> Backend:
    """`entry` is what `request` compiled to."""
    unit = request.unit
    with Guard() as guard:
        flags = flags_for(entry, replay_inlining(guard.path("inline"), entry.decisions), guard)
        argv = unit.argv(guard, [*flags, *SECTION_FLAGS, "-emit-llvm", *KEEP_USE_ORDER])
        timeout = time_left(request.deadline, request.limit)
        with Session(lambda _: argv, cwd=unit.cwd, timeout=timeout, guard=guard) as session:
            if session.finish().status:
                raise TrialError(f"{unit.label} does not compile to IR", fix="none is needed")
            write_atomically(path := f"{unit.bitcode}.optimised", guard.read(OBJECT_NAME))
    backend = replace(unit, bitcode=InputPath(path), flags=(*unit.flags, *NO_OPTIMISER))
    options = backend_choices(request.choices)
    trial = try_choices(
        Request(backend, options, request.deadline, renumber=True, keep=True, limit=request.limit)
    )
    return Backend(backend, trial.schedule or {}, trial.seconds)
