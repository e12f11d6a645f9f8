"""`suboz report` on a real plan and on real builds."""

import gzip
import json
import re
import shutil

import pytest
from projects import BUILD, C_FILES, SIZE_FLAGS, entries_in, run, tune_until_saved, write_project
from tuned_samples import edit, tuned_copy

from suboz.compiler.archive import write_archive
from suboz.compiler.elf import Elf, read_elf
from suboz.errors import SubozError
from suboz.report.builds import compare_builds

FRAME = "KEPT int roomy(int n) {{ volatile char room[{}]; room[n] = 1; return scale(room[0]); }}\n"


def report(folder, *arguments, status=0):
    done = run(["suboz", "report", "--jobs=1", *arguments], folder, check=False)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done


def data(folder, *arguments, status=0):
    return json.loads(report(folder, "--format=json", *arguments, status=status).stdout)


def assert_adds_up(found):
    for table in ("sections", "files", "functions"):
        assert {side: sum(row[side] for row in found[table]) for side in found["total"]} == found["total"]


def saved(rows):
    return {row["name"]: row["saved"] for row in rows}


@pytest.fixture
def tuned(tmp_path_factory, clang, tmp_path):
    return tuned_copy(tmp_path_factory, clang, tmp_path)


@pytest.fixture(scope="module")
def builds(tmp_path_factory, clang):
    """Two folders. The second's `roomy` has a larger frame, and it has one more table."""
    root = tmp_path_factory.mktemp("builds")
    for name, more in (
        ("old", FRAME.format(200)),
        ("new", FRAME.format(5000) + "KEPT char table[999] = {1};\n"),
    ):
        files = {**C_FILES, "more.c": f'#include "shared.h"\n#define KEPT __attribute__((retain))\n{more}'}
        write_project(root / name, clang, files, [*SIZE_FLAGS, "-fstack-size-section"], []).build_plainly()
    return root


def test_a_plan_is_measured_on_a_real_build(tuned):
    def frame_of_north():
        return int(re.search(r"_Z5northi\t(\d+)", (tuned.folder / "north.su").read_text())[1])

    edit(tuned.folder / "build.sh", "-c north", "-fstack-usage -c north")
    tuned.build_plainly()
    plain_frame = frame_of_north()
    plain, plan = tuned.size(), tuned.plan.read_bytes()
    found = data(tuned.folder, "--max-stale=0", "--", "sh", "-c", "echo noise; sh build.sh")
    assert found["total"] == {"before": plain, "after": tuned.size()} and tuned.size() < plain
    assert_adds_up(found)
    levers = saved(found["levers"])
    assert sum(levers.values()) == plain - tuned.size()
    assert sum(saved(found["inlining"]).values()) == levers["inlining"] > 0
    assert found["inlining"][0]["name"].startswith("inline 2 calls to settle_")
    growth = {row["name"]: row["after"] - row["before"] for row in found["stack"]}
    assert growth.get("north(int)", 0) == frame_of_north() - plain_frame
    assert 0 < frame_of_north() <= found["deepest_chain"]["after"] < found["deepest_chain"]["before"]
    stored = [section for section in read_elf(str(tuned.program)).sections if section.is_stored]
    contents = b"".join(map(read_elf(str(tuned.program)).contents, stored))
    assert found["gzip"]["after"] == len(gzip.compress(contents))
    assert (found["stale"], found["curve"][-1]["size"], tuned.plan.read_bytes()) == ([], tuned.size(), plan)


@pytest.mark.parametrize(
    ("name", "old", "new", "reason"),
    [
        ("north.cpp", "emit(total);", "emit(total + 1);", "edited"),
        ("shared.h", "OFFSET 3", "OFFSET 77", "a header"),
        ("build.sh", "-Oz", "-Oz -DOTHER", "flags"),
    ],
)
def test_ci_fails_on_a_stale_plan_and_still_reports(tuned, name, old, new, reason):
    edit(tuned.folder / name, old, new)
    (tuned.folder / "suboz.toml").write_text('build = "sh build.sh"\n[report]\nmax-stale = 10\n')
    found = data(tuned.folder, status=3)
    stale = {row["name"]: row["reason"] for row in found["stale"]}
    assert reason in stale["north.cpp"] and ("south.cpp" in stale) == (name != "north.cpp")
    assert found["total"]["after"] == tuned.size() and "over the limit of 10%" in found["breaches"][0]
    assert_adds_up(found)


def test_a_plan_alone_gives_what_it_says(tuned):
    edit(tuned.folder / "north.cpp", "emit(total);", "")
    found = data(tuned.folder)
    assert (
        saved(found["planned"]).items()
        >= {e.label: e.saves for e in entries_in(tuned.folder) if e.saves}.items()
    )
    assert sum(saved(found["planned"]).values()) == found["total"]["before"] - found["total"]["after"]
    assert [row["name"] for row in found["stale"]] == ["north.cpp"] and not tuned.objects()
    for name, start in (("r.html", "<!doctype"), ("r.md", "###"), ("r.json", "{"), ("r.txt", " ")):
        report(tuned.folder, "suboz.plan", "-o", name)
        text = (tuned.folder / name).read_text()
        assert text.startswith(start) and "south.cpp" in text


def test_a_library_with_no_link_adds_up_too(tuned):
    script = (tuned.folder / "build.sh").read_text().splitlines(keepends=True)
    (tuned.folder / "build.sh").write_text("".join(script[:-1]))
    found = data(tuned.folder, "--", *BUILD)
    assert_adds_up(found)
    assert found["total"]["after"] < found["total"]["before"]


