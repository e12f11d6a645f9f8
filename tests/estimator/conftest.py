from pathlib import Path

import pytest

PROGRAM = """
struct item { char tag; long weight; short parts[3]; struct item *next; };
extern int table[];
int report(const char *, ...);
int step(int);
static __attribute__((noinline)) long heaviest(const struct item *item) {
    long best = 0;
    for (; item; item = item->next) best = item->weight > best ? item->weight : best;
    return best;
}
int classify(int code, struct item *items, int count) {
    struct item local[4];
    __builtin_memcpy(local, items, sizeof local);
    switch (code) {
    case 1: return step(count / 7);
    case 2: return table[count];
    case 9: local[count].parts[1] = items->tag; return report("%ld %p", heaviest(items), local);
    }
    for (int i = 0; i < count; i++)
        for (int j = 0; j < step(i); j++) items[j].parts[i] += code;
    while (step(code)) code++;
    return code;
}
double blend(double a, double b, float t) { return t > 1 ? a : a * t + b; }
#ifdef __cplusplus
struct Lock { Lock(); ~Lock(); };
inline __attribute__((noinline)) int guarded(int x) { Lock lock; return step(x); }
int attempt(int x) { try { return guarded(x); } catch (int code) { return code; } }
#endif
"""


@pytest.fixture
def program(tmp_path):
    """A C++ source file with loops, a switch, exceptions and several kinds of linkage. It is C too."""
    (tmp_path / "program.cc").write_text(PROGRAM)
    return tmp_path / "program.cc"


@pytest.fixture
def llvm_model():
    folder = Path(__file__).resolve().parents[3] / "shared/data/ir2native"
    return folder if folder.is_dir() else pytest.skip("LLVM's IR2Native model is not here")


@pytest.fixture
def diamond():
    """IR with the blocks of LLVM's own test: icmp br | call br | call br | phi ret."""
    return """\
target triple = "x86_64-unknown-linux-gnu"
declare i32 @low(i32)
declare i32 @high(i32)

define i32 @choose(i32 %n) {  ; the entry has no label
  %small = icmp slt i32 %n, 10
  br i1 %small, label %below, label %"not; below"
below:
  %a = call i32 @low(i32 %n)
  br label %join
"not; below":
  %b = call i32 @high(i32 %n)
  br label %join
join:
  %result = phi i32 [ %a, %below ], [ %b, %"not; below" ]
  ret i32 %result
}
"""
