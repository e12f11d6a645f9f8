"""The WebAssembly reader: against files of known contents, damaged ones, and LLVM's own accounts."""

import re
from contextlib import suppress

import pytest
from emulation import require_target
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import run, write_files

from suboz.compiler import elf
from suboz.compiler.binary import parse_binary, read_binary
from suboz.compiler.elf import code_digest
from suboz.compiler.wasm import MAGIC
from suboz.errors import SubozError
from suboz.report.contents import frame_sizes, symbol_sizes
from suboz.tune.objects import local_key, read_pieces

TARGET = "--target=wasm32-unknown-unknown"
LINK = (TARGET, "-nostdlib", "-Wl,--no-entry,--allow-undefined")
SOURCE = """
extern "C" __attribute__((import_module("host"), import_name("say"))) int print(const void *);
struct Shape { Shape(); int sides; virtual int area() { return sides; } };
Shape::Shape() { sides = print(PLACE); }
Shape shape;
template <int N> __attribute__((noinline)) int buffered() { char text[N]; return print(text); }
static int counts[100];
int table[3] = {1, 2, 3};
extern "C" {
int leaf(int i) { volatile char red_zone[48]; red_zone[i] = 1; return red_zone[0]; }
int aligned(int i) { alignas(64) char text[200]; return print(text) + print(__builtin_alloca(i)); }
__attribute__((export_name("go"))) int entry(int i) {
  return counts[i]++ + table[i] + buffered<70000>() + buffered<20>() + print("entry");
}
}
"""
seeded = settings(deadline=None, database=None, derandomize=True)


def number(value, padding=0):
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1, 7 * padding), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def sized(data):
    return number(len(data)) + data


def vector(items):
    return number(len(items)) + b"".join(items)


def custom(name, data):
    return b"\0" + sized(sized(name) + data)


@st.composite
def objects(draw):
    """An object, and each function's size and callees."""
    names = draw(st.lists(st.text("ab_é.", min_size=1, max_size=9).map("f".__add__), min_size=1, unique=True))
    imported = draw(st.integers(0, len(names) - 1))
    code, relocations, functions = number(len(names) - imported), [], {}
    for name in names[imported:]:
        callees = draw(st.lists(st.integers(0, len(names) - 1), max_size=4))
        calls = b"".join(b"\x10" + number(callee, 5) for callee in callees)
        body = sized(rest := b"\0" + calls + b"\1" * draw(st.integers(0, 300)) + b"\x0b")
        first = len(code) + len(body) - len(rest) + 2
        relocations += [b"\0" + number(first + 6 * n) + number(callee) for n, callee in enumerate(callees)]
        functions[name] = len(body), {names[callee] for callee in callees}
        code += body
    imports = [sized(b"env") + sized(name.encode()) + b"\0\0" for name in names[:imported]]
    imports.append(sized(b"env") + sized(b"__linear_memory") + b"\2\0\0")
    symbols = [
        b"\0\x10" + number(index) if index < imported else b"\0\0" + number(index) + sized(name.encode())
        for index, name in enumerate(names)
    ]
    data = MAGIC + b"\2" + sized(vector(imports)) + b"\x0a" + sized(code)
    data += custom(b"linking", b"\2\x08" + sized(vector(symbols)))
    return data + custom(b"reloc.CODE", b"\1" + vector(relocations)), functions


@seeded
@given(objects())
def test_an_object_reads_as_it_was_written(sample):
    data, functions = sample
    binary = parse_binary(data)
    pieces = read_pieces([binary], 0).by_key
    assert {key: (piece.size, set(piece.refs)) for key, piece in pieces.items()} == functions
    cut = read_pieces([parse_binary(binary.without_references())], 0).by_key
    assert {key: piece.refs for key, piece in cut.items()} == dict.fromkeys(functions, ())


@seeded
@given(st.lists(st.tuples(st.sampled_from([0, 1, 3, 4, 5, 6, 9]), st.binary(max_size=200))))
def test_a_modules_size_is_that_of_the_file_without_custom_sections(sections):
    parts = [bytes([kind]) + sized(data) if kind else custom(b"CODE", data) for kind, data in sections]
    stripped = MAGIC + b"".join(part for part in parts if part[0])
    assert parse_binary(MAGIC + b"".join(parts)).stored_size() == len(stripped)


