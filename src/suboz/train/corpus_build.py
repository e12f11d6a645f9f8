"""Modules and links from a build that runs through the launcher."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from suboz.compiler.binary import parse_binary
from suboz.compiler.command import Link as LinkCommand
from suboz.compiler.command import classify
from suboz.errors import SubozError
from suboz.train.corpus import Link
from suboz.train.corpus_compiles import Collected, Job, Recipe, job_for, run_jobs
from suboz.tune.build import run_build, shown
from suboz.tune.objects import Pieces, read_pieces
from suboz.tune.program import Program, probe_link
from suboz.tune.project import Project, load_project, read_notes
from suboz.tune.roots import image_of
from suboz.tune.unit import Unit


def from_build(command: Sequence[str], recipe: Recipe) -> Collected:
    """Run the build, which must compile through suboz-cc."""
    folder = recipe.scratch / "record"
    if status := run_build(command, folder):
        raise SubozError(f"{shown(command)} failed with status {status}", fix="make the build pass first")
    notes = read_notes(folder)
    if not notes:
        raise SubozError(
            "the build compiled nothing through suboz-cc",
            fix="give a command that rebuilds everything, such as: make -B CC='suboz-cc clang'",
        )
    collected, jobs = Collected(), dict[tuple[str, str], Job]()
    for path, note in notes:
        if "declined" in note:
            collected.skipped.append((f"a command in {note['cwd']}", note["declined"]))
        elif not isinstance(classify(note["argv"], note["cwd"]), LinkCommand):
            try:
                # The launcher has kept the bitcode of compiles at -Oz and -Os. Others are parsed again.
                job = job_for(note["argv"], note["cwd"], str(path.with_suffix(".bc")), recipe)
                jobs.setdefault((job.source, note["key"]), job)
            except SubozError as error:
                collected.skipped.append((f"a command in {note['cwd']}", error.cause))
    project = Project()
    with suppress(SubozError):  # nothing is at -Oz or -Os, so no link is known
        project = load_project(folder, Path.cwd())
    run_jobs(list(jobs.values()), recipe, collected)
    names = {str(module.bitcode): module.name for module in collected.modules}
    plain = [_pieces(unit) for unit in project.units]
    for program in project.programs:
        members = [names.get(project.units[index].bitcode, "") for index in program.units]
        if all(members):
            collected.links.append(_link_of(program, project, plain, tuple(members)))
    return collected


def _pieces(unit: Unit) -> Pieces:
    if not unit.plain_object:  # an LTO link
        return Pieces()
    return read_pieces([parse_binary(Path(unit.plain_object).read_bytes(), unit.label)], unit.index)


def _link_of(program: Program, project: Project, plain: list[Pieces], modules: tuple[str, ...]) -> Link:
    units = project.units
    objects = {index: Path(units[index].plain_object).read_bytes() for index in program.units}
    try:
        probed = probe_link(program, objects)
    except SubozError:  # the build has removed an input of the link
        return Link(program.label, modules)
    image = image_of(program, probed, units, plain)
    defined = {key for index in program.units for key in plain[index].by_key}
    return Link(program.label, modules, image.roots & defined, image.folding)
