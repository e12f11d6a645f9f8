import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from channel_samples import C_PROGRAM, CXX_PROGRAM, compile_command, plain_object, program_output, take_object
from policy_samples import always_inline, evict_first, inline_below, never_inline

from suboz import read_log
from suboz.advisors.model_policy import offered_features
from suboz.cli.main import main
from suboz.compiler.elf import Elf, read_elf
from suboz.estimator.estimate import SizeEstimator
from suboz.logs.formats import detect_format
from suboz.logs.stream import Context, StreamParser
from suboz.train.trace_deltas import GROWTH_LIMIT_REWARD

LLVM_ESTIMATOR = Path(__file__).parents[3] / "shared/data/ir2native/model.tflite"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "trace.log"


@pytest.fixture
def traced(log):
    """Traces a command through the command line, and returns the log's steps."""

    def run(command, *options):
        assert main(["trace", "-o", str(log), *map(str, options), "--", *command.argv]) == 0
        return list(read_log(log))

    return run


def column(steps, name):
    return [step.features[name].item() for step in steps]


def rewards(steps):
    return [np.asarray(step.reward).item() for step in steps]


def records(log):
    return StreamParser().feed(log.read_bytes())


def test_the_default_trace_has_llvms_columns_and_the_plain_object(each_clang, tmp_path, traced, log):
    command = compile_command(each_clang, tmp_path)
    expected = plain_object(command)
    steps = traced(command)
    assert take_object(command) == expected
    header, context, *_ = records(log)
    assert header.features[:-1] == offered_features([each_clang], "inline")
    assert str(header.features[-1]) == "inlining_decision:0 int64_t[1]"
    assert (str(header.score), header.advice, context) == ("delta_size:0 int64_t[1]", None, Context(""))
    assert column(steps, "inlining_decision") == column(steps, "inlining_default")
    assert set(column(steps, "inlining_default")) == {0, 1}
    assert max(column(steps, "callee_basic_block_count")) > 1
    assert rewards(steps) == [0] * (len(steps) - 1) + [Elf(expected).stored_size()]


def test_a_policys_extra_outputs_come_before_the_default(each_clang, tmp_path, traced, log):
    policy = inline_below(tmp_path / "policy", 4)
    steps = traced(compile_command(each_clang, tmp_path), "--policy", policy, "--reward", "none")
    assert list(steps[0].features)[-3:] == ["margin", "inlining_default", "inlining_decision"]
    blocks = column(steps, "callee_basic_block_count")
    assert column(steps, "margin") == [4 - count for count in blocks]
    assert column(steps, "inlining_decision") == [count < 4 for count in blocks]
    assert records(log)[0].score is None


def test_a_relative_reward_is_the_change_from_the_plain_compile(clang, tmp_path, traced):
    command = compile_command(clang, tmp_path)
    plain = Elf(plain_object(command)).stored_size()
    steps = traced(command, "--policy", never_inline(tmp_path / "never"), "--relative")
    assert rewards(steps)[-1] == read_elf(command.output).stored_size() - plain > 0


def test_the_output_spec_and_the_prefix_can_be_overridden(clang, tmp_path, traced):
    policy = inline_below(tmp_path / "policy", 4, prefix="feed_")
    override = tmp_path / "other.json"
    override.write_text(Path(policy, "output_spec.json").read_text().replace("margin", "confidence"))
    Path(policy, "output_spec.json").unlink()
    options = ("--policy", policy, "--output-spec", override, "--feed-prefix", "feed_")
    assert "confidence" in traced(compile_command(clang, tmp_path), *options)[0].features


@pytest.mark.parametrize("format", ["protobuf", "text"])
def test_older_formats_hold_the_same_steps(clang, tmp_path, traced, log, format):
    command = compile_command(clang, tmp_path)
    expected = column(traced(command), "cost_estimate")
    assert column(traced(command, "--format", format), "cost_estimate") == expected
    assert detect_format(log.read_bytes(), "the log") == format


def test_a_file_with_no_calls_gives_a_log_with_no_steps(clang, tmp_path, traced):
    command = compile_command(clang, tmp_path, "int x = 1;")
    for options in (["--reward", "partial"], [], ["--advisor", "evict", "--measure", "spills"]):
        assert traced(command, *options) == []


def test_the_object_may_be_discarded(clang, tmp_path, traced):
    command = compile_command(clang, tmp_path)
    expected = rewards(traced(command))
    command.argv[-1] = "/dev/null"
    assert rewards(traced(command)) == expected


