"""Writing a whole folder, or else nothing."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from suboz.compiler.process import Guard
from suboz.errors import SubozError


@contextmanager
def new_folder(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `folder` only if the block ends without an error."""
    path = Path(os.path.realpath(folder))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with Guard(parent=str(path.parent)) as guard:
            (staged := Path(guard.path("new"))).mkdir()
            yield staged
            if path.exists():
                path.rename(guard.path("old"))
            staged.rename(path)
            shutil.rmtree(guard.path("old"), ignore_errors=True)
    except OSError as error:
        raise SubozError(
            f"cannot write {os.fspath(folder)}: {error.strerror}",
            fix="check that its parent folder is writable and has free space",
        ) from error
