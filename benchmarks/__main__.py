"""Measures treecat against its peers."""

import argparse
import importlib

from . import report

ON_THE_CPU = [
    "jobs",
    "production",
    "scale",
    "ragged",
    "disk",
    "epochs",
    "joins",
    "ranks",
    "streams",
    "large",
    "wide",
    "options",
]
CHARTED = ["jobs", "ragged", "disk"]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("groups", nargs="*", default=ON_THE_CPU, help=f"of {[*ON_THE_CPU, 'gpu']}")
parser.add_argument("--write", action="store_true", help="update docs/performance.md and its chart")
arguments = parser.parse_args()

measured = {}
for group in arguments.groups:
    module = importlib.import_module(f".{group}", __package__)
    print(f"\n{module.__doc__}")
    measured[group] = []
    for row in module.measure():
        print("  " + " | ".join(report.cells(row)), flush=True)
        measured[group].append(row)
    if arguments.write:
        report.write_table(group, measured[group])
if arguments.write and measured.keys() >= set(CHARTED):
    report.write_chart([row for group in CHARTED for row in measured[group]])
