"""A recorded link: running it again on trial objects, and learning from it what the image keeps."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from suboz.compiler import elf as elf_format
from suboz.compiler.archive import Member, is_archive, read_members, write_archive
from suboz.compiler.binary import Binary, is_binary, is_wasm, parse_binary
from suboz.compiler.link import PrivateLink
from suboz.compiler.process import Guard
from suboz.errors import SubozError

STUB_BYTES = 24  # a PLT entry and its GOT slot


class LinkError(SubozError):
    """The user's link failed on our objects."""


@dataclass(frozen=True)
class Program:
    label: str
    output: str
    link: PrivateLink
    units: tuple[int, ...] = ()
    is_lto: bool = False
    objects: dict[str, int] = field(default_factory=dict)  # word in the link: unit
    archives: dict[str, list[tuple[Member, int | None]]] = field(default_factory=dict)
    needed: frozenset[str] = frozenset()  # symbols that its other objects refer to


@dataclass(frozen=True)
class Probed:
    """What the real link does with the plain objects."""

    size: int
    roots: frozenset[str]
    live: frozenset[str]
    exported: frozenset[str]
    import_bytes: int


def find_units(program: Program, unit_at: Callable[[str, bytes], int | None]) -> Program:
    """Match the link's inputs to units. `unit_at` takes an object's path or name, and its contents."""
    objects, archives, needed = {}, {}, set[str]()

    def unit_of(name: str, data: bytes) -> int | None:
        unit = unit_at(name, data)
        if unit is None and is_binary(data):
            needed.update(symbol.name for symbol in parse_binary(data).symbols() if symbol.section == 0)
        return unit

    order: list[int | None] = []
    for word, path in program.link.files().items():
        try:
            with open(path, "rb") as file:
                data = file.read()
            if is_archive(data):
                members = [
                    (member, unit_of(os.fsdecode(member[0]), member[1]))
                    for member in read_members(data, os.path.dirname(path))
                ]
                order += [unit for _, unit in members]
                if any(unit is not None for _, unit in members):
                    archives[word] = members
            elif (unit := unit_of(path, data)) is not None:
                objects[word] = unit
                order.append(unit)
        except (OSError, ValueError, SubozError):
            continue  # not an input that we can read, so not one of ours
    units = tuple(dict.fromkeys(unit for unit in order if unit is not None))
    return replace(program, units=units, objects=objects, archives=archives, needed=frozenset(needed))


def relink(program: Program, objects: Mapping[int, bytes]) -> Binary:
    """The image that the user's link command makes from these objects of its units."""
    with Guard() as guard:
        replaced: dict[str, str] = {}

        def place(word: str, data: bytes, name: str) -> None:
            # Linker scripts match on paths, so each input keeps the end of its own.
            parts = [str(len(replaced)), *(part for part in name.split(os.sep) if part not in ("", ".."))]
            os.makedirs(guard.path(os.path.join(*parts[:-1])), exist_ok=True)
            replaced[word] = guard.write(os.path.join(*parts), data)

        for word, unit in program.objects.items():
            place(word, objects[unit], word)
        for word, members in program.archives.items():
            swapped = [(name, data if unit is None else objects[unit]) for (name, data), unit in members]
            name = (
                word[3:] if word.startswith("-l:") else f"lib{word[2:]}.a" if word.startswith("-l") else word
            )
            place(word, write_archive(swapped), name)
        return run_link(program.link, guard, replaced, [], program.label)


def run_link(
    link: PrivateLink, guard: Guard, replaced: Mapping[str, str], extra: list[str], label: str
) -> Binary:
    """The guard stays open, so that the caller can read what else the link wrote."""
    status = guard.wait(guard.spawn(link.argv(guard, guard.path("image"), replaced, extra), link.cwd))
    if status:
        first_line = guard.read("stderr").decode(errors="replace").partition("\n")[0]
        raise LinkError(f"{label} does not link again: {first_line}", fix="keep its inputs after the build")
    return parse_binary(guard.read("image"), label)


def probe_link(program: Program, objects: Mapping[int, bytes]) -> Probed:
    """Roots come from entry points, exports, scripts and flags. Rather than read all those, link objects
    whose references have been cut: whatever survives is a root."""
    image = relink(program, objects)
    listed = image
    if is_wasm(image.data):
        program = replace(program, link=program.link.with_wasm_symbols())
        listed = relink(program, objects)
    live = _defined(listed, elf_format.SHT_SYMTAB)
    try:
        cut = {unit: parse_binary(data).without_references() for unit, data in objects.items()}
        roots = _defined(relink(program, cut), elf_format.SHT_SYMTAB)
    except LinkError:
        roots = live
    is_dynamic = any(section.type == elf_format.SHT_DYNSYM for section in image.sections)
    exported = _defined(image, elf_format.SHT_DYNSYM)
    return Probed(image.stored_size(), roots, live, exported, STUB_BYTES * is_dynamic)


def _defined(image: Binary, table: int) -> frozenset[str]:
    return frozenset(symbol.name for symbol in image.symbols(table) if symbol.section)
