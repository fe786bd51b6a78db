"""Measure mcp-ext beside its peers and print the ratios. Exits with 1 if a row fails, not if it misses its goal."""

import argparse
import json
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

from . import groups, report
from .lab import Lab
from .rows import compare

GROUPS = [module.name for module in pkgutil.iter_modules(groups.__path__)]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("-k", dest="text", default="", help="only the rows whose name contains TEXT")
    parser.add_argument("--quick", action="store_true", help="one short round: shows that a row works, not its speed")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every sample to FILE")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the ratios (needs the group chart)")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(sorted(unknown))}")
    arguments.rows = [
        row
        for group in arguments.groups or GROUPS
        for row in import_module(f"{groups.__name__}.{group}").ROWS
        if arguments.text in row.title
    ]
    if not arguments.rows:
        parser.error(f"no row's name contains {arguments.text!r}")
    return arguments


def main():
    arguments = parse_arguments()
    rounds, seconds = (1, 0.05) if arguments.quick else (21, 0.08)
    results = []
    print(report.HEADER)
    with Lab(seconds) as lab:
        for row in arguments.rows:
            result = compare(lab, row, rounds)
            results.append(result)
            print(report.line(result), flush=True)
            if "error" in result:
                print(f"{row.title}: {result['error']}", file=sys.stderr)
    notes = report.notes(rounds, seconds, lab.stacks)
    print("", *notes, sep="\n")
    if arguments.json:
        arguments.json.write_text(json.dumps({"notes": notes, "rows": results}, indent=2) + "\n", encoding="utf-8")
    if arguments.chart:
        from .chart import draw

        draw(results, arguments.chart)
    return int(any("error" in result for result in results))


if __name__ == "__main__":
    sys.exit(main())
