"""Estimate each function's bytes of machine code from its IR, or fit an estimator to your code.

Source files are compiled with -Oz and whatever follows --flags. IR is taken as it is.

examples:
  suboz estimate parser.c --actual --flags -Iinclude
  suboz estimate module.ll --model ir2native_x86_64_model
  suboz estimate --fit thumb.tflite src/ --flags --target=thumbv7em-none-eabi -mcpu=cortex-m4
"""

import argparse
import json
import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from suboz.cli.plain import print_table
from suboz.errors import SubozError
from suboz.estimator.estimate import SizeEstimator, median_error
from suboz.estimator.features import FEATURE_NAMES
from suboz.estimator.samples import Samples
from suboz.estimator.units import Unit, find_units, read_all
from suboz.text import printable

Row = dict[str, Any]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] FILE... [--flags CLANG_FLAG...]"
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="C, C++, .ll or .bc files, or folders of them"
    )
    parser.add_argument("--actual", action="store_true", help="also compile each function and show its size")
    parser.add_argument(
        "--model", help="an estimator: TFLite or SavedModel (default: the shipped, for x86-64)"
    )
    parser.add_argument("--features", action="store_true", help="also show LLVM's 214 IR2Native features")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--optimize", action="store_true", help="run -Oz on IR files first")
    parser.add_argument("--clang", help="the compiler (default: the first that `suboz doctor` accepts)")
    parser.add_argument(
        "--jobs", "-j", type=int, metavar="N", help="compilers at a time (default: one a core)"
    )
    parser.add_argument("--flags", nargs=argparse.REMAINDER, default=[], help="the rest are flags for clang")
    fitting = parser.add_argument_group("fitting")
    fitting.add_argument("--fit", metavar="MODEL", help="fit to the files; write this .tflite file or folder")
    fitting.add_argument(
        "--llvm-features-only", action="store_true", help="fit a model that LLVM itself can load"
    )


def run(args: argparse.Namespace) -> int:
    units = list(find_units(args.files, args.flags, args.optimize))
    jobs = args.jobs and max(args.jobs, 1)
    corpus = read_all(units, measure=args.actual or bool(args.fit), clang=args.clang, jobs=jobs)
    if args.fit:
        _fit(corpus, args)
    elif args.llvm_features_only:
        raise SubozError("--llvm-features-only says how to fit a model", fix="add --fit MODEL")
    else:
        _report(_rows(SizeEstimator(args.model), units, corpus, args), len(units) > 1, args)
    return 0


def _fit(corpus: Iterable[Samples], args: argparse.Namespace) -> None:
    from suboz.estimator.fit import FitSettings, fit_estimator

    fit = fit_estimator(corpus, FitSettings(llvm_features_only=args.llvm_features_only))
    fit.save(args.fit)
    print(f"fitted {printable(args.fit)} to {fit.functions} {printable(fit.architecture)} functions")
    print(f"median error on a held-out tenth of them: {fit.held_out_error:.1%}")


def _rows(
    estimator: SizeEstimator, units: list[Unit], corpus: Iterable[Samples], args: argparse.Namespace
) -> list[Row]:
    rows, architectures = [], set()
    for unit, samples in zip(units, corpus, strict=True):
        architectures.add(samples.architecture)
        for index, estimate in enumerate(estimator.estimate(samples).tolist()):
            row: Row = {"file": str(unit.path), "name": samples.names[index], "estimate": estimate}
            if args.actual:
                row["actual"] = int(samples.sizes[index]) or None
            if args.features:
                row["features"] = samples.features[index].tolist()
            rows.append(row)
    own = estimator.description.architecture
    if own and (others := architectures - {"", own}):
        warning = (
            f"the estimator is for {own}, not {', '.join(sorted(others))}; --fit makes one for your target"
        )
        print(f"suboz: warning: {printable(warning)}", file=sys.stderr)
    return rows


def _report(rows: list[Row], has_files: bool, args: argparse.Namespace) -> None:
    estimates, sizes = (
        np.array([row.get(key) or 0 for row in rows], np.int64) for key in ("estimate", "actual")
    )
    error = median_error(estimates, sizes)
    if args.json:
        print(
            json.dumps(
                {"version": 1, "functions": rows, "median_error": None if math.isnan(error) else error}
            )
        )
        return
    total = {"name": "(total)", "file": "", "estimate": estimates.sum(), "actual": sizes.sum()}
    numbers = ["estimate", "actual", "error"] if args.actual else ["estimate"]
    words = ["file"] * has_files + ["function"] + ["features"] * args.features
    table = ([_cell(row, column) for column in numbers + words] for row in [*rows, total])
    print_table(numbers + words, table, ">" * len(numbers) + "<" * len(words))
    if not math.isnan(error):
        print(f"\nmedian error per function: {error:.1%}")


def _cell(row: Row, column: str) -> str:
    if column == "features":
        counts = zip(FEATURE_NAMES, row.get("features", ()), strict=False)
        return " ".join(f"{name}={count}" for name, count in counts if count)
    if column in ("actual", "error") and not row["actual"]:
        return "-"
    if column == "error":
        return f"{row['estimate'] / row['actual'] - 1:+.0%}"
    return str(row["name" if column == "function" else column])
