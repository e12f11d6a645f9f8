import re
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suboz import SizeEstimator, SubozError
from suboz.estimator.cost import CostModel
from suboz.estimator.features import FEATURE_NAMES
from suboz.estimator.flow import flow_shape
from suboz.estimator.ir import parse_ir
from suboz.estimator.layout import Address, TypeLayouts
from suboz.estimator.samples import Samples

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def named_features(text):
    samples = Samples.of(parse_ir(text))
    return {
        name: dict(zip(FEATURE_NAMES, row.tolist(), strict=True))
        for name, row in zip(samples.names, samples.features, strict=True)
    }


def emit_ir(clang, source, *flags):
    return subprocess.check_output([clang, "-Oz", "-S", "-emit-llvm", *flags, source, "-o", "-"], text=True)


def test_llvms_test_vector(diamond):
    (row,) = Samples.of(parse_ir(diamond)).features
    assert len(row) == 214
    assert row.nonzero()[0].tolist() == [0, 1, 2, 8, 10, 11, 62, 64, 65, 117, 118, 185, 190, 197]
    assert row[row != 0].tolist() == [9, 4, 2, 1, 1, 3, 1, 1, 2, 1, 2, 1, 1, 2]


@pytest.mark.parametrize("file", ["model.tflite", "saved_model.pbtxt"])
def test_llvms_model_gives_llvms_estimate(diamond, llvm_model, file):
    if file != "model.tflite":
        pytest.importorskip("tensorflow")
    assert SizeEstimator(llvm_model / file).estimate_ir(diamond) == {"choose": 28}


def test_features_of_each_clangs_ir(each_clang, program):
    functions = named_features(emit_ir(each_clang, program))
    classify, guarded = functions["_Z8classifyiP4itemi"], functions["_Z7guardedi"]
    assert (classify["loops"], classify["max_loop_depth"], classify["switch"]) == (2, 1, 1)
    assert (guarded["is_linkonce_odr"], guarded["is_linkonce"], guarded["is_local"]) == (1, 1, 0)
    assert (guarded["invoke"], guarded["landingpad"]) == (1, 1)
    assert guarded["calls"] == guarded["call"] + 1
    assert functions["_ZL8heaviestPK4item"]["is_local"] == 1
    assert named_features(emit_ir(each_clang, program, "-g", "-fno-discard-value-names")) == functions


def test_quirks():
    (features,) = named_features("""
        define linkonce i64 @f(ptr %p) {
          call void @llvm.dbg.value(metadata ptr %p, metadata !1, metadata !DIExpression())
          %address = ptrtoaddr ptr %p to i64
          ret i64 %address
        dead:
          %x = add i64 1, 2
          br label %dead
        }""").values()
    assert {name: count for name, count in features.items() if count} == {
        "initial_size": 3,
        "blocks": 2,
        "is_linkonce": 1,
        **dict.fromkeys(["ptrtoint", "ret", "add", "br", "ret>add", "add>br"], 1),
    }


@pytest.mark.parametrize("version", [19, 22])
def test_costs_are_those_that_opt_prints(version, program):
    if not (shutil.which(f"opt-{version}") and shutil.which(f"clang-{version}")):
        pytest.skip(f"needs clang and opt {version}")
    text = emit_ir(f"clang-{version}", program, "--target=x86_64-linux-gnu")
    command = [f"opt-{version}", "-passes=print<cost-model>", "-cost-kind=code-size", "-disable-output"]
    printed = subprocess.run(command, input=text, text=True, capture_output=True, check=True).stderr
    module = parse_ir(text)
    model = CostModel(module, TypeLayouts(module.types))
    ours = [
        (i.opcode, cost)
        for f in module.functions
        for i, cost in zip(f.instructions(), model.of_function(f), strict=True)
    ]
    theirs = re.findall(r"cost of (\d+) for instruction: +(?:%\S+ = )?(?:tail )?(\w+)", printed)
    assert ours == [(opcode, int(cost)) for cost, opcode in theirs]


def test_addresses_follow_padding_and_packing():
    layouts = TypeLayouts({"%s": "{ i8, i64, [3 x i16] }", "%p": "<{ i8, %s }>", "%self": "{ %self }"})
    assert [layouts.size(name) for name in ("%s", "%p", "%self", "<4 x i32>")] == [24, 25, 0, 16]
    assert layouts.address("inbounds %p, ptr @g, i64 2, i32 1, i32 2, i64 %i") == Address("@g", 67, (2,))


def reachable(successors, start, without=None):
    seen, stack = set(), list(start)
    while stack:
        if (block := stack.pop()) not in seen and block != without:
            seen.add(block)
            stack += successors[block]
    return seen


@seeded
@given(st.data())
def test_dominators_and_loops_match_their_definitions(data):
    count = data.draw(st.integers(2, 10))
    edges = st.lists(st.integers(1, count - 1), min_size=1, max_size=3)
    successors = [data.draw(edges) for _ in range(count - 1)] + [[]]
    live = reachable(successors, [0])
    dominated = {block: live - reachable(successors, [0], without=block) for block in live}
    predecessors = [[other for other in live if block in successors[other]] for block in range(count)]
    latches = {block: dominated[block].intersection(predecessors[block]) for block in live}
    bodies = {
        block: reachable(predecessors, latches[block], without=block) for block in live if latches[block]
    }
    outermost = [header for header in bodies if not any(header in body for body in bodies.values())]
    depth = max(sum(block in blocks for blocks in dominated.values()) for block in live) - 1
    assert flow_shape(successors) == (depth, len(outermost))


def test_a_deep_graph_needs_no_recursion():
    count = 20_000
    assert flow_shape([[block + 1, count] for block in range(count)] + [[1]]) == (count - 1, 0)


def test_symbol_names_are_unescaped():
    module = parse_ir('define void @"\\01caf\\C3\\A9 %41\\\\"() {\n ret void\n}')
    assert module.functions[0].name == "café %41\\"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("icmp slt", "compare", "line 6: .*not a known instruction"),
        ("below:\n", "", "line 8: a block has no label"),
        ("  ret i32 %result\n", "", "no terminator"),
        ("join:", "other:", "lacks a block"),
        ("}\n", "", "'choose' is cut off"),
    ],
)
def test_unreadable_ir_is_located(diamond, old, new, message):
    with pytest.raises(SubozError, match=message):
        parse_ir(diamond.replace(old, new))


def test_damaged_ir_gives_estimates_or_a_clear_error(clang, program):
    text, estimator = emit_ir(clang, program), SizeEstimator()
    end = text.index("\nattributes")

    @seeded
    @given(st.integers(0, end), st.integers(0, 30), st.text('[]{}()<>,%@"0 \n', max_size=3))
    def check(start, length, insertion):
        try:
            estimates = estimator.estimate_ir(text[:start] + insertion + text[start + length : end])
        except SubozError as error:
            assert "at line" in error.cause
        else:
            assert all(size >= 0 for size in estimates.values())

    check()
