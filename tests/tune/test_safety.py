"""Code that builds, or works, only as LLVM compiles it by default."""

import math
import platform

import pytest
from projects import C_FILES, SIZE_FLAGS, inlines_all, run, tune_until_saved, write_files, write_project
from searching import lld_flags, outcome_of, recorded, state_of

from suboz.compiler.elf import read_elf
from suboz.tune.experiment import Shift
from suboz.tune.image import Image
from suboz.tune.levers import inlining, settings, skips
from suboz.tune.objects import name_of
from suboz.tune.prepare import prepare
from suboz.tune.state import State
from suboz.tune.table import FRAME_POINTER, PREPARE_PASS
from suboz.tune.unit import CALL

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="x86-64 only")
THUMB = ("--target=thumbv7em-none-eabi", "-mcpu=cortex-m4")


def library(folder, clang, text, *flags, name="code.c"):
    write_files(
        folder, {name: text, "build.sh": f"suboz-cc {clang} {' '.join(SIZE_FLAGS + flags)} -c {name}"}
    )
    return state_of(folder)[0]


def all_flipped(state, callee):
    changes = {(CALL, *call[:3]): not was for call, was in state.trials[0].calls if call.callee == callee}
    assert changes
    return outcome_of(state, changes)


def proposed_callees(state):
    return {name_of(key) for experiment in inlining.propose(state.survey([0])) for key in experiment.reads}


NAMED_SECTIONS = """
void sink(int);
static inline void poll(int x) { sink(x); }
void log_it(int x) { sink(x); sink(x + 1); sink(x + 2); }
__attribute__((section(".ramfunc"))) void erase(int x) { poll(x); log_it(x); poll(3); }
void other(int x) { sink(x); sink(x * 3); sink(9); }
void update(int x) { erase(x); other(x); sink(0); }
"""


def test_calls_into_and_out_of_a_named_section_are_not_searched(each_clang, tmp_path):
    assert proposed_callees(library(tmp_path, each_clang, NAMED_SECTIONS)) == {"other"}


@pytest.mark.parametrize("callee", ["poll", "log_it"])
def test_a_change_to_what_a_named_section_calls_is_a_fault(clang, tmp_path, callee):
    assert "erase" in all_flipped(library(tmp_path, clang, NAMED_SECTIONS), callee).faults


def test_a_c99_inline_with_no_definition_stays_inlined(each_clang, tmp_path):
    state = library(
        tmp_path, each_clang, "inline int twice(int x) { return 2 * x; }\nint f(int x) { return twice(x); }"
    )
    assert proposed_callees(state) == set()
    assert "twice" in all_flipped(state, "twice").faults


def test_a_call_that_inlining_removes_must_stay_removed(clang, tmp_path):
    text = """
    void bad_size(void);
    static inline int width(int size) { if (!__builtin_constant_p(size)) bad_size(); return size * 8; }
    int f(void) { return width(4); }
    int g(void) { return width(2); }
    """
    assert "bad_size" in all_flipped(library(tmp_path, clang, text), "width").faults


@pytest.mark.parametrize(
    "body",
    [
        '__asm__ volatile("" :: "i"(n));',
        "if (n > 9) never();",
        "keep = __builtin_return_address(0);",
    ],
)
def test_helpers_that_depend_on_inlining_are_not_searched(clang, tmp_path, body):
    text = f"""
    void never(void) __attribute__((error("too large")));
    void *keep;
    static inline void helper(int n) {{ {body} }}
    static inline void wrapper(int n) {{ helper(n); }}
    void f(void) {{ wrapper(1); }}
    void g(void) {{ wrapper(2); }}
    """
    assert proposed_callees(library(tmp_path, clang, text)) == set()


def test_a_compile_that_fails_or_warns_is_not_accepted(clang, tmp_path):
    text = """
    void rare(void) __attribute__((warning("not folded")));
    static inline void helper(int n) { if (n == 2) rare(); }
    static inline void operand(int n) { __asm__ volatile("" :: "i"(n)); }
    void f(void) { helper(1); operand(1); rare(); }
    void g(void) { helper(3); operand(2); }
    """
    state = library(tmp_path, clang, text)
    assert all_flipped(state, "helper").failed
    assert all_flipped(state, "operand").failed


def test_a_template_that_another_file_links_against_stays(clang, tmp_path):
    files = {
        "a.cpp": "void sink(int);\ntemplate <class T> void f(T x) { sink(x); sink(x + 1); sink(2); }\n"
        "void a(int x) { f(x); sink(1); }",
        "main.cpp": "template <class T> void f(T);\nvoid a(int);\n"
        "void sink(int) {}\nint main() { a(1); f(2); }",
    }
    write_project(tmp_path, clang, files)
    assert "_Z1fIiEvT_" in all_flipped(state_of(tmp_path)[0], "_Z1fIiEvT_").faults


def test_bare_metal_stacks_may_not_deepen(clang, tmp_path):
    text = """
    void fill(char *);
    void wide(void) { char buffer[400]; fill(buffer); fill(buffer + 1); }
    __attribute__((noinline)) void deep(void) { char buffer[400]; fill(buffer); }
    void small(void) { fill(0); fill(0); fill(0); }
    void task(void) { wide(); deep(); small(); fill(0); }
    """
    state = library(tmp_path, clang, text, *THUMB)
    assert all_flipped(state, "wide").faults == {"task"}
    assert all_flipped(state, "small").is_sound


