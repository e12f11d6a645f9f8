"""The plan on disk during a tune: locking it, going on from it, and saving progress."""

import fcntl
import os
import struct
import sys
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from suboz.errors import SubozError
from suboz.files import remove_partial_files, write_atomically
from suboz.tune.plan import COMPILE, Entry, Plan, format_plan, load_plan, written_label
from suboz.tune.project import OUTSIDE
from suboz.tune.unit import Unit

_CURVE_POINTS = 10
_RANGE_LOCK = struct.Struct("hhqqi4x")  # Linux's struct flock: type, whence, start, length, pid


class PlanStore:
    """While a check is still to pass, progress goes to PLAN.unchecked, which builds do not read."""

    def __init__(self, path: Path, needs_check: bool) -> None:
        self.path = Path(os.path.abspath(path))
        self.unchecked = self.path.with_name(f"{self.path.name}.unchecked")
        self.progress = self.unchecked if needs_check else self.path
        self.compiler = ""
        self.published = Plan()
        self.pending: list[Entry] = []  # what an interrupted run had found, and no check has seen
        self.unseen = 0  # entries of files that this build did not compile
        self._carried: list[Entry] = []
        self.original: bytes | None = None
        folder = self.path.parent
        if not (folder.is_dir() and os.access(folder, os.R_OK | os.W_OK)) or self.path.is_dir():
            raise SubozError(f"cannot write the plan {path}", fix="give --plan a file in a writable folder")

    def __enter__(self) -> "PlanStore":
        # A lock on the folder leaves no file behind, and outlasts the plan's being replaced.
        self._lock = os.open(os.path.dirname(os.path.realpath(self.path)), os.O_RDONLY)
        try:
            self._take_lock()
            self._read()
        except BaseException:
            os.close(self._lock)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lock)

    def _take_lock(self) -> None:
        try:
            _lock_name(self._lock, os.path.basename(os.path.realpath(self.path)))
        except BlockingIOError:
            raise SubozError(
                f"another `suboz tune` is writing {self.path}",
                fix="wait for it, stop it, or give --plan another file",
            ) from None
        except OSError:
            return  # some network file systems cannot lock a folder
        remove_partial_files(self.path)
        remove_partial_files(self.unchecked)

    def _read(self) -> None:
        changed_at = 0
        if self.path.exists():
            self.published, self.original = load_plan(str(self.path)), self.path.read_bytes()
            changed_at = self.path.stat().st_mtime_ns
        if self.unchecked.exists() and self.unchecked.stat().st_mtime_ns >= changed_at:
            self.pending = load_plan(str(self.unchecked)).entries

    def carry_over(self, recorded: Sequence[Unit], searched: Iterable[Unit]) -> None:
        """Keep the entries that this run does not replace: other configurations, and files not reached."""
        replaced = {unit.key for unit in searched}
        labels = {written_label(unit.label) for unit in recorded}
        contents = {unit.key.partition("-")[0] for unit in recorded}

        def is_current(entry: Entry) -> bool:
            is_untraceable = entry.kind != COMPILE or entry.label.startswith(OUTSIDE) or "\\" in entry.label
            if entry.label not in labels and (is_untraceable or (self.path.parent / entry.label).exists()):
                return True
            return entry.key not in replaced and entry.key.partition("-")[0] in contents

        self._carried = [
            entry
            for entry in self.published.entries
            # A file outside the plan's folder has no label of its own, so only its key tells it apart.
            if is_current(entry) and not (entry.key in replaced and entry.label.startswith(OUTSIDE))
        ]
        self.unseen = sum(entry.label not in labels for entry in self._carried)

    def curve(self, plain: int, points: Sequence[tuple[float, int]]) -> list[tuple[int, int]]:
        """The plan's curve after a run that confirmed these sizes: the old one goes on, if it still holds."""
        if self.unseen or not points:
            return []  # the sizes are not those of the whole plan
        old = self.published.curve
        goes_on = old and old[0][1] == plain and old[-1][1] == points[0][1]
        start = old if goes_on else [(0, plain)]
        new = [(start[-1][0] + round(seconds), size) for seconds, size in points[bool(goes_on) :]]
        return _thinned([*start, *new])

    def text(self, entries: list[Entry], curve: list[tuple[int, int]] | None = None) -> bytes:
        unique = {(e.key, e.code, written_label(e.label)): e for e in [*self._carried, *entries]}
        return format_plan(list(unique.values()), self.compiler, curve)

    def save_progress(self, text: bytes) -> None:
        write_atomically(self.progress, text)

    def publish(self, text: bytes | None) -> None:
        """Make this the plan; None for no plan. An equal one keeps its date, which builds may watch."""
        if text is None:
            self.path.unlink(missing_ok=True)
        elif not self.path.exists() or self.path.read_bytes() != text:
            write_atomically(self.path, text)
        self.unchecked.unlink(missing_ok=True)

    def restore(self) -> None:
        """Put back the plan as it was before this run."""
        self.publish(self.original)


def _lock_name(folder: int, name: str) -> None:
    """Lock one byte of the folder, chosen by the name. Raises BlockingIOError if another process has it."""
    if sys.platform != "linux":
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return
    place = os.SEEK_SET, zlib.crc32(os.fsencode(name)), 1, 0
    # A folder takes only shared locks. So take one, and ask whether any other would hinder a sole one.
    fcntl.fcntl(folder, fcntl.F_OFD_SETLK, _RANGE_LOCK.pack(fcntl.F_RDLCK, *place))
    rival = fcntl.fcntl(folder, fcntl.F_OFD_GETLK, _RANGE_LOCK.pack(fcntl.F_WRLCK, *place))
    if _RANGE_LOCK.unpack(rival)[0] != fcntl.F_UNLCK:
        raise BlockingIOError


def _thinned(curve: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Drops the points that lie nearest to the line between their neighbours."""

    def bend(index: int) -> int:
        (x0, y0), (x1, y1), (x2, y2) = curve[index - 1 : index + 2]
        return abs((x1 - x0) * (y2 - y0) - (x2 - x0) * (y1 - y0))

    while len(curve) > _CURVE_POINTS + 1:
        del curve[min(range(1, len(curve) - 1), key=bend)]
    return curve