@pytest.mark.skipif(
    not (shutil.which("clang-22") and shutil.which("ld.lld-22")), reason="needs clang and lld 22"
)
def test_an_lto_link_is_measured_by_its_image(tmp_path):
    project = write_project(
        tmp_path, "clang-22", flags=["-Oz", "-flto"], link_flags=["-flto", "-fuse-ld=lld"]
    )
    tune_until_saved(tmp_path)
    project.build_plainly()
    plain, found = project.size(), data(tmp_path, "--", *BUILD)
    assert found["total"] == {"before": plain, "after": project.size()} and not found["stale"]
    assert_adds_up(found)


@pytest.mark.parametrize("inside", ["", "/program", "/more.o"])
def test_any_two_builds_can_be_compared(builds, inside):
    found = data(builds, f"old{inside}", f"new{inside}")
    before, after = (read_elf(f"{builds}/{name}{inside or '/program'}") for name in ("old", "new"))
    assert found["total"] == {"before": before.stored_size(), "after": after.stored_size()}
    assert_adds_up(found)
    roomy = {
        "name": "roomy",
        "before": before.function_sizes()["roomy"],
        "after": after.function_sizes()["roomy"],
    }
    assert roomy in found["functions"] and found["sections"][0]["name"] == ".data"
    (frame,) = found["stack"]
    assert frame["name"] == "roomy" and abs(frame["after"] - frame["before"] - 4800) <= 32
    assert ("more.c" in {row["name"] for row in found["files"]}) == (inside != "/program")


@pytest.mark.parametrize("sections", ["-ffunction-sections", "-fno-function-sections"])
def test_a_chain_adds_up_the_frames_that_clang_reports(tmp_path, clang, sections):
    """Only `leaf` changes. It is in another file than its callers, and `walk` recurses."""
    head = "void use(char *); void leaf(void);\n#define FRAME(n) { char room[n]; use(room);\n"
    callers = """__attribute__((noinline)) static void walk(int n) FRAME(300)
      if (n) walk(n - 1); leaf(); use(room); }
    __attribute__((noinline)) void aside(void) FRAME(400) }
    int main(int n, char **words) FRAME(100) aside(); walk(n); }"""
    depths = []
    for name, room in (("old", 200), ("new", 900)):
        files = {"a.c": head + callers, "b.c": f"{head}void leaf(void) FRAME({room}) }}"}
        files["c.c"] = "void use(char *room) {}"
        flags = ["-Oz", sections, "-fstack-size-section", "-fstack-usage"]
        write_project(tmp_path / name, clang, files, flags).build_plainly()
        usage = "".join(path.read_text() for path in (tmp_path / name).glob("*.su"))
        frames = {function: int(size) for function, size in re.findall(r":(\w+)\t(\d+)", usage)}
        depths.append(sum(frames.values()) - frames["aside"])
    found = data(tmp_path, "old", "new")
    assert [row["name"] for row in found["stack"]] == ["leaf"]
    if sections == "-fno-function-sections":
        assert found["chains"] is None and "-ffunction-sections" in found["notes"][0]
        return
    assert [row["name"] for row in found["chains"]] == ["main", "walk", "leaf"]
    assert found["chains"][0]["path"][:2] == ["walk", "leaf"]
    assert list(found["deepest_chain"].values()) == depths
    assert "main -> walk -> leaf" in report(tmp_path, "old", "new").stdout


def test_an_archive_counts_as_its_members(builds, tmp_path):
    members = [(name.encode(), (builds / "old" / name).read_bytes()) for name in ("north.o", "more.o")]
    (tmp_path / "lib.a").write_bytes(write_archive(members))
    shutil.copy(builds / "old" / "more.o", tmp_path)
    size = sum(Elf(contents).stored_size() for _, contents in members)
    assert compare_builds(tmp_path / "lib.a", tmp_path).total == ("total", size, size)


def test_size_limits_decide_the_exit_status(builds):
    total = compare_builds(builds / "old", builds / "new").total
    for option, limit in (("--max-size", total.after), ("--max-growth", -total.saved)):
        assert "larger" in report(builds, f"{option}={limit}", "old", "new").stdout
        assert "over the limit" in report(builds, f"{option}={limit - 1}", "old", "new", status=3).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "there is no plan"),
        (["old", "absent"], "cannot read absent"),
        (["old", "new/main.c"], "holds no ELF code"),
        (["old", "new", "old"], "two builds, or of a plan"),
        (["old", "new", "--", "make"], "two builds, or of a plan"),
        (["old", "new", "--max-stale=5"], "needs a build"),
        (["old/program", "new/program", "-o", "new/program"], "is an input"),
        (["old", "new", "-o", "absent/r.html"], "cannot write"),
    ],
)
def test_bad_input_gets_a_clear_error(builds, arguments, message):
    assert message in report(builds, *arguments, status=1).stderr


@pytest.mark.parametrize("name", ["program", "more.o"])
def test_a_damaged_file_is_refused_or_still_adds_up(builds, tmp_path, name):
    whole, refused = (builds / "old" / name).read_bytes(), 0
    for start in range(max(len(whole) - 2500, 0), len(whole), 23):
        (tmp_path / name).write_bytes(whole[:start] + b"\xff" * 4 + whole[start + 4 :])
        try:
            found = compare_builds(tmp_path / name, builds / "old" / name)
            assert sum(row.before for row in found.functions) == found.total.before
        except SubozError:
            refused += 1
    assert refused
