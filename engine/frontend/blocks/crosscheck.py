"""Compares the graph of a user's block with its own Python, on a few numbers.

The tracer refuses what it knows that it cannot model. This catches what it does not know of.
"""

from __future__ import annotations

import contextlib
import inspect
import io
import logging
import math
import time
import warnings
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

import numpy as np

from ...errors import shown
from ...ir.evaluation import Evaluation
from ...ir.functions import walk
from ...ir.graph import SHIFT, Node, nodes_of
from ...ir.ops import COMPARISONS, Op
from ...model.block import Block, field_values, is_library
from ...model.parameters import is_numeric
from ...numerics.control_flow import LimitReached
from ...tracing import frames
from ...tracing.refusals import Untraceable
from ...tracing.state_types import FLOATS
from ...tracing.traced import is_live
from ..model import WHOLE, Instance
from .probes import Probes, telling_points
from .shortcuts import ShortEvaluation
from .template import InputShapes, Template
from .tracer import BlockTracer
from .trial import Arguments, TracedMethod, Trial

_CANDIDATES, _MOST_VALUES = 64, 100_000
"""The graph is computed at so many points, or at fewer if that would make too many values."""
_SLOW_CALL = 1e-3
"""Seconds. A method that takes longer is called only twice."""
_TOLERANCE = 1e-9
_NOISE, _NOISY_RUNS = 1e-12, 16
"""To learn what rounding can do at a point, the graph is computed again with this noise."""


