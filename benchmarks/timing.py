"""Timing and reporting, shared by the benchmarks."""

import subprocess
import sys
import time


def best_times(*jobs, repeats=5, clock=time.perf_counter):
    """The least seconds of each job. They take turns, so that a busy spell hits them alike."""
    best = [float("inf")] * len(jobs)
    for _ in range(repeats):
        for number, job in enumerate(jobs):
            started = clock()
            job()
            best[number] = min(best[number], clock() - started)
    return best


def rerun(simulation):
    """A job that runs a simulation from its start, and returns the result."""

    def job():
        simulation.reset()
        return simulation.run()

    return job


def process(*arguments):
    """A job that runs Python with those arguments."""
    return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def table(title, *columns):
    """Print the head of a Markdown table. Returns a function that prints a row."""

    def row(*cells):
        texts = [
            f"{cell:,.3g}" if isinstance(cell, float) and cell < 1000 else cell for cell in cells
        ]
        texts = [f"{text:,.0f}" if isinstance(text, float) else str(text) for text in texts]
        print(f"| {' | '.join(texts)} |", flush=True)

    print(f"\n## {title}\n")
    row(*columns)
    row(*["---"] * len(columns))
    return row
