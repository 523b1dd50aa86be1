"""Runs many simulations of one program on a GPU, through CuPy."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..backend.c.cuda import KERNEL, kernel_source
from ..backend.c.functions import refuse_calls
from ..backend.c.ranges import is_tiny, within_range
from ..backend.c.text import Dialect
from ..backend.layout import FAULT_CODE, HEADER
from ..backend.llvm.executable import fault_of
from ..backend.schedule import FRESH, LAST
from ..compiler import Compilation
from ..errors import DiagramError
from ..model.parameters import SEED, ParameterKey
from .lanes import Endings, read_endings

BLOCK = 128
"""Threads that are launched together."""
_THREAD_BYTES = 500_000
"""CUDA gives a thread at most 512 KiB of its own."""
_MODEST_BYTES = 16_000
"""With this much for each thread, the driver's reserve is a small share of any card."""
_MOST_RUNS, _MOST_BYTES = 1 << 20, 1 << 32
"""For one chunk. More would be no quicker, and Ctrl-C loses the chunk that is under way."""


def find_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise DiagramError(
            f"device 'cuda' needs CuPy, which does not load ({error}). "
            "Install 'cupy-cuda12x[ctk]' or 'cupy-cuda13x[ctk]', to match your driver"
        ) from None
    try:
        count, reason = cupy.cuda.runtime.getDeviceCount(), "CUDA finds none"
    except RuntimeError as error:
        count, reason = 0, str(error)
    if not count:
        raise DiagramError(
            f"device 'cuda' needs an NVIDIA card and its driver ({reason}). "
            "Check that nvidia-smi lists one, or use device 'cpu'"
        )
    return cupy


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise DiagramError(
            f"the GPU failed: {type(error).__name__}: {error}. Check that CuPy matches your CUDA "
            "and that the card has free memory, or use device 'cpu'"
        ) from error


class Kernel:
    def __init__(self, compilation: Compilation, dialect: Dialect) -> None:
        self.cupy, self.columns = find_cupy(), compilation.columns
        self.plan = compilation.plan(float32=dialect.single)
        refuse_calls(self.plan, "which a GPU cannot. Use device 'cpu'")
        source = kernel_source(self.plan, dialect)  # In float32 this adds to the plan's memory.
        self.dtype = np.dtype(np.float32 if dialect.single else np.float64)
        sizes = self.plan.sizes
        own = (sizes["memory"] + 4 * sizes["x"] + sizes["row"]) * self.dtype.itemsize
        if own > _THREAD_BYTES:
            raise DiagramError(
                f"one run needs {own / 1e3:,.0f} kB, and a GPU's thread has "
                f"{_THREAD_BYTES / 1e3:.0f} kB. Use device 'cpu'"
            )
        if own > _MODEST_BYTES:
            self._check_reserve(own)
        with _explained():
            self.launch = self.cupy.RawKernel(source, KERNEL)
            self.launch.compile()

    def _check_reserve(self, own: int) -> None:
        """The driver sets `own` bytes aside for each thread that the card can hold at once."""
        runtime = self.cupy.cuda.runtime
        with _explained():
            card = runtime.getDeviceProperties(runtime.getDevice())
            threads = card["multiProcessorCount"] * card["maxThreadsPerMultiProcessor"]
            total = runtime.memGetInfo()[1]
        # The other half is for the chunks.
        if own * threads > total // 2:
            raise DiagramError(
                f"one run needs {own / 1e3:,.0f} kB, and the GPU's driver reserves that for each "
                f"of its {threads:,} threads: {own * threads / 1e9:,.1f} GB, over half of the "
                f"card's {total / 1e9:,.1f} GB. Shorten delays and vectors, or use device 'cpu'"
            )

    def most_runs(self, rows: int) -> int:
        """How many runs of so many rows to put on the card at once."""
        sizes, cupy = self.plan.sizes, self.cupy
        # The rows are copied once, to turn them for the host.
        floats = sizes["memory"] + sizes["x"] + 2 * rows * sizes["row"]
        needed = floats * self.dtype.itemsize + 8 * (HEADER + 1)
        with _explained():
            free = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
        if needed > free // 2:
            raise DiagramError(
                f"one run needs {needed / 1e6:,.1f} MB, over half of the card's free "
                f'{free / 1e6:,.1f} MB. Record fewer signals, set record_every, or use keep="last"'
            )
        return int(np.clip(min(free // 2, _MOST_BYTES) // needed, 1, _MOST_RUNS))


class Threads:
    """As `Lanes`: `count` runs at their start, which record `rows` rows each."""

    def __init__(
        self,
        kernel: Kernel,
        rows: int,
        shared: Mapping[ParameterKey, Any],
        varied: Mapping[ParameterKey, np.ndarray],
    ) -> None:
        self.kernel, self.count, self.tick = kernel, len(varied[SEED]), 0
        self._fresh = True
        cupy, plan, count, dtype = kernel.cupy, kernel.plan, self.count, kernel.dtype
        with _explained(), np.errstate(over="ignore", invalid="ignore"):
            self._saved = cupy.zeros((plan.sizes["memory"] + plan.sizes["x"], count), dtype)
            self._rows = cupy.zeros((rows, plan.sizes["row"], count), dtype)
            self._faults = cupy.zeros((HEADER, count), np.int64)
            self._seeds = cupy.asarray(varied[SEED].astype(float))
            for name, refs in plan.program.parameters.items():
                values = np.asarray(varied.get(name, shared[name]), float).reshape(-1, refs.size)
                if dtype == np.float32:
                    values = np.where(is_tiny(values), within_range(values), values)
                self._store(plan.offsets(refs), values)
                if name in plan.rests:
                    rests = values - values.astype(dtype)
                    self._store(plan.rests[name], np.where(np.isfinite(rests), rests, 0))

    def _store(self, offsets: np.ndarray, values: np.ndarray) -> None:
        first, columns = int(offsets.flat[0]), values.T.astype(self.kernel.dtype, order="C")
        self._saved[first : first + offsets.size] = self.kernel.cupy.asarray(columns)

    def advance(self, until: int, last: bool) -> None:
        numbers = self.count, self.tick, until, FRESH * self._fresh | LAST * last
        args = self._saved, self._rows, self._faults, self._seeds, *map(np.int64, numbers)
        with _explained():
            self.kernel.launch((-(-self.count // BLOCK),), (BLOCK,), args)
            self.kernel.cupy.cuda.runtime.deviceSynchronize()
        self.tick, self._fresh = until, False

    @property
    def all_ended(self) -> bool:
        return bool(self._faults[FAULT_CODE].all())

    def copy_rows(self, into: np.ndarray, rows: Any = slice(None)) -> None:
        """Fill an array of (run, row, column)."""
        cupy = self.kernel.cupy
        with _explained():
            into[...] = cupy.asnumpy(cupy.ascontiguousarray(self._rows[rows].transpose(2, 0, 1)))

    def endings(self) -> Endings:
        explain = functools.partial(fault_of, self.kernel.plan, self.kernel.columns)
        return read_endings(self.kernel.cupy.asnumpy(self._faults), explain)
