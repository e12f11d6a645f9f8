"""Matching an old plan's entries to units, and finding which of them still give the code they promise."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from typing import NamedTuple

from suboz.tune.confirm import Built
from suboz.tune.plan import Entry, written_label
from suboz.tune.prepare import Prepared, prepare
from suboz.tune.start import Shipped
from suboz.tune.table import PLAIN, family_of, is_withdrawn
from suboz.tune.unit import Request, Trial, TrialError, Unit, try_choices, try_entry
from suboz.workers import client_time


class Inherited(NamedTuple):
    published: list[Entry]  # those that the launcher would try, in order
    start: Entry | None  # for the search: perhaps unchecked, or from before the file was edited
    is_unchecked: bool  # `start` is from an interrupted run, and only compiling it can keep it


def inherit(units: Sequence[Unit], published: Sequence[Entry], pending: Sequence[Entry]) -> list[Inherited]:
    """What the old plan holds for each unit."""
    by_key = defaultdict(list)
    for entry in published:
        by_key[entry.key].append(entry)
    by_both = {(entry.key, entry.label): entry for entry in [*published, *pending]}
    by_label = {(entry.kind, entry.label): entry for entry in [*published, *pending]}
    found, unchecked = [], set(pending)
    for unit in units:
        label, family = written_label(unit.label), family_of(unit.target)
        same_key = [entry for entry in by_key.get(unit.key, ()) if not is_withdrawn(entry.options, family)]
        start = by_both.get((unit.key, label)) or next(iter(same_key), by_label.get((unit.kind, label)))
        if start and (is_withdrawn(start.options, family) or PLAIN in start.options):
            start = None
        found.append(Inherited(same_key, start, start in unchecked and start.key == unit.key))
    return found


def prepare_and_replay(
    unit: Unit,
    inherited: Inherited,
    shipped: Shipped | None,
    start_by: float,
    deadline: float,
    patience: float,
) -> tuple[Prepared, Built | None]:
    """Runs in a worker. After `patience` seconds the compiler counts as hung."""
    deadline = min(deadline, client_time() + patience)
    prepared = prepare(unit, copy(inherited.start), start_by, deadline, shipped)
    request = Request(unit, {}, deadline, keep=True)
    for entry in [entry for entry in inherited.published if PLAIN not in entry.options]:
        try:
            built = _replay(request, entry, prepared.resumed.trial if prepared.resumed else None)
        except TrialError:
            # A stale entry may crash the compiler, but so does a full disk, which must not cost the entry.
            try_choices(request)
            built = None
            with suppress(TrialError):
                built = _replay(request, entry, None)
        if built and built.as_given.entry.code == entry.code:
            return prepared, built
    return prepared, None


def _replay(request: Request, entry: Entry, known: Trial | None) -> Built:
    if not known or _choices(known.entry) != _choices(entry):
        known = try_entry(request, copy(entry))[0]
    if request.unit.has_sections:
        return Built(known, known)
    return Built(known, try_entry(request._replace(as_given=True), copy(entry))[0])


def _choices(entry: Entry) -> object:
    return entry.key, entry.options, entry.settings, entry.decisions, entry.skips
