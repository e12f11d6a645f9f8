"""A private relink gives the user's image, and touches none of the user's files."""

import shlex
import subprocess

import pytest
from projects import files_in, run, write_project

from suboz.compiler.archive import write_archive
from suboz.compiler.command import classify
from suboz.compiler.elf import read_elf
from suboz.compiler.link import PrivateLink
from suboz.compiler.process import Guard
from suboz.compiler.toolchain import bundled_clang
from suboz.tune.program import LinkError, Program, find_units, relink

OBJECTS = ["main.o", "north.o", "south.o"]
EITHER = [
    "-Wl,-Map,side",
    "-Wl,--Map=side,--cref",
    "-Wl,-Map -Wl,side",
    "-Xlinker -Map -Xlinker side",
    "--for-linker=-Map=side",
    "-Wl,@linker.rsp",
    "-Wl,--dependency-file=side",
    "-Wl,-o,side",
    "-fproc-stat-report=side",
    "-MD -MF side start.S",
]
LLD_ONLY = [
    "-Wl,--why-extract=side",
    "-Wl,--reproduce,side",
    "-Wl,--print-archive-stats=side",
    "-Wl,--time-trace=side",
    "-flto -Wl,--plugin-opt,obj-path=side lto.bc",
    "-flto=thin -Wl,--thinlto-cache-dir=side lto.bc",
]


@pytest.fixture(scope="module")
def built(clang, tmp_path_factory):
    project = write_project(tmp_path_factory.mktemp("built"), clang)
    project.build_plainly()
    return project.objects()


@pytest.fixture
def folder(built, tmp_path):
    for name, data in built.items():
        (tmp_path / name).write_bytes(data)
    return tmp_path


def private_link(clang, folder, text):
    return PrivateLink(classify([clang, *shlex.split(text)], str(folder)), str(folder))


def relinked(link, built):
    units = {built[name]: index for index, name in enumerate(OBJECTS)}
    program = find_units(Program("program", "program", link), lambda _, data: units.get(data))
    assert sorted(program.units) == [0, 1, 2]
    return relink(program, {index: data for data, index in units.items()})


def skip_without(linker, clang, folder):
    if clang == bundled_clang():
        pytest.skip("the bundled clang links through zig, which takes few linker options")
    if subprocess.run([clang, f"-fuse-ld={linker}", *OBJECTS], cwd=folder, capture_output=True).returncode:
        pytest.skip(f"{linker} is not installed")


@pytest.mark.parametrize(
    ("linker", "flags"), [*(("bfd", flags) for flags in EITHER), *(("lld", f) for f in EITHER + LLD_ONLY)]
)
def test_a_relink_writes_none_of_the_links_side_outputs(clang, built, folder, linker, flags):
    skip_without(linker, clang, folder)
    (folder / "linker.rsp").write_text("-Map side")
    (folder / "start.S").write_text("")
    if "lto.bc" in flags:
        (folder / "lto.c").write_text("int extra;")
        run([clang, flags.split()[0], "-c", "lto.c", "-o", "lto.bc"], folder)
    text = f"-fuse-ld={linker} {' '.join(OBJECTS)} -o program {flags}"
    before = files_in(folder)
    image = relinked(private_link(clang, folder, text), built)
    assert files_in(folder) == before
    run([clang, *shlex.split(text)], folder)
    assert (folder / "side").exists()
    output = "side" if "-o,side" in flags else "program"
    assert image.stored_size() == read_elf(str(folder / output)).stored_size()


@pytest.mark.parametrize("flag", ["-s", "-Wl,-s", "-Wl,--strip-all", "-Wl,-x"])
def test_a_relink_keeps_the_symbols_that_the_user_strips(clang, built, folder, flag):
    image = relinked(private_link(clang, folder, f"{' '.join(OBJECTS)} {flag}"), built)
    assert {"north", "settle_north"} <= image.function_sizes().keys()


@pytest.mark.parametrize(
    "words", ["lib/libparts.a", "-Llib -lparts", "-L lib -l parts", "-Llib -l:libparts.a"]
)
def test_archives_are_found_however_they_are_named(clang, built, folder, words):
    (folder / "lib").mkdir()
    (folder / "lib/libparts.a").write_bytes(write_archive([(n.encode(), built[n]) for n in OBJECTS[1:]]))
    assert "south" in relinked(private_link(clang, folder, f"main.o {words}"), built).function_sizes()


def test_a_shared_library_hides_the_archive_beside_it_unless_the_link_is_static(folder):
    for name in ("libparts.a", "libparts.so"):
        (folder / name).touch()
    for flag, name in {"": "libparts.so", "-static": "libparts.a", "-Wl,-Bstatic": "libparts.a"}.items():
        assert private_link("clang", folder, f"main.o -L. {flag} -lparts").files()["-lparts"].endswith(name)


def test_a_linker_script_still_matches_the_folder_of_an_input(clang, built, folder):
    skip_without("bfd", clang, folder)
    (folder / "fast").mkdir()
    (folder / "north.o").rename(folder / "fast/north.o")
    (folder / "script").write_text("SECTIONS { .fast : { *fast/*.o(.text*) } } INSERT BEFORE .text;")
    image = relinked(private_link(clang, folder, "main.o fast/north.o south.o -T script"), built)
    assert ".fast" in [section.name for section in image.sections]


def test_a_very_long_link_goes_through_a_response_file(clang, built, folder):
    link = private_link(clang, folder, " ".join(OBJECTS) + " -L./././././././././." * 3000)
    with Guard() as guard:
        assert len(link.argv(guard, "image", {}, [])) == 4
    assert "main" in relinked(link, built).function_sizes()


def test_a_link_whose_input_is_gone_is_a_clear_error(clang, built, folder):
    with pytest.raises(LinkError, match="program does not link again"):
        relinked(private_link(clang, folder, f"{' '.join(OBJECTS)} gone.o"), built)
