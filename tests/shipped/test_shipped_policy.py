"""With no plan the launcher makes code smaller, and nothing else differs from plain clang."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from channel_samples import C_PROGRAM
from manual import blocks, with_plain_names
from projects import files_in, run

import suboz
from suboz.compiler.command import classify
from suboz.compiler.elf import read_elf
from suboz.shipped import inliner
from suboz.shipped.compile import compile_shipped
from suboz.shipped.options import ALLOCATION_STYLES, CORTEX_M
from suboz.shipped.scorer import Scorer, load_scorer

pytestmark = pytest.mark.usefixtures("shipped_policy")

EXAMPLE = Path(suboz.__file__).with_name("example")
PRINTF = 'extern "C" int printf(const char *, ...);\n'
MANY_SAVES = "void sink(int, int);\n" + "".join(
    f"int f{n}(int a, int b, int c, int d) {{ for (int i = 0; i < d; i++) sink(a * i, b + {n}); sink(c, d);"
    " return a + b; }\n"
    for n in range(8)
)
# LLVM refuses `once`, though it is used once and would then go away.
INLINE_ONCE = """
    void sink(int, int);
    inline void once(int x) { sink(x, 1); sink(x, 2); sink(3, x); }
    void user(int x) { once(x + 1); sink(0, 0); }
"""
BYSTANDER = INLINE_ONCE + "__attribute__((noinline, weak)) void sink(int, int) {}\n"


def compile_both(clang, folder, text, flags="", name="a.cc"):
    """What the launcher's compile and the plain one each leave, print and return."""
    results = []
    for launcher in (["suboz-cc"], []):
        (folder / name).write_text(text)
        (folder / "out").mkdir()
        argv = [*launcher, clang, "-Oz", *shlex.split(flags), "-c", name, "-o", "out/a.o"]
        done = run(argv, folder, check=False)
        results.append((files_in(folder / "out"), (done.returncode, done.stdout, done.stderr)))
        shutil.rmtree(folder / "kept", ignore_errors=True)
        (folder / "out").rename(folder / ("ours" if launcher else "kept"))
    return results


@pytest.fixture
def eagerly(each_clang, tmp_path, monkeypatch):
    """Compiles C++ with a network that wants every call, so that only the safeguards hold it back."""
    real = load_scorer()
    always = Scorer(real.features, [[(1.0, [0.0] * len(real.layers[0][0][1]))]])
    monkeypatch.setattr(inliner, "load_scorer", lambda: always)

    def compile_text(text, *flags):
        (tmp_path / "a.cc").write_text(PRINTF + BYSTANDER + text)
        words = ["-Oz", "-fno-exceptions", *flags, "-c", str(tmp_path / "a.cc"), "-o", str(tmp_path / "a.o")]
        assert compile_shipped(classify([each_clang, *words]), [])
        functions = read_elf(str(tmp_path / "a.o")).function_sizes()
        assert not any("once" in name for name in functions)
        return " ".join(functions)

    return compile_text


def output_of(tmp_path):
    run(["cc", "a.o", "-o", "a"], tmp_path)
    return run(["./a"], tmp_path).stdout


def test_the_example_program_is_smaller_and_prints_the_same(each_clang, tmp_path):
    sizes, outputs = [], []
    for launcher in ([], ["suboz-cc"]):
        for source in EXAMPLE.glob("*.cpp"):
            flags = ["-Oz", "-fPIC", "-fno-exceptions", "-fno-rtti", "-ffunction-sections"]
            assert run([*launcher, each_clang, *flags, "-c", source], tmp_path).stderr == ""
        run(["c++", *tmp_path.glob("*.o"), "-Wl,--gc-sections", "-o", "program"], tmp_path)
        sizes.append(read_elf(str(tmp_path / "program")).stored_size())
        outputs.append(run(["./program"], tmp_path).stdout)
    assert sizes[1] < sizes[0] * 0.95
    assert outputs[1] == outputs[0] != ""


@pytest.mark.parametrize(
    "target",
    ["x86_64-linux-gnu", "aarch64-linux-gnu", "thumbv7em-none-eabi", "arm-none-eabi -mcpu=cortex-m0"],
)
def test_each_measured_target_gets_the_inliner(eagerly, target):
    assert eagerly("", *f"--target={target}".split()).split() == ["_Z4useri", "_Z4sinkii"]


@pytest.mark.parametrize(
    "flags",
    [
        *("-Os", "-O2", "-flto", "-flto=thin", "-m32", "-fsanitize=undefined", "-pg"),
        *(f"--target={name}" for name in ("riscv32", "wasm32", "armv7a-linux-gnueabihf")),
        *(f"--target={name}" for name in ("arm64-apple-macos", "x86_64-w64-mingw32")),
    ],
)
def test_what_it_has_not_been_measured_on_is_left_to_llvm(clang, tmp_path, flags):
    ours, plain = compile_both(clang, tmp_path, INLINE_ONCE + MANY_SAVES, flags)
    assert ours == plain
    assert plain[0]


