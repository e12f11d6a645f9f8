"""A program whose functions run out of registers."""

_VALUES = 18  # more than any target has registers to keep across a call


def _crowded(name, step):
    loads = "".join(f"unsigned v{n} = next(x + {n});" for n in range(_VALUES))
    uses = "".join(f"x = next(x ^ v{n * n * step % _VALUES}) + v{n % _VALUES};" for n in range(2 * _VALUES))
    loop = "for (int i = 0; i < 3; i++) x += next(v1 + v2);"
    return f"unsigned {name}(unsigned x) {{ {loads} {loop} {uses} return x; }}\n"


CROWDED = {
    "crowded.c": "unsigned next(unsigned);\n" + _crowded("first", 1) + _crowded("second", 5),
    "main.c": """#include <stdio.h>
unsigned first(unsigned), second(unsigned);
volatile unsigned factor = 2654435761u;
__attribute__((noinline)) unsigned next(unsigned x) { return x * factor >> 3; }
int main(void) { printf("%u %u\\n", first(1), second(2)); }
""",
}
