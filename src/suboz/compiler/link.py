"""Running a user's link again in private: other inputs, another output, and no side outputs."""

import os
from collections.abc import Mapping
from copy import copy

from suboz.compiler.command import Link, handed_to_linker, linker_flags, without_side_outputs, word_list
from suboz.compiler.process import Guard
from suboz.compiler.response import expand_responses, join_response

# Linker options, without their dashes, that write files or strip the symbols that we read.
_DROPPED_WITH_VALUE = word_list(
    "Map o output dependency-file out-implib why-extract reproduce print-archive-stats print-symbol-order"
    " thinlto-cache-dir lto-obj-path opt-remarks-filename lto-stats-file retain-symbols-file time-trace-file"
    " print-symbol-counts output-def base-file map dependency_info object_path_lto cache_path_lto"
)
_DROPPED = word_list(
    "s strip-all x discard-all M print-map cref time-trace save-temps stats print-gc-sections"
    " separate-debug-file"
)
_DROPPED_PLUGIN_OPTIONS = ("dwo_dir", "obj-path", "cache-dir", "save-temps", "stats-file", "opt-remarks")
_LONG_COMMAND = 50_000


class PrivateLink:
    def __init__(self, command: Link, cwd: str) -> None:
        self.compiler = command.compiler[-1]
        self.cwd = cwd

        self._parts: list[tuple[bool, str]] = []  # (whether it is for the linker, word)
        for item in without_side_outputs(command.items):
            if for_linker := handed_to_linker(item):
                self._parts += [(True, word) for word in expand_responses(for_linker, cwd) or for_linker]
            elif item[0] in ("-l", "-L"):
                self._parts.append((False, "".join(item)))
            elif item[0] not in ("-o", "-s"):
                self._parts += [(False, word) for word in item if word]
        self._drop_side_outputs()
        self.words = [word for _, word in self._parts]
        self.is_relocatable = any(word in ("-r", "-Ur", "--relocatable") for word in self.words)

    def _drop_side_outputs(self) -> None:
        kept, parts = [], iter(self._parts)
        for for_linker, word in parts:
            name, has_value, value = word.lstrip("-").partition("=")
            if not (for_linker and word.startswith("-")):
                kept.append((for_linker, word))
            elif name in _DROPPED_WITH_VALUE:
                if not has_value:
                    next(parts, None)
            elif name == "plugin-opt":
                value = value if has_value else next(parts, (True, ""))[1]
                if not value.startswith(_DROPPED_PLUGIN_OPTIONS):
                    kept.append((True, f"--plugin-opt={value}"))
            elif name not in _DROPPED:
                kept.append((for_linker, word))
        if any(word.lstrip("-") == "compress-relocations" for _, word in kept):
            kept.append((True, "--strip-debug"))  # wasm-ld insists on this or the -s that we drop
        self._parts = kept

    def with_wasm_symbols(self) -> "PrivateLink":
        """This link, with a symbol table in its module. At -O0 clang runs no wasm-opt to drop it."""
        link = copy(self)
        link._parts = [*self._parts, (True, "--emit-relocs"), (False, "-O0")]
        return link

    def last_of(self, *words: str) -> str:
        """Which of several rival options comes last, dashes aside; "" if none is there."""
        return next((word.lstrip("-") for word in reversed(self.words) if word.lstrip("-") in words), "")

    def files(self) -> dict[str, str]:
        """The path behind each word that names a file, or a static library in an -L folder."""
        folders = [word[2:] for word in self.words if word.startswith("-L")]
        found = {}
        is_static = "-static" in self.words
        for word in self.words:
            candidates = [] if word.startswith("-") else [word]
            if word in ("-Bstatic", "-Bdynamic"):
                is_static = word == "-Bstatic"
            elif word.startswith("-l"):
                names = [f"lib{word[2:]}.so"] * (not is_static) + [f"lib{word[2:]}.a"]
                names = [word[3:]] if word.startswith("-l:") else names
                candidates = [os.path.join(folder, name) for folder in folders for name in names]
            for candidate in candidates:
                if os.path.isfile(path := os.path.join(self.cwd, candidate)):
                    found[word] = path
                    break
        return found

    def argv(self, guard: Guard, output: str, replaced: Mapping[str, str], extra: list[str]) -> list[str]:
        """The link, with each word that is in `replaced` swapped for the path there."""
        words = list(extra)
        for for_linker, word in self._parts:
            word = replaced.get(word, word)
            words += linker_flags(word) if for_linker else [word]
        if sum(map(len, words)) > _LONG_COMMAND:
            words = ["@" + guard.write("link.rsp", join_response(words))]
        return [self.compiler, *words, "-o", output]