def test_a_recursive_frame_may_not_swell(clang, tmp_path):
    text = """
    void fill(char *);
    void leaf(void) { char buffer[900]; fill(buffer); fill(buffer + 1); }
    void (*again)(int);
    void walk(int n) { if (n) again(n - 1); leaf(); fill(0); }
    void start(void) { again = walk; }
    """
    assert all_flipped(library(tmp_path, clang, text), "leaf").faults == {"walk"}


def test_recursion_that_llvm_runs_in_constant_stack_is_left_alone(each_clang, tmp_path):
    text = """
    typedef int handler(const char *);
    extern handler *table[];
    int finish(const char *);
    void trace(const char *code) { char copy[8] = {*code}; finish(copy); finish(copy + 1); }
    int step(const char *code) { trace(code); return *code ? table[*code](code + 1) : 0; }
    handler *table[] = {step};
    int length(const char *code) { trace(code); return *code ? 1 + length(code + 1) : 0; }
    int once(const char *code) { trace(code); return finish(code + 1); }
    """
    survey = library(tmp_path, each_clang, text).survey([0])
    experiments = [*settings.propose(survey), *skips.propose_late(survey), *inlining.propose(survey)]
    risky = [e for e in experiments if e.shift > Shift.NONE or e.kind == PREPARE_PASS]
    assert {key for experiment in risky for key in experiment.writes} == {"once", "trace"}


@on_x86
@pytest.mark.parametrize(
    ("flags", "statement", "is_offered"),
    [
        ((), "", True),
        (("-fomit-frame-pointer",), "", False),
        (("-fno-omit-frame-pointer",), "", False),
        ((), '__asm__ volatile("" ::: "rbp");', False),
    ],
)
def test_frame_pointers_are_left_to_a_user_who_cares(clang, tmp_path, flags, statement, is_offered):
    state = library(
        tmp_path, clang, f"void sink(int);\nvoid f(int x) {{ {statement} sink(x); sink(x); }}", *flags
    )
    assert any(e.kind == FRAME_POINTER for e in settings.propose(state.survey([0]))) == is_offered


def test_a_project_full_of_traps_is_still_tuned(each_clang, tmp_path):
    traps = """
    void bad_size(void);
    inline int twice(int x) { return 2 * x; }
    static inline int width(int size) { if (!__builtin_constant_p(size)) bad_size(); return size * 8; }
    static inline void operand(int n) { __asm__ volatile("" :: "i"(n)); }
    void emit(int);
    void label(void) { __asm__ volatile("only_once:"); emit(1); emit(2); }
    __attribute__((section(".ramfunc"), used)) int erase(int x) { emit(twice(x)); return width(2); }
    __attribute__((used, retain))
    int traps(int x) { operand(1); operand(2); label(); return width(4) + erase(x); }
    """
    project = write_project(tmp_path, each_clang, C_FILES | {"traps.c": traps})
    project.build_plainly()
    expected, size = project.output(), project.size()
    project.tune()
    assert project.output() == expected
    assert project.size() < size
    placed = [s for s in read_elf(str(tmp_path / "traps.o")).sections if s.name == ".ramfunc"]
    assert len(placed) == 1
    assert run(["sh", "build.sh"], tmp_path).stderr == ""


@pytest.mark.parametrize(
    "placement", ['#undef RAM\n#define RAM __attribute__((section(".ramfunc")))', "#define PRAGMA"]
)
def test_an_entry_goes_stale_when_a_header_puts_an_inlined_function_in_a_section(
    each_clang, tmp_path, placement
):
    begin, end = (
        f'#ifdef PRAGMA\n#pragma clang section text="{name}"\n#endif\n' for name in (".ramfunc", "")
    )
    north = C_FILES["north.c"].replace("static int", f"{begin}RAM static int")
    files = C_FILES | {"north.c": north.replace("int north", f"{end}int north")}
    files["shared.h"] += "#define RAM\n"
    project = write_project(tmp_path, each_clang, files)
    tune_until_saved(tmp_path, entries=2, counts=inlines_all)
    assert b"settle_north" not in project.objects()["north.o"]
    write_files(tmp_path, {"shared.h": files["shared.h"] + placement})
    assert "north.o is not tuned" in project.build().stderr
    assert b".ramfunc" in project.objects()["north.o"]


@on_x86
@pytest.mark.parametrize("lto", ["-flto", "-flto=thin"])
@pytest.mark.parametrize("cares", [False, True])
def test_an_lto_link_heeds_flags_that_only_its_compiles_have(clang, tmp_path, lto, cares):
    flags = (*SIZE_FLAGS, lto, *["-fomit-frame-pointer", "-mtune=skylake", "-ffreestanding"] * cares)
    write_project(tmp_path, clang, C_FILES, flags, (lto, *lld_flags(clang)))
    (unit,) = recorded(tmp_path).units
    prepared = prepare(unit, None, math.inf, math.inf)
    image = Image((0,), frozenset(prepared.plain.by_key))
    state = State([unit], {0: prepared}, [image], [prepared.plain], None)
    assert state.safety.limits[0].allows_frame_pointer != cares
    assert bool(state.safety.bare_metal) == cares
    assert any(e.kind == "tune-k8" for e in settings.propose(state.survey([0]))) != cares
