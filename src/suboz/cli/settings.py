"""suboz.toml: a project's defaults for `suboz tune` and `suboz report`. docs/formats.md describes it."""

import difflib
import os
import shlex
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from suboz.errors import SubozError
from suboz.text import printable
from suboz.tune.plan import DEFAULT_NAME, MAX_SETTINGS_BYTES, SETTINGS_NAME, find_plan, plan_setting

_Rule = tuple[Callable[[Any], bool], str]


def _is_number(value: object) -> bool:
    return type(value) in (int, float) and isinstance(value, int | float) and abs(value) < 1e15


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


def _is_command(value: object) -> bool:
    if isinstance(value, list):
        return bool(value) and all(word == "" or _is_text(word) for word in value) and bool(value[0])
    return _is_text(value)


_RULES: Mapping[str, _Rule] = {
    "budget": (lambda value: _is_number(value) and value > 0, "a number of seconds above zero"),
    "jobs": (lambda value: type(value) is int and value > 0, "a whole number above zero"),
    "plan": (_is_text, "a path in quotes"),
    "build": (_is_command, "a shell command in quotes, or a list of words"),
    "check": (_is_text, "a shell command in quotes"),
    "report.max-size": (lambda value: type(value) is int and value >= 0, "a whole number of bytes"),
    "report.max-growth": (lambda value: type(value) is int, "a whole number of bytes"),
    "report.max-stale": (lambda value: _is_number(value) and 0 <= value <= 100, "a percentage"),
}


@dataclass(frozen=True)
class Settings:
    """Its commands run in the folder of the file that gave them, wherever suboz was started."""

    folder: Path
    values: Mapping[str, Any]

    @property
    def plan(self) -> Path:
        return Path(find_plan(must_exist=False) or self.folder / DEFAULT_NAME)

    @property
    def build(self) -> list[str]:
        command = self.values.get("build", [])
        if not command or (isinstance(command, list) and self.folder == Path.cwd()):
            return list(command)
        return ["sh", "-c", self._in_folder(command if isinstance(command, str) else shlex.join(command))]

    @property
    def check(self) -> str | None:
        return self._in_folder(self.values["check"]) if "check" in self.values else None

    def _in_folder(self, script: str) -> str:
        if self.folder == Path.cwd():
            return script
        return f"cd {shlex.quote(str(self.folder))} || exit; {script}"


def read_settings() -> Settings:
    """The nearest suboz.toml from here upwards, if there is one."""
    here = Path.cwd()
    path = next((p for folder in (here, *here.parents) if (p := folder / SETTINGS_NAME).is_file()), None)
    if path is None:
        return Settings(here, {})
    if path.parent != here and path.stat().st_uid not in (0, os.getuid(), here.stat().st_uid):
        raise SubozError(
            f"{path} belongs to another user, and settings can name commands to run",
            fix=f"put a {SETTINGS_NAME} in your own project; an empty one will do",
        )
    values = _parsed(path)
    if isinstance(values.get("report"), dict):
        values |= {f"report.{name}": value for name, value in values.pop("report").items()}
    for name, value in values.items():
        _check(path, name, value)
    if values.get("plan", "") != plan_setting(str(path)):
        raise SubozError(
            f"{path}: suboz-cc would misread `plan`",
            fix='write it as plan = "FILE", on one line and with no escapes; start no other line so',
        )
    return Settings(path.parent, values)


def _parsed(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise SubozError(f"{path} is over the limit of {MAX_SETTINGS_BYTES >> 10} KiB", fix="shorten it")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SubozError(f"cannot read {path}: {error.strerror}", fix="check its permissions") from error
    except (ValueError, RecursionError) as error:
        raise SubozError(f"{path} is not TOML in UTF-8: {error}", fix="correct it") from error


def _check(path: Path, name: str, value: object) -> None:
    if name not in _RULES:
        close = difflib.get_close_matches(name, _RULES, n=1)
        raise SubozError(
            f"{path}: `{printable(name)}` is not a setting",
            fix=f"did you mean `{close[0]}`?" if close else f"use only {', '.join(_RULES)}",
        )
    is_valid, wanted = _RULES[name]
    if not is_valid(value):
        raise SubozError(f"{path}: `{name}` cannot be {value!r:.60}", fix=f"make it {wanted}")
