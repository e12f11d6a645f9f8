"""List the compilers found and what each supports.

example:
  suboz doctor
  suboz doctor /opt/llvm/bin/clang
"""

import argparse

from suboz.compiler.channel import ADVISORS
from suboz.compiler.probe import DEFAULT_FEATURE, Abilities, probe
from suboz.compiler.toolchain import bundled_clang, find_clang, installed_clangs


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("compilers", nargs="*", metavar="COMPILER", help="default: every clang found")


def run(args: argparse.Namespace) -> int:
    compilers = args.compilers or [*installed_clangs(), *filter(None, [bundled_clang()])]
    found = {compiler: probe([compiler]) for compiler in compilers}
    for compiler, abilities in found.items():
        print(f"{compiler}: {abilities.version}")
        for label, text in _rows(abilities):
            print(f"  {label:20}{text}")
    if not args.compilers:
        print(f"\nCommands that pick their own compiler use {find_clang()}; SUBOZ_CLANG overrides that.")
    return 0 if any(abilities.can_tune for abilities in found.values()) else 1


def _rows(abilities: Abilities) -> list[tuple[str, str]]:
    if not abilities.can_tune:
        return [("tuning", "no: it needs clang 17 or later; suboz-cc runs this compiler unchanged")]
    rows = [("target", abilities.target), ("tuning", "yes")]
    for advisor in ADVISORS:
        header = abilities.headers.get(advisor)
        rows.append((f"{advisor} advisor", f"yes, {len(header.features)} features" if header else "no"))
    misplaced = f"written over {abilities.default_feature}; suboz corrects that"
    rows.append(("default decision", "right" if abilities.default_feature == DEFAULT_FEATURE else misplaced))
    for label, option in (("function settings", "forceattrs-csv-path"), ("pass skipping", "opt-bisect")):
        rows.append((label, "yes" if option in abilities.options else "no"))
    return rows
