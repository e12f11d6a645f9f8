"""The plan file. docs/formats.md describes it. The launcher reads one entry of it for every compile."""

import os
from zlib import adler32, crc32

from suboz.compiler.command import Command, Compile
from suboz.errors import SubozError
from suboz.tune.table import ALL_OPTIONS, SETTINGS, Choice

VERSION = 1
DEFAULT_NAME = "suboz.plan"
MAX_BYTES = 256 << 20
COMPILE, FULL_LTO, THIN_LTO = "compile", "lto", "thinlto"

_MAGIC = "suboz plan"
_REDO = "restore it from version control, or delete it and run `suboz tune` again"
_DECISIONS_PER_LINE, _SKIPS_PER_LINE = 100, 16
_KEYED_FLAGS = ("-O", "-f", "-m", "-D", "-U", "-std", "-target", "--target")
_UNKEYED_FLAGS = ("-fdiagnostics", "-fcolor", "-fno-color", "-fansi", "-fmessage", "-fstack-usage", "-ftime")


class Entry:
    """How to run one compile or LTO link, and a checksum of the code that must come out."""

    def __init__(self, kind: str, key: str, label: str = "") -> None:
        self.kind, self.key, self.label = kind, key, label
        self.code = ""
        self.saves = 0
        self.options: list[str] = []
        self.settings: list[tuple[str, str]] = []  # (function, setting)
        self.decisions = ""  # a 0 or 1 for each inlining question
        self.skips: list[int] = []

    def lines(self) -> list[str]:
        label = "".join(character if character.isprintable() else "?" for character in self.label)
        lines = [f"code {self.code}", f"saves {self.saves}", *(f"option {name}" for name in self.options)]
        for start in range(0, len(self.decisions), _DECISIONS_PER_LINE):
            lines.append(f"inline {self.decisions[start : start + _DECISIONS_PER_LINE]}")
        for start in range(0, len(self.skips), _SKIPS_PER_LINE):
            lines.append("skip " + " ".join(map(str, self.skips[start : start + _SKIPS_PER_LINE])))
        by_function: dict[str, list[str]] = {}
        for function, setting in self.settings:
            by_function.setdefault(function, []).append(setting)
        lines += [f"function {function} {' '.join(names)}" for function, names in by_function.items()]
        return [f"{self.kind} {self.key} {label}".rstrip(), *(f"  {line}" for line in lines)]

    def add(self, field: str, values: list[str]) -> None:
        """Take in one line. Raises ValueError, with the reason, for a bad one."""
        if field in ("code", "saves", "inline") and len(values) != 1:
            raise ValueError(f"`{field}` takes one value")
        if field == "code":
            self.code = values[0]
        elif field == "saves":
            self.saves = _number(values[0].removeprefix("-")) * (-1 if values[0][0] == "-" else 1)
        elif field == "option":
            self.options += _known(values, ALL_OPTIONS, "option")
        elif field == "inline":
            if values[0].strip("01"):
                raise ValueError("`inline` takes only 0 and 1")
            self.decisions += values[0]
        elif field == "skip":
            self.skips += map(_number, values)
        elif field == "function" and values and is_plain_name(values[0]):
            self.settings += [(values[0], name) for name in _known(values[1:], SETTINGS, "setting")]
        else:
            raise ValueError(f"`{' '.join([field, *values])[:60]}` means nothing here")


def _number(word: str) -> int:
    if not (word.isascii() and word.isdigit() and len(word) <= 9):
        raise ValueError(f"`{word[:60]}` is not a number of up to nine digits")
    return int(word)


def _known(names: list[str], table: dict[str, Choice], what: str) -> list[str]:
    for name in names:
        if name not in table:
            raise ValueError(f"`{name[:60]}` is not a known {what}")
    return names


def is_plain_name(function: str) -> bool:
    """Whether a plan, and LLVM's attribute file, can hold this name."""
    return function.isprintable() and not any(mark in function for mark in ' ,#"')