@pytest.mark.parametrize("value", ["none", ""])
def test_it_can_be_switched_off(clang, tmp_path, monkeypatch, value):
    monkeypatch.setenv("SUBOZ_POLICY", value)
    ours, plain = compile_both(clang, tmp_path, INLINE_ONCE)
    assert ours == plain


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_another_compiler_is_left_alone(tmp_path):
    ours, plain = compile_both("gcc", tmp_path, MANY_SAVES, name="a.c")
    assert ours == plain


@pytest.mark.parametrize(
    ("flags", "has_pointer"),
    [("", True), ("-fomit-frame-pointer", False), ("-fno-asynchronous-unwind-tables", False)],
)
def test_a_frame_pointer_is_added_only_where_it_pays_and_the_user_has_not_chosen(
    clang, tmp_path, flags, has_pointer
):
    compile_both(clang, tmp_path, MANY_SAVES, f"--target=x86_64-linux-gnu {flags}", "a.c")
    ours, plain = (read_elf(str(tmp_path / name / "a.o")) for name in ("ours", "kept"))
    assert (b"\x55\x48\x89\xe5" in ours.data) == has_pointer  # push rbp; mov rbp, rsp
    assert ours.stored_size() < plain.stored_size() or not has_pointer


@pytest.mark.parametrize(
    "text",
    [
        'void enter(void) { sink(1, 2); __asm__ volatile("xor %%ebp, %%ebp" ::: "rbp"); }',
        '__attribute__((section(".ramfunc"))) void in_ram(void) { sink(1, 2); }',
        "inline int maybe_nowhere(int x) { sink(x, 1); sink(x, 2); sink(x, 3); return x; }\n"
        "int caller(int x) { return maybe_nowhere(x) + 1; }",
    ],
)
def test_a_file_that_depends_on_how_llvm_compiles_it_is_compiled_plainly(each_clang, tmp_path, text):
    ours, plain = compile_both(each_clang, tmp_path, MANY_SAVES + text, "--target=x86_64-linux-gnu", "a.c")
    assert ours == plain


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-fcolor-diagnostics",
        "-fno-caret-diagnostics",
        "-fmessage-length=40",
        "-fno-diagnostics-show-option",
        "-fdiagnostics-format=msvc",
        "-Werror",
        "-Wframe-larger-than=1 -fno-omit-frame-pointer",
        "-MD --serialize-diagnostics out/a.dia",
        "-fstack-usage",
        "-g -gsplit-dwarf",
    ],
)
def test_diagnostics_and_side_outputs_are_plain_clangs(each_clang, tmp_path, flags):
    (tmp_path / "outer.h").write_text('#include "inner.h"\n')
    (tmp_path / "inner.h").write_text(f"#warning mind the gap\n{INLINE_ONCE}")
    text = '#include "outer.h"\nint puts(const char *);\nvoid f() { int unused; user(puts("warning: x")); }'
    (our_files, ours), (plain_files, plain) = compile_both(each_clang, tmp_path, text, f"-Wall {flags}")
    assert ours == plain
    assert "mind the gap" in " ".join(plain[2].split())
    assert our_files.keys() == plain_files.keys()
    for name, data in our_files.items():
        if name.endswith(".su"):  # the same places, though not the same frames
            assert {row.split()[0] for row in data.splitlines()} <= set(plain_files[name].split())
        else:
            assert name.endswith((".o", ".dwo")) or data == plain_files[name]


def test_debug_information_changes_no_code_and_builds_repeat(clang, tmp_path):
    objects = []
    for flags in ([], ["-g"], ["-g"]):
        run(["suboz-cc", clang, "-Oz", *flags, "-c", EXAMPLE / "compiler.cpp"], tmp_path)
        objects.append(read_elf(str(tmp_path / "compiler.o")))
    assert objects[0].function_sizes() == objects[1].function_sizes()
    assert objects[1].data == objects[2].data


def test_it_leaves_no_litter_and_needs_no_cache(clang, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "not a folder").touch()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setenv("SUBOZ_CACHE", str(tmp_path / "not a folder"))
    ours, plain = compile_both(clang, tmp_path, INLINE_ONCE)
    assert (ours[0] != plain[0], ours[1]) == (True, plain[1])
    assert list((tmp_path / "scratch").iterdir()) == []


def test_a_helper_that_llvm_would_fold_is_still_inlined_after_it_has_grown(eagerly, tmp_path, monkeypatch):
    wants = inliner.Adviser.wants

    def only_into_helpers(self, question, caller, callee, cost):
        self._scorer.layers = [[(-1.0 if caller == "main" else 1.0, self._scorer.layers[0][0][1])]]
        return wants(self, question, caller, callee, cost)

    monkeypatch.setattr(inliner.Adviser, "wants", only_into_helpers)
    functions = eagerly("""
        void unsupported();
        inline void report() { printf("a"); printf("%d", 1); printf("b%d", 2); }
        static inline void relay() { report(); }
        inline void width(int x) { if (x == 5) unsupported(); relay(); }
        int main() { width(4); width(6); }
    """)
    assert "report" not in functions
    assert output_of(tmp_path) == "a1b2a1b2"


