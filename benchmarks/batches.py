"""Sweeps against scalar C and jaxonomy: `python benchmarks/batches.py [--peers]`."""

import sys

from against_c import build_c
from models import WORKLOADS
from timing import best_times, table

from blockloop.analysis.sweep import Sweeper

RUNS = 1024


def seconds_per_step(workload):
    """On one core and on two, and of C without vector instructions."""
    steps, in_c = workload.steps // 40, build_c(workload, "-fno-tree-vectorize")
    diagram, jobs = workload.build(), []
    for threads in (1, 2):
        sweeper = Sweeper(diagram, {}, "last", threads=threads, stop=steps / 1000)
        cases = sweeper.cases({workload.swept: [workload.value] * RUNS}, False, None)
        columns = sweeper.run(cases).rows.shape[-1]
        jobs.append(lambda sweeper=sweeper, cases=cases: sweeper.run(cases))
    one, two, c = best_times(*jobs, lambda: in_c(steps * 10, columns), repeats=3)
    return one / steps / RUNS, two / steps / RUNS, c / steps / 10


def main(peers=False):
    columns = "ns/step and run", "Scalar C, ns/step", "Ratio", "Gain from a second core"
    row, times = table("Batches, on one core", "Model", *columns), {}
    for name, workload in WORKLOADS.items():
        times[name], two, c = seconds_per_step(workload)
        row(name, times[name] * 1e9, c * 1e9, times[name] / c, times[name] / two)
    if peers:
        from against_peers import jaxonomy_batch

        theirs = jaxonomy_batch()
        print(
            f"\njaxonomy's batch of the quadrotor: {theirs * 1e9:.0f} ns, "
            f"{theirs / times['quadrotor']:.0f} × ours."
        )


if __name__ == "__main__":
    main("--peers" in sys.argv)
