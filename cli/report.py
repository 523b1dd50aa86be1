"""What the commands print: tables, rates and progress."""

from __future__ import annotations

import collections
import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TextIO

from ..engine import Instance, Loop, Model, SolverReport, listed

_QUIET_SECONDS = 0.5
_MOST_LOOPS = 30


class LastingOutput:
    """A stream that outlives its reader, such as `head`, so that the files are still saved."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def print_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    cells = [[f"{v:.6g}" if isinstance(v, float) else str(v) for v in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def print_loops(loops: Sequence[Loop]) -> None:
    if loops:
        print()
    for loop in loops[:_MOST_LOOPS]:
        print(f"Solved the algebraic loop {loop}")
    if len(loops) > _MOST_LOOPS:
        print(f"... and {len(loops) - _MOST_LOOPS:,} more")


def print_solver(report: SolverReport, ticks: int) -> None:
    """What `auto` did. It is nothing under a fixed solver, or if no tick was redone."""
    if not report.redone_ticks:
        return
    steps = _counted(report.steps, "step")
    print(f"\nThe solver redid {report.redone_ticks:,} of {_counted(ticks, 'tick')}, in {steps}.")
    if report.stiff_stretches:
        print(
            f"Stiff stretches: {report.stiff_stretches:,}, with {report.stiff_steps:,} of the steps"
        )
    if report.events:
        busiest = collections.Counter(report.events).most_common()
        print(f"Events: {listed([f'{block} ({count:,})' for block, count in busiest])}")
    if report.sliding:
        print(f"Slid, stuck or came to rest: {listed(report.sliding)}")
    if report.chattering:
        print(f"Chattered, too quickly to locate each switch: {listed(report.chattering)}")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def rate_of(model: Model, instance: Instance) -> str:
    if instance.held:
        rate = instance.clock.describe(model.settings.step)
        return f"{rate} (inherited)" if instance.inherited else rate
    if instance.flows:
        return "continuous"
    return "follows its inputs" if instance.wires else "source"


@contextlib.contextmanager
def progress_bar(total: float, label: str) -> Iterator[Callable[[float], None]]:
    """A function to call with the work done. The bar appears once the work proves long."""
    started = time.monotonic()
    bar: Any = None
    with contextlib.ExitStack() as stack:

        def show(done: float) -> None:
            nonlocal bar
            if bar is None and time.monotonic() - started > _QUIET_SECONDS and sys.stderr.isatty():
                from rich.console import Console
                from rich.progress import Progress

                bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
                bar.add_task(label, total=total)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)

        yield show
