"""A diagram built once for many runs that differ only in their numbers."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..engine.backend.c.text import Dialect
from ..engine.backend.llvm.executable import Executable
from ..engine.compiler import Mode, compile
from ..engine.errors import DiagramError
from ..engine.frontend.model import Instance
from ..engine.frontend.parameter_table import Structural, validated_values
from ..engine.model.block import defines, fields_of, is_library
from ..engine.model.calls import Call, Calls
from ..engine.model.diagram import Diagram
from ..engine.model.parameters import SEED, ParameterKey
from ..engine.model.variables import Memory
from ..engine.runtime.gpu import Kernel
from ..engine.runtime.interpreter import Interpreter
from ..engine.runtime.lanes import Lanes
from ..engine.runtime.runner import Fault
from .cases import Cases

_HOOKS = ("check_parameters", "check_timing", "own_poles", "structural_fields")
_PAIRED = 12
"""Among up to this many numbers of one block, the extreme differences and ratios are tried too."""


class _CancellableCalls(Calls):
    """Python's share of a run can jump, as when an MPC meets a limit, and prolong a slice."""

    def __init__(self, cancelled: threading.Event) -> None:
        super().__init__()
        self._cancelled = cancelled

    def invoke_anew(self, call: Call, tick: int, values: Sequence[Any]) -> np.ndarray:
        if self._cancelled.is_set():
            raise KeyboardInterrupt
        return super().invoke_anew(call, tick, values)


class Ensemble:
    """`overrides` holds a value for each parameter that will vary. `last_only` keeps one row."""

    def __init__(
        self,
        diagram: Diagram,
        overrides: dict[str, Any],
        options: Mapping[str, Any],
        last_only: bool,
    ) -> None:
        self.diagram, self.overrides, self.options = diagram, overrides, options
        self.last_only = last_only
        self.cancelled = threading.Event()
        """Once it is set, the runs under way are given up."""
        mode = Mode.BATCH_OF_LAST_ROWS if last_only else Mode.BATCH
        calls = _CancellableCalls(self.cancelled)
        self.compilation = compile(diagram, overrides, options, mode, calls=calls)
        self.columns, self.parameters = self.compilation.columns, self.compilation.parameters
        self.model, self.settings = self.parameters.model, self.compilation.model.settings
        self._kernels: dict[Dialect, Kernel] = {}
        self.rows = (
            2 if last_only else -(-self.settings.last_tick // self.settings.record_every) + 1
        )

    @property
    def executable(self) -> Executable:
        return self.compilation.executable

    def lanes(self, cases: Cases) -> Lanes:
        """The runs of `cases`, at their start."""
        lanes = Lanes(self.executable, len(cases), self.rows)
        lanes.configure(*self.values(cases))
        lanes.restart()
        return lanes

    def kernel(self, dialect: Dialect) -> Kernel:
        """The code for a GPU."""
        if dialect not in self._kernels:
            self._kernels[dialect] = Kernel(self.compilation, dialect)
        return self._kernels[dialect]

    def values(
        self, cases: Cases
    ) -> tuple[dict[ParameterKey, Any], dict[ParameterKey, np.ndarray]]:
        """The parameters that all runs share, and those with a value for each."""
        return self.parameters.values(), self.varied(cases.values) | {SEED: cases.seeds}

    def varied(self, values: Mapping[str, np.ndarray]) -> dict[ParameterKey, np.ndarray]:
        """What the compiled code reads of these values, and of those that validators return."""
        free = self._free(values)
        varied: dict[ParameterKey, np.ndarray] = dict(free.items())
        for instance, own in self._by_reader(free).items():
            if validated_values(instance, instance.block):
                runs = range(len(next(iter(own.values()))))
                blocks = (self.parameters.block_at(instance, _one_run(own, run)) for run in runs)
                found = [validated_values(instance, block) for block in blocks]
                varied |= {name: np.array([run[name] for run in found], float) for name in found[0]}
        return varied

    def with_origin(self, fault: Fault, case: Cases, tick: int, memory: Memory) -> Fault:
        """The fault of the one run in `case`, with the origin of its NaN."""
        blocks = {name: instance.block for name, instance in self.model.instances.items()}
        for instance, own in self._by_reader(self._free(case.values)).items():
            blocks[instance.name] = self.parameters.block_at(instance, _one_run(own, 0))
        interpreter = Interpreter(self.compilation, blocks, int(case.seeds[0]))
        return interpreter.with_origin(fault, tick, memory)

    def _by_reader(self, free: dict[str, np.ndarray]) -> dict[Instance, dict[str, np.ndarray]]:
        readers: dict[Instance, dict[str, np.ndarray]] = {}
        for name, column in free.items():
            for instance in self.parameters.readers(name):
                readers.setdefault(instance, {})[name] = column
        return readers

    def _free(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The values that are not built in, by the parameters' full names."""
        free = (name for name in values if not self.parameters.is_structural(name))
        return {
            self.parameters.full_name(name): values[name]
            for name in free
            if values[name].dtype != object
        }

    def refusals(
        self, values: Mapping[str, np.ndarray], all_of_them: bool
    ) -> dict[int, DiagramError]:
        """The runs whose values some block refuses: the first one found, or all of them."""
        found: dict[int, DiagramError] = {}
        for instance, own in self._by_reader(self._free(values)).items():
            table = np.column_stack([column.reshape(len(column), -1) for column in own.values()])
            everyone = range(len(table))
            if len(table) > 64 and _has_only_bounds(instance):
                refused = self._refused(instance, own, _extreme_rows(table), False)
                found |= (
                    self._refused(instance, own, everyone, True)
                    if refused and all_of_them
                    else refused
                )
            else:
                found |= self._refused(instance, own, everyone, all_of_them)
        return found

    def _refused(
        self, instance: Instance, values: dict[str, np.ndarray], runs: Iterable[int], go_on: bool
    ) -> dict[int, DiagramError]:
        found = {}
        for run in runs:
            try:
                self.parameters.block_at(instance, _one_run(values, run))
            except Structural:
                raise
            except DiagramError as error:
                found[run] = error
                if not go_on:
                    break
        return found


def _one_run(values: Mapping[str, np.ndarray], run: int) -> dict[str, Any]:
    return {name: column[run].tolist() for name, column in values.items()}


def _has_only_bounds(instance: Instance) -> bool:
    """Whether a block's rules are bounds on its values, their differences and their ratios.

    The library's are. Values that pass such rules at their extremes pass them everywhere.
    """
    kind = type(instance.block)
    if is_library(kind):
        return True
    has_hook = any(defines(kind, hook) for hook in _HOOKS)
    return not has_hook and not any(field.has_own_validator for field in fields_of(kind).values())


def _extreme_rows(table: np.ndarray) -> list[int]:
    columns = [column for column in table.T if column.min() < column.max()]
    pairs = itertools.combinations(columns if len(columns) <= _PAIRED else (), 2)
    rows = {0}
    with np.errstate(all="ignore"):
        combined = (value for a, b in pairs for value in (a - b, a / b, a * b))
        for values in itertools.chain(columns, combined):
            rows |= {int(values.argmin()), int(values.argmax()), int(abs(values).argmin())}
    return sorted(rows)
