"""Smaller programs than -Oz with stock clang, and a toolkit for LLVM's ML-guided optimisation.

Public names load on first use: the launcher imports this package once for every compile.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from suboz.errors import SubozError as SubozError
    from suboz.estimator.estimate import SizeEstimator as SizeEstimator
    from suboz.logs.reader import LogFile as LogFile
    from suboz.logs.reader import read_columns as read_columns
    from suboz.logs.reader import read_log as read_log
    from suboz.logs.writer import Logger as Logger
    from suboz.logs.writer import convert_log as convert_log
    from suboz.model.builder import GraphBuilder as GraphBuilder
    from suboz.model.evaluator import ModelEvaluator as ModelEvaluator
    from suboz.model.evaluator import read_interface as read_interface
    from suboz.model.output_specs import OutputSpec as OutputSpec
    from suboz.model.output_specs import load_output_specs as load_output_specs
    from suboz.tensors import TensorSpec as TensorSpec

_HOMES = {
    "LogFile": "suboz.logs.reader",
    "Logger": "suboz.logs.writer",
    "SizeEstimator": "suboz.estimator.estimate",
    "convert_log": "suboz.logs.writer",
    "read_columns": "suboz.logs.reader",
    "read_log": "suboz.logs.reader",
    "GraphBuilder": "suboz.model.builder",
    "ModelEvaluator": "suboz.model.evaluator",
    "read_interface": "suboz.model.evaluator",
    "OutputSpec": "suboz.model.output_specs",
    "load_output_specs": "suboz.model.output_specs",
    "SubozError": "suboz.errors",
    "TensorSpec": "suboz.tensors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'suboz' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name]), name)
