"""Fit the shipped size estimator, or measure estimators on projects that they were not fitted to.

    python benchmarks/estimator.py fit benchmarks/training.toml SOURCES
    python benchmarks/estimator.py measure benchmarks/evaluation.toml SOURCES --compare MODEL --opt opt-22

SOURCES is the folder that the projects' Debian source packages are unpacked in.
"""

import argparse
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from projects import load

from suboz.estimator.estimate import SHIPPED_MODEL, SizeEstimator, median_error
from suboz.estimator.fit import FitSettings, fit_estimator
from suboz.estimator.ir import parse_ir
from suboz.estimator.samples import Samples
from suboz.estimator.units import Unit, read_all

FLAGS = ["-DNDEBUG", "-ffunction-sections", "-fdata-sections", "-fPIC", "-fvisibility-inlines-hidden"]


def projects(args: argparse.Namespace) -> Iterator[tuple[str, list[Unit]]]:
    for project in load(args.projects, args.sources):
        yield project.name, [Unit(path, [*FLAGS, *project.flags]) for path in project.files]


def fit(args: argparse.Namespace) -> None:
    units = [unit for _, project in projects(args) for unit in project]
    corpus = read_all(units, measure=True, clang=args.clang, jobs=args.jobs)
    result = fit_estimator(corpus, FitSettings(llvm_features_only=args.llvm_features_only))
    result.save(args.output)
    print(f"{result.functions} functions; median error on a held-out tenth {result.held_out_error:.1%}")


def measure(args: argparse.Namespace) -> None:
    estimators = [SizeEstimator(model) for model in (None, *args.compare)]
    print("project, functions, then for the shipped model and each other: median error (error of the total)")
    tables, agreements = [], []
    for name, units in projects(args):
        rows = {}  # an inline function counts once in a project
        for samples in read_all(units, measure=True, clang=args.clang, jobs=args.jobs):
            columns = np.column_stack([samples.sizes, *(each.estimate(samples) for each in estimators)])
            rows |= {
                (symbol, row[0]): row for symbol, row in zip(samples.names, columns, strict=True) if row[0]
            }
        tables.append(np.array(list(rows.values())))
        report(name, tables[-1])
        if args.opt:
            agreements += [same for unit in units for same in costs_agree(unit, args)]
    report("all", np.vstack(tables))
    if args.opt:
        print(f"initial_size equals opt's in {np.mean(agreements):.1%} of {len(agreements)} functions")


def report(name: str, table: np.ndarray) -> None:
    sizes, *estimates = table.T
    errors = (
        f"{median_error(each, sizes):7.1%} ({each.sum() / sizes.sum() - 1:+6.1%})" for each in estimates
    )
    print(f"{name:18}{len(sizes):6}", *errors, flush=True)


def costs_agree(unit: Unit, args: argparse.Namespace) -> np.ndarray:
    emit = [args.clang, "-Oz", "-w", *unit.flags, "-S", "-emit-llvm", unit.path, "-o", "-"]
    text = subprocess.check_output(emit, text=True)
    command = [args.opt, "-passes=print<cost-model>", "-cost-kind=code-size", "-disable-output"]
    printed = subprocess.run(command, input=text, text=True, capture_output=True, check=True).stderr
    functions = printed.split("Printing analysis")[1:]
    costs = [sum(map(int, re.findall(r"cost of (\d+) for", function))) for function in functions]
    return Samples.of(parse_ir(text)).features[:, 0] == costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["fit", "measure"])
    parser.add_argument("projects", type=Path)
    parser.add_argument("sources", type=Path)
    parser.add_argument("--clang", default="clang-22")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--output", default=SHIPPED_MODEL, help="fit: where to write the model")
    parser.add_argument("--llvm-features-only", action="store_true", help="fit: use only the 214 features")
    parser.add_argument("--compare", action="append", default=[], help="measure: this model too")
    parser.add_argument("--opt", help="measure: also check the first feature against this opt")
    args = parser.parse_args()
    (fit if args.action == "fit" else measure)(args)


if __name__ == "__main__":
    main()
