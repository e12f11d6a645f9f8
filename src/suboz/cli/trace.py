"""Run one compile and write the training log that a development-mode LLVM would.

The compile writes its object as usual. LLVM's heuristic decides, unless a policy is given.

example:
  suboz trace -o inline.log -- clang -Oz -c main.c
  suboz trace -o inline.log --policy model/ --reward partial -- clang -Oz -c main.c
  suboz trace -o evict.log --advisor evict --measure spills -- clang -O2 -c main.c
"""

import argparse
import sys

from suboz.compiler.channel import ADVISORS
from suboz.logs.formats import FORMATS
from suboz.train.trace import REWARDS, TraceSettings, trace
from suboz.train.trace_rewards import MEASURES


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", "--log", required=True, metavar="LOG", help="the log to write")
    add("--format", choices=FORMATS, default="stream", help="the log's format (default: stream)")
    add("--advisor", choices=ADVISORS, help="whose decisions to log (default: the first policy's, or inline)")
    add(
        "--policy",
        action="append",
        default=[],
        metavar="FOLDER",
        help="a model and its output_spec.json; may be given once for each advisor",
    )
    add("--feed-prefix", metavar="TEXT", help="what precedes feature names in the model (default: detected)")
    add("--output-spec", metavar="FILE", help="use this in place of the policy's output_spec.json")
    add(
        "--reward",
        choices=REWARDS,
        default="final",
        help="final: measured once for each context (the default); partial: estimated for each inlining",
    )
    add("--measure", choices=MEASURES, default="size", help="what a final reward counts (default: size)")
    add("--relative", action="store_true", help="subtract the plain compile's measure from a final reward")
    add("--estimator", metavar="MODEL", help="the size model for partial rewards (default: the shipped one)")
    add("command", nargs=argparse.REMAINDER, metavar="-- COMPILER ARGS", help="the compile, with -c")


def run(args: argparse.Namespace) -> int:
    settings = TraceSettings(
        advisor=args.advisor,
        policies=args.policy,
        reward=args.reward,
        measure=args.measure,
        relative=args.relative,
        estimator=args.estimator,
        feed_prefix=args.feed_prefix,
        output_spec=args.output_spec,
        format=args.format,
    )
    result = trace(args.command[args.command[:1] == ["--"] :], args.output, settings)
    status, stdout, stderr = result.finished
    sys.stdout.buffer.write(stdout)
    sys.stderr.buffer.write(stderr)
    if status != 0:
        how = f"died of signal {-status}" if status < 0 else "failed"
        print(f"suboz: the compiler {how}, so {args.output} was not written", file=sys.stderr)
        return status if status > 0 else 128 - status
    total = "" if result.total_reward is None else f", total reward {result.total_reward:.10g}"
    print(f"{args.output}: {result.steps} {result.advisor} decisions{total}")
    if result.replaced:
        print(f"suboz: {result.replaced} of the model's replies were illegal and replaced", file=sys.stderr)
    return 0
