"""The plan on disk during a tune: locking it, going on from it, and saving progress."""

import fcntl
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from suboz.errors import SubozError
from suboz.files import write_atomically
from suboz.tune.plan import Entry, format_plan, read_plan
from suboz.tune.project import OUTSIDE
from suboz.tune.unit import Unit


class PlanStore:
    """While a check is still to pass, progress goes to PLAN.unchecked, which builds do not read."""

    def __init__(self, path: Path, needs_check: bool) -> None:
        self.path = Path(os.path.abspath(path))
        self.unchecked = self.path.with_name(f"{self.path.name}.unchecked")
        self.progress = self.unchecked if needs_check else self.path
        self.compiler = ""
        self._carried: list[Entry] = []
        if not os.access(self.path.parent, os.W_OK) or self.path.is_dir():
            raise SubozError(f"cannot write the plan {path}", fix="give --plan a file in a writable folder")
        self._lock = os.open(self.path.parent, os.O_RDONLY)

    def __enter__(self) -> "PlanStore":
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise SubozError(
                f"another `suboz tune` is writing a plan in {self.path.parent}", fix="wait for it, or stop it"
            ) from None
        try:
            found = [read_plan(str(path)) for path in (self.path, self.unchecked) if path.exists()]
        except SubozError:
            os.close(self._lock)
            raise
        self._old = found[-1] if found else []
        self._original = self.path.read_bytes() if self.path.exists() else None
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lock)

    def old_entries(self, units: Sequence[Unit]) -> dict[int, Entry]:
        """For each unit its entry, or else one from before its file was edited."""
        by_key = {entry.key: entry for entry in self._old}
        by_label = {(entry.kind, entry.label): entry for entry in self._old}
        found = {unit.index: by_key.get(unit.key) or by_label.get((unit.kind, unit.label)) for unit in units}
        return {index: entry for index, entry in found.items() if entry}

    def carry_over(self, recorded: Sequence[Unit], searched: Iterable[Unit]) -> None:
        """Keep the entries that this run does not replace: other configurations, and files not reached."""
        replaced = {unit.key for unit in searched}
        labels, contents = (
            {unit.label for unit in recorded},
            {unit.key.partition("-")[0] for unit in recorded},
        )

        def is_current(entry: Entry) -> bool:
            if entry.key.partition("-")[0] in contents:
                return True
            exists = entry.label.startswith(OUTSIDE) or os.path.exists(self.path.parent / entry.label)
            return exists and entry.label not in labels

        self._carried = [entry for entry in self._old if entry.key not in replaced and is_current(entry)]

    def text(self, entries: list[Entry]) -> bytes:
        return format_plan([*entries, *self._carried], self.compiler)

    def save_progress(self, entries: list[Entry]) -> None:
        write_atomically(self.progress, self.text(entries))

    def publish(self, entries: list[Entry]) -> None:
        write_atomically(self.path, self.text(entries))
        self.unchecked.unlink(missing_ok=True)

    def restore(self) -> None:
        """Put back the plan as it was before this run."""
        self.unchecked.unlink(missing_ok=True)
        if self._original is None:
            self.path.unlink(missing_ok=True)
        else:
            write_atomically(self.path, self._original)
