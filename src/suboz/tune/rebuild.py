"""The last step of a tune: the user's own command builds from the new plan, and their check judges it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from suboz.compiler.binary import read_binary
from suboz.errors import SubozError
from suboz.tune.build import passes_check, run_build, shown
from suboz.tune.confirm import Confirmer
from suboz.tune.plan import format_plan
from suboz.tune.project import Project, read_notes
from suboz.tune.result import Tuned
from suboz.tune.store import PlanStore

_CURE = "give a command that rebuilds everything, such as `make -B` or `cmake --build build --clean-first`"


def sizes_on_disk(project: Project) -> dict[str, int]:
    sizes = {}
    for program in project.programs:
        try:
            sizes[program.output] = read_binary(program.output).stored_size()
        except SubozError:
            continue  # the build has moved it, or made it into something else
    return sizes


@dataclass(frozen=True)
class Rebuild:
    command: Sequence[str]
    check: str | None
    store: PlanStore
    scratch: Path
    plain_sizes: dict[str, int]  # on disk, after the recorded build

    def verify(self, tuned: Tuned, confirmer: Confirmer) -> None:
        """Cut `tuned.best` down to what the build bears out, or put back the old plan and raise."""
        folder = self.scratch / "tuned"
        if run_build(self.command, folder, self.store.text(tuned.best.entries)):
            failure = self._reject(f"{shown(self.command)} fails with the tuned plan")
            raise SubozError(failure, fix="if it passes twice in a row without suboz, please report this")
        notes = [note for _, note in read_notes(folder) if "key" in note]
        compiled = {note["key"] for note in notes}
        replayed = {note["key"] for note in notes if note["tuned"]}
        keys = {entry.key for entry in tuned.best.entries}
        if (compiled.isdisjoint(keys) if keys else not compiled) and self.check is not None:
            raise SubozError(
                f"{shown(self.command)} did not compile again, so the check cannot run on the tuned build",
                fix=f"{_CURE}; the search goes on from what it has found",
            )
        if missed := len(keys - compiled):
            tuned.notes.append(
                f"The build did not compile {missed} of the tuned files again, so their objects are still"
                " plain. Rebuild from clean to apply the plan."
            )
        # Without a check, an entry that this build did not reach stays: the real link has confirmed it.
        self._keep_only(
            replayed if self.check is not None else replayed | (keys - compiled), tuned, confirmer
        )
        if keys <= replayed and compiled >= {
            unit.key for unit in tuned.project.units if unit.index in tuned.best.built
        }:
            self._measure(tuned)
        if self.check is not None and not passes_check(self.check):
            failure = self._reject(f"the check `{self.check}` fails on the tuned build")
            if passes_check(self.check):
                raise SubozError(
                    failure, "it passes on the plain one: look for undefined behaviour, or report this"
                )
            raise SubozError(failure, "it fails on the plain build too: make it pass there first")

    def _keep_only(self, keys: set[str], tuned: Tuned, confirmer: Confirmer) -> None:
        """The other units go back to what the old plan had for them."""
        kept = {
            i: built
            for i, built in tuned.best.built.items()
            if built.is_shipped or built.as_given.entry.key in keys
        }
        if dropped := len(tuned.best.built) - len(kept):
            tuned.notes.append(f"The build did not replay {dropped} of the entries, so they are not updated.")
            old = {i: built for i, built in tuned.old.built.items() if i in tuned.best.built}
            tuned.best = confirmer.measure(old | kept)
            if tuned.best.size > tuned.old.size:
                failure = self._reject("only a part of the new plan replays, and that part is no gain")
                raise SubozError(failure, fix=f"{_CURE}, and whose sources are the same each time")

    def _measure(self, tuned: Tuned) -> None:
        """The files on disk have the last word on what was saved."""
        sizes = tuned.best.sizes | {
            output: size + tuned.plain.sizes[output] - self.plain_sizes[output]
            for output, size in sizes_on_disk(tuned.project).items()
            if output in self.plain_sizes
        }
        tuned.best = replace(tuned.best, sizes=sizes)
        if tuned.best.size > tuned.plain.size:
            failure = self._reject("the tuned build came out larger")
            raise SubozError(failure, fix="check that two plain builds give the same program")

    def _reject(self, cause: str) -> str:
        """Put back the old plan and a plain build, and say how things stand."""
        self.store.restore()
        no_plan = format_plan([], self.store.compiler)
        if run_build(self.command, self.scratch / "restored", no_plan, has_policy=False):
            return f"{cause}, so the plan is unchanged; the plain rebuild failed too"
        return f"{cause}, so the plan is unchanged and the project was rebuilt plainly"
