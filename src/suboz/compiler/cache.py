"""The per-user cache. Everything in it can be made again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("SUBOZ_CACHE") or Path(base, "suboz"))