_FUNCTION = "define {linkage}void @{name}(i32 %x) minsize optsize {{\n{calls}  ret void\n}}\n"


def function(name, *callees, linkage=""):
    calls = "".join(f"  tail call void @{callee}(i32 %x)\n" for callee in callees)
    return _FUNCTION.format(linkage=linkage, name=name, calls=calls)


def ir_command(clang, tmp_path, *functions):
    text = "declare void @sink(i32)\n" + "".join(functions)
    return compile_command(clang, tmp_path, text, "-Wno-override-module", name="sample.ll")


@pytest.mark.parametrize("model", [None, LLVM_ESTIMATOR], ids=["shipped", "llvm"])
def test_partial_rewards_follow_llvms_definition(each_clang, tmp_path, traced, model):
    if model and not model.exists():
        pytest.skip("LLVM's size model is absent")
    estimator = SizeEstimator(model)
    three = ["sink"] * 3

    def size(*callees, linkage=""):
        return estimator.estimate_ir(function("f", *callees, linkage=linkage))["f"]

    command = ir_command(
        each_clang,
        tmp_path,
        function('"käpt"', *three),
        function("a", "sink", '"käpt"'),
        function("deleted", *three, linkage="internal "),
        function("b", "deleted"),
        function("c", '"käpt"', '"käpt"'),
    )
    options = ["--reward", "partial", "--policy", always_inline(tmp_path / "always")]
    kept, deleted, *shared = rewards(traced(command, *options, *(["--estimator", model] if model else [])))
    assert kept == size("sink", *three) - size("sink", "g") > 0
    assert deleted == size(*three) - size("g") - size(*three, linkage="internal ") < 0
    assert sum(shared) == size(*three, *three) - size("g", "g") and abs(shared[0] - shared[1]) <= 1


def test_only_inlinings_have_partial_rewards(each_clang, tmp_path, traced):
    command = compile_command(each_clang, tmp_path, CXX_PROGRAM, "-g", "-fcolor-diagnostics", name="a.cc")
    expected = plain_object(command)
    steps = traced(command, "--reward", "partial")
    assert take_object(command) == expected
    by_decision = list(zip(column(steps, "inlining_decision"), rewards(steps), strict=True))
    assert {reward for decision, reward in by_decision if not decision} == {0}
    assert sum(reward for decision, reward in by_decision if decision) < 0


def test_a_mandatory_inlining_does_not_shift_the_rewards(each_clang, tmp_path, traced):
    text = """
        void sink(int);
        static inline __attribute__((always_inline)) void forced(int x) { sink(x); }
        static void apply(void (*f)(int), int x) { f(x); }
        void large(int x) { sink(x); sink(x + 1); sink(x + 2); sink(x + 3); sink(x + 4); }
        void other(int);
        void first(int x) { apply(forced, x); apply(other, x); }
        void second(int x) { large(x); }
    """
    options = ("--reward", "partial", "--policy", always_inline(tmp_path / "always"))
    steps = traced(compile_command(each_clang, tmp_path, text), *options)
    alone = traced(compile_command(each_clang, tmp_path, re.sub(r"void first.*", "", text)), *options)
    assert len(steps) == 3 and rewards(steps)[-1:] == rewards(alone) != [0]


def test_a_function_that_grows_and_is_deleted_in_one_run_is_accounted_for(clang, tmp_path, traced):
    text = """
        void sink(int);
        void top(int);
        static void leaf(int x) { sink(x); sink(x + 1); }
        static void one(int x) { leaf(x); top(x - 1); sink(1); }
        static void two(int x) { leaf(x); one(x - 2); sink(2); }
        void top(int x) { if (x) two(x); sink(3); }
    """
    command = compile_command(clang, tmp_path, text)
    policy = inline_below(tmp_path / "policy", 2)  # all but `top`
    steps = traced(command, "--reward", "partial", "--policy", policy)
    assert list(read_elf(command.output).function_sizes()) == ["top"]
    assert len(steps) >= 4 and sum(rewards(steps)) < 0


def test_the_inlining_that_trips_the_growth_limit_gets_llvms_penalty(clang, tmp_path, traced):
    command = ir_command(clang, tmp_path, function("f", *["sink"] * 9), function("g", *["f"] * 9))
    command.argv[1:1] = ["-mllvm", "-ml-advisor-size-increase-threshold=2"]
    *earlier, last = rewards(
        traced(command, "--reward", "partial", "--policy", always_inline(tmp_path / "p"))
    )
    assert last == GROWTH_LIMIT_REWARD and 0 < min(earlier) <= max(earlier) < 1000


