"""suboz-cc COMPILER ARGS...

Runs a compiler, like ccache does. Compiles at -Oz and -Os, and LTO links, replay the plan that
`suboz tune` wrote. Where it has nothing, a compile at -Oz gets the shipped policy.
Every other command runs unchanged.

example:
  make CC="suboz-cc clang" CXX="suboz-cc clang++"

environment:
  SUBOZ_PLAN    the plan (default: suboz.plan, here or in a folder above; empty for none)
  SUBOZ_POLICY  policy folders to use in place of the shipped policy, or `none`
"""

# This runs once for every compiler command, so each path imports only what it needs.
import os
import sys

from suboz.compiler.command import SIZE_LEVELS, Command, Compile, Declined, classify, compiler_length
from suboz.errors import SubozError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from suboz.tune.plan import Entry

_NAME = "suboz-cc"
_INSIDE = "SUBOZ_LAUNCHER_DEPTH"
_MAX_DEPTH = 4
# ccache behind us gets a flag that stands for our choices, and calls us again on a miss. It hashes this one
# under any setting, and no code depends on it. ccache also reorders flags, which would change the plan's key.
_CCACHE_SEAL, _CCACHE_KEY = "-mllvm=-rng-seed=", "SUBOZ_CCACHE_KEY"
_PLAN, _POLICY = "plan", "policy"
_COLOUR_FLAGS = (
    "-fcolor-diagnostics",
    "-fno-color-diagnostics",
    "-fdiagnostics-color",
    "-fno-diagnostics-color",
)
_COLOUR_TERMINALS = ("ansi", "cygwin", "linux", "screen", "xterm", "vt100", "rxvt")  # as LLVM has them

Printed = tuple[bytes, bytes]  # a compiler's output and errors


def main() -> int:
    # Called through a link named clang, it stands in for that compiler.
    is_posing = "suboz" not in os.path.basename(sys.argv[0]) and os.path.islink(sys.argv[0])
    argv = sys.argv if is_posing else sys.argv[1:]
    if not argv or argv[0] in ("-h", "--help"):
        print(__doc__, end="", file=sys.stdout if argv else sys.stderr)
        return 0 if argv else 2
    try:
        status = _launch(argv)
    except SubozError as error:
        _say(f"error: {error}")
        return 127
    except KeyboardInterrupt:
        return 130
    os._exit(status)  # nothing is buffered, and Python's own clean-up is slow


def _launch(argv: list[str]) -> int:
    _restore_locale()
    argv = _without_ourselves(argv)
    depth = len(os.environ.get(_INSIDE, ""))
    if depth >= _MAX_DEPTH:
        raise SubozError(f"{argv[0]} keeps calling suboz-cc", fix="name the real compiler by its full path")
    os.environ[_INSIDE] = "+" * (depth + 1)
    if depth:  # an outer launcher has this command in hand
        return _execute(argv)
    if "-E" in argv and _parent_is_ccache():
        return 1  # it takes us for the compiler, so its hash would miss the real one. Now it stands aside
    command = classify(argv)
    if isinstance(command, Compile) and _can_change(command) and _CCACHE_KEY not in os.environ:
        if _parent_is_ccache():
            return _run_behind_ccache(command)
        if os.path.basename(argv[0]) == "ccache" and "SUBOZ_RECORD" not in os.environ:
            _hand_to_ccache(command)
    if folder := os.environ.get("SUBOZ_RECORD"):
        return _run_recorded(folder, argv, command)
    if isinstance(command, Declined):
        return _execute(argv)
    way, obstacle = _run_tuned(command)
    if way:
        return 0
    return _run_plainly(command, obstacle) if obstacle else _execute(argv)


