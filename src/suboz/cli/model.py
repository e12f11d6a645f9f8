"""Show, check, optimise and quantise TFLite models. MODEL is a .tflite file or a policy's folder.

examples:
  suboz model show policy/model.tflite
  suboz model check policy --advisor inline
  suboz model optimize policy -o simpler
  suboz model quantize policy --log inline.log -o small
"""

import argparse
import re
import sys
from pathlib import Path

import numpy as np

from suboz.compiler.channel import ADVISORS
from suboz.compiler.probe import probe
from suboz.compiler.toolchain import find_clang
from suboz.errors import SubozError
from suboz.files import write_atomically
from suboz.logs.reader import read_columns
from suboz.model import output_specs
from suboz.model.check import check_model
from suboz.model.dump import RENDERERS
from suboz.model.graph import Array, Dims, Model
from suboz.model.inference import fill_missing_shapes
from suboz.model.llvm_rules import FEED_PREFIX, TRAINING_ONLY, loading_faults
from suboz.model.optimize import DEFAULT_PASSES, PASSES, optimize_model
from suboz.model.quantize import EDGE_TYPES, QuantizeSettings, quantize_model
from suboz.model.reader import read_model
from suboz.model.writer import MODEL_FILE_NAME, create_folder, write_model
from suboz.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    source, target, prefix = (argparse.ArgumentParser(add_help=False) for _ in range(3))
    source.add_argument(
        "model", metavar="MODEL", type=Path, help="a .tflite file, or a folder with model.tflite"
    )
    target.add_argument("-o", "--output", required=True, type=Path, help="a .tflite file, or a policy folder")
    prefix.add_argument(
        "--feed-prefix",
        default=FEED_PREFIX,
        metavar="TEXT",
        help="what precedes a feature's name in an input's (default: %(default)s)",
    )
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    show = actions.add_parser("show", parents=[source], help="print every subgraph")
    show.add_argument("--format", choices=RENDERERS, default="text", help="dot is a picture for Graphviz")
    show.add_argument("--names", action="store_true", help="also give each tensor's name")
    show.set_defaults(action=_show)

    check = actions.add_parser("check", parents=[source, prefix], help="infer shapes and verify every op")
    check.add_argument(
        "--input-shape",
        action="append",
        default=[],
        type=_named_shape,
        metavar="INPUT=SHAPE",
        help="such as x=8x214 or 0=?,214 (repeatable)",
    )
    check.add_argument("--advisor", choices=ADVISORS, help="also check that LLVM would load it for this")
    check.add_argument("--compiler", metavar="CLANG", help="whose features to check against")
    check.set_defaults(action=_check)

    optimize = actions.add_parser("optimize", parents=[source, target], help="fold, lower and remove nodes")
    passes = f"one of {', '.join(DEFAULT_PASSES)} (repeatable)"
    optimize.add_argument(
        "--skip", action="append", default=[], choices=DEFAULT_PASSES, metavar="PASS", help=passes
    )
    optimize.add_argument(
        "--dynamic-slices", action="store_true", help="lower slices to StableHLO's, which LiteRT cannot run"
    )
    optimize.set_defaults(action=_optimize)

    quantize = actions.add_parser("quantize", parents=[source, target, prefix], help="convert to int8")
    quantize.add_argument("--log", required=True, help="a training log whose steps are the sample inputs")
    edges = sorted({edge for allowed in EDGE_TYPES.values() for edge in allowed})
    for side in ("input", "output"):
        quantize.add_argument(
            f"--{side}-type", choices=edges, default="float32", help=f"for float {side}s (default: float32)"
        )
    quantize.add_argument("--activations", choices=EDGE_TYPES, default="int8", help="default: int8")
    quantize.add_argument("--no-float", action="store_true", help="fail if an op has to stay in float32")
    quantize.add_argument(
        "--samples",
        type=int,
        default=QuantizeSettings.most_samples,
        metavar="N",
        help="calibrate on at most N steps (default: %(default)s)",
    )
    quantize.set_defaults(action=_quantize)


def run(args: argparse.Namespace) -> int:
    status: int = args.action(read_model(args.model), args)
    return status


