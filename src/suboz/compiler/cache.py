"""The per-user cache. Everything in it can be made again."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path


def cache_path(name: str) -> str:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(os.environ.get("SUBOZ_CACHE") or os.path.join(base, "suboz"), name)


def cache_folder() -> "Path":
    from pathlib import Path  # too slow for the launcher to import

    return Path(cache_path(""))
