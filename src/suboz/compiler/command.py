"""What a compiler command line does. The launcher asks for every command, so this imports almost nothing."""

import os

from suboz.compiler.response import DESCRIPTOR_PATHS, expand_responses

SIZE_LEVELS = ("-Oz", "-Os")
NO_OPTIMISER = ("-Xclang", "-disable-llvm-passes")
KEEP_USE_ORDER = ("-Xclang", "-emit-llvm-uselists")  # in bitcode; the order steers LLVM's later choices
WRAPPERS = ("ccache", "sccache", "buildcache", "distcc", "icecc")  # each takes the compiler as its first word
LANGUAGES = {
    **dict.fromkeys((".cc", ".cp", ".cpp", ".cxx", ".c++", ".C", ".CC", ".CPP", ".CXX", ".C++"), "c++"),
    ".c": "c",
    ".i": "cpp-output",
    ".ii": "c++-cpp-output",
    ".bc": "ir",
    ".ll": "ir",
}
_UNDER_CXX_DRIVER = {"c": "c++", "cpp-output": "c++-cpp-output"}
COMPILES_AND_LINKS = "it compiles and links in one command"
_PROBE_OR_STREAM = "it is a configure probe or a stream"


def word_list(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Flags that write a file beside the object, by whether the next word is their value.
_SIDE_OUTPUTS_WITH_VALUE = word_list(
    "-MF -MT -MQ -MJ --serialize-diagnostics -serialize-diagnostics -dependency-file -dependency-dot"
    " -module-dependency-dir -index-store-path"
)
_SIDE_OUTPUTS = word_list("-MD -MMD -MP -MG -MV --write-dependencies --write-user-dependencies -v -H")
_SIDE_OUTPUT_PREFIXES = word_list(
    "-MF -MT -MQ -MJ -Wp,-MD -Wp,-MMD -gsplit-dwarf -fstack-usage -ftime-trace -ftime-report"
    " -fproc-stat-report -fsave-optimization-record -foptimization-record- -save-stats -save-temps"
    " --save-temps -ftest-coverage -Rpass -Wp,-dependency-file -Wa,-a -Wa,--MD -fcrash-diagnostics-dir"
    " -fthin-link-bitcode"
)
_FRONT_END_OUTPUTS = word_list("-dependency-file -dependency-dot -header-include-file -stack-usage-file")
_TAKES_VALUE = frozenset(_SIDE_OUTPUTS_WITH_VALUE) | frozenset(
    word_list(
        "-o --output -x --language -D -U -I -F -L -l -B -T -u -e -z -G -include -include-pch -imacros"
        " -isystem -isystem-after -iquote -idirafter -iprefix -iwithprefix -iwithprefixbefore -iframework"
        " -isysroot -iwithsysroot -ivfsoverlay -cxx-isystem -stdlib++-isystem --sysroot -target -arch"
        " -Xclang -Xlinker -Xassembler -Xpreprocessor -Xanalyzer -mllvm --param --config -framework"
        " -resource-dir -rpath -install_name -working-directory -ccc-gcc-name -dumpdir -meabi"
        " -Ttext -Tdata -Tbss -mthread-model -fdebug-compilation-dir --for-linker --include --imacros"
        " --include-directory --define-macro --undefine-macro --library-directory --std --stdlib --rtlib"
        " -fmodule-implementation-of -fmodules-user-build-path -vfsoverlay -A -specs"
    )
)

# Flag or prefix: why a command that has it is left alone.
_NO_OBJECT = "it does not write an object file"
_DECLINED = {
    **dict.fromkeys(word_list("-E -M -MM -S -fsyntax-only --analyze -emit-llvm -emit-ast -###"), _NO_OBJECT),
    **dict.fromkeys(
        word_list("--precompile -emit-pch -cc1 -cc1as --version --help -fdriver-only"), _NO_OBJECT
    ),
    **dict.fromkeys(word_list("--coverage -coverage -fprofile-arcs"), "it is a coverage build"),
    **dict.fromkeys(word_list("--preprocess --assemble --dependencies --user-dependencies"), _NO_OBJECT),
    **dict.fromkeys(word_list("-ObjC -ObjC++"), "it is not C or C++"),
    "-": "it reads standard input",
}
_RECORDS_COMMAND = "it records its command line, which our flags would change"
_DECLINED_PREFIXES = {
    **dict.fromkeys(word_list("-print- --print- -dumpversion -dumpmachine"), _NO_OBJECT),
    **dict.fromkeys(word_list("-frecord-command-line -frecord-gcc-switches"), _RECORDS_COMMAND),
    **dict.fromkeys(
        word_list("-grecord-command-line -grecord-gcc-switches -fembed-bitcode"), _RECORDS_COMMAND
    ),
    **dict.fromkeys(word_list("-gen-cdb-fragment-path -gcodeview"), _RECORDS_COMMAND),
    **dict.fromkeys(
        word_list("-save-temps --save-temps -Xarch_ --offload- -fopenmp-targets"), "it runs several jobs"
    ),
    **dict.fromkeys(
        word_list("-fmodule-output -fthinlto-index= -ffat-lto-objects"), "it writes or reads extra IR"
    ),
    **dict.fromkeys(word_list("--driver-mode=cl --rsp-quoting=windows"), "it uses clang-cl's syntax"),
    "-working-directory": "it changes its working directory",
}
_DECLINED_PREFIX_TUPLE = tuple(_DECLINED_PREFIXES)
_SHORT_NAMES = {"--output": "-o", "--language": "-x", "--compile": "-c", "--for-linker": "-Xlinker"}
_JOINED = (*(f"{name}=" for name in _SHORT_NAMES), "-mllvm=")
_ADVISOR_OPTIONS = word_list(
    "-enable-ml-inliner -inliner-interactive -regalloc-enable- -opt-bisect -opt-disable -forceattrs-csv"
    " -cgscc-inline-replay -enable-module-inliner -inline-threshold"
)


class Declined:
    """A command to execute unchanged."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


class Command:
    """A parsed command. `argv` is as given; `words` and `flags` have response files expanded."""

    def __init__(self, argv: list[str], start: int) -> None:
        self.argv = argv
        self.compiler = argv[:start]  # more than one word after a wrapper such as ccache
        self.words: list[str] = []
        self.items: list[tuple[str, ...]] = []  # flags and inputs together, in order; an input is ("", path)
        self.output = ""
        self.language = ""
        self.level = "-O0"
        self.lto = ""  # "", "full" or "thin"

    @property
    def flags(self) -> list[tuple[str, ...]]:
        return [item for item in self.items if item[0]]

    @property
    def inputs(self) -> list[str]:
        return [item[1] for item in self.items if not item[0]]

    @property
    def given_target(self) -> str:
        """The triple that the flags name; "" if they leave it to the compiler."""
        given = [flag[-1] for flag in self.flags if flag[0].startswith(("-target", "--target="))]
        return given[-1].removeprefix("--target=") if given else ""

    @property
    def database_entry(self) -> str:
        """The file that -MJ names, if any."""
        named = [flag[1] if flag[1:] else flag[0][3:] for flag in self.flags if flag[0].startswith("-MJ")]
        return named[-1] if named else ""

    def has(self, *prefixes: str) -> bool:
        return any(flag[0].startswith(prefixes) for flag in self.flags)

    def with_flags(self, extra: list[str]) -> list[str]:
        """The user's own words, in order, after ours: theirs win, and `--` cannot swallow ours."""
        return [*self.compiler, *extra, *self.argv[len(self.compiler) :]]


class Compile(Command):
    """One source file compiled to one object."""

    @property
    def source(self) -> str:
        return self.inputs[0]

    def private_flags(self) -> list[str]:
        """The flags alone, without the input, the output, `-c`, `-x` or any side output."""
        kept = without_side_outputs(self.flags)
        return [word for flag in kept if flag[0] not in ("-c", "-o", "-x") for word in flag]

    def private_argv(self, output: str, extra: list[str] | None = None) -> list[str]:
        """The same compile, writing `output` and nothing else. `extra` comes last, so it wins."""
        flags = [*self.private_flags(), *(extra or ())]
        return [self.compiler[-1], *flags, "-c", "-o", output, "-x", self.language, "--", self.source]


class Link(Command):
    """A link of objects and libraries."""

    def linker_words(self) -> list[str]:
        """What -Wl and -Xlinker hand to the linker."""
        return [word for flag in self.flags for word in handed_to_linker(flag)]


def without_side_outputs(items: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    kept, rest = [], iter(items)
    for item in rest:
        name = item[0]
        if name in ("-Xclang", "-Xpreprocessor") and item[1] in _FRONT_END_OUTPUTS:
            next(rest, None)
        elif not (
            name in _SIDE_OUTPUTS
            or name in _SIDE_OUTPUTS_WITH_VALUE
            or name.startswith(_SIDE_OUTPUT_PREFIXES)
        ):
            kept.append(item)
    return kept


def handed_to_linker(flag: tuple[str, ...]) -> list[str]:
    if flag[0].startswith("-Wl,"):
        return flag[0].split(",")[1:]
    return list(flag[1:]) if flag[0] == "-Xlinker" else []


def llvm_flags(*options: str) -> list[str]:
    return [word for option in options for word in ("-mllvm", option)]


def linker_flags(*words: str) -> list[str]:
    """Unlike -Wl, this lets a word hold commas."""
    return [part for word in words for part in ("-Xlinker", word)]


def compiler_length(argv: list[str]) -> int:
    """How many words name the compiler: one, and one more for each wrapper before it."""
    length = 1
    while length < len(argv) and os.path.basename(argv[length - 1]) in WRAPPERS:
        length += 1
    return length


def classify(argv: list[str], cwd: str = "") -> Compile | Link | Declined:
    """Parse `argv`, which starts with the compiler. Relative paths start from `cwd`."""
    start = compiler_length(argv)
    if "clang-cl" in os.path.basename(argv[start - 1]):
        return Declined("it uses clang-cl's syntax")
    words = expand_responses(argv[start:], cwd)
    if words is None:
        return Declined("it has a response file that cannot be read twice")
    parsed = Command(argv, start)
    parsed.words = words
    if reason := _parse(parsed):
        return Declined(reason)
    command = Compile(argv, start) if ("-c",) in parsed.items else Link(argv, start)
    vars(command).update(vars(parsed))
    reason = _check_compile(command, cwd) if isinstance(command, Compile) else _check_link(command, cwd)
    return Declined(reason) if reason else command


def _parse(command: Command) -> str:
    """Fill in `command` from its words. Return a reason to decline it, if there is one."""
    language = ""
    words = iter(command.words)
    for word in words:
        if word == "--":
            command.items += [("", path) for path in words]
            command.language = language or command.language
        elif word in _DECLINED:
            return _DECLINED[word]
        elif not word.startswith("-"):
            if word:  # clang skips an empty word
                command.items.append(("", word))
                command.language = language or command.language
        elif word.startswith(_DECLINED_PREFIX_TUPLE):
            return next(why for prefix, why in _DECLINED_PREFIXES.items() if word.startswith(prefix))
        else:
            flag = _split_joined(word)
            if word in _TAKES_VALUE:
                value = next(words, None)
                if value is None:
                    return f"{word} has no value"
                flag = (word, value)
            if flag[0] in _SHORT_NAMES:
                flag = (_SHORT_NAMES[flag[0]], *flag[1:])
            command.items.append(flag)
            if flag[0] == "-o":
                command.output = flag[1]
            elif flag[0] == "-x":
                language = "" if flag[1] == "none" else flag[1]
            elif flag[0] == "-Xclang" and flag[1].startswith(("-emit-", "-fembed-bitcode")):
                return _NO_OBJECT
            elif flag[0] == "-mllvm" and ("-" + flag[1].lstrip("-")).startswith(_ADVISOR_OPTIONS):
                return f"it steers LLVM itself with {flag[1]}"
            elif word.startswith("-O"):
                command.level = word
            elif word in ("-flto", "-fno-lto") or word.startswith("-flto="):
                command.lto = {"-fno-lto": "", "-flto=thin": "thin"}.get(word, "full")
    return ""


def _split_joined(word: str) -> tuple[str, ...]:
    if word.startswith(_JOINED):
        return tuple(word.split("=", 1))
    if word[:2] in ("-o", "-x") and len(word) > 2 and not word.startswith(("-objc", "-object")):
        return word[:2], word[2:]
    return (word,)


def _check_compile(command: Compile, cwd: str) -> str:
    if len(command.inputs) != 1:
        return "it does not compile exactly one source"
    stem, suffix = os.path.splitext(os.path.basename(command.source))
    if not command.language:
        command.language = LANGUAGES.get(suffix, "")
        if "++" in os.path.basename(command.compiler[-1]) or command.has("--driver-mode=g++"):
            command.language = _UNDER_CXX_DRIVER.get(command.language, command.language)
    command.output = command.output or f"{stem}.o"
    if command.language not in LANGUAGES.values():
        return "it is not C or C++"
    if sum(flag[0] == "-arch" for flag in command.flags) > 1:
        return "it runs several jobs"
    return _PROBE_OR_STREAM if _must_run_once(command, cwd) else ""


def _check_link(command: Link, cwd: str) -> str:
    command.output = command.output or "a.out"
    if not command.inputs or _must_run_once(command, cwd):
        return _PROBE_OR_STREAM
    languages = {LANGUAGES.get(os.path.splitext(name)[1]) for name in command.inputs}
    return COMPILES_AND_LINKS if command.language or languages - {None, "ir"} else ""


def _must_run_once(command: Command, cwd: str) -> bool:
    text = " ".join(command.words)
    if command.output == "-" or any(mark in text for mark in DESCRIPTOR_PATHS):
        return True
    if (entry := command.database_entry) and (entry == "-" or _is_special(os.path.join(cwd, entry))):
        return True
    for path in (command.output, command.inputs[0]):
        if os.path.basename(path).startswith(("conftest.", "CMakeCCompilerId", "CMakeCXXCompilerId")):
            return True
        if "cmTC_" in path or "meson-private/" in path or _is_special(os.path.join(cwd, path)):
            return True
    return False


def _is_special(path: str) -> bool:
    """Whether it is a pipe, a device or a folder, none of which may be replaced or read twice."""
    return not os.path.isfile(path) and os.path.exists(path)
