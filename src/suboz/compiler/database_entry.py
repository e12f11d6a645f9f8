"""The compilation-database entry that -MJ writes, which must not show our flags."""

from suboz.compiler.command import Command
from suboz.compiler.process import Guard
from suboz.errors import SubozError
from suboz.files import write_atomically

_DRIVER_ONLY = "-fdriver-only"


def rewrite_database_entry(command: Command) -> None:
    """The driver writes the entry, so it can do so again for the user's own words, and compile nothing."""
    path = command.database_entry
    with Guard() as guard:
        if guard.wait(guard.spawn(command.with_flags([_DRIVER_ONLY])[len(command.compiler) - 1 :])):
            raise SubozError(f"the compiler does not write {path} on its own", fix="use clang 17 or later")
    with open(path, "rb") as file:
        entry = file.read()
    write_atomically(path, entry.replace(f', "{_DRIVER_ONLY}"'.encode(), b"", 1))
