"""Running a compiler so that neither it nor its scratch files can outlive us.

A compiler whose channel host has gone spins for ever, and no handler of ours runs after SIGKILL. So a
small shell, the guard, leads the compiler's process group and waits on a pipe that only we hold. However
we die, the pipe closes, and the guard removes our files and kills the group.

The launcher imports this for every tuned compile, which is why it does without `subprocess`.
"""

import os

from suboz.errors import SubozError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Self

_SIGINT, _SIGKILL, _SIGPIPE, _SIGTTOU, _SIGXFSZ = 2, 9, 13, 22, 25  # `signal` is slow to import
# Its words are the scratch folder and the unfinished files. The group is stopped first, so that nothing
# writes them again. Until clang and lld rename an output, it has one of the two temporary names.
_GUARD = """
trap "" HUP INT TERM
while read -r child; do running=$child; done
kill -TERM 0; kill -9 $running
folder=$1 x=[0-9a-f]; shift
for file; do
  case ${file##*/} in *.*) stem=${file%.*};; *) stem=$file;; esac
  if [ -f "$file" ]; then rm -f -- "$file"; fi
  rm -f -- "$stem"-$x$x$x$x$x$x$x$x"${file#"$stem"}".tmp "$file".tmp$x$x$x$x$x$x$x
done
rm -rf -- "$folder"; kill -9 0
"""
_IN_FOLDER = 'cd -- "$0" && exec "$@"'
_WRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


class _Group:
    """A process group that is gone when the `with` block or this process ends."""

    def __init__(self, folder: str, unfinished: tuple[str, ...]) -> None:
        self._children: set[int] = set()
        self._unfinished = unfinished
        waiting, self._lifeline = os.pipe()
        try:
            self._group = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", _GUARD, "suboz-guard", folder, *unfinished],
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

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error:
            self.abandon()
        self.close()

    def start(
        self, argv: list[str], environment: dict[str, str], actions: list[tuple[int | str, ...]]
    ) -> int:
        try:
            child = os.posix_spawnp(
                argv[0],
                argv,
                environment,
                file_actions=actions,
                setpgroup=self._group,
                setsigdef=(_SIGINT, _SIGPIPE, _SIGXFSZ),
                setsigmask=(_SIGTTOU,),  # it is in the background, yet may print to the terminal
            )
        except OSError as error:
            raise cannot_run(argv[0], error) from error
        self._children.add(child)
        os.write(self._lifeline, b"%d\n" % child)
        return child

    def wait(self, child: int, block: bool = True) -> int | None:
        """The exit status, negative for a signal; None if `block` is false and it still runs."""
        ended, status = os.waitpid(child, 0 if block else os.WNOHANG)
        if not ended:
            return None
        self._children.remove(child)
        os.write(self._lifeline, b"\n")  # its id may be reused, so the guard must forget it
        return os.waitstatus_to_exitcode(status)

    def abandon(self) -> None:
        """End as if this process had been killed, which also removes the unfinished files."""
        self._end(kills_guard=not self._unfinished)

    def close(self) -> None:
        self._end(kills_guard=True)

    def _end(self, kills_guard: bool) -> None:
        if self._lifeline < 0:
            return
        if kills_guard:
            os.killpg(self._group, _SIGKILL)
        os.close(self._lifeline)
        self._lifeline = -1
        for child in (self._group, *self._children):
            os.waitpid(child, 0)


class Guard(_Group):
    """A private scratch folder and a process group, both gone when the `with` block or this process ends.

    `unfinished` names files to remove if this process is killed first, or the block ends in an error.
    """

    def __init__(self, unfinished: tuple[str, ...] = (), parent: str | None = None) -> None:
        parent = os.path.abspath(parent or os.environ.get("TMPDIR") or "/tmp")
        self.folder = os.path.join(parent, f"suboz-{os.urandom(8).hex()}")
        super().__init__(self.folder, unfinished)
        try:
            os.mkdir(self.folder, 0o700)
        except OSError as error:
            self.close()
            raise SubozError(
                f"cannot make a scratch folder in {parent}: {error.strerror}",
                fix="set TMPDIR to a writable folder with free space",
            ) from error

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
        # The compiler's own temporary files and crash reports go with ours, and no cache sees our flags.
        environment = {**os.environ, "TMPDIR": self.folder, "CCACHE_DISABLE": "1"}
        child = self.start(words, environment, actions)
        if cpu_seconds:
            _limit_cpu(child, cpu_seconds)
        return child

    def close(self) -> None:
        if not self._children:  # while the guard lives, in case we are killed half-way
            self._remove_folder()
        super().close()
        self._remove_folder()

    def _remove_folder(self) -> None:
        for folder, _, names in os.walk(self.folder, topdown=False):
            for name in names:
                os.unlink(os.path.join(folder, name))
            os.rmdir(folder)


def _limit_cpu(child: int, seconds: int) -> None:
    import resource

    try:  # noqa: SIM105  (contextlib is slow to import)
        resource.prlimit(child, resource.RLIMIT_CPU, (seconds, seconds))
    except (AttributeError, OSError, ValueError):
        pass  # this is not Linux, or it has ended already, or it has a lower limit


def run_plainly(argv: list[str], output: str) -> int:
    """Run a command on our own streams and environment. Return its exit status, as a shell would."""
    with _Group("", (output,)) as group:
        status = group.wait(group.start(argv, dict(os.environ), [])) or 0
    return status if status >= 0 else 128 - status


def cannot_run(program: str, error: OSError) -> SubozError:
    return SubozError(f"cannot run {program}: {error.strerror}", fix="install it, or give its full path")