def key_of(command: Command, cwd: str = "") -> str:
    """Identifies a compile by its source's contents and its flags, and a link by its output's name."""
    # Paths differ from one checkout to the next. Whatever the key misses, the code's checksum catches.
    flags = [
        word
        for flag in command.flags
        if flag[0].startswith(_KEYED_FLAGS)
        and not flag[0].startswith(_UNKEYED_FLAGS)
        and "/" not in "".join(flag)
        for word in flag
    ]
    if isinstance(command, Compile):
        with open(os.path.join(cwd, command.source), "rb") as file:
            identity = file.read().replace(b"\r\n", b"\n")
    else:
        identity = os.fsencode(os.path.basename(command.output))
    return f"{crc32(identity):08x}{adler32(identity):08x}-{crc32(os.fsencode(' '.join(flags))):08x}"


def find_plan() -> str | None:
    """SUBOZ_PLAN (none if that is empty), or else the nearest suboz.plan from here upwards."""
    if "SUBOZ_PLAN" in os.environ:
        return os.environ["SUBOZ_PLAN"] or None
    folder = os.getcwd()
    while not os.path.exists(path := os.path.join(folder, DEFAULT_NAME)):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return path


def format_plan(entries: list[Entry], compiler: str) -> bytes:
    lines = [
        f"{_MAGIC} {VERSION}",
        f"# Written by `suboz tune` for {compiler}. Commit it; suboz-cc replays it.",
    ]
    for entry in sorted(entries, key=lambda entry: (entry.label, entry.key, entry.code)):
        lines += ["", *entry.lines()]
    return "\n".join([*lines, ""]).encode()


def read_plan(path: str, key: str | None = None) -> list[Entry]:
    """All entries, or only those with `key`, in which case the others are not even parsed."""
    text = _checked_text(path)
    if key is None:
        return _parse(path, text, text.find("\n") + 1 or len(text), only_one=False)
    entries, found = [], text.find(f" {key}")
    while found >= 0:
        entries += _parse(path, text, text.rfind("\n", 0, found) + 1, only_one=True)
        found = text.find(f" {key}", found + 1)
    return [entry for entry in entries if entry.key == key]


def _checked_text(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise SubozError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB", fix=_REDO)
            text = file.read(MAX_BYTES)
    except OSError as error:
        raise SubozError(f"cannot read the plan {path}: {error.strerror}", fix="check its path") from error
    except UnicodeDecodeError as error:
        raise SubozError(f"{path} is not UTF-8 text", fix=f"save it as UTF-8, or {_REDO}") from error
    if text.startswith("<<<<<<<") or "\n<<<<<<<" in text:
        raise SubozError(f"{path} has merge-conflict markers", fix="keep either side, then run `suboz tune`")
    text_start = text.lstrip()[:200].partition("\n")[0].split()
    if text_start[:2] != _MAGIC.split() or len(text_start) != 3 or not text_start[2].isdecimal():
        raise SubozError(f"{path} does not start with `{_MAGIC} {VERSION}`, so it is not a plan", fix=_REDO)
    if int(text_start[2]) > VERSION:
        raise SubozError(
            f"{path} has format version {text_start[2]}, and this suboz reads up to {VERSION}",
            fix="upgrade suboz",
        )
    return text


def _parse(path: str, text: str, position: int, only_one: bool) -> list[Entry]:
    entries: list[Entry] = []
    while position < len(text):
        start, position = position, text.find("\n", position) + 1 or len(text)
        line = text[start:position]
        field, *values = line.split() or ["#"]
        try:
            if field in (COMPILE, FULL_LTO, THIN_LTO) and values:
                if entries and only_one:
                    break
                entries.append(Entry(field, values[0], line.partition(values[0])[2].strip()))
            elif entries and not field.startswith("#"):
                entries[-1].add(field, values)
            elif only_one and not entries:
                break
            elif not field.startswith("#") and field != "suboz":
                raise ValueError(f"`{field[:60]}` comes before any entry")
        except ValueError as error:
            number = text.count("\n", 0, start) + 1
            raise SubozError(f"{path}, line {number}: {error}", fix=_REDO) from error
    return entries
