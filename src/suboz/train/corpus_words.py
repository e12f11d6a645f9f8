"""Which words of a stored command may reach clang.

A corpus is data, so this is an allow list: a word passes only if it can steer the optimiser or the code
generator and cannot name a file. Macros, include folders and warnings do nothing to bitcode, and go too.
"""

import re
from collections.abc import Iterable, Iterator

from suboz.compiler.command import word_list

CC1 = "-cc1"
_WITH_VALUE = frozenset(
    word_list(
        "-triple -target -target-cpu -tune-cpu -target-feature -target-abi -mrelocation-model -pic-level"
        " -mfloat-abi -mfpmath -meabi -mregparm -mthread-model -mtp -msmall-data-limit -exception-model"
        " -mlimit-float-precision -function-alignment -stack-protector -stack-protector-buffer-size -mllvm"
    )
)
# Values that could pass for flags. Any other value is dropped for not being a flag.
_DROPPED_WITH_VALUE = frozenset(
    word_list(
        "-o -x -D -U -I -MT -MQ -MF -main-file-name -dwarf-debug-flags -record-command-line -ferror-limit"
        " -fbracket-depth -ftabstop -fdiagnostics-format -fdiagnostics-show-category -fconstant-string-class"
        " -fexperimental-openacc-macro-override -mdebug-pass -mmlir"
        " -Xclang -Xlinker -Xassembler -Xpreprocessor"
    )
)
_FAMILIES = word_list(
    "-O -f -m -g -pic- -vectorize- -debug-info- -debugger-tuning= -dwarf- -exception-model= -target-sdk-"
    " -disable-free -disable-llvm-verifier -disable-red-zone -discard-value-names -clear-ast-before-backend"
    " -relaxed-aliasing -static-define -pthread -pg -no-struct-path-tbaa -vtordisp-"
    " -inline-asm= -split-stacks -cfguard -ehcontguard -tune-cpu= --target= --crel --compress-debug-sections"
)
# Parts of a name which show that its option reads, writes or loads something, or is another action.
_TOUCHES_FILES = re.compile(
    r"file|path|-dir\b|directory|plugin|^-+load(-pass|$)|output|dump|print|-view-|-dot\b|-log\b|save-(temps|opt)|stats|"
    r"time-|export|list\b|-map\b|modules?\b|record\b|replay|interactive|report|stack-usage|test-coverage|"
    r"link-.*bitcode|embed|fixit|syntax-only|^-flto|unified-lto|thinlto-(index|assume)|diagnostics|cuda|offload|"
    r"^-+exec|assembler|^-+polly|workload|xray-(always|never)-instrument|"
    r"^-gen-|^-gcc-|^-migrate|^-mt-|-summary\b|-cache\b|-viewer|help|^-+version"
)
_PLAIN_VALUE = re.compile(r"[\w+-][\w+,.:=-]*", re.ASCII)
_NUMBER_OR_SWITCH = re.compile(r"-?[\d.]+|true|false|always|never|on|off|none|all", re.IGNORECASE)
_NAMED_LLVM_VALUES = re.compile(r"-(x86|arm|aarch64|riscv|wasm)-|-(regalloc|pre-RA-sched|fp-contract)$")


def replayable(words: Iterable[str]) -> tuple[str, ...]:
    """`words`, of cc1 or of the driver, without the action, the input, the output and all that is unsafe."""
    return tuple(word for item in _items(words) if _is_safe(item) for word in item)


def _items(words: Iterable[str]) -> Iterator[tuple[str, ...]]:
    rest = iter(words)
    for word in rest:
        if word in _WITH_VALUE or word in _DROPPED_WITH_VALUE:
            yield word, next(rest, "")
        elif word.startswith("-mllvm="):
            yield "-mllvm", word.partition("=")[2]
        else:
            yield (word,)


def _is_safe(item: tuple[str, ...]) -> bool:
    if not all(map(_PLAIN_VALUE.fullmatch, item)):
        return False
    name, _, value = item[-1].partition("=")
    # Values are checked too: after a flag whose own value was dropped, clang would read one as a flag.
    if name.startswith("-") and _TOUCHES_FILES.search(name):
        return False
    if item[0] == "-mllvm":
        is_inert = not value or _NUMBER_OR_SWITCH.fullmatch(value) or _NAMED_LLVM_VALUES.match(name)
        return name.startswith("-") and bool(is_inert)
    if len(item) == 2:
        return item[0] in _WITH_VALUE
    return item[0].startswith(_FAMILIES) and "list=" not in value


def value_of(words: Iterable[str], *flags: str) -> str:
    """The last value that any of `flags` is given, joined by "=" or not; "" if there is none."""
    pairs = (item if len(item) == 2 else item[0].partition("=")[::2] for item in _items(words))
    return next(reversed([value for flag, value in pairs if flag in flags]), "")
