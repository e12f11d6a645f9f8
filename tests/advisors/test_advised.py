"""Policies in a user's build: they take effect, and the program still links and behaves."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from channel_samples import C_PROGRAM, CXX_PROGRAM, compile_command, plain_object, program_output, take_object
from policy_samples import always_inline, echo, evict_first, never_inline

from suboz import SubozError
from suboz.advisors.advised import compile_with_policy
from suboz.compiler.elf import Elf, read_elf
from suboz.compiler.process import Guard

# LLVM inlines `spare`. That it survives shows that a policy was still in charge of the rest of the file.
BYSTANDER = """
int printf(const char *, ...);
static int spare(int x) { return x * 3; }
int bystander(int x) { return spare(x) + spare(x + 1); }
"""
LINKS_ONLY_IF_INLINED = {
    "C99 inline": """
        inline int next(int x) { return x + 1; }
        int main(int n, char **v) { printf("%d", next(n) + next(2 * n)); }
    """,
    "constant_p": """
        void not_a_constant(void);
        static int checked(int x) { if (!__builtin_constant_p(x)) not_a_constant(); return x; }
        int main(void) { printf("%d", checked(1) + checked(2)); }
    """,
    "dead call": """
        void unsupported(void);
        static int width(int x) { if (x == 5) unsupported(); return x; }
        int main(int n, char **v) { printf("%d", width(4) + width(6)); }
    """,
    "asm operand": """
        static void mark(int x) { __asm__ volatile("" : : "i"(x)); }
        int main(void) { mark(1); mark(2); printf("3"); }
    """,
}


def advise(command, *folders):
    with Guard(unfinished=(command.output,)) as guard:
        return compile_with_policy(command, command.argv, list(folders), guard)


def plain_output(command):
    subprocess.run(command.argv, check=True)
    output = program_output(command)
    take_object(command)
    return output


def functions_in(command):
    return read_elf(command.output).function_sizes()


def test_an_inlining_policy_decides(each_clang, tmp_path):
    command = compile_command(each_clang, tmp_path)
    expected = plain_output(command)
    assert advise(command, never_inline(tmp_path / "never")) == (0, b"", b"")
    assert {"tiny", "once"} <= functions_in(command).keys()
    assert program_output(command) == expected
    assert advise(command, always_inline(tmp_path / "always")).status == 0
    assert not {"tiny", "once"} & functions_in(command).keys()


def test_a_model_that_echoes_the_default_gives_the_plain_object(each_clang, tmp_path):
    command = compile_command(each_clang, tmp_path, CXX_PROGRAM, name="a.cc")
    expected = plain_object(command)
    assert advise(command, echo(tmp_path / "echo", "inlining_decision", "inlining_default")).status == 0
    assert take_object(command) == expected


def test_three_policies_with_illegal_replies_give_a_working_program(each_clang, tmp_path):
    command = compile_command(each_clang, tmp_path)
    expected = plain_output(command)
    inliner = always_inline(tmp_path / "always")
    advise(command, inliner)
    inlined_only = take_object(command)
    by_weight = echo(tmp_path / "weight", "priority", "weight", np.float32)  # sometimes infinite
    assert advise(command, inliner, evict_first(tmp_path / "masked", 20), by_weight) == (0, b"", b"")
    assert program_output(command) == expected
    assert take_object(command) != inlined_only


@pytest.mark.parametrize("case", LINKS_ONLY_IF_INLINED)
def test_code_that_needs_llvms_inlining_keeps_it(each_clang, tmp_path, case):
    command = compile_command(each_clang, tmp_path, BYSTANDER + LINKS_ONLY_IF_INLINED[case])
    expected = plain_output(command)
    with pytest.raises(subprocess.CalledProcessError):
        subprocess.run(command.with_flags(["-fno-inline"]), check=True)
        program_output(command)
    assert advise(command, never_inline(tmp_path / "never")) == (0, b"", b"")
    assert program_output(command) == expected
    assert "spare" in functions_in(command)


def test_a_need_that_no_single_function_explains_leaves_the_file_to_llvm(clang, tmp_path):
    text = """
        void unsupported(void);
        static void select(int x) { if (x == 5) unsupported(); }
        static void route(int x) { select(x); }
        void entry(void) { route(4); route(6); }
    """
    command = compile_command(clang, tmp_path, BYSTANDER + text)
    expected = plain_object(command)
    assert b"unsupported" not in expected
    assert advise(command, never_inline(tmp_path / "never")).status == 0
    assert take_object(command) == expected


NAMED_SECTION = """
    void sink(int);
    static int inner(int x) { return x + 1; }
    static int helper(int x) { return inner(x) ^ 5; }
    static void in_flash(int x) { sink(x); sink(x + 2); sink(x + 3); sink(x + 4); }
    __attribute__((section(".ramfunc")))
    void in_ram(int x) { sink(helper(x)); in_flash(x); sink(helper(-x)); }
    void entry(int x) { in_ram(x); in_flash(x); in_ram(x + 1); }
