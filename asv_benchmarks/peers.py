"""Measure treecore beside other libraries, and print a Markdown table.

Run it on a quiet machine, as ``python asv_benchmarks/peers.py [WORD ...]``. Words select the
comparisons whose ``module.function`` name holds one of them.
"""

import argparse
import importlib
import pkgutil

import comparisons
from threadpoolctl import threadpool_limits

import treecore


def format_row(row: comparisons.Row) -> str:
    ratio = row.theirs / row.ours
    cells = [
        row.work,
        row.peer,
        f"{row.ours:.3g} {row.unit}",
        f"{row.theirs:.3g} {row.unit}",
        f"{ratio:.3g}x",
        f"{row.target:.3g}x" + ("" if ratio >= row.target else ", missed"),
        row.quality,
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words
    treecore.show_versions()
    print("\n| work | peer | treecore | peer's | ratio | target | quality: ours, peer's |")
    print("|---" * 7 + "|")
    for module in pkgutil.iter_modules(comparisons.__path__):
        for compare in importlib.import_module(f"comparisons.{module.name}").COMPARISONS:
            name = f"{module.name}.{compare.__name__}"
            if words and not any(word in name for word in words):
                continue
            try:
                with threadpool_limits(comparisons.THREADS):
                    for row in compare():
                        print(format_row(row), flush=True)
            except (ModuleNotFoundError, FileNotFoundError) as error:
                print(f"| {name} | skipped: {error} | | | | | |", flush=True)


if __name__ == "__main__":
    main()