class CrossCheck:
    def __init__(self, tracer: BlockTracer) -> None:
        self.tracer = tracer
        self._passed: set[object] = set()

    def __call__(self, instance: Instance, shapes: InputShapes, template: Template) -> None:
        """Raise Untraceable where they differ. Blocks that differ only in numbers count as one."""
        values = field_values(instance.block).values()
        settings = tuple(v if isinstance(v, str) else id(v) for v in values if not is_numeric(v))
        for method in template.methods:
            if _runs_library_code(instance.kind, method) or method in template.breaks_ties:
                continue
            comparison = _Comparison(TracedMethod(self.tracer, instance, shapes, template, method))
            operations = tuple(node.op for node in walk(self.tracer.graph, comparison.order))
            key = instance.kind, settings, method, tuple(shapes.items()), operations
            if key not in self._passed:
                quiet = _silenced if self.tracer.stand_ins.reports else contextlib.nullcontext
                with np.errstate(all="ignore"), quiet():
                    comparison.run()
                self._passed.add(key)


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """What a block prints or logs of these numbers would pass for an event of its run."""
    level, sink = logging.root.manager.disable, io.StringIO()
    logging.disable()
    try:
        with (
            contextlib.redirect_stdout(sink),
            contextlib.redirect_stderr(sink),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        logging.disable(level)


def _runs_library_code(kind: type[Block], method: str) -> bool:
    """Whether a method is a library block's or extends one. Those may trace a shorter way."""
    owners = [base for base in kind.__mro__ if method in vars(base) and base is not Block]
    if not owners or is_library(owners[0]):
        return True
    uses_super = "__class__" in getattr(_code(kind, method), "co_freevars", ())
    return uses_super and any(map(is_library, owners))


def _code(kind: type[Block], method: str) -> CodeType | None:
    return getattr(inspect.unwrap(getattr(kind, method)), "__code__", None)


class _Comparison:
    """Of one method."""

    def __init__(self, traced: TracedMethod) -> None:
        tracer, instance, shapes, template, method = self.traced = traced
        self.tracer, self.graph, self.settings = tracer, tracer.graph, tracer.model.settings
        self.instance, self.shapes, self.template, self.method = instance, shapes, template, method
        self.outcome = template.methods[method]
        self.failures = [each.condition for each in template.failures if each.method == method]
        self.roots = [index for refs in self.outcome.values() for index in nodes_of(refs)]
        self.decisions = template.decisions[method]
        conditions = [ref >> SHIFT for ref in (*self.failures, *self.decisions)]
        self.order = self.graph.ancestors(self.roots + conditions)
        self.nodes = [self.graph.nodes[index] for index in self.order]

    def run(self) -> None:
        self.probes = self._probes()
        evaluation = self._evaluated(slice(None), self.probes.count)
        results = {name: evaluation.of(refs) for name, refs in self.outcome.items()}
        # Where the graph fails, so would a run. That is no silent difference.
        usable = evaluation.of(np.array(self.failures, dtype=np.int64)).sum(axis=0) == 0
        for index, node in zip(self.order, self.nodes, strict=True):
            if node.op is Op.POW:
                # Python would work out such a power of integers to the last digit.
                usable &= ~np.isinf(evaluation.values[index]).any(axis=0)
        trial = Trial(self.traced)
        points = telling_points(evaluation, self.order, self.roots, self.decisions, usable)
        for number, point in enumerate(points):
            started = time.thread_time()
            if difference := self._difference(trial, point, results):
                raise self._refusal(point, difference)
            if number and time.thread_time() - started > _SLOW_CALL:
                break

    def _probes(self) -> Probes:
        if self.method == "initial_state":
            return Probes(1, ())
        size = sum(node.size for node in self.nodes if node.op is not Op.TABLE)
        size += sum(map(math.prod, self.template.state.values()))
        # abs(u - 50) < 1 is decided near 50.
        tests = [index for index in self.order if self.graph.nodes[index].op in COMPARISONS]
        before = (self.graph.nodes[index] for index in self.graph.ancestors(tests))
        constants = (
            -value if node.op is Op.ADD else value
            for node in before
            if node.op in (*COMPARISONS, Op.ADD, Op.SUB)
            for value in filter(None, map(self.graph.value, node.args))
        )
        count = min(_CANDIDATES, _MOST_VALUES // (size + 1) + 1)
        return Probes(count, (value for value in constants if abs(value) < 1e12))

    def _evaluated(self, points: slice, count: int, noise: float = 0) -> Evaluation:
        def leaf(node: Node) -> np.ndarray:
            name, first = node.payload.name, node.payload.first
            values = self._leaf(node.op, name)[first : first + node.size]
            return values[:, points] if values.shape[1] > 1 else values

        evaluation = ShortEvaluation(self.graph, count, leaf, noise)
        evaluation.run(self.order)
        return evaluation

    def _leaf(self, op: Op, name: str) -> np.ndarray:
        if op is Op.INPUT:
            return self.probes.of((op, name), self.shapes[name] or ())
        if op is Op.OWN:
            return self.probes.of(
                (op, name), self.template.state[name], self.template.types[name].dtype
            )
        if op is Op.TICK:
            return self.probes.ticks(self.settings.time(1))
        if op is Op.PARAMETER:
            return np.array(self.tracer.first_values[name], dtype=float).reshape(-1, 1)
        size = math.prod(self.shapes[name] or ()) if op is Op.CONTINUOUS else 1
        return np.full((size, 1), 1.0 if op is Op.ENABLED else 0.0)

    def _arguments(self, point: int) -> Arguments:
        def value(op: Op, name: str, shape: tuple[int, ...]) -> Any:
            kind = self.template.types[name] if op is Op.OWN else FLOATS
            return kind.of(self._leaf(op, name)[:, point].reshape(shape))

        if self.method == "initial_state":
            zeros = [s if s is None else np.zeros(s)[()] for s in self.shapes.values()]
            return Arguments(0, {}, zeros)
        state = {n: value(Op.OWN, n, shape) for n, shape in self.template.state.items()}
        inputs = [s if s is None else value(Op.INPUT, port, s) for port, s in self.shapes.items()]
        return Arguments(int(self._leaf(Op.TICK, "")[0, point]), state, inputs)

    def _difference(self, trial: Trial, point: int, results: Mapping[str, Any]) -> str | None:
        """What Python does otherwise at a point."""
        try:
            returned = trial.call(self._arguments(point))
        except (ZeroDivisionError, OverflowError, np.linalg.LinAlgError, LimitReached):
            return None
        except Exception as error:
            is_sure = not trial.met_nan and not self._hangs_on_rounding(point)
            return f"raises {error!r} in Python, but not when compiled" if is_sure else None
        if trial.met_nan:
            # Compiled code leaves out products with zero, so a NaN need not spread as far in it.
            return None
        # A part of the state that the method leaves out stays as it is.
        for part in results.keys() - returned.keys():
            if self.method in ("update", "jump"):
                returned[part] = self._arguments(point).state[part]
            elif self.method != "initial_state":
                returned[part] = 0
        for name, value in returned.items():
            if name not in results:
                return f"returns '{name}' in Python, but not when compiled"
            ours = results[name][:, point]
            if is_live(value):
                return "returns a signal that it has kept from being compiled"
            if not self._is_close(point, name, np.asarray(value, dtype=float).ravel(), ours):
                part = f" for '{name}'" if len(results) > 1 else ""
                got = shown(ours.reshape(self.outcome[name].shape))
                return f"gives {shown(value)}{part} in Python, but {got} when compiled"
        return None

    def _is_close(self, point: int, name: str, theirs: np.ndarray, ours: np.ndarray) -> bool:
        if theirs.size not in (1, ours.size):
            return False
        if (is_equal := theirs == ours).all():
            return True
        error = abs(theirs - ours) - _TOLERANCE * abs(theirs)
        agrees = is_equal | (error <= 0) | (np.isnan(theirs) & np.isnan(ours))
        if agrees.all():
            return True
        # Sums are rounded in another order. Could that explain it?
        spread = abs(self._with_noise(point).of(self.outcome[name]) - ours[:, None]).max(axis=1)
        return bool(np.all(agrees | (error <= 10 * spread) | (np.isnan(spread) & ~np.isnan(ours))))

    def _hangs_on_rounding(self, point: int) -> bool:
        """Whether rounding decides a comparison at a point."""
        noisy = self._with_noise(point)
        tests = (noisy.values[i] for i in self.order if self.graph.nodes[i].op in COMPARISONS)
        return any(np.ptp(outcomes, axis=1).any() for outcomes in tests)

    def _with_noise(self, point: int) -> Evaluation:
        return self._evaluated(slice(point, point + 1), _NOISY_RUNS, _NOISE)

    def _refusal(self, point: int, difference: str) -> Untraceable:
        where = ""
        if self.method != "initial_state":
            tick, state, inputs = self._arguments(point)
            values = {"t": self.settings.time(tick)}
            values |= {"x" if part == WHOLE else f"x['{part}']": v for part, v in state.items()}
            values |= dict(zip(self.shapes, inputs, strict=True))
            where = f"with {', '.join(f'{name} = {shown(v)}' for name, v in values.items())}, "
        code = _code(self.instance.kind, self.method)
        return Untraceable(
            f"{where}{self.method} {difference}. Some step in it treats a signal otherwise than a "
            "number, or is not repeatable. Write that step with NumPy's functions, or move it to a "
            "Callback block"
            + (frames.quoted_line(code.co_filename, code.co_firstlineno) if code else "")
        )
