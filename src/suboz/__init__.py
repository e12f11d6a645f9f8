"""Smaller programs than -Oz with stock clang, and a toolkit for LLVM's ML-guided optimisation.

Public names load on first use: the launcher imports this package once for every compile.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from suboz.errors import SubozError as SubozError
    from suboz.logs.reader import LogFile as LogFile
    from suboz.logs.reader import read_columns as read_columns
    from suboz.logs.reader import read_log as read_log
    from suboz.logs.writer import Logger as Logger
    from suboz.logs.writer import convert_log as convert_log
    from suboz.tensors import TensorSpec as TensorSpec

_HOMES = {
    "LogFile": "suboz.logs.reader",
    "Logger": "suboz.logs.writer",
    "convert_log": "suboz.logs.writer",
    "read_columns": "suboz.logs.reader",
    "read_log": "suboz.logs.reader",
    "SubozError": "suboz.errors",
    "TensorSpec": "suboz.tensors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'suboz' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name]), name)
