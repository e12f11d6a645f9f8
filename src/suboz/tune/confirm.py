"""Confirming the search's state with the user's own flags and the real links."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from suboz.compiler.elf import Elf, code_digest
from suboz.tune.experiment import Shift
from suboz.tune.image import Image, Linked, link
from suboz.tune.plan import Entry
from suboz.tune.program import Probed, Program, relink
from suboz.tune.state import State
from suboz.tune.unit import Trial, try_choices


@dataclass(frozen=True)
class Confirmed:
    entries: list[Entry]
    sizes: dict[str, int]  # of each program, by its output; and under "" of the modelled library
    linked: Linked

    @property
    def size(self) -> int:
        return sum(self.sizes.values())


class Confirmer:
    def __init__(
        self, state: State, programs: Sequence[Program], probes: Mapping[str, Probed], library: Image | None
    ) -> None:
        self._state, self._programs, self._library = state, programs, library
        self._plain_objects = {u.index: Path(u.plain_object).read_bytes() for u in state.units if not u.link}
        self._plain_code = {index: code_digest([Elf(data)]) for index, data in self._plain_objects.items()}
        self._realised: dict[int, tuple[Trial, Trial]] = {}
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
        """Raises LinkError if a real link refuses the objects."""
        state, sizes = self._state, dict(self.plain.sizes)
        trials = {i: t for i, t in self._as_given().items() if t.entry.code != self._plain_code.get(i)}
        objects = self._plain_objects | {index: trial.output for index, trial in trials.items()}
        for program in self._programs:
            if program.is_lto and (trial := trials.get(program.units[0])):
                if (size := Elf(trial.output).stored_size()) < sizes[program.output]:
                    sizes[program.output] = size
                else:
                    del trials[program.units[0]]
            elif not trials.keys().isdisjoint(program.units):
                sizes[program.output] = relink(program, objects).stored_size()
        pieces = [state.pieces[i] if i in trials else plain for i, plain in enumerate(state.plain_pieces)]
        if self._library:
            sizes[""] = round(link([self._library], pieces).size)
        linked = link(state.images, pieces)
        before, after = state.plain.by_unit(), linked.by_unit()
        for index, trial in trials.items():
            trial.entry.saves = round(before[index] - after[index])
        return Confirmed([trial.entry for trial in trials.values()], sizes, linked)

    def _as_given(self) -> dict[int, Trial]:
        """Trials put every function in a section. A build that does not needs one more compile."""
        state, futures = self._state, {}
        tuned = {
            i: trial
            for i, trial in state.trials.items()
            if trial is not state.prepared[i].first or state.units[i].link
        }
        for index, trial in tuned.items():
            if not state.units[index].has_sections and self._realised.get(index, (None,))[0] is not trial:
                request = state.request(index, state.choices[index], Shift.SELDOM, math.inf, keep=True)
                futures[index] = state.pool.submit(try_choices, request._replace(as_given=True))
        self._realised |= {index: (tuned[index], future.result()) for index, future in futures.items()}
        return {
            index: self._realised[index][1] if index in self._realised else t for index, t in tuned.items()
        }
