"""Runs many simulations of one program on a GPU, through CuPy."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..backend.c.cuda import KERNEL, kernel_source, room
from ..backend.c.functions import refuse_calls
from ..backend.c.ranges import is_tiny, within_range
from ..backend.c.text import Dialect
from ..backend.layout import HEADER
from ..backend.llvm.executable import most_steps, parameter_offsets
from ..compiler import Compilation
from ..errors import DiagramError, shown
from ..ir.ops import Area
from ..model.parameters import ParameterKey
from .lanes import Lockstep
from .memory import Groups, RunMemory

BLOCK = 128
"""Threads that are launched together."""
_THREAD_BYTES = 500_000
"""CUDA gives a thread at most 512 KiB of its own."""
_MODEST_BYTES = 16_000
"""With this much for each thread, the driver's reserve is a small share of any card."""
_MOST_RUNS, _MOST_BYTES = 1 << 20, 1 << 32
"""For one chunk. More would be no quicker, and Ctrl-C loses the chunk that is under way."""
_MOST_STEPS = 10**8
"""That the solver could take in one launch."""


class Device(NamedTuple):
    """Where a batch runs, and in which precision."""

    is_gpu: bool
    is_float32: bool

    @classmethod
    def of(cls, name: str, dtype: Any) -> Device:
        if name not in ("cpu", "cuda"):
            raise DiagramError(f"device = {shown(name)}: it should be 'cpu' or 'cuda'")
        device = cls(name == "cuda", Dialect.of(dtype).single)
        if device.is_float32 and not device.is_gpu:
            raise DiagramError(
                "the CPU runs in float64 only. Leave dtype out, or use device 'cuda'"
            )
        return device

    def check_present(self) -> None:
        if self.is_gpu:
            _find_cupy()


CPU = Device(is_gpu=False, is_float32=False)


def _find_cupy() -> Any:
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
    """A program as code on the card."""

    def __init__(self, compilation: Compilation, device: Device) -> None:
        dialect = Dialect(device.is_float32, cuda=True)
        self.cupy, self.columns = _find_cupy(), compilation.columns
        self.plan = compilation.plan(float32=dialect.single)
        refuse_calls(self.plan, "which a GPU cannot. Use device 'cpu'")
        self.source = kernel_source(self.plan, dialect)
        self.offsets, self.most_ticks = parameter_offsets(self.plan), most_steps(self.plan)
        if self.plan.adaptive:
            # The kernel cannot pause within a tick, and Ctrl-C waits for a launch to end.
            most_in_tick = self.plan.adaptive.hybrid.accuracy.most_steps
            self.most_ticks = max(1, min(self.most_ticks, _MOST_STEPS // most_in_tick))
        self.dtype = np.dtype(np.float32 if dialect.single else np.float64)
        sizes, self.room = self.source.sizes, room(self.source, dialect)
        work = sizes[Area.WORK] + sizes[Area.LOCAL] if self.plan.adaptive else 3 * sizes[Area.X]
        floats = sizes[Area.MEMORY] - self.room + sizes[Area.X] + work + sizes[Area.ROW]
        own = floats * self.dtype.itemsize
        if own > _THREAD_BYTES:
            raise DiagramError(
                f"one run needs {own / 1e3:,.0f} kB, and a GPU's thread has "
                f"{_THREAD_BYTES / 1e3:.0f} kB. Use device 'cpu'"
            )
        if own > _MODEST_BYTES:
            self._check_reserve(own)
        with _explained():
            self.launch = self.cupy.RawKernel(self.source.text, KERNEL)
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
                f"card's {total / 1e9:,.1f} GB. Use fewer continuous states, or use device 'cpu'"
            )

    def most_runs(self, rows: int) -> int:
        """How many runs of so many rows to put on the card at once."""
        sizes, cupy = self.source.sizes, self.cupy
        # The rows are copied once, to turn them for the host.
        floats = sizes[Area.MEMORY] + sizes[Area.X] + self.room + 2 * rows * sizes[Area.ROW]
        needed = floats * self.dtype.itemsize + 8 * (HEADER + 1)
        with _explained():
            free = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
        if needed > free // 2:
            raise DiagramError(
                f"one run needs {needed / 1e6:,.1f} MB, over half of the card's free "
                f'{free / 1e6:,.1f} MB. Record fewer signals, set record_every, or use keep="last"'
            )
        return int(np.clip(min(free // 2, _MOST_BYTES) // needed, 1, _MOST_RUNS))


class _CardMemory(RunMemory):
    def __init__(self, kernel: Kernel, count: int, rows: int) -> None:
        super().__init__(kernel.plan, kernel.columns, kernel.offsets, lanes=count)
        self._cupy, self._dtype = cupy, dtype = kernel.cupy, kernel.dtype
        sizes, self._rests = kernel.source.sizes, kernel.source.rests
        start, end = sizes[Area.MEMORY], sizes[Area.MEMORY] + sizes[Area.X]
        with _explained():
            self.saved = cupy.zeros((1, end + kernel.room, count), dtype)
            self.rows = cupy.zeros((1, rows, sizes[Area.ROW], count), dtype)
            self.records = cupy.zeros((1, HEADER, count), np.int64)
        self.areas = {Area.MEMORY: self.saved[:, :start], Area.X: self.saved[:, start:end]}

    def _on_host(self, array: Any) -> np.ndarray:
        with _explained():
            return np.asarray(self._cupy.asnumpy(self._cupy.ascontiguousarray(array)))

    def _store(self, key: ParameterKey, groups: Groups, values: Any) -> None:
        """In float32, a parameter that needs further digits gets them as its rest."""
        with _explained(), np.errstate(over="ignore", invalid="ignore"):
            exact = np.asarray(values, float)
            if self._dtype == np.float32:
                exact = np.where(is_tiny(exact), within_range(exact), exact)
            super()._store(key, groups, self._on_card(exact))
            if key in self._rests:
                rests = exact - exact.astype(self._dtype)
                finite = np.where(np.isfinite(rests), rests, 0)
                self._view(self._rests[key])[groups] = self._on_card(finite)

    def _on_card(self, values: np.ndarray) -> Any:
        return self._cupy.asarray(values.astype(self._dtype))


class Threads(Lockstep):
    """A run for each seed, which records `rows` rows. The first launch starts them."""

    memory: _CardMemory

    def __init__(self, kernel: Kernel, seeds: np.ndarray, rows: int) -> None:
        super().__init__(_CardMemory(kernel, len(seeds), rows), len(seeds))
        self._kernel = kernel
        with _explained():
            self._seeds = kernel.cupy.asarray(seeds.astype(float))

    def _launch(self, first: int, until: int, flags: int) -> None:
        arrays = self.memory.saved, self.memory.rows, self.memory.records, self._seeds
        numbers = map(np.int64, (self.count, first, until, flags))
        with _explained():
            self._kernel.launch((-(-self.count // BLOCK),), (BLOCK,), (*arrays, *numbers))
            self._kernel.cupy.cuda.runtime.deviceSynchronize()