@pytest.fixture(scope="module")
def built(clang, tmp_path_factory):
    require_target(clang, LINK)
    write_files(folder := tmp_path_factory.mktemp("wasm"), {"a.cpp": SOURCE})
    for name, flags in {"a.o": ['-DPLACE="here"'], "moved.o": ['-DPLACE="somewhere else"', "-g"]}.items():
        run([clang, TARGET, "-Oz", "-fstack-usage", "-fno-rtti", *flags, "-c", "a.cpp", "-o", name], folder)
    run([clang, *LINK, "a.o", "-Wl,--Map=map,--no-demangle", "-o", "named.wasm"], folder)
    run([clang, *LINK, "a.o", "-Wl,--emit-relocs", "-o", "listed.wasm"], folder)
    run([clang, *LINK, "a.o", "-s", "-o", "stripped.wasm"], folder)
    return folder


def test_sizes_agree_with_the_linkers_map(built):
    code = (built / "map").read_text().partition(" CODE\n")[2].partition(" DATA\n")[0]
    mapped = {name: int(size, 16) for size, name in re.findall(r"(\w+) +a\.o:\((.*)\)", code)}
    assert len(mapped) >= 5
    for name in ("a.o", "listed.wasm"):
        assert mapped.items() <= read_binary(str(built / name)).function_sizes().items()
    assert (
        read_binary(str(built / "named.wasm")).function_sizes()["Shape::Shape()"] == mapped["_ZN5ShapeC2Ev"]
    )
    sizes = {read_binary(str(built / name)).stored_size() for name in ("named.wasm", "stripped.wasm")}
    assert sizes == {(built / "stripped.wasm").stat().st_size}
    assert "go" in {name for _, name, _ in symbol_sizes(read_binary(str(built / "stripped.wasm")))}


def test_frames_agree_with_the_compilers_account(built):
    rows = [line.split("\t") for line in (built / "a.su").read_text().splitlines()]
    frames = {place.rpartition(":")[2]: int(size) for place, size, _ in rows}
    pieces = read_pieces([read_binary(str(built / "a.o"))], 0).by_key
    assert {key.partition("\t")[0]: piece.frame for key, piece in pieces.items() if piece.code} == frames
    assert frame_sizes(read_binary(str(built / "named.wasm")))["int buffered<70000>()"] == 70000


def test_pieces_show_what_the_linker_keeps_and_needs(built):
    pieces = read_pieces([read_binary(str(built / "a.o"))], 0)
    assert pieces.undefined == {"print"}
    assert "entry" in pieces.kept
    assert any(local_key("_GLOBAL__sub_I_a.cpp", 0) in pieces.by_key[key].refs for key in pieces.kept)
    assert "_ZN5Shape4areaEv" in set(pieces.by_key["_ZTV5Shape"].refs) - pieces.strong
    assert pieces.by_key["_ZN5ShapeC1Ev"].refs == ("_ZN5ShapeC2Ev",)
    data = [pieces.by_key[key] for key in pieces.by_key["entry"].refs if key in pieces.by_key]
    assert sorted(piece.size for piece in data if not piece.code) == [0, len("entry\0"), 12]


def test_the_checksum_ignores_debug_information_and_the_length_of_strings(built):
    assert code_digest([read_binary(str(built / "a.o"))]) == code_digest(
        [read_binary(str(built / "moved.o"))]
    )


@settings(seeded, max_examples=600)
@given(name=st.sampled_from(["a.o", "named.wasm", "listed.wasm"]), chance=st.randoms(use_true_random=True))
def test_damage_gives_a_clear_error_or_a_file_that_can_be_used(built, name, chance):
    data = bytearray((built / name).read_bytes())
    for _ in range(chance.randint(1, 3)):
        data[chance.randrange(4, len(data))] = chance.choice([0, 1, 0x7F, 0xFF, chance.randrange(256)])
    with suppress(SubozError):
        binary = parse_binary(
            bytes(data[: chance.choice([None, None, None, chance.randrange(4, len(data))])])
        )
        assert 0 <= binary.stored_size() <= len(data)
        list(symbol_sizes(binary))
        frame_sizes(binary)
        if binary.type == elf.ET_REL:
            read_pieces([binary], 0)
