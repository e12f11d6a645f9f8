"""suboz-cc COMPILER ARGS...

Runs a compiler, like ccache does. Compiles at -Oz and -Os, and LTO links, replay the plan that
`suboz tune` wrote. Every other command runs unchanged.

example:
  make CC="suboz-cc clang" CXX="suboz-cc clang++"

environment:
  SUBOZ_PLAN    the plan (default: suboz.plan, here or in a folder above; empty for none)
  SUBOZ_POLICY  policy folders to use where the plan has nothing
"""

# This runs once for every compiler command, so each path imports only what it needs.
import os
import sys

from suboz.compiler.command import SIZE_LEVELS, Command, Compile, Declined, classify
from suboz.errors import SubozError

_INSIDE = "SUBOZ_LAUNCHER_DEPTH"
_MAX_DEPTH = 4


def main() -> int:
    argv = sys.argv[1:]
    if not argv or argv[0] in ("-h", "--help"):
        print(__doc__, end="", file=sys.stdout if argv else sys.stderr)
        return 0 if argv else 2
    try:
        return _launch(argv)
    except SubozError as error:
        print(f"suboz-cc: error: {error}", file=sys.stderr)
        return 127
    except KeyboardInterrupt:
        return 130


def _launch(argv: list[str]) -> int:
    if argv[0].startswith("-"):
        raise SubozError(f"{argv[0]} is not a compiler", fix='name one first, as in CC="suboz-cc clang"')
    depth = len(os.environ.get(_INSIDE, ""))
    if depth >= _MAX_DEPTH:
        raise SubozError(f"{argv[0]} keeps calling suboz-cc", fix="name the real compiler by its full path")
    os.environ[_INSIDE] = "+" * (depth + 1)
    if depth:  # an outer launcher has this command in hand
        return _execute(argv)
    command = classify(argv)
    if folder := os.environ.get("SUBOZ_RECORD"):
        from suboz.tune.record import record

        return record(folder, argv, command, lambda: _run_tuned(command))
    if not _run_tuned(command):
        return _execute(argv)
    return 0


def _run_tuned(command: Command | Declined) -> bool:
    """Run the command our way. False if it must be run plainly instead."""
    if isinstance(command, Declined):
        return False
    is_compile = isinstance(command, Compile)
    if not (command.level in SIZE_LEVELS and not command.lto if is_compile else command.lto):
        return False
    try:
        printed = _from_plan(command) or (_from_policy(command) if isinstance(command, Compile) else None)
    except Exception as error:  # whatever went wrong with our part, the build must go on
        reason = f"{error.cause}; {error.fix}" if isinstance(error, SubozError) else str(error)
        print(f"suboz-cc: {command.output} is not tuned: {' '.join(reason.split())}", file=sys.stderr)
        return False
    if printed is None:
        return False
    sys.stdout.buffer.write(printed[0])
    sys.stderr.buffer.write(printed[1])
    return True


def _from_plan(command: Command) -> tuple[bytes, bytes] | None:
    from suboz.tune.plan import find_plan, key_of, read_plan

    path = find_plan()
    if path is None or (isinstance(command, Compile) and not os.path.isfile(command.source)):
        return None
    entries = read_plan(path, key_of(command))
    if not entries:
        return None
    from suboz.tune.replay import replay

    for entry in entries:
        if printed := replay(command, entry, _colour()):
            return printed
    raise SubozError("its code or the compiler has changed since the plan was made", fix="run `suboz tune`")


def _from_policy(command: Compile) -> tuple[bytes, bytes] | None:
    folders = [folder for folder in os.environ.get("SUBOZ_POLICY", "").split(os.pathsep) if folder]
    if not folders:
        return None
    from suboz.advisors.advised import compile_with_policy
    from suboz.compiler.process import Guard

    with Guard(unfinished=(command.output,)) as guard:
        finished = compile_with_policy(command, command.with_flags(_colour()), folders, guard)
    if finished.status:
        raise SubozError("the compile failed under SUBOZ_POLICY", fix="compiling it plainly")
    return finished.stdout, finished.stderr


def _colour() -> list[str]:
    """The compiler prints to a file, so it cannot see the user's terminal for itself."""
    wanted = (
        sys.stderr.isatty() and os.environ.get("TERM", "dumb") != "dumb" and not os.environ.get("NO_COLOR")
    )
    return ["-fcolor-diagnostics"] * bool(wanted)


def _execute(argv: list[str]) -> int:
    import _signal  # type: ignore[import-not-found]  # `signal` is slow to import

    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    sys.stderr.flush()
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        from suboz.compiler.process import cannot_run

        raise cannot_run(argv[0], error) from error
