"""Compares the graph of a user's block with its own Python, on a few numbers.

The tracer refuses what it knows that it cannot model. This catches what it does not know of.
"""

from __future__ import annotations

import contextlib
import inspect
import io
import itertools
import math
from collections.abc import Mapping
from types import CodeType
from typing import Any

import numpy as np

from ..block import Block, is_library
from ..calls import Call
from ..context import Context, Shape
from ..errors import shown
from ..frontend.model import WHOLE, Instance
from . import frames
from .evaluation import PASSES, Evaluation, mock_call, needed
from .graph import SHIFT, Node, nodes_of
from .loops import scan_numbers
from .ops import COMPARISONS
from .probes import Probes, telling_points
from .refusals import Untraceable
from .template import BlockTracer, InputShapes, Template

_CANDIDATES, _MOST_VALUES = 32, 200_000
"""The graph is computed at so many points, or at fewer if that would make too many values."""
_TOLERANCE = 1e-9
_NOISE, _SHAKES = 1e-12, 16


class CrossCheck:
    def __init__(self, tracer: BlockTracer) -> None:
        self.tracer = tracer
        self._passed: set[object] = set()

    def __call__(self, instance: Instance, shapes: InputShapes, template: Template) -> None:
        """Raise Untraceable where they differ. Blocks that differ only in numbers count as one."""
        graph = self.tracer.graph
        for method, outcome in template.methods.items():
            if _runs_library_code(instance.kind, method) or method in template.breaks_ties:
                continue
            conditions = [ref for name, ref, _ in template.failures if name == method]
            roots = [index for refs in outcome.values() for index in nodes_of(refs)]
            order = needed(graph, roots + [ref >> SHIFT for ref in conditions])
            operations = tuple(graph.nodes[index].op for index in order)
            key = instance.kind, method, tuple(shapes.items()), operations
            if key in self._passed:
                continue
            with np.errstate(all="ignore"), self._quiet():
                _Comparison(self.tracer, instance, shapes, template, method, order).run(conditions)
            self._passed.add(key)

    def _quiet(self) -> contextlib.AbstractContextManager[Any]:
        """What a block prints of these numbers would pass for its run's."""
        prints = self.tracer.stand_ins.has_printed
        return contextlib.redirect_stdout(io.StringIO()) if prints else contextlib.nullcontext()


def _runs_library_code(kind: type[Block], method: str) -> bool:
    """Whether a method is a library block's or extends one. Those may trace a shorter way."""
    owners = [base for base in kind.__mro__ if method in vars(base) and base is not Block]
    uses_super = "__class__" in getattr(_code(kind, method), "co_freevars", ())
    return any(map(is_library, owners if uses_super else owners[:1])) or not owners


def _code(kind: type[Block], method: str) -> CodeType | None:
    return getattr(inspect.unwrap(getattr(kind, method)), "__code__", None)


