"""Confirming the search's state with the user's own flags and the real links."""

import math
import time
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from suboz.compiler.binary import parse_binary
from suboz.compiler.elf import code_digest
from suboz.tune.checksum import code_part
from suboz.tune.experiment import Shift
from suboz.tune.image import Image, Linked, link
from suboz.tune.plan import COMPILE, Entry
from suboz.tune.program import Probed, Program, relink
from suboz.tune.state import State
from suboz.tune.table import PLAIN
from suboz.tune.unit import Trial, try_choices


class Built(NamedTuple):
    """One unit under one set of choices. Trials put every function in a section, which a build may not."""

    modelled: Trial
    as_given: Trial
    is_shipped: bool = False  # it is what the launcher makes with no entry


@dataclass(frozen=True)
class Confirmed:
    entries: list[Entry]
    sizes: dict[str, int]  # of each program, by its output; and under "" of the modelled library
    linked: Linked
    built: Mapping[int, Built] = field(default_factory=dict)  # the units that are not plain

    @property
    def size(self) -> int:
        return sum(self.sizes.values())


class Confirmer:
    def __init__(
        self,
        state: State,
        programs: Sequence[Program],
        probes: Mapping[str, Probed],
        library: Image | None,
        shipped: Mapping[int, Built],
    ) -> None:
        self.shipped = shipped
        self.unsearched: Mapping[int, Built] = {}  # what becomes of the units that the search leaves alone
        self._state, self._programs, self.library = state, programs, library
        self._plain_objects = {u.index: Path(u.plain_object).read_bytes() for u in state.units if not u.link}
        self._measuring_seconds = 0.0
        self._plain_codes: dict[int, str] = {}
        self._realised: dict[int, Built] = {}
        sizes = {
            program.output: state.prepared[program.units[0]].plain_image_size
            if program.is_lto
            else probes[program.output].size
            for program in programs
        }
        if library:
            sizes[""] = round(link([library], state.plain_pieces).size)
        self.plain = Confirmed([], sizes, state.plain)

    def confirm(self) -> Confirmed:
        """The search's state, less the units that it does nothing for. Raises LinkError."""
        built = {
            i: b for i, b in self._build().items() if code_part(b.as_given.entry.code) != self._plain_code(i)
        }
        for program in self._programs:
            unit = built.get(program.units[0]) if program.is_lto else None
            if unit and parse_binary(unit.as_given.output).stored_size() >= self.plain.sizes[program.output]:
                del built[program.units[0]]
        return self.measure({**self.unsearched, **built})

    def _plain_code(self, unit: int) -> str:
        if unit not in self._plain_codes and unit in self._plain_objects:
            self._plain_codes[unit] = code_digest([parse_binary(self._plain_objects[unit])])
        return self._plain_codes.get(unit, "")

    def objects(self, built: Mapping[int, Built]) -> dict[int, bytes]:
        """Every compile's object, and the image of each LTO link in `built`."""
        return self._plain_objects | {index: unit.as_given.output for index, unit in built.items()}

    def measure(self, built: Mapping[int, Built]) -> Confirmed:
        """The build in which these units are tuned and the others plain. Raises LinkError."""
        state, sizes, objects = self._state, dict(self.plain.sizes), self.objects(built)
        began = time.time()
        for program in self._programs:
            if not built.keys().isdisjoint(program.units):
                image = (
                    parse_binary(objects[program.units[0]]) if program.is_lto else relink(program, objects)
                )
                sizes[program.output] = image.stored_size()
        pieces = [built[i].modelled.pieces if i in built else p for i, p in enumerate(state.plain_pieces)]
        if self.library:
            sizes[""] = round(link([self.library], pieces).size)
        linked = link(state.images, pieces)
        before, after, entries = state.plain.by_unit(), linked.by_unit(), []
        for index in [*built, *(self.shipped.keys() - built.keys())]:
            if index not in built:  # without an entry it would get the shipped policy
                entry = Entry(COMPILE, state.units[index].key)
                entry.code, entry.options = self._plain_code(index), [PLAIN]
            elif built[index].is_shipped:
                continue
            else:
                entry = copy(built[index].as_given.entry)
            entry.label, entry.saves = state.units[index].label, round(before[index] - after[index])
            entries.append(entry)
        self._measuring_seconds = max(self._measuring_seconds, time.time() - began)
        return Confirmed(entries, sizes, linked, built)

    def most_seconds(self, workers: int) -> float:
        """How long `confirm` may take."""
        state = self._state
        costs = [
            state.cost(i, Shift.SELDOM, keep=True) for i in state.trials if not state.units[i].has_sections
        ]
        return self._measuring_seconds + max([sum(costs) / workers, *costs])

    def _build(self) -> dict[int, Built]:
        state, futures, built = self._state, {}, {}
        for index, trial in state.trials.items():
            unit = state.units[index]
            if trial is state.prepared[index].first and not unit.link:
                continue
            if unit.has_sections:
                built[index] = Built(trial, trial)
            elif (known := self._realised.get(index)) and known.modelled is trial:
                built[index] = known
            else:
                request = state.request(index, state.choices[index], Shift.SELDOM, math.inf, keep=True)
                futures[index] = state.pool.submit(try_choices, request._replace(as_given=True))
        built |= {index: Built(state.trials[index], future.result()) for index, future in futures.items()}
        self._realised = built
        return dict(built)
