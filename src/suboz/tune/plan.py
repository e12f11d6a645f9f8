"""The plan file. docs/formats.md describes it. The launcher reads one entry of it for every compile."""

import os
from zlib import adler32, crc32

from suboz.compiler.command import Command, Compile
from suboz.errors import SubozError
from suboz.text import printable
from suboz.tune.table import ALL_OPTIONS, SETTINGS, Choice

VERSION = 1
DEFAULT_NAME = "suboz.plan"
SETTINGS_NAME = "suboz.toml"
MAX_SETTINGS_BYTES = 1 << 16
MAX_BYTES = 256 << 20
COMPILE, FULL_LTO, THIN_LTO = "compile", "lto", "thinlto"

_MAGIC = "suboz plan"
_REDO = "restore it from version control, or delete it and run `suboz tune` again"
_CONFLICT_MARKERS = ("<<<<<<<", "|||||||", "=======", ">>>>>>>")
_MAX_DIGITS = 12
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
        lines = [f"code {self.code}", f"saves {self.saves}", *(f"option {name}" for name in self.options)]
        for start in range(0, len(self.decisions), _DECISIONS_PER_LINE):
            lines.append(f"inline {self.decisions[start : start + _DECISIONS_PER_LINE]}")
        for start in range(0, len(self.skips), _SKIPS_PER_LINE):
            lines.append("skip " + " ".join(map(str, self.skips[start : start + _SKIPS_PER_LINE])))
        by_function: dict[str, list[str]] = {}
        for function, setting in self.settings:
            by_function.setdefault(function, []).append(setting)
        lines += [f"function {function} {' '.join(names)}" for function, names in by_function.items()]
        return [
            f"{self.kind} {self.key} {written_label(self.label)}".rstrip(),
            *(f"  {line}" for line in lines),
        ]

    def add(self, field: str, values: list[str]) -> None:
        """Take in one line. Raises ValueError, with the reason, for a bad one."""
        if field in ("code", "saves", "inline") and len(values) != 1:
            raise ValueError(f"`{field}` takes one value")
        if field == "code":
            if self.code:
                raise ValueError("the entry has a `code` already")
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
            self.skips += [_number(value, digits=9) for value in values]  # LLVM counts passes in an int
        elif field == "function" and len(values) > 1 and is_plain_name(values[0]):
            self.settings += [(values[0], name) for name in _known(values[1:], SETTINGS, "setting")]
        else:
            raise ValueError(f"`{' '.join([field, *values])[:60]}` means nothing here")


class Plan:
    """A whole plan. `curve` has the seconds of search and the size then, from plain to tuned; or nothing."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.curve: list[tuple[int, int]] = []

    def add(self, field: str, values: list[str]) -> None:
        """Take in one line from before the entries. Raises ValueError, with the reason, for a bad one."""
        if field == "size" and len(values) == 2 and not self.curve:
            self.curve = [(0, _number(values[0])), (0, _number(values[1]))]
        elif field == "curve" and values and len(self.curve) == 2:
            points = [(_number(time), _number(size)) for time, _, size in (v.partition(":") for v in values)]
            if points[-1][1] != self.curve[-1][1]:
                raise ValueError("`curve` does not end at the tuned size")
            self.curve[1:] = points
        else:
            raise ValueError(f"`{field[:60]}` means nothing before the first entry")


class _UnknownNameError(ValueError):
    """Later releases may add names without changing the format's version."""


def _number(word: str, digits: int = _MAX_DIGITS) -> int:
    if not (word.isascii() and word.isdigit() and len(word) <= digits):
        raise ValueError(f"`{word[:60]}` is not a number of up to {digits} digits")
    return int(word)


def _known(names: list[str], table: dict[str, Choice], what: str) -> list[str]:
    for name in names:
        if name not in table:
            raise _UnknownNameError(f"`{name[:60]}` is not a known {what}")
    return names


def is_plain_name(function: str) -> bool:
    """Whether a plan, and LLVM's attribute file, can hold this name."""
    return function.isprintable() and not any(mark in function for mark in ' ,#"')


def written_label(label: str) -> str:
    """A label as it reads back from a plan."""
    return printable(label).strip()


def content_key(source: bytes) -> str:
    """The part of a key before the dash."""
    source = source.replace(b"\r\n", b"\n")
    return f"{crc32(source):08x}{adler32(source):08x}"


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
            identity = file.read()
    else:
        identity = os.fsencode(os.path.basename(command.output))
    return f"{content_key(identity)}-{crc32(os.fsencode(' '.join(flags))):08x}"


def find_plan(must_exist: bool = True) -> str | None:
    """SUBOZ_PLAN (none if that is empty); or else, from here upwards, the nearest plan that a suboz.toml
    names or that is called suboz.plan."""
    if "SUBOZ_PLAN" in os.environ:
        return os.environ["SUBOZ_PLAN"] or None
    folder = os.getcwd()
    while True:
        if name := plan_setting(os.path.join(folder, SETTINGS_NAME)):
            path = os.path.normpath(os.path.join(folder, name))
            return path if os.path.exists(path) or not must_exist else None
        if os.path.exists(path := os.path.join(folder, DEFAULT_NAME)):
            return path
        if folder == (folder := os.path.dirname(folder)):
            return None


