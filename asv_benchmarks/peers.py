"""Measure treecore beside other libraries, and beside its budgets, and print Markdown tables.

Run it on a quiet machine, as ``python asv_benchmarks/peers.py [WORD ...]``. Words select the
comparisons whose ``module.function`` name holds one of them.
"""

import argparse
import importlib
import pkgutil
from collections.abc import Iterator

import comparisons
import numpy as np
from threadpoolctl import threadpool_limits

import treecore


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def header(*names: str) -> str:
    return f"\n{line(*names)}\n{'|---' * len(names)}|"


def amount(number: float, unit: str) -> str:
    return f"{np.format_float_positional(number, 3, fractional=False, trim='-')} {unit}"


def format_row(row: comparisons.Row) -> str:
    ratio = row.theirs / row.ours
    return line(
        row.work,
        row.peer + (" (one thread)" if row.one_thread else ""),
        amount(row.ours, row.unit),
        amount(row.theirs, row.unit),
        f"{ratio:.3g}x",
        f"{row.target:.3g}x" + ("" if ratio >= row.target else ", missed"),
        row.quality,
    )


def format_budget(budget: comparisons.Budget) -> str:
    return line(
        budget.work,
        amount(budget.ours, budget.unit),
        amount(budget.limit, budget.unit) + ("" if budget.ours <= budget.limit else ", missed"),
        budget.basis,
        budget.quality,
    )


def measure(words: list[str]) -> Iterator[comparisons.Row | comparisons.Budget]:
    for module in pkgutil.iter_modules(comparisons.__path__):
        for compare in importlib.import_module(f"comparisons.{module.name}").COMPARISONS:
            name = f"{module.name}.{compare.__name__}"
            if words and not any(word in name for word in words):
                continue
            try:
                with threadpool_limits(comparisons.THREADS):
                    yield from compare()
            except (ModuleNotFoundError, FileNotFoundError) as error:
                print(line(name, f"skipped: {error}", *[""] * 5), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words
    treecore.show_versions()
    print(header("work", "peer", "treecore", "peer's", "ratio", "target", "quality: ours, peer's"))
    budgets = []
    for result in measure(words):
        if isinstance(result, comparisons.Budget):
            budgets.append(result)
        else:
            print(format_row(result), flush=True)
    if budgets:
        print(header("work", "treecore", "limit", "the limit is", "notes"))
        print(*map(format_budget, budgets), sep="\n")


if __name__ == "__main__":
    main()
