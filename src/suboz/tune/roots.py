"""Setting up the link model from the real links."""

from collections.abc import Mapping, Sequence

from suboz.tune.image import Image, link
from suboz.tune.objects import Pieces, name_of
from suboz.tune.program import STUB_BYTES, Probed, Program
from suboz.tune.unit import Unit


def image_of(program: Program, probed: Probed, units: Sequence[Unit], plain: Sequence[Pieces]) -> Image:
    roots = set(probed.roots)
    for index in program.units:
        if not units[index].has_sections:  # the linker cannot drop its functions one by one
            roots |= plain[index].strong & probed.live
    image = Image(
        program.units,
        frozenset(roots),
        _folding(program),
        probed.exported,
        probed.import_bytes,
        program.needed,
    )
    # What is live although nothing of ours leads to it must be reached from objects that we do not tune.
    reached = link([image], plain).pieces
    return image._replace(roots=image.roots | (probed.live & program.needed) | (probed.live - reached.keys()))


def lto_image(program: Program, plain: Sequence[Pieces]) -> Image:
    """LTO has dropped what is unused, and made local what the rest of the link does not need."""
    (index,) = program.units
    pieces = plain[index]
    referred = {ref for piece in pieces.by_key.values() for ref in piece.refs}
    roots = {key for key in pieces.by_key if name_of(key) and key not in referred}
    is_static = "-static" in program.link.words or "-nostdlib" in program.link.words
    import_bytes = 0 if is_static else STUB_BYTES
    return Image(
        program.units, frozenset(roots | pieces.visible), _folding(program), import_bytes=import_bytes
    )


def library_image(indices: Sequence[int], plain: Sequence[Pieces]) -> Image:
    """For objects that no recorded link takes: a program that uses all that they offer."""
    return Image(tuple(indices), frozenset[str]().union(*(plain[index].strong for index in indices)))


def images_of(
    programs: Sequence[Program], probes: Mapping[str, Probed], units: Sequence[Unit], plain: Sequence[Pieces]
) -> tuple[list[Image], Image | None]:
    """The images of the programs, and that of the remaining units if there are any."""
    images = [
        lto_image(program, plain)
        if program.is_lto
        else image_of(program, probes[program.output], units, plain)
        for program in programs
    ]
    linked = {index for program in programs for index in program.units}
    rest = [unit.index for unit in units if unit.index not in linked and not unit.link]
    return images, library_image(rest, plain) if rest else None


def _folding(program: Program) -> str:
    mode = program.link.last_of("icf=safe", "icf=all", "icf=none").removeprefix("icf=")
    return "" if mode == "none" else mode