@pytest.mark.parametrize(
    "body",
    [
        'printf("%p", __builtin_return_address(0));',
        '__asm__ volatile("here: nop");',
        'printf("%d", __builtin_constant_p(x));',
        "char buffer[4096]; printf(buffer, x);",
        'struct { int n; struct { long data[64]; } inner; } big; printf("", &big, x);',
    ],
)
def test_a_callee_that_can_tell_or_has_a_large_frame_is_not_inlined(eagerly, body):
    text = f"""
        static inline void inner(int x) {{ {body} }}
        inline void guarded(int x) {{ inner(x); sink(x, 5); sink(6, x); sink(x, x); }}
        void caller(int x) {{ guarded(x); guarded(7); }}
    """
    assert "guarded" in eagerly(text)


def test_a_loop_of_tail_calls_keeps_running_in_constant_stack(eagerly, tmp_path):
    eagerly("""
        __attribute__((noinline, weak)) void keep(int *) {}
        inline int next(int x) { int local = x; keep(&local); keep(&local); return local - 1; }
        extern int (*volatile handler)(int);
        int step(int x) { if (!x) return 7; return handler(next(x)); }
        int (*volatile handler)(int) = step;
        int main() { printf("%d", step(20000000)); }
    """)
    assert output_of(tmp_path) == "7"


def test_on_bare_metal_a_callee_with_locals_on_the_stack_is_not_inlined(eagerly):
    text = """
        void keep(int *);
        inline void has_local(int x) { keep(&x); sink(x, 1); sink(x, 2); }
        void caller(int x) { has_local(x); sink(x, 3); }
    """
    assert "has_local" not in eagerly(text)
    for flag in ("--target=thumbv7em-none-eabi", "--target=aarch64-unknown-elf", "-ffreestanding"):
        assert "has_local" in eagerly(text, flag)


def test_a_file_that_the_plan_no_longer_fits_gets_the_policy(clang, tmp_path):
    (tmp_path / "suboz.plan").write_text("<<<<<<< ours\n")
    (_, (status, _, errors)), _ = compile_both(clang, tmp_path, INLINE_ONCE)
    assert (status, errors.count("\n"), "merge-conflict" in errors) == (0, 1, True)
    assert list(read_elf(str(tmp_path / "ours/a.o")).function_sizes()) == ["_Z4useri"]


def test_the_launcher_compiles_c_with_nothing_slow_loaded(clang, tmp_path):
    (tmp_path / "a.c").write_text(MANY_SAVES)
    argv = ["suboz-cc", clang, "-Oz", "-c", "a.c"]
    done = subprocess.run(["env", "PYTHONPROFILEIMPORTTIME=1", *argv], cwd=tmp_path, capture_output=True)
    loaded = {line.split()[-1] for line in done.stderr.decode().splitlines()}
    assert "suboz.shipped.compile" in loaded
    assert loaded.isdisjoint({"re", "json", "typing", "pathlib", "subprocess", "numpy"})


def test_the_manuals_example_runs(clang, tmp_path):
    (tmp_path / "north.cpp").write_text(INLINE_ONCE)
    environment, kept = with_plain_names(clang, tmp_path / "bin"), []
    for line in blocks("policy", "sh")[0].splitlines():
        run(["sh", "-c", line], tmp_path, environment)
        kept.append("_Z4oncei" in read_elf(str(tmp_path / "north.o")).function_sizes())
    assert kept == [False, True]


def test_cortex_m_gets_a_style_of_allocation(each_clang, tmp_path, monkeypatch):
    (tmp_path / "a.c").write_text(C_PROGRAM)
    words = ["-Oz", "--target=thumbv6m-none-eabi", "-c", str(tmp_path / "a.c"), "-o", str(tmp_path / "a.o")]
    assert "allocation=balanced" in compile_shipped(classify([each_clang, *words]), []).options
    advised = (tmp_path / "a.o").read_bytes()
    monkeypatch.delitem(ALLOCATION_STYLES, CORTEX_M)
    assert compile_shipped(classify([each_clang, *words]), [])
    assert (tmp_path / "a.o").read_bytes() != advised


def test_a_function_is_copied_only_a_few_times(eagerly):
    text = "inline void popular(int x) { sink(x, 1); sink(x, 2); sink(x, 3); }"
    callers = [f"void caller{n}(int x) {{ popular(x); sink(x, {n}); }}" for n in range(12)]
    assert "popular" not in eagerly(text + "".join(callers[:2]))
    assert "popular" in eagerly(text + "".join(callers))


def test_functions_that_the_linker_would_fold_count_as_one(eagerly):
    def instances(argument):
        body = f"sink(x, {argument}); sink(x, 2); sink(x, 3);"
        callers = (f"void caller{n}(int x) {{ same<{n}>(x); sink(x, {n}); }}" for n in range(12))
        return f"template <int N> void same(int x) {{ {body} }}" + "".join(callers)

    assert "same" not in eagerly(instances("N"))
    assert eagerly(instances("1")).count("same") == 12
