"""Times one case and prints it as JSON.

In `benchmarks/`: `python -m peers.with_NAME CASE STEPS [SIZE] [--once]`. A case is a function of
the steps and the size. It builds a model, and returns a function that runs it from the start and
returns a row for each tick, or only the last.
"""

import argparse
import json
import time


def timed(function, *arguments):
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def version(package):
    # Imported here, to stay out of the time of a whole process.
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "checkout"


def main(package, *cases, compiles_on_first_run=False):
    cases = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser()
    parser.add_argument("case", choices=cases)
    parser.add_argument("numbers", type=int, nargs="+", help="steps, then any size")
    parser.add_argument("--once", action="store_true", help="run once, to time the process")
    options = parser.parse_args()

    run, building = timed(cases[options.case], *options.numbers)
    rows, first = timed(run)
    if options.once:
        return
    best = min(first, *(timed(run)[1] for _ in range(3)))
    ticks = range(0, len(rows), max(1, len(rows) // 50))
    report = {
        "version": version(package),
        "build": building + (first - best if compiles_on_first_run else 0),
        "step": best / options.numbers[0],
        "ticks": list(ticks),
        "rows": [[float(value) for value in rows[tick]] for tick in ticks],
        "last": [float(value) for value in rows[-1]],
    }
    print(json.dumps(report))