def _named_shape(text: str) -> tuple[str, Dims]:
    name, _, shape = text.rpartition("=")
    sizes = re.split(r"\s*[x,]\s*", shape.strip(" []")) if shape.strip(" []") else []
    if not all(re.fullmatch(r"\?|-1|[0-9]{1,9}", size) for size in sizes):
        raise argparse.ArgumentTypeError(f"{shape!r} is no shape; write it like x=8x214, with ? for unknown")
    return name or "0", tuple(None if size in ("?", "-1") else int(size) for size in sizes)


def _show(model: Model, args: argparse.Namespace) -> int:
    fill_missing_shapes(model)
    print(RENDERERS[args.format](model, args.names))
    return 0


def _check(model: Model, args: argparse.Namespace) -> int:
    report = check_model(model, dict(args.input_shape))
    faults = report.faults + (_advisor_faults(args) if args.advisor else [])
    for name, fact in report.outputs:
        print(f"output {name}: {fact}")
    for op, count in sorted(report.unchecked.items()):
        print(f"not checked: {op} ({_counted(count, 'node')})")
    if not report.converged:
        print("warning: the shapes of the model's variables did not settle")
    for fault in faults:
        print(f"fault: {fault}")
    print(f"{_counted(len(faults), 'fault') if faults else 'no faults'} in {_counted(_nodes(model), 'node')}")
    return 1 if faults else 0


def _advisor_faults(args: argparse.Namespace) -> list[str]:
    compiler = args.compiler or find_clang()
    abilities = probe([compiler])
    header = abilities.require(args.advisor, compiler)
    assert header.advice is not None
    print(f"checked against the {len(header.features)} {args.advisor} features of {abilities.version}")
    return loading_faults(args.model, header.features, header.advice, args.feed_prefix)


def _optimize(model: Model, args: argparse.Namespace) -> int:
    passes = [name for name in (PASSES if args.dynamic_slices else DEFAULT_PASSES) if name not in args.skip]
    simpler, counts, _ = optimize_model(model, passes)
    path = _save(simpler, args, keeps_output_specs=True)
    for name, count in counts.items():
        print(f"{name}: {_counted(count, 'node')}")
    print(f"wrote {path}: {_counted(_nodes(simpler), 'node')}, from {_nodes(model)}")
    return 0


def _quantize(model: Model, args: argparse.Namespace) -> int:
    settings = QuantizeSettings(
        args.activations, args.input_type, args.output_type, not args.no_float, args.samples
    )
    result = quantize_model(model, _samples(args.log, args.feed_prefix), settings)
    types = [[tensor.dtype for tensor in each.graphs[0].outputs] for each in (model, result.model)]
    path = _save(result.model, args, keeps_output_specs=types[0] == types[1])
    for warning in result.warnings:
        print(f"suboz: warning: {warning}", file=sys.stderr)
    for name, changed, error in result.changes:
        decisions = (
            ""
            if changed is None
            else f"{changed} of {result.rows} decisions changed ({changed / result.rows:.2%}), "
        )
        print(f"{printable(name)}: {decisions}largest difference {error:.4g}")
    print(f"wrote {path}: {path.stat().st_size:,} bytes")
    return 0


def _samples(log: str, feed_prefix: str) -> dict[str, Array]:
    columns = read_columns(log)
    zeros = {spec.name: np.zeros((columns.steps, *spec.shape), spec.dtype) for spec in TRAINING_ONLY}
    prefixes = ("serving_default_", "", FEED_PREFIX, feed_prefix)
    return {prefix + name: rows for prefix in prefixes for name, rows in (zeros | columns.features).items()}


def _save(model: Model, args: argparse.Namespace, keeps_output_specs: bool) -> Path:
    """A folder also gets the source's output_spec.json, as long as that still describes the model."""
    path: Path = args.output
    if path.suffix != ".tflite":
        specs = (args.model if args.model.is_dir() else args.model.parent) / output_specs.FILE_NAME
        if specs.exists() and not keeps_output_specs:
            raise SubozError(
                f"LLVM cannot read {args.output_type} outputs, so the result is no policy folder",
                fix="name a .tflite file as the output, or leave --output-type at float32",
            )
        create_folder(path)
        if specs.exists():
            write_atomically(path / output_specs.FILE_NAME, output_specs.read_limited(str(specs)))
        path /= MODEL_FILE_NAME
    write_model(model, path)
    return path


def _nodes(model: Model) -> int:
    return sum(len(graph.nodes) for graph in model.graphs)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
