"""Running a compiler so that neither it nor its scratch files can outlive us.

A compiler whose channel host has gone spins for ever, and no handler of ours runs after SIGKILL. So a
small shell, the guard, leads the compiler's process group and waits on a pipe that only we hold. However
we die, the pipe closes, and the guard removes our files and kills the group.

The launcher imports this for every tuned compile, which is why it does without `subprocess`.
"""

import os
import resource

from suboz.errors import SubozError

_SIGINT, _SIGKILL, _SIGPIPE, _SIGXFSZ = 2, 9, 13, 25  # `signal` is slow to import
_GUARD = """
trap "" HUP INT TERM
while read -r child; do running=$child; done
kill -9 $running; rm -rf -- "$@"; kill -9 0
"""
_IN_FOLDER = 'cd -- "$0" && exec "$@"'
_WRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


class Guard:
    """A private scratch folder and a process group, both gone when the `with` block or this process ends.

    `unfinished` names files to remove only if this process is killed first.
    """

    def __init__(self, unfinished: tuple[str, ...] = (), parent: str | None = None) -> None:
        parent = os.path.abspath(parent or os.environ.get("TMPDIR") or "/tmp")
        self.folder = os.path.join(parent, f"suboz-{os.urandom(8).hex()}")
        self._children: set[int] = set()
        waiting, self._lifeline = os.pipe()
        try:
            self._group = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", _GUARD, "suboz-guard", self.folder, *unfinished],
                {"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, waiting, 0),
                    (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                    (os.POSIX_SPAWN_DUP2, 1, 2),
                ],
                setpgroup=0,
            )
        finally:
            os.close(waiting)
        try:
            os.mkdir(self.folder, 0o700)
        except OSError as error:
            self.close()
            raise SubozError(
                f"cannot make a scratch folder in {parent}: {error.strerror}",
                fix="set TMPDIR to a writable folder with free space",
            ) from error

    def __enter__(self) -> "Guard":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def write(self, name: str, data: bytes) -> str:
        with open(self.path(name), "wb") as file:
            file.write(data)
        return self.path(name)

    def read(self, name: str) -> bytes:
        with open(self.path(name), "rb") as file:
            return file.read()

    def spawn(
        self,
        argv: list[str],
        cwd: str | None = None,
        cpu_seconds: int | None = None,
        keep_open: int | None = None,
    ) -> int:
        """Start `argv` with its output in the files `stdout` and `stderr`. It inherits `keep_open`."""
        actions: list[tuple[int | str, ...]] = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, self.path("stdout"), _WRITE, 0o600),
            (os.POSIX_SPAWN_OPEN, 2, self.path("stderr"), _WRITE, 0o600),
        ]
        if keep_open is not None:
            actions.append((os.POSIX_SPAWN_DUP2, keep_open, 8 if keep_open == 9 else 9))
        words = ["/bin/sh", "-c", _IN_FOLDER, cwd, *argv] if cwd else argv
        try:
            child = os.posix_spawnp(
                words[0],
                words,
                os.environ,
                file_actions=actions,
                setpgroup=self._group,
                setsigdef=(_SIGINT, _SIGPIPE, _SIGXFSZ),
            )
        except OSError as error:
            raise cannot_run(argv[0], error) from error
        self._children.add(child)
        os.write(self._lifeline, b"%d\n" % child)
        if cpu_seconds and hasattr(resource, "prlimit"):
            try:  # noqa: SIM105  (contextlib is slow to import)
                resource.prlimit(child, resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
            except (OSError, ValueError):
                pass  # it has ended already, or has a lower limit
        return child

    def wait(self, child: int, block: bool = True) -> int | None:
        """The exit status, negative for a signal; None if `block` is false and it still runs."""
        ended, status = os.waitpid(child, 0 if block else os.WNOHANG)
        if not ended:
            return None
        self._children.remove(child)
        os.write(self._lifeline, b"\n")  # its id may be reused, so the guard must forget it
        return os.waitstatus_to_exitcode(status)

    def close(self) -> None:
        if self._lifeline < 0:
            return
        os.killpg(self._group, _SIGKILL)
        for child in (self._group, *self._children):
            os.waitpid(child, 0)
        os.close(self._lifeline)
        self._lifeline = -1
        for folder, _, names in os.walk(self.folder, topdown=False):
            for name in names:
                os.unlink(os.path.join(folder, name))
            os.rmdir(folder)


def cannot_run(program: str, error: OSError) -> SubozError:
    return SubozError(f"cannot run {program}: {error.strerror}", fix="install it, or give its full path")
