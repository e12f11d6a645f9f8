"""Making corpora, and replaying them."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from corpus_samples import SOURCES, write_database
from projects import C_FILES, SIZE_FLAGS, files_in, run, write_files, write_project

from suboz.cli.main import main
from suboz.compiler.elf import code_digest, read_elf
from suboz.train.corpus import load_corpus

PARTS = ["main", "north", "south"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def corpus_of(*words):
    assert main(["corpus", *map(str, words[:1]), "-o", "out", "--force", *map(str, words[1:])]) == 0
    return load_corpus("out")


def replayed(module, clang):
    """Runs in an empty folder, which must stay so."""
    empty = Path("empty")
    empty.mkdir(exist_ok=True)
    run(module.argv(clang, str(Path("replayed.o").absolute())), empty)
    assert not files_in(empty)
    return read_elf("replayed.o")


def compile_parts(clang, *flags):
    write_files(Path("build"), C_FILES)
    run([clang, *SIZE_FLAGS, *flags, "-c", *(f"{name}.c" for name in PARTS)], Path("build"))
    return [f"{name}.o" for name in PARTS]


def code_of(corpus, clang):
    return [code_digest([replayed(module, clang)]) for module in corpus.modules]


def code_in(paths):
    return [code_digest([read_elf(str(path))]) for path in paths]


@pytest.mark.parametrize(
    "flags",
    [
        "-Oz -g -fPIC -Wall -Werror -MD -fstack-usage",
        "-O2 --target=aarch64-linux-gnu -ffunction-sections -mllvm -enable-machine-outliner=never",
        "-Os --target=thumbv7em-none-eabihf -mcpu=cortex-m4 -fno-exceptions -Wa,-mimplicit-it=always",
    ],
)
def test_a_replayed_object_equals_the_plain_compile_s(each_clang, tmp_path, flags):
    sources = {name: SOURCES[name] for name in ("sample.c", "vector.cpp")}
    corpus = corpus_of("make", write_database(tmp_path / "src", each_clang, flags.split(), sources))
    assert files_in(tmp_path / "src").keys() == {*sources, "compile_commands.json"}
    run([each_clang, *flags.split(), "-c", *sources], tmp_path / "src")
    plain = [(tmp_path / "src" / name).with_suffix(".o").read_bytes() for name in sources]
    shutil.rmtree(tmp_path / "src")
    assert [replayed(module, corpus.compiler(each_clang)).data for module in corpus.modules] == plain


def test_a_database_may_have_either_form_and_bad_entries(clang, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "from-the-environment")
    write_files(tmp_path / "my café", {**SOURCES, "a b.c": "int f(void) { return N; }", "bad.c": "int x = ;"})
    commands = {
        "a b.c": f'ccache {shlex.quote(clang)} -Oz "-DN=1 + 2" -DKEY=from-a-flag -c "a b.c"',
        "sample.c": f"suboz-cc {shlex.quote(clang)} -Oz -flto -Xclang -fembed-bitcode=all -c sample.c",
        "bad.c": f"{shlex.quote(clang)} -Oz -c bad.c",
        "quiet.c": f"{shlex.quote(clang)} -c quiet.c",
        "vector.cpp": "no-such-compiler -Oz -c vector.cpp",
        "open.c": 'clang "',
    }
    entries = [{"directory": "my café", "file": name, "command": text} for name, text in commands.items()]
    text = json.dumps([*entries, entries[0], 7], ensure_ascii=False, indent=1).replace("\n", "\r\n")
    Path("commands.json").write_text(text, encoding="utf-8-sig")
    corpus = corpus_of("make", "commands.json")
    assert [(m.name, m.project) for m in corpus.modules] == [
        ("a b.c.o", "my café"),
        ("sample.c.o", "my café"),
    ]
    assert replayed(corpus.modules[1], clang).function_sizes()["pressure"] > 0
    skipped = capsys.readouterr().err
    for reason in ("expected expression", "not optimised", "not clang", "earlier entry", "open.c", "entry 8"):
        assert reason in skipped
    stored = b"".join(files_in(corpus.folder).values())
    assert b"from-the-environment" not in stored and b"from-a-flag" not in stored

    corpus = corpus_of("make", "commands.json", "--compiler", clang, "--flags=-Os", "--project", "mine")
    assert len(corpus.modules) == 4 and corpus.projects == ("mine",)
    assert all("-Os" in module.arguments for module in corpus.modules)


@pytest.mark.parametrize("level", ["-Oz", "-O2"])
def test_a_build_gives_its_modules_and_its_links(clang, tmp_path, level):
    write_project(tmp_path, clang, flags=(level, *SIZE_FLAGS[1:]))
    corpus = corpus_of("make", "--", "sh", "build.sh")
    assert [module.name for module in corpus.modules] == ["north.c.o", "south.c.o", "main.c.o"]
    for module in corpus.modules:
        assert replayed(module, clang).data == Path(module.name.replace(".c", "")).read_bytes()
    (link,) = corpus.links
    assert (link.name, link.roots) == (("program", {"main"}) if level == "-Oz" else (tmp_path.name, None))


def test_objects_and_archives_with_embedded_bitcode(clang, capsys):
    objects = compile_parts(clang, "-Xclang", "-fembed-bitcode=all")
    run([clang, "-Oz", "-fembed-bitcode=all", "-c", "main.c", "-o", "late.o"], Path("build"))
    run([clang, "-Oz", "-c", "main.c", "-o", "plain.o"], Path("build"))
    expected = code_in(Path("build", name) for name in objects)
    assert code_of(corpus_of("make", "build"), clang) == expected
    skipped = capsys.readouterr().err
    assert "late.o: its bitcode is optimised" in skipped and "plain.o: it has no bitcode" in skipped
    if shutil.which("ar"):
        run(["ar", "rc", "lib.a", *objects], Path("build"))
        assert code_of(corpus_of("make", "build/lib.a"), clang) == expected


def test_a_folder_of_bitcode_keeps_its_target(clang, tmp_path, capsys):
    write_files(tmp_path / "bits", {"sample.c": SOURCES["sample.c"], "text.bc": "no bitcode"})
    words = [clang, "-Oz", "--target=aarch64-linux-gnu", "-c", "sample.c"]
    run([*words, "-emit-llvm", "-Xclang", "-disable-llvm-passes"], tmp_path / "bits")
    run([*words, "-o", "../plain.o"], tmp_path / "bits")
    corpus = corpus_of("make", "bits")
    assert corpus.modules[0].target.startswith("aarch64") and "text.bc" in capsys.readouterr().err
    assert code_of(corpus, clang) == code_in(["plain.o"])


@pytest.fixture
def link_thin(clang):
    """Compiles for ThinLTO, and gives a function that links."""
    objects = compile_parts(clang, "-flto=thin")
    words = [clang, "-flto=thin", "-fuse-ld=lld", *objects]
    if "-cc1as" in Path(shutil.which(clang)).read_text("latin-1")[:4096]:
        pytest.skip("the bundled linker cannot save ThinLTO's files")
    if run([*words, "-o", "program"], Path("build"), check=False).returncode:
        pytest.skip("lld is not installed")
    return lambda *flags: run([*words, *flags], Path("build"))


def test_local_thinlto(clang, link_thin):
    link_thin("-Wl,--save-temps=import,--thinlto-emit-index-files,--lto-obj-path=native")
    corpus = corpus_of("make", "build", f"--flags={' '.join(SIZE_FLAGS)}")
    assert all(module.thinlto_index for module in corpus.modules)
    assert code_of(corpus, clang) == code_in(f"build/native{number}" for number in (1, 2, 3))


def test_distributed_thinlto(clang, link_thin):
    link_thin("-Wl,--thinlto-index-only")
    for name in PARTS:
        words = ["-x", "ir", f"{name}.o", f"-fthinlto-index={name}.o.thinlto.bc", "-o", f"{name}.native.o"]
        run([clang, "-Oz", "-c", "-mllvm", "-lto-embed-bitcode=post-merge-pre-opt", *words], Path("build"))
    corpus, expected = corpus_of("make", "build"), code_in(f"build/{name}.native.o" for name in PARTS)
    shutil.rmtree("build")
    assert code_of(corpus, clang) == expected
    assert json.loads(Path("out/corpus_description.json").read_text())["has_thinlto"] is True


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "needs one source"),
        (["gone"], "cannot find gone"),
        (["."], "gave no module"),
        (["notes.json"], "is not JSON"),
        (["--", "false"], "failed with status 1"),
        (["--", "true"], "compiled nothing"),
    ],
)
def test_a_bad_source_is_explained_and_leaves_nothing(words, message, capsys, tmp_path):
    Path("notes.json").write_text("[{")
    assert main(["corpus", "make", "-o", "out", *words]) == 1
    assert message in capsys.readouterr().err and [*tmp_path.iterdir()] == [tmp_path / "notes.json"]