@pytest.mark.parametrize(("advisor", "decision"), [("evict", "index_to_evict"), ("priority", "priority")])
def test_allocation_has_a_context_and_a_final_reward_for_each_function(
    each_clang, tmp_path, traced, log, advisor, decision
):
    command = compile_command(each_clang, tmp_path)
    steps = traced(command, "--advisor", advisor)
    header, *rest = records(log)
    assert (header.features[-1].name, str(header.score)) == (decision, "reward:0 float[1]")
    sizes = read_elf(command.output).function_sizes()
    assert [record.name for record in rest if isinstance(record, Context)] == list(sizes)
    assert "pressure" in {step.context for step in steps}
    for name in {step.context for step in steps}:
        *earlier, last = rewards([step for step in steps if step.context == name])
        assert not any(earlier) and last == sizes[name]


def test_the_spill_cost_weighs_the_allocators_remarks(each_clang, tmp_path, traced, capfd):
    command = compile_command(each_clang, tmp_path, C_PROGRAM.replace("pressure", "prèssure"))
    command.argv.insert(1, "-Rpass-missed=regalloc")
    steps = traced(command, "--advisor", "priority", "--measure", "spills")
    weights = {"spills": 1, "reloads": 4, "copies": 0.2}
    costs = [
        sum(float(cost) * weights[kind] for cost, kind in re.findall(r"(\S+) total (?:folded )?(\w+)", line))
        for line in capfd.readouterr().err.splitlines()
        if "generated in function" in line
    ]
    assert [reward for reward in rewards(steps) if reward] == pytest.approx(costs)
    assert rewards([step for step in steps if step.context == "prèssure"])[-1] == pytest.approx(max(costs))


def test_the_log_holds_the_legal_reply_that_was_sent(each_clang, tmp_path, traced, capfd):
    command = compile_command(each_clang, tmp_path)
    subprocess.run(command.argv, check=True)
    expected = program_output(command)
    policies = ["--policy", evict_first(tmp_path / "wild", 40), "--policy", never_inline(tmp_path / "never")]
    steps = traced(command, *policies)
    assert f"{len(steps)} of the model's replies were illegal" in capfd.readouterr().err
    for step in steps:
        assert step.features["mask"][0, step.features["index_to_evict"].item()] == 1
        assert np.array_equal(step.features["legal"], step.features["mask"])
    assert "tiny" in read_elf(command.output).function_sizes()
    assert program_output(command) == expected


def test_a_failed_compile_shows_its_error_and_keeps_the_old_log(clang, tmp_path, log, capfd):
    log.write_bytes(b"earlier")
    assert main(["trace", "-o", str(log), "--", *compile_command(clang, tmp_path, "int x = y;").argv]) == 1
    assert "undeclared identifier" in capfd.readouterr().err
    assert log.read_bytes() == b"earlier"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "no command"),
        ("-- CC -Oz a.c", "it has no -c"),
        ("-- CC -Oz -c a.c b.c", "exactly one source"),
        ("-- CC -c a.c", "at -O0"),
        ("-- CC -Oz -flto -c a.c", "with -flto"),
        ("-- no-such-clang -Oz -c a.c", "cannot find the compiler"),
        ("-- true -Oz -c a.c", "has no interactive inline advisor"),
        ("-o a.c -- CC -Oz -c a.c", "would replace the compile's source"),
        ("-o . -- CC -Oz -c a.c", "not a regular file"),
        ("-o absent/log -- CC -Oz -c a.c", "cannot write absent/log"),
        ("--advisor evict --reward partial -- CC -Oz -c a.c", "no partial reward"),
        ("--measure spills -- CC -Oz -c a.c", "reward for register allocation"),
        ("--reward none --relative -- CC -Oz -c a.c", "only to a final reward"),
        ("--policy absent -- CC -Oz -c a.c", "cannot open absent/output_spec.json"),
        ("--output-spec x.json -- CC -Oz -c a.c", "exactly one policy"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(clang, tmp_path, monkeypatch, capfd, words, message):
    compiler = shutil.which(clang)
    monkeypatch.chdir(tmp_path)
    Path("a.c").write_text("int x;")
    assert main(["trace", "-o", "log", *(compiler if word == "CC" else word for word in words.split())]) == 1
    assert re.search(f"{message}.*\n  fix: ", capfd.readouterr().err)
    assert Path("a.c").read_text() == "int x;" and not Path("log").exists()