def _run_recorded(folder: str, argv: list[str], command: Command | Declined) -> int:
    from suboz.tune.record import CANDIDATE, record

    os.environ["SUBOZ_PLAN"] = os.path.join(folder, CANDIDATE)
    way = ""
    if isinstance(command, Command):
        way, obstacle = _run_tuned(command) if os.path.exists(os.environ["SUBOZ_PLAN"]) else ("", "")
        if not way and (status := _run_plainly(command, obstacle)):
            return status
    try:
        record(folder, command, way == _PLAN)
    except (OSError, SubozError) as error:
        _say(f"cannot record this command: {_one_line(error)}")
    return _execute(argv) if isinstance(command, Declined) else 0


def _hand_to_ccache(command: Compile) -> None:
    """Returns only if this is no compile for ccache to keep our object of."""
    from suboz.tune.ccache import digest_of_choices
    from suboz.tune.plan import key_of

    launcher = os.path.realpath(sys.argv[0])
    if len(command.compiler) > 2 or command.database_entry or " " in launcher:  # ccache would split the path
        return
    try:
        digest = digest_of_choices(command, key := key_of(command))
    except (OSError, SubozError):  # the usual path explains it
        return
    if digest:
        os.environ.update({"CCACHE_PREFIX": launcher, _CCACHE_KEY: key, _INSIDE: ""})
        _execute(command.with_flags([f"{_CCACHE_SEAL}{digest}"]))


def _run_behind_ccache(command: Compile) -> int:
    """Given no object, ccache stores nothing, and replaces itself with the same command."""
    from suboz.tune.ccache import hashes_plan

    if "SUBOZ_RECORD" not in os.environ and hashes_plan():
        os.environ["SUBOZ_POLICY"] = "none"
        if _run_tuned(command)[0]:
            return 0
    if os.path.isfile(command.output):
        try:
            os.unlink(command.output)
        except OSError as error:
            raise SubozError(f"cannot replace {command.output}: {error.strerror}", "remove it") from error
    return 0


def _can_change(command: Command) -> bool:
    if isinstance(command, Compile):
        return command.level in SIZE_LEVELS and not command.lto
    return bool(command.lto)


def _run_tuned(command: Command) -> tuple[str, str]:
    """Run the command our way. Returns which way that was, if any, and any obstacle worth a mention."""
    if not _can_change(command):
        return "", ""
    obstacle = ""
    for way, attempt in ((_PLAN, _from_plan), (_POLICY, _from_policy)):
        try:
            printed = attempt(command)
            if printed is not None and command.database_entry:
                from suboz.compiler.database_entry import rewrite_database_entry

                rewrite_database_entry(command)
        except Exception as error:  # whatever went wrong with our part, the build must go on
            printed, obstacle = None, obstacle or _one_line(error)
        if printed is not None:
            _write(1, printed[0])
            _write(2, printed[1])
            _mention(command, obstacle)
            return way, ""
    return "", obstacle


def _mention(command: Command, obstacle: str) -> None:
    if obstacle:
        _say(f"{command.output} is not tuned: {obstacle}")


def _run_plainly(command: Command, obstacle: str) -> int:
    from suboz.compiler.process import run_plainly

    status = run_plainly(command.argv, command.output)
    if not status:  # after a failure, the compiler's own errors say it all
        _mention(command, obstacle)
    return status


def _entries(command: Command) -> "list[Entry]":
    from suboz.tune.plan import find_plan, key_of, read_plan

    path = find_plan()
    if path is None or (isinstance(command, Compile) and not os.path.isfile(command.source)):
        return []
    return read_plan(path, os.environ.get(_CCACHE_KEY) or key_of(command))


def _from_plan(command: Command) -> Printed | None:
    if not (entries := _entries(command)):
        return None
    from suboz.tune.replay import replay

    for entry in entries:
        if printed := replay(command, entry, _colour(command)):
            return printed
    raise SubozError("its code or the compiler has changed since the plan was made", fix="run `suboz tune`")