class _Comparison:
    """Of one method."""

    def __init__(
        self,
        tracer: BlockTracer,
        instance: Instance,
        shapes: InputShapes,
        template: Template,
        method: str,
        order: list[int],
    ) -> None:
        self.tracer, self.graph, self.settings = tracer, tracer.graph, tracer.model.settings
        self.instance, self.shapes, self.template = instance, shapes, template
        self.method, self.order = method, order
        nodes = [self.graph.nodes[index] for index in order]
        size = sum(node.size for node in nodes if node.op != "table")
        size += sum(map(math.prod, template.state.values()))
        count = 1 if method == "initial_state" else min(_CANDIDATES, _MOST_VALUES // (size + 1) + 2)
        compared = (ref for node in nodes if node.op in COMPARISONS for ref in node.args)
        thresholds = {value for ref in compared if (value := self.graph.value(ref)) is not None}
        self.probes = Probes(count, sorted(value for value in thresholds if abs(value) < 1e12))
        self.block: Block = template.on_numbers()
        self._is_dear = False
        """Whether a call of the method costs as much as tracing it."""

    def run(self, conditions: list[int]) -> None:
        compiled = self._evaluated(slice(None), self.probes.count)
        fails = compiled.of(np.array(conditions, dtype=np.int64)).sum(axis=0) != 0
        results = {name: compiled.of(refs) for name, refs in self._outcome.items()}
        roots = [index for refs in self._outcome.values() for index in nodes_of(refs)]
        # Where the graph fails, so would a run. That is no silent difference.
        for point in telling_points(compiled, self.order, roots, ~fails):
            difference = self._difference(point, {k: v[:, point] for k, v in results.items()})
            if difference:
                raise self._refusal(point, difference)
            if self._is_dear:
                break

    @property
    def _outcome(self) -> Mapping[str, np.ndarray]:
        return self.template.methods[self.method]

    def _evaluated(self, points: slice, count: int, noise: float = 0) -> Evaluation:
        def leaf(node: Node) -> np.ndarray:
            name, first = node.data
            values = self._leaf(node.op, name)[first : first + node.size]
            return values[:, points] if values.shape[1] > 1 else values

        evaluation = Evaluation(self.graph, count, leaf, noise)
        evaluation.run(self.order)
        return evaluation

    def _leaf(self, op: str, name: str) -> np.ndarray:
        if op == "input":
            return self.probes.of((op, name), self.shapes[name] or ())
        if op == "own":
            return self.probes.of((op, name), self.template.state[name], self.template.dtypes[name])
        if op == "tick":
            return self.probes.ticks(float(self.settings.step))
        if op == "parameter":
            return np.array(self.tracer.first_values[name], dtype=float).reshape(-1, 1)
        size = math.prod(self.shapes[name] or ()) if op == "continuous" else 1
        return np.full((size, 1), 1.0 if op == "enabled" else 0.0)

    def _difference(self, point: int, compiled: dict[str, np.ndarray]) -> str | None:
        """What Python does otherwise at a point."""
        exceptions: list[str] = []
        try:
            with np.errstate(all="call", under="ignore", call=lambda e, _: exceptions.append(e)):
                returned = self._on_numbers(point)
        except (ZeroDivisionError, OverflowError, np.linalg.LinAlgError):
            return None
        except Exception as error:
            is_sure = not exceptions and not self._is_delicate(point)
            return f"raises {error!r} in Python, but not when compiled" if is_sure else None
        if exceptions:
            # Compiled code leaves out products with zero, so a NaN need not spread as far in it.
            return None
        for name, value in returned.items():
            ours = compiled.get(name, np.array([np.nan]))
            theirs = np.ravel(np.asarray(value, dtype=float))
            if theirs.size not in (1, ours.size) or not self._is_close(point, name, theirs, ours):
                part = f" for '{name}'" if len(compiled) > 1 else ""
                got = shown(ours if np.ndim(value) or ours.size > 1 else ours[0])
                return f"gives {shown(value)}{part} in Python, but {got} when compiled"
        return None

    def _is_close(self, point: int, name: str, theirs: np.ndarray, ours: np.ndarray) -> bool:
        error = np.where(theirs == ours, 0, abs(theirs - ours) - _TOLERANCE * abs(theirs))
        agrees = (error <= 0) | (np.isnan(theirs) & np.isnan(ours))
        if agrees.all() or name not in self._outcome:
            return bool(agrees.all())
        # Sums are rounded in another order. Could that explain it?
        spread = abs(self._shaken(point).of(self._outcome[name]) - ours[:, None]).max(axis=1)
        return bool(np.all(agrees | (error <= 10 * spread) | (np.isnan(spread) & ~np.isnan(ours))))

    def _is_delicate(self, point: int) -> bool:
        """Whether rounding decides a comparison at a point."""
        shaken = self._shaken(point)
        tests = (shaken.values[i] for i in self.order if self.graph.nodes[i].op in COMPARISONS)
        return any(np.ptp(outcomes, axis=1).any() for outcomes in tests)

    def _shaken(self, point: int) -> Evaluation:
        return self._evaluated(slice(point, point + 1), _SHAKES, _NOISE)

    def _arguments(self, point: int) -> tuple[int, dict[str, Any], list[Any]]:
        """The tick, the state and the inputs."""

        def value(op: str, name: str, shape: Shape, dtype: Any = float) -> Any:
            return self._leaf(op, name)[:, point].astype(dtype).reshape(shape)[()]

        dtypes = self.template.dtypes
        state = {n: value("own", n, shape, dtypes[n]) for n, shape in self.template.state.items()}
        inputs = [s if s is None else value("input", port, s) for port, s in self.shapes.items()]
        return int(value("tick", "", ())), state, inputs

    def _on_numbers(self, point: int) -> dict[str, Any]:
        if self.method == "initial_state":
            self.block.__dict__["context"] = self._context(0)
            zeros = [s if s is None else np.zeros(s)[()] for s in self.shapes.values()]
            return self.instance.start(self.block, zeros)
        tick, state, inputs = self._arguments(point)
        self.block.__dict__["context"] = self._context(tick)
        time = np.float64(self.settings.time(tick))
        returned = self.instance.call(self.block, self.method, time, state, inputs)
        if self.method == "output" or returned.keys() == state.keys():
            return returned
        untouched = (
            self._arguments(point)[1] if self.method == "update" else dict.fromkeys(state, 0)
        )
        return {part: untouched[part] for part in self._outcome} | returned

    def _context(self, tick: int) -> Context:
        instance, numbers = self.instance, itertools.count()

        def call(function: Any, shape: Any, *values: Any, when: Any = True) -> Any:
            made = Call.of(instance.name, self.method, next(numbers), function, shape, ())
            shape = self.tracer.shape_of(made)
            inputs = np.concatenate([[0.0], *map(np.ravel, values)])[:, None]
            return (mock_call(inputs, math.prod(shape)) * bool(when)).reshape(shape)[()]

        def scan(body: Any, count: int, *carried: Any) -> tuple[Any, ...]:
            found = scan_numbers(body, min(count, PASSES), *carried)
            passes = np.minimum(np.arange(count), PASSES - 1)
            return (*found[: len(carried)], *(rows[passes] for rows in found[len(carried) :]))

        def jacobian(function: Any, point: Any) -> tuple[Any, Any]:
            self._is_dear = True
            return np.ravel(function(point.copy())), Context().jacobian(function, point)[1]

        return Context(
            name=instance.name,
            method=self.method,
            step=float(self.settings.step),
            tick=tick,
            tick_time=self.settings.time(tick),
            clock=instance.clock,
            seed=self.settings.seed,
            moving=lambda port: np.zeros(self.shapes[port] or ())[()],
            in_loop=instance.in_loop,
            call=call,
            scan=scan,
            jacobian=jacobian,
        )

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
