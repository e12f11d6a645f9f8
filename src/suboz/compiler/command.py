"""What a compiler command line does. The launcher asks for every command, so this imports almost nothing."""

import os
import stat

MAX_RESPONSE_DEPTH = 32
MAX_RESPONSE_BYTES = 64 << 20

SIZE_LEVELS = ("-Oz", "-Os")
NO_OPTIMISER = ("-Xclang", "-disable-llvm-passes")
KEEP_USE_ORDER = ("-Xclang", "-emit-llvm-uselists")  # in bitcode; the order steers LLVM's later choices
_LANGUAGES = {
    **dict.fromkeys((".c", ".i"), "c"),
    **dict.fromkeys((".cc", ".cp", ".cpp", ".cxx", ".c++", ".C", ".CC", ".CPP", ".CXX", ".ii"), "c++"),
    **dict.fromkeys((".bc", ".ll"), "ir"),
}
_TUNED_LANGUAGES = {"c", "c++", "cpp-output", "c++-cpp-output", "ir"}


def word_list(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Flags that write a file beside the object, by whether the next word is their value.
_SIDE_OUTPUTS_WITH_VALUE = word_list(
    "-MF -MT -MQ -MJ --serialize-diagnostics -serialize-diagnostics -dependency-file -dependency-dot"
)
_SIDE_OUTPUTS = word_list("-MD -MMD -MP -MG -MV --write-dependencies --write-user-dependencies -v -H")
_SIDE_OUTPUT_PREFIXES = word_list(
    "-MF -MT -MQ -MJ -Wp,-MD -Wp,-MMD -gsplit-dwarf -fstack-usage -ftime-trace -ftime-report"
    " -fproc-stat-report -fsave-optimization-record -foptimization-record- -save-stats -save-temps"
    " --save-temps -ftest-coverage -Rpass"
)
_TAKES_VALUE = frozenset(_SIDE_OUTPUTS_WITH_VALUE) | frozenset(
    word_list(
        "-o --output -x --language -D -U -I -F -L -l -B -T -u -e -z -G -include -include-pch -imacros"
        " -isystem -isystem-after -iquote -idirafter -iprefix -iwithprefix -iwithprefixbefore -iframework"
        " -isysroot -iwithsysroot -ivfsoverlay -cxx-isystem -stdlib++-isystem --sysroot -target -arch"
        " -Xclang -Xlinker -Xassembler -Xpreprocessor -Xanalyzer -mllvm --param --config -framework"
        " -resource-dir -rpath -install_name -working-directory -ccc-gcc-name -dumpdir -meabi"
        " -Ttext -Tdata -Tbss -mthread-model -fdebug-compilation-dir -index-store-path"
        " --include-directory --define-macro"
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
    "-": "it reads standard input",
}
_RECORDS_COMMAND = "it records its command line, which our flags would change"
_DECLINED_PREFIXES = {
    **dict.fromkeys(word_list("-print- --print- -dumpversion -dumpmachine"), _NO_OBJECT),
    **dict.fromkeys(word_list("-frecord-command-line -frecord-gcc-switches -MJ"), _RECORDS_COMMAND),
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
    "--driver-mode=cl": "it uses clang-cl's syntax",
}
_DECLINED_PREFIX_TUPLE = tuple(_DECLINED_PREFIXES)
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
        kept: list[str] = []
        for flag in self.flags:
            name = flag[0]
            if name in _SIDE_OUTPUTS or name in _SIDE_OUTPUTS_WITH_VALUE or name in ("-c", "-o", "-x"):
                continue
            if not name.startswith(_SIDE_OUTPUT_PREFIXES):
                kept += flag
        return kept

    def private_argv(self, output: str, extra: list[str] | None = None) -> list[str]:
        """The same compile, writing `output` and nothing else. `extra` comes last, so it wins."""
        flags = [*self.private_flags(), *(extra or ())]
        return [*self.compiler, *flags, "-c", "-o", output, "-x", self.language, "--", self.source]


class Link(Command):
    """A link of objects and libraries."""

    def linker_words(self) -> list[str]:
        """What -Wl and -Xlinker hand to the linker."""
        return [word for flag in self.flags for word in handed_to_linker(flag)]


def handed_to_linker(flag: tuple[str, ...]) -> list[str]:
    if flag[0].startswith("-Wl,"):
        return flag[0].split(",")[1:]
    return list(flag[1:]) if flag[0] == "-Xlinker" else []


def llvm_flags(*options: str) -> list[str]:
    return [word for option in options for word in ("-mllvm", option)]


def linker_flags(*words: str) -> list[str]:
    """Unlike -Wl, this lets a word hold commas."""
    return [part for word in words for part in ("-Xlinker", word)]


def classify(argv: list[str], cwd: str = "") -> Compile | Link | Declined:
    """Parse `argv`, which starts with the compiler. Relative response files are read from `cwd`."""
    start = 2 if len(argv) > 1 and os.path.basename(argv[0]) in ("ccache", "sccache") else 1
    name = os.path.basename(argv[start - 1])
    if "clang-cl" in name:
        return Declined("it uses clang-cl's syntax")
    words = expand_responses(argv[start:], cwd)
    if words is None:
        return Declined("it has a response file that cannot be read twice")
    command = Compile(argv, start) if "-c" in words else Link(argv, start)
    command.words = words
    reason = _parse(command) or (
        _check_compile(command) if isinstance(command, Compile) else _check_link(command)
    )
    return Declined(reason) if reason else command


def _parse(command: Command) -> str:
    """Fill in `command` from its words. Return a reason to decline it, if there is one."""
    language = ""
    words = iter(command.words)
    for word in words:
        if word == "--":
            command.items += [("", path) for path in words]
            command.language = language
        elif word in _DECLINED:
            return _DECLINED[word]
        elif not word.startswith("-"):
            command.items.append(("", word))
            command.language = language
        elif word.startswith(_DECLINED_PREFIX_TUPLE):
            return next(why for prefix, why in _DECLINED_PREFIXES.items() if word.startswith(prefix))
        else:
            flag = _split_joined(word)
            if word in _TAKES_VALUE:
                value = next(words, None)
                if value is None:
                    return f"{word} has no value"
                flag = ({"--output": "-o", "--language": "-x"}.get(word, word), value)
            command.items.append(flag)
            if flag[0] == "-o":
                command.output = flag[1]
            elif flag[0] == "-x":
                language = "" if flag[1] == "none" else flag[1]
            elif flag[0] == "-Xclang" and flag[1].startswith(("-emit-", "-fembed-bitcode")):
                return _NO_OBJECT
            elif flag[0] == "-mllvm" and ("-" + flag[1].lstrip("-")).startswith(_ADVISOR_OPTIONS):
                return f"it steers LLVM itself with {flag[1]}"
            elif word.startswith("-O") and not word.startswith("-ObjC"):
                command.level = word
            elif word in ("-flto", "-fno-lto") or word.startswith("-flto="):
                command.lto = {"-fno-lto": "", "-flto=thin": "thin"}.get(word, "full")
    return ""


def _split_joined(word: str) -> tuple[str, ...]:
    for prefix, name in (("--output=", "-o"), ("--language=", "-x"), ("-mllvm=", "-mllvm")):
        if word.startswith(prefix):
            return name, word[len(prefix) :]
    if word[:2] in ("-o", "-x") and len(word) > 2 and not word.startswith("-obj"):
        return word[:2], word[2:]
    return (word,)


def _check_compile(command: Compile) -> str:
    if len(command.inputs) != 1:
        return "it does not compile exactly one source"
    stem, suffix = os.path.splitext(os.path.basename(command.source))
    command.language = command.language or _LANGUAGES.get(suffix, "")
    if suffix == ".i" and command.language == "c":
        command.language = "cpp-output"
    if command.language == "c" and "++" in os.path.basename(command.compiler[-1]) and not command.has("-x"):
        command.language = "c++"
    command.output = command.output or f"{stem}.o"
    if command.language not in _TUNED_LANGUAGES:
        return "it is not C or C++"
    if sum(flag[0] == "-arch" for flag in command.flags) > 1:
        return "it runs several jobs"
    if _is_probe(command) or command.source.startswith(("/dev/fd/", "/dev/std", "/proc/")):
        return "it is a configure probe or a stream"
    return ""


def _check_link(command: Link) -> str:
    command.output = command.output or "a.out"
    if not command.inputs or _is_probe(command):
        return "it is a configure probe or a stream"
    if command.has("-x") or any(
        os.path.splitext(name)[1] in (".c", ".cc", ".cpp", ".cxx") for name in command.inputs
    ):
        return "it compiles and links in one command"
    return ""


def _is_probe(command: Command) -> bool:
    output = command.output
    if output in ("-", os.devnull) or output.startswith(("/dev/fd/", "/dev/std", "/proc/")):
        return True
    marks = ("conftest.", "CMakeCCompilerId", "CMakeCXXCompilerId", "cmTC_", "meson-private/")
    return any(mark in path for mark in marks for path in (output, *command.inputs[:1]))


def expand_responses(words: list[str], cwd: str, depth: int = 0) -> list[str] | None:
    """Replace each @file by its words. None if one is a stream, unreadable or past a limit."""
    expanded = []
    for word in words:
        if not word.startswith("@"):
            expanded.append(word)
            continue
        path = os.path.join(cwd, word[1:])
        try:
            status = os.stat(path)
            if depth == MAX_RESPONSE_DEPTH or not stat.S_ISREG(status.st_mode):
                return None
            if status.st_size > MAX_RESPONSE_BYTES or path.startswith(("/dev/fd/", "/dev/std")):
                return None
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                inner = expand_responses(split_response(file.read()), cwd, depth + 1)
        except (OSError, ValueError):
            return None
        if inner is None:
            return None
        expanded += inner
    return expanded


def split_response(text: str) -> list[str]:
    """Split as clang does. Unlike in a shell, a backslash also escapes inside single quotes."""
    if not any(mark in text for mark in "\\'\""):
        return [word for word in text.translate({9: " ", 10: " ", 13: " "}).split(" ") if word]
    words, word, quote = [], "", ""
    characters = iter(text)
    for character in characters:
        if character == "\\":
            word += next(characters, "\\")
        elif quote:
            quote, word = ("", word) if character == quote else (quote, word + character)
        elif character in "'\"":
            quote = character
        elif character in " \t\r\n":
            words.append(word)
            word = ""
        else:
            word += character
    return [word for word in (*words, word) if word]


def join_response(words: list[str]) -> bytes:
    quoted = ('"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"' for word in words)
    return os.fsencode("\n".join(quoted))
