"""A diagram compiled once for many runs that differ only in their numbers."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..compiler import Mode, compile
from ..errors import DiagramError
from ..frontend.model import Instance
from ..frontend.parameter_table import validated_values
from ..ir.ops import Area
from ..model.calls import Call, Calls
from ..model.diagram import Diagram
from ..model.parameters import SEED, ParameterKey
from ..model.variables import Memory
from .cases import Cases, one_run
from .faults import Fault
from .gpu import BLOCK, CPU, Device, Kernel, Threads
from .interpreter import Interpreter
from .lanes import Lanes, Lockstep
from .pacing import Pacer
from .recording import row_of
from .validation import refused_runs

_CHUNK_FLOATS = 1 << 20


class _CancellableCalls(Calls):
    """Python's share of a run can jump, as when OSQP meets a limit, and prolong a slice."""

    def __init__(self, cancelled: threading.Event) -> None:
        super().__init__()
        self._cancelled = cancelled

    def check_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise KeyboardInterrupt

    def invoke_anew(self, call: Call, tick: int, values: Sequence[Any]) -> np.ndarray:
        self.check_cancelled()
        return super().invoke_anew(call, tick, values)


class Ensemble:
    """`overrides` holds a value for each parameter that will vary. `last_only` keeps one row.

    The diagram is traced at once. Code is made when runs first need it.
    """

    def __init__(
        self,
        diagram: Diagram,
        overrides: dict[str, Any],
        options: Mapping[str, Any],
        last_only: bool,
        device: Device = CPU,
    ) -> None:
        self.diagram, self.overrides, self.options = diagram, overrides, options
        self.last_only, self.device = last_only, device
        self.cancelled = threading.Event()
        """Once it is set, the runs under way are given up."""
        mode = Mode.BATCH_OF_LAST_ROWS if last_only else Mode.BATCH
        calls = _CancellableCalls(self.cancelled)
        self.compilation = compile(diagram, overrides, options, mode, calls=calls)
        self.columns, self.parameters = self.compilation.columns, self.compilation.parameters
        self.model = self.parameters.model
        self.settings = settings = self.model.settings
        self.rows = 2 if last_only else row_of(settings, settings.last_tick) + 1
        """How many rows each run writes."""
        self._kernel: Kernel | None = None

    @property
    def calls_python(self) -> bool:
        return bool(self.compilation.traced.calls)

    @property
    def _gpu_kernel(self) -> Kernel:
        self._kernel = self._kernel or Kernel(self.compilation, self.device)
        return self._kernel

    def capacity(self) -> tuple[int, int]:
        """How many runs go side by side on its device, and the most to start together."""
        if self.device.is_gpu:
            return BLOCK, self._gpu_kernel.most_runs(self.rows)
        executable = self.compilation.executable
        sizes = executable.plan.sizes
        floats = sizes[Area.MEMORY] + sizes[Area.X] + self.rows * sizes[Area.ROW]
        return executable.target.lanes, max(_CHUNK_FLOATS // floats, 1)

    def pacer(self, runs: int, ticks: int = 1) -> Pacer:
        """For `runs` runs on its device. The first slice has `ticks` ticks."""
        if self.device.is_gpu:
            # The threads take their steps at the same time.
            return Pacer(self._gpu_kernel.most_ticks * runs, steps=ticks * runs)
        return Pacer(self.compilation.executable.most_steps, steps=ticks * runs)

    def start(self, cases: Cases) -> Lockstep:
        """The runs of `cases` on its device, at their start."""
        if not self.device.is_gpu:
            return self.lanes(cases)
        threads = Threads(self._gpu_kernel, cases.seeds, self.rows)
        threads.configure(self.parameters.values(), self.case_values(cases))
        return threads

    def lanes(self, cases: Cases) -> Lanes:
        """The runs of `cases` on the CPU, at their start."""
        lanes = Lanes(self.compilation, len(cases), self.rows)
        lanes.configure(self.parameters.values(), self.case_values(cases))
        lanes.restart()
        return lanes

    def case_values(self, cases: Cases) -> dict[ParameterKey, np.ndarray]:
        return self.varied(cases.values) | {SEED: cases.seeds}

    def varied(self, values: Mapping[str, np.ndarray]) -> dict[ParameterKey, np.ndarray]:
        """What the compiled code reads of these values, and of what validators return for them."""
        free = self._free(values)
        varied: dict[ParameterKey, np.ndarray] = dict(free.items())
        for instance, own in self._by_reader(free).items():
            if keys := validated_values(instance, instance.block):
                runs = range(len(next(iter(own.values()))))
                blocks = (self.parameters.block_at(instance, one_run(own, run)) for run in runs)
                found = [validated_values(instance, block) for block in blocks]
                varied |= {key: np.array([run[key] for run in found], float) for key in keys}
        return varied

    def refusals(
        self, values: Mapping[str, np.ndarray], all_of_them: bool
    ) -> dict[int, DiagramError]:
        """The runs whose values some block refuses: the first one found, or all of them."""
        found: dict[int, DiagramError] = {}
        for instance, own in self._by_reader(self._free(values)).items():
            found |= refused_runs(self.parameters, instance, own, all_of_them)
        return found

    def _free(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The values that are not built in, by the parameters' full names."""
        return {
            self.parameters.full_name(name): column
            for name, column in values.items()
            if column.dtype != object and not self.parameters.is_structural(name)
        }

    def _by_reader(self, free: dict[str, np.ndarray]) -> dict[Instance, dict[str, np.ndarray]]:
        readers: dict[Instance, dict[str, np.ndarray]] = {}
        for name, column in free.items():
            for instance in self.parameters.readers(name):
                readers.setdefault(instance, {})[name] = column
        return readers

    def nan_origins(self, cases: Cases, ends: Sequence[int]) -> dict[int, Fault]:
        """Run again, on the CPU, cases that failed by NaN on the ticks `ends`.

        Returns each fault that came again, with its origin. A GPU rounds otherwise, so not all may.
        """
        lanes, last_tick = self.lanes(cases), self.settings.last_tick
        pacer, before = Pacer(self.compilation.executable.most_steps), {}
        for run in np.argsort(ends).tolist():
            pacer.run(lanes.advance, lanes.tick, max(ends[run] - 1, 0), len(cases))
            before[run] = lanes.tick, lanes.memory.dump(run)
        until = min(max(ends) + 1, last_tick)
        lanes.advance(until, last=until == last_tick)
        endings, found = lanes.endings(), {}
        for run, end in enumerate(ends):
            if endings.which[run] >= 0 and endings.ticks[run] == end:
                fault = dataclasses.replace(endings.faults[endings.which[run]], tick=end)
                found[run] = self._with_origin(fault, cases[[run]], *before[run])
        return found

    def _with_origin(self, fault: Fault, case: Cases, tick: int, memory: Memory) -> Fault:
        blocks = {name: instance.block for name, instance in self.model.instances.items()}
        for instance, own in self._by_reader(self._free(case.values)).items():
            blocks[instance.name] = self.parameters.block_at(instance, one_run(own, 0))
        interpreter = Interpreter(self.compilation, blocks, int(case.seeds[0]))
        interpreter.configure({key: each[0] for key, each in self.varied(case.values).items()})
        return interpreter.with_origin(fault, tick, memory)