def plan_setting(settings_path: str) -> str:
    """The value of a line `plan = "FILE"`. A TOML parser takes longer to import than the launcher runs,
    so `read_settings` refuses any spelling that this would misread."""
    if not os.path.isfile(settings_path):
        return ""
    try:
        with open(settings_path, encoding="utf-8-sig") as file:
            lines = file.read(MAX_SETTINGS_BYTES).split("\n")
    except (OSError, UnicodeDecodeError):
        return ""
    for line in lines:
        name, _, value = map(str.strip, line.partition("="))
        if name == "plan" and value.startswith(('"', "'")):
            return value.split(value[0])[1]
    return ""


def format_plan(entries: list[Entry], compiler: str, curve: list[tuple[int, int]] | None = None) -> bytes:
    release = printable(compiler.partition("(")[0]).strip()  # brackets hold the address of its sources
    lines = [
        f"{_MAGIC} {VERSION}",
        f"# Written by `suboz tune` for {release}. Commit it; suboz-cc replays it.",
    ]
    if curve:
        lines.append(f"size {curve[0][1]} {curve[-1][1]}")
        lines.append("curve " + " ".join(f"{seconds}:{size}" for seconds, size in curve[1:]))
    for entry in sorted(entries, key=lambda entry: (written_label(entry.label), entry.key, entry.code)):
        lines += ["", *entry.lines()]
    return "\n".join([*lines, ""]).encode()


def load_plan(path: str) -> Plan:
    text, start = _checked_text(path)
    return _parse(path, text, start, only_one=False)


def read_plan(path: str, key: str | None = None) -> list[Entry]:
    """All entries, or only those with `key`, in which case the others are not even parsed."""
    if key is None:
        return load_plan(path).entries
    text, position = _checked_text(path)
    entries = []
    while (found := text.find(key, position)) >= 0:
        start, position = text.rfind("\n", 0, found) + 1, _next_line(text, found)
        if text[start:position].split()[:2] in ([COMPILE, key], [FULL_LTO, key], [THIN_LTO, key]):
            entries += _parse(path, text, start, only_one=True).entries
    return entries


def _next_line(text: str, position: int) -> int:
    return text.find("\n", position) + 1 or len(text)


def _checked_text(path: str) -> tuple[str, int]:
    """The text, and where the line after its version starts."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise SubozError(f"the plan {path} is not a file", fix="check its path")
    try:
        with open(path, encoding="utf-8-sig") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise SubozError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB", fix=_REDO)
            text = file.read()
    except OSError as error:
        raise SubozError(f"cannot read the plan {path}: {error.strerror}", fix="check its path") from error
    except UnicodeDecodeError as error:
        raise SubozError(f"{path} is not UTF-8 text", fix=f"save it as UTF-8, or {_REDO}") from error
    # Looking for one character is many times quicker than looking for a word.
    if any(mark[0] in text and f"\n{mark}" in f"\n{text}" for mark in _CONFLICT_MARKERS):
        raise SubozError(f"{path} has merge-conflict markers", fix="keep either side, then run `suboz tune`")
    position, words = 0, list[str]()
    while position < len(text) and (not words or words[0].startswith("#")):
        start, position = position, _next_line(text, position)
        words = text[start:position].split(maxsplit=3)
    version = words[2] if len(words) == 3 and words[:2] == _MAGIC.split() else ""
    if not (version.isascii() and version.isdigit() and len(version) <= _MAX_DIGITS and int(version)):
        raise SubozError(f"{path} does not start with `{_MAGIC} {VERSION}`, so it is not a plan", fix=_REDO)
    if int(version) > VERSION:
        raise SubozError(
            f"{path} has format version {version}, and this suboz reads up to {VERSION}", fix="upgrade suboz"
        )
    return text, position


def _parse(path: str, text: str, position: int, only_one: bool) -> Plan:
    plan, start, heading = Plan(), position, position
    entries = plan.entries
    try:
        while position < len(text):
            start, position = position, _next_line(text, position)
            line = text[start:position]
            field, *values = line.split() or ["#"]
            if field in (COMPILE, FULL_LTO, THIN_LTO) and values:
                if entries and (only_one or not entries[-1].code):
                    break
                entries.append(Entry(field, values[0], "".join(line.split(maxsplit=2)[2:]).strip()))
                heading = start
            elif not field.startswith("#"):
                (entries[-1] if entries else plan).add(field, values)
        if entries and not entries[-1].code:
            start = heading
            raise ValueError("the entry has no `code`")
    except ValueError as error:
        number = text.count("\n", 0, start) + 1
        fix = f"upgrade suboz, or {_REDO}" if isinstance(error, _UnknownNameError) else _REDO
        raise SubozError(f"{path}, line {number}: {printable(str(error))}", fix) from error
    return plan