"""


def ram_code(data):
    elf = Elf(data)
    return [elf.contents(section) for section in elf.sections if section.name == ".ramfunc"]


@pytest.mark.parametrize("policy", [never_inline, always_inline])
def test_a_named_section_keeps_its_code_and_its_callers(each_clang, tmp_path, policy):
    flags = ("-fcolor-diagnostics", "-fmessage-length=30")
    command = compile_command(each_clang, tmp_path, BYSTANDER + NAMED_SECTION, *flags)
    plain = plain_object(command)
    assert advise(command, policy(tmp_path / "policy")) == (0, b"", b"")
    assert functions_in(command)["entry"] == Elf(plain).function_sizes()["entry"]
    assert ("spare" in functions_in(command)) == (policy is never_inline)
    assert ram_code(take_object(command)) == ram_code(plain) != []


@pytest.mark.parametrize("level", ["-Oz", "-Os"])
def test_hinted_calls_and_calls_that_cannot_return_are_recognised_too(each_clang, tmp_path, level):
    text = """
        _Noreturn void stop(int);
        static inline int hinted(int x) { return x + 7; }
        __attribute__((section(".ramfunc"))) void check(int x) { if (hinted(x) & 2) stop(hinted(x * x)); }
    """
    command = compile_command(each_clang, tmp_path, BYSTANDER + text, level)
    assert advise(command, never_inline(tmp_path / "never")) == (0, b"", b"")
    assert functions_in(command).keys() == {"bystander", "spare", "check"}


def test_a_policy_that_reaches_the_growth_limit_leaves_a_sensitive_file_to_llvm(clang, tmp_path):
    doubling = "".join(f"void f{n + 1}(int x) {{ f{n}(x); sink(x); f{n}(x + {n}); }}\n" for n in range(12))
    text = "void sink(int); void f0(int x) { sink(x); sink(-x); }\n" + doubling + NAMED_SECTION
    command = compile_command(clang, tmp_path, text)
    expected = plain_object(command)
    assert advise(command, always_inline(tmp_path / "always")).status == 0
    assert take_object(command) == expected


@pytest.mark.parametrize("body", ["sink(__builtin_return_address(0));", '__asm__ volatile("nop");'])
def test_a_callee_that_can_tell_is_not_inlined(clang, tmp_path, body):
    text = f"""
        void sink(void *);
        static void observer(char *p) {{ {body} sink(p); sink(p + 1); sink(p + 2); }}
        void caller(char *p) {{ observer(p); observer(p + 9); }}
    """
    command = compile_command(clang, tmp_path, text)
    assert advise(command, always_inline(tmp_path / "always")).status == 0
    assert "observer" in functions_in(command)


def test_warnings_and_side_outputs_are_those_of_one_plain_compile(clang, tmp_path):
    command = compile_command(clang, tmp_path, "#warning mind this\n" + BYSTANDER + NAMED_SECTION, "-MD")
    plain = subprocess.run(command.argv, capture_output=True, check=True)
    dependencies = Path(command.output).with_suffix(".d")
    expected = dependencies.read_text()
    dependencies.unlink()
    assert advise(command, never_inline(tmp_path / "never")) == (0, b"", plain.stderr)
    assert dependencies.read_text() == expected
    assert sorted(path.name for path in tmp_path.iterdir()) == ["never", "sample.c", "sample.d", "sample.o"]


def test_a_compile_error_is_a_failed_status(clang, tmp_path):
    assert advise(compile_command(clang, tmp_path, "int x = y;"), never_inline(tmp_path / "p")).status == 1


def test_an_object_that_cannot_be_checked_is_refused(clang, tmp_path):
    command = compile_command(clang, tmp_path, C_PROGRAM, "--target=x86_64-windows-gnu")
    with pytest.raises(SubozError, match="only an ELF object"):
        advise(command, never_inline(tmp_path / "never"))


def test_the_launcher_uses_the_folders_in_suboz_policy(clang, tmp_path):
    command = compile_command(clang, tmp_path)
    folders = os.pathsep.join([never_inline(tmp_path / "never"), evict_first(tmp_path / "evict")])
    environment = {**os.environ, "SUBOZ_POLICY": folders, "SUBOZ_PLAN": ""}
    done = subprocess.run(["suboz-cc", *command.argv], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert "tiny" in functions_in(command)
