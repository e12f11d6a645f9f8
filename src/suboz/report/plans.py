"""A report on a plan: from what it says, or from a recorded build that it is replayed on."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from suboz.compiler.binary import Binary, parse_binary
from suboz.compiler.process import Guard
from suboz.errors import SubozError
from suboz.report.chains import add_chains
from suboz.report.contents import gzip_size, section_rows
from suboz.report.data import Report, Row, Saving, Stale, changed_frames, merged, with_rest
from suboz.report.demangle import demangle
from suboz.report.levers import measure_levers
from suboz.report.summary import summarise
from suboz.tune.baseline import machine_faults_explained, make_baseline, record_project
from suboz.tune.build import run_build, shown
from suboz.tune.confirm import Confirmed, Confirmer
from suboz.tune.objects import name_of
from suboz.tune.plan import COMPILE, Entry, Plan, content_key, load_plan, written_label
from suboz.tune.program import relink, run_link
from suboz.tune.project import OUTSIDE, Project
from suboz.tune.resume import inherit
from suboz.workers import core_count, local_workers

_EDITED = "the file was edited"


def _load(path: Path) -> Plan:
    if not path.exists():
        raise SubozError(f"there is no plan {path}", fix="run `suboz tune`, or name one with --plan")
    return load_plan(str(path))


def describe_plan(path: Path) -> Report:
    """Without a build, only an edit to a source file itself shows an entry to be stale."""
    plan = _load(path)
    report = Report(path.name, curve=plan.curve)
    by_file = Counter[str]()
    for entry in plan.entries:
        by_file[entry.label] += entry.saves
    if plan.curve:
        report.total = Row("total", plan.curve[0][1], plan.curve[-1][1])
    saved = report.total.saved if report.total else by_file.total()
    report.planned = with_rest(map(Saving._make, by_file.items()), saved, "(other files and linker tables)")
    for entry in plan.entries:
        source = path.parent / entry.label
        if entry.kind == COMPILE and not entry.label.startswith(OUTSIDE) and source.is_file():
            with machine_faults_explained():
                if not entry.key.startswith(content_key(source.read_bytes())):
                    report.stale.append(Stale(entry.label, _EDITED, entry.saves))
    report.notes.append("These sizes are from when the plan was tuned. To measure, add -- BUILD COMMAND...")
    return report


def measure_plan(path: Path, command: Sequence[str], jobs: int | None = None) -> Report:
    plan, text = _load(path), path.read_bytes()
    with machine_faults_explained(), Guard() as scratch:
        project, pace = record_project(command, Path(scratch.path("plain")), path.absolute().parent, text)
        # The recording has left a plain build, and whatever follows the report expects the usual one.
        if status := run_build(command, Path(scratch.path("tuned")), text):
            raise SubozError(
                f"the build {shown(command)} fails with the plan, with status {status}", "run `suboz tune`"
            )
        with local_workers(jobs or core_count()) as pool:
            baseline = make_baseline(project, inherit(project.units, plan.entries, []), pool, pace)
            confirmer = baseline.confirmer
            tuned = confirmer.measure(baseline.planned)
            report = summarise(path.name, project, confirmer.plain, tuned)
            report.notes += baseline.notes
            try:
                report.levers, report.inlining = measure_levers(baseline, tuned, pace.patience)
            except SubozError as error:
                report.notes.append(f"The levers cannot be told apart: {error.cause}")
        _add_contents(report, project, confirmer, tuned)
    report.stack = changed_frames(_frames(confirmer.plain), _frames(tuned))
    add_chains(report, confirmer.plain.linked, tuned.linked)
    report.curve = plan.curve
    report.stale = _stale(plan.entries, tuned.entries, project)
    lost = sum(max(row.saved, 1) for row in report.stale)
    live = _live(plan.entries, tuned.entries)
    report.stale_percent = 100 * lost / (lost + sum(max(entry.saves, 1) for entry in live)) if lost else 0
    return report


def _add_contents(report: Report, project: Project, confirmer: Confirmer, tuned: Confirmed) -> None:
    before, after = _files(project, confirmer, confirmer.plain), _files(project, confirmer, tuned)
    report.gzip = Row("gzip", gzip_size(before), gzip_size(after))
    rows = section_rows(before, after)
    rest = Row(
        "(dropped or added by a link)",
        confirmer.plain.size - sum(row.before for row in rows),
        tuned.size - sum(row.after for row in rows),
    )
    report.sections = merged([*rows, rest])


def _files(project: Project, confirmer: Confirmer, side: Confirmed) -> list[Binary]:
    """The images, and the objects that go into none."""
    objects = confirmer.objects(side.built)
    files = [parse_binary(objects[index]) for index in (confirmer.library.units if confirmer.library else ())]
    for program in project.programs:
        if not program.is_lto:
            files.append(relink(program, objects))
        elif program.units[0] in side.built:
            files.append(parse_binary(objects[program.units[0]]))
        else:
            with Guard() as guard:
                files.append(run_link(program.link, guard, {}, [], program.label))
    return files


def _frames(side: Confirmed) -> dict[str, int]:
    frames: dict[str, int] = {}
    for key, piece in (item for image in side.linked.each for item in image.pieces.items()):
        if piece.code:
            name = demangle(name_of(key))
            frames[name] = max(piece.frame, frames.get(name, 0))
    return frames


def _live(entries: list[Entry], replayed: list[Entry]) -> list[Entry]:
    known = {(entry.key, entry.code) for entry in replayed}
    return [entry for entry in entries if (entry.key, entry.code) in known]


def _stale(entries: list[Entry], replayed: list[Entry], project: Project) -> list[Stale]:
    """A file with an entry that replays is not stale: its other entries are for other configurations."""
    served = {entry.label for entry in _live(entries, replayed)}
    keys = {unit.key for unit in project.units}
    contents = {key.partition("-")[0] for key in keys}
    labels = {written_label(unit.label) for unit in project.units}

    def reason(entry: Entry) -> str:
        if entry.key in keys:
            return "a header, an input or the compiler changed"
        if entry.key.partition("-")[0] in contents:
            return "its flags changed"
        return _EDITED if entry.label in labels else "this build did not compile it"

    found = [Stale(entry.label, reason(entry), entry.saves) for entry in entries if entry.label not in served]
    return sorted(found, key=lambda row: (-row.saved, row.name))