def _from_policy(command: Command) -> Printed | None:
    chosen = os.environ.get("SUBOZ_POLICY")
    if not isinstance(command, Compile):
        return _from_stale_link(command) if chosen is None else None
    if chosen in ("", "none"):
        return None
    if chosen is None:
        from suboz.shipped.compile import compile_shipped

        applied = compile_shipped(command, _colour(command))
        return (applied.stdout, applied.stderr) if applied else None
    folders = [folder for folder in chosen.split(os.pathsep) if folder]
    from suboz.advisors.advised import compile_with_policy
    from suboz.compiler.process import Guard

    with Guard(unfinished=(command.output,)) as guard:
        finished = compile_with_policy(command, command.with_flags(_colour(command)), folders, guard)
        if finished.status:
            raise SubozError("the compile failed under SUBOZ_POLICY", fix="compiling it plainly")
    return finished.stdout, finished.stderr


def _from_stale_link(command: Command) -> Printed | None:
    if not (entries := _entries(command)):
        return None
    from suboz.tune.replay import salvage

    return salvage(command, entries[0], _colour(command))


def _colour(command: Command) -> list[str]:
    """The compiler prints to a file, so it cannot see the user's terminal for itself."""
    terminal = os.environ.get("TERM", "")
    if not (os.isatty(2) and (terminal.startswith(_COLOUR_TERMINALS) or terminal.endswith("color"))):
        return []
    chosen = [flag[0] for flag in command.flags if flag[0].startswith(_COLOUR_FLAGS)]
    if chosen[-1:] == ["-fdiagnostics-color=auto"] and isinstance(command, Compile):
        return ["-Xclang", "-fcolor-diagnostics"]  # the plain flag would lose to the user's
    return [] if os.environ.get("NO_COLOR") else ["-fcolor-diagnostics"]


def _without_ourselves(argv: list[str]) -> list[str]:
    """The command with the real compiler, where the launcher is named twice or poses as the compiler."""
    length = compiler_length(argv)
    name = os.path.basename(argv[length - 1])
    if name == _NAME and length < len(argv):
        return _without_ourselves(argv[: length - 1] + argv[length:])
    if name == _NAME or argv[0].startswith("-"):
        raise SubozError(f"{argv[0]} is not a compiler", fix='name one first, as in CC="suboz-cc clang"')
    on_path = [os.path.join(folder, name) for folder in os.environ.get("PATH", os.defpath).split(os.pathsep)]
    found = filter(_is_program, on_path)
    first = argv[length - 1] if name != argv[length - 1] else next(found, "")
    if not _is_launcher(first):
        return argv
    for path in found:
        if not _is_launcher(path):
            return [*argv[: length - 1], path, *argv[length:]]
    raise SubozError(
        f"the only {name} on PATH is suboz-cc itself", fix="add the real compiler's folder to PATH"
    )


def _is_program(path: str) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)


def _is_launcher(path: str) -> bool:
    try:
        return os.path.samefile(path, sys.argv[0])
    except OSError:
        return False


def _restore_locale() -> None:
    """In the C locale Python sets LC_CTYPE for itself, which the compiler must not inherit."""
    if sys.flags.utf8_mode and "LC_CTYPE" in os.environ and (original := _read("/proc/self/environ")):
        _, was_set, rest = (b"\0" + original).partition(b"\0LC_CTYPE=")
        if was_set:
            os.environb[b"LC_CTYPE"] = rest.partition(b"\0")[0]
        else:
            del os.environ["LC_CTYPE"]


def _parent_is_ccache() -> bool:
    """By its file, since it often runs under a link named clang."""
    try:
        return os.path.basename(os.readlink(f"/proc/{os.getppid()}/exe")) == "ccache"
    except OSError:
        return False


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _one_line(error: Exception) -> str:
    return " ".join((f"{error.cause}; {error.fix}" if isinstance(error, SubozError) else str(error)).split())


def _say(message: str) -> None:
    _write(2, os.fsencode(f"{_NAME}: {message}\n"))


def _write(descriptor: int, data: bytes) -> None:
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError:
        pass  # a closed stream does not undo the compile


def _execute(argv: list[str]) -> int:
    import _signal  # type: ignore[import-not-found]  # `signal` is slow to import

    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        from suboz.compiler.process import cannot_run

        raise cannot_run(argv[0], error) from error
