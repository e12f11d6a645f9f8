"""Reading corpora, trusting none, and making new ones from old."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import files_in, run, write_script

from suboz import SubozError
from suboz.cli.main import main
from suboz.train.corpus import DESCRIPTION, SIDE_FILE, Link, load_corpus
from suboz.train.corpus_bitcode import triple_of
from suboz.train.corpus_words import replayable
from suboz.train.corpus_writer import write_corpus

VERSION_1 = Path(__file__).parent / "data/corpus-version1"
QUICK = settings(max_examples=40, derandomize=True, deadline=None, database=None)


@pytest.fixture
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(VERSION_1, tmp_path / "copy"))


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def corpus_command(*words):
    return main(["corpus", *map(str, words)])


def test_format_1_keeps_its_meaning(tmp_path):
    corpus = load_corpus(VERSION_1)
    assert [(m.name, m.project, m.target) for m in corpus.modules] == [
        ("tool/main.c.o", "tool", "x86_64-pc-linux-gnu"),
        ("tool/twice.c.o", "tool", "x86_64-pc-linux-gnu"),
        ("firmware/twice.c.o", "firmware", "thumbv7em-unknown-none-eabi"),
    ]
    assert corpus.links == (
        Link("tool/program", ("tool/main.c.o", "tool/twice.c.o"), frozenset({"main"}), "safe"),
        Link("firmware", ("firmware/twice.c.o",)),
    )
    if shutil.which("clang-19"):
        run(corpus.modules[2].argv(corpus.compiler(), "twice.o"), tmp_path)
        assert b"twice" in (tmp_path / "twice.o").read_bytes()


def test_another_clang_is_refused_with_or_without_the_side_file(copy, tmp_path):
    other = write_script(tmp_path / "clang", "echo 'clang version 9.0.1'")
    for _ in range(2):
        with pytest.raises(SubozError, match=r"made by clang 19, but .* 9\.0\.1"):
            load_corpus(copy).compiler(other)
        (copy / SIDE_FILE).unlink(missing_ok=True)


def test_corpora_as_mlgo_utils_writes_them(copy, clang, tmp_path):
    (copy / SIDE_FILE).unlink()
    assert [(link.name, len(link.modules)) for link in load_corpus(copy).links] == [("copy", 3)]
    (copy / "tool" / DESCRIPTION).write_text("{}")
    assert load_corpus(copy).projects == ("tool", "copy")
    for override in ([], ["-Oz", "-c"], ["-cc1", "-Oz"]):
        edit(copy / DESCRIPTION, global_command_override=override)
        argv = load_corpus(copy).modules[2].argv(clang, "twice.o")
        assert argv[argv.index("-triple") + 1].startswith("thumbv7em") and ("-Oz" in argv) == bool(override)
        run(argv, tmp_path)


@pytest.mark.parametrize(
    ("file", "fields", "message"),
    [
        (DESCRIPTION, {"modules": []}, "no module"),
        (DESCRIPTION, {"modules": [1]}, "list of strings"),
        (DESCRIPTION, {"modules": ["tool/main.c.o"] * 2}, "twice"),
        (DESCRIPTION, {"modules": ["../copy/tool/main.c.o"]}, "outside"),
        (DESCRIPTION, {"modules": ["/main"]}, "outside"),
        (DESCRIPTION, {"modules": ["gone"]}, "lacks"),
        (DESCRIPTION, {"has_thinlto": True}, "lacks"),
        (DESCRIPTION, {"global_command_override": ["<UNSPECIFIED>"]}, "how to compile"),
        (SIDE_FILE, {"version": 2}, "upgrade"),
        (SIDE_FILE, {"links": [7]}, "damaged"),
        (SIDE_FILE, {"projects": {"tool": "main"}}, "damaged"),
    ],
)
def test_damage_is_explained(copy, file, fields, message):
    edit(copy / file, **fields)
    with pytest.raises(SubozError, match=message):
        load_corpus(copy)


@pytest.mark.parametrize(
    "words",
    [
        "-load plugin.so",
        "-fpass-plugin=plugin.so",
        "-add-plugin name",
        "@words",
        "-o elsewhere",
        "-oelsewhere",
        "-dependency-file elsewhere -MT name",
        "-split-dwarf-output elsewhere",
        "-stats-file=elsewhere",
        "-ftime-trace=elsewhere",
        "-opt-record-file elsewhere",
        "-save-temps=cwd",
        "-fthin-link-bitcode=elsewhere",
        "-fprofile-sample-use=profile",
        "-mlink-bitcode-file other.bc",
        "-working-directory elsewhere",
        "-mllvm -load=plugin.so",
        "-mllvm=-load -mllvm plugin.so",
        "-mllvm -info-output-file=1",
        "-mllvm --exec-on-ir-change=true",
        "-mllvm -inliner-interactive-channel-base=pipe",
        "-mllvm -option-of-a-later-llvm=elsewhere",
        "-target-feature -fpass-plugin=plugin.so",
        "-target-cpu @words",
        "-Xclang -load -Xclang plugin.so",
        "-Bfolder --config=file -fplugin=plugin.so",
        "-D -fno-plt",
    ],
)
def test_words_that_reach_outside_are_dropped(words):
    kept = ("-Oz", "-target-feature", "-crc", "-mllvm", "-tail-merge-size=1")
    assert replayable([*kept[:3], *words.split(), *kept[3:]]) == kept


def test_a_module_filters_its_own_words():
    module = load_corpus(VERSION_1).modules[0]
    loading = replace(module, arguments=(*module.arguments, "-load", "plugin.so"))
    assert loading.argv("clang", "out.o") == module.argv("clang", "out.o")


def test_merge_filter_split_and_show(copy, capsys):
    assert corpus_command("merge", "-o", "all", copy, copy) == 0
    assert "6 modules, 2 projects, 4 links" in capsys.readouterr().out
    assert load_corpus("all").links[2].modules == ("copy-2/tool/main.c.o", "copy-2/tool/twice.c.o")

    def kept(*words):
        assert corpus_command("filter", "-o", "some", "--force", copy, *words) == 0
        return [module.name for module in load_corpus("some").modules]

    assert kept("--target", "thumb*") == kept("--project", "firmware") == ["firmware/twice.c.o"]
    assert kept("--argument", "^cortex") == kept("--exclude", "tool/*") == ["firmware/twice.c.o"]
    size = (copy / "tool/main.c.o.bc").stat().st_size
    assert kept("--min-bytes", size, "--max-bytes", size) == kept("--name", "*main*") == ["tool/main.c.o"]
    assert load_corpus("some").links[0].roots is None

    assert corpus_command("split", "-o", "parts", "all", "--hold-out", "tool") == 0
    assert [load_corpus(f"parts/{name}").projects for name in ("train", "held-out")] == [
        ("firmware",),
        ("tool",),
    ]
    assert load_corpus("parts/held-out").links[0].roots == {"main"}
    assert corpus_command("split", "-o", "drawn", "all", "--share", "0.9") == 0
    assert len(load_corpus("drawn/train").projects) == 1
    capsys.readouterr()
    assert corpus_command("show", "all", "--json") == 0
    assert [(p["modules"], p["links"]) for p in json.loads(capsys.readouterr().out)["projects"]] == [
        (4, 2),
        (2, 2),
    ]


def test_what_cannot_be_written_changes_nothing(copy, tmp_path, capsys):
    for name in ("newer", "annotated", "broken"):
        shutil.copytree(copy, name)
    edit(Path("newer") / SIDE_FILE, compiler="clang version 22.1.0")
    Path("annotated/notes.txt").write_text("mine")
    Path("broken/firmware/twice.c.o.bc").write_text("not bitcode")
    before = files_in(tmp_path)
    for words, message in [
        ("merge -o out copy newer", "different compilers"),
        ("merge -o newer copy", "--force"),
        ("merge -o annotated --force copy", "more than a corpus"),
        ("merge -o newer --force broken", "not whole LLVM bitcode"),
        ("filter -o out copy --name none", "no module"),
        ("split -o out copy --hold-out none", "no project 'none'"),
        ("split -o out copy --hold-out tool --hold-out firmware", "each side"),
        ("show .", "is not a corpus"),
    ]:
        assert corpus_command(*words.split()) == 1
        assert message in capsys.readouterr().err
    assert files_in(tmp_path) == before


NAMES = st.text(st.characters(codec="utf-8", exclude_characters="/\0."), min_size=1, max_size=8)


@QUICK
@given(st.lists(st.tuples(NAMES, NAMES), min_size=1, max_size=3, unique_by=lambda pair: pair[0]), st.data())
def test_what_is_written_is_read_back(tmp_path_factory, pairs, data):
    old, folder = load_corpus(VERSION_1), tmp_path_factory.mktemp("written")
    modules = tuple(replace(old.modules[0], name=name, project=project) for name, project in pairs)
    roots = data.draw(st.none() | st.frozensets(NAMES))
    links = (Link(data.draw(NAMES), tuple(name for name, _ in pairs), roots, "all"),)
    write_corpus(replace(old, modules=modules, links=links), folder)
    new = load_corpus(folder)
    assert [(m.name, m.project) for m in new.modules] == pairs and new.links == links
    assert all(module.arguments == old.modules[0].arguments for module in new.modules)


@QUICK
@given(st.integers(0, 120), st.binary(max_size=8), st.booleans())
def test_damaged_bitcode_gives_a_triple_or_an_error(tmp_path_factory, position, noise, is_cut):
    data, path = (VERSION_1 / "tool/main.c.o.bc").read_bytes(), tmp_path_factory.mktemp("bits") / "a.bc"
    path.write_bytes(data[:position] + noise + (b"" if is_cut else data[position + len(noise) :]))
    try:
        assert isinstance(triple_of(str(path)), str)
    except SubozError as error:
        assert "not whole LLVM bitcode" in error.cause
