"""Traces the loops and branches of `ControlFlow` into the graph's control operations.

A function of the graph cannot fail. So a body gives one more result, the number of its first
failure or 0, and the failure is raised once the operation is over.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import arrays, control
from ..ir.functions import Call, most_passes
from ..ir.graph import ONE, ZERO, Ref, Refs
from ..ir.ops import Op
from ..numerics import control_flow
from ..numerics.control_flow import DEFAULT_LIMIT, MAX_PASSES, ControlFlow, ScanBody
from .branches import all_branches, refuse_mappings
from .python import PythonNumber
from .refusals import Untraceable, is_as_on_numbers
from .traced import BOOL, INT, DType, Traced, Tracer, dtype_of, is_live, plain

MAX_COLLECTED = 30_000_000
LEAST_LOOPED = 8
"""In a method short arrays stay loops too, so that its code is small at any size."""


class _Value(NamedTuple):
    refs: Refs
    dtype: DType


class _Pass(NamedTuple):
    """One pass through a loop's body."""

    goes_on: Ref
    fault: Ref
    following: list[_Value]
    collected: list[_Value]


class TracedFlow(ControlFlow):
    """`checked` wraps each of the user's bodies, to refuse one that has effects."""

    def __init__(
        self, tracer: Tracer, checked: Callable[[Any], Any] = lambda function: function
    ) -> None:
        self.tracer, self.graph, self.checked = tracer, tracer.graph, checked

    def scan(self, body: ScanBody, count: int, *carried: Any) -> tuple[Any, ...]:
        count = control_flow.checked_count("count", count)
        if not count:
            return carried
        faults, body = _Faults(self.tracer), self.checked(body)

        def one_pass(number: Ref, goes_on: Ref, fault: Ref, values: list[_Value]) -> _Pass:
            faults.forget()

            def call() -> list[Any]:
                k = PythonNumber(self.tracer, np.array(number), INT)
                returned = body(k, *self._wrapped(values))
                following, collected = control_flow.split_pass(returned, len(values))
                return [*following, *collected]

            found, fault = faults.trace(call, self.tracer.reached(), fault)
            return _Pass(goes_on, fault, found[: len(values)], found[len(values) :])

        last = self._loop(count, ONE, self._values(carried), one_pass)
        faults.report(last.fault)
        return tuple(self._wrapped(last.following + last.collected))

    def while_loop(
        self,
        condition: Callable[..., Any],
        body: Callable[..., Any],
        *carried: Any,
        limit: int = DEFAULT_LIMIT,
    ) -> Any:
        limit, faults = control_flow.checked_count("limit", limit), _Faults(self.tracer)
        condition, body = self.checked(condition), self.checked(body)

        def test(values: list[_Value], reached: Ref, fault: Ref) -> tuple[Ref, Ref]:
            def call() -> list[Any]:
                returned = control_flow.as_condition(condition(*self._wrapped(values)))
                return [_truth(self.tracer, returned)]

            (holds,), fault = faults.trace(call, reached, fault)
            return self.graph.scalar(Op.SELECT, fault, ZERO, int(holds.refs)), fault

        def one_pass(number: Ref, goes_on: Ref, fault: Ref, values: list[_Value]) -> _Pass:
            faults.forget()

            def call() -> Sequence[Any]:
                return control_flow.as_carried(body(*self._wrapped(values)), len(values))

            following, fault = faults.trace(call, goes_on, ZERO, may_be_skipped=True)
            # With no pass it gives back its start, so not even a scalar may grow.
            control_flow.check_shapes(_refs(values), _refs(following))
            goes_on, fault = test(following, goes_on, fault)
            return _Pass(goes_on, fault, following, [])

        start, reached = self._values(carried), self.tracer.reached()
        holds, fault = test(start, reached, ZERO)
        faults.report(fault)
        # On a path that the run does not take, the loop might never end.
        holds = self.graph.scalar(Op.SELECT, reached, holds, ZERO)
        last = self._loop(limit, holds, start, one_pass)
        faults.report(last.fault)
        still_holds = self.tracer.wrap(last.goes_on, BOOL)
        self.tracer.raise_if(still_holds, control_flow.LimitReached.after(limit))
        values = self._wrapped(last.following)
        return values[0] if len(values) == 1 else tuple(values)

    def cond(self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        if not is_live(condition):
            return super().cond(condition, if_true, if_false)
        holds, reached = int(_truth(self.tracer, condition).refs), self.tracer.reached()
        faults = _Faults(self.tracer)
        sides: list[list[_Value]] = []
        forms: set[int | None] = set()

        def branch(function: Callable[[], Any], is_taken: Ref) -> list[Refs]:
            def call() -> Sequence[Any]:
                returned = self.checked(function)()
                forms.add(len(returned) if isinstance(returned, tuple) else None)
                return returned if isinstance(returned, tuple) else [returned]

            found, fault = faults.trace(call, is_taken, ZERO, may_be_skipped=True)
            sides.append(found)
            shapes = {tuple(value.refs.shape for value in side) for side in sides}
            if len(forms) > 1 or len(shapes) > 1:
                raise Untraceable(
                    "the branches of this cond differ in shape. Return the same in both"
                )
            return [np.array(fault), *_refs(found)]

        fault, *results = control.cond(
            self.graph,
            holds,
            functools.partial(branch, if_true, self.graph.scalar(Op.SELECT, holds, reached, ZERO)),
            functools.partial(branch, if_false, self.graph.scalar(Op.SELECT, holds, ZERO, reached)),
        )
        faults.report(int(fault))
        dtypes = [np.promote_types(a.dtype, b.dtype) for a, b in zip(*sides, strict=True)]
        values = self._wrapped(list(map(_Value, results, dtypes)))
        return values[0] if None in forms else tuple(values)

    def call(self, function: Callable[..., Sequence[Any]], *values: Any) -> tuple[Any, ...]:
        operands, faults = self._values(values), _Faults(self.tracer)
        with control.placeholders(self.graph, [each.refs.size for each in operands]) as arguments:
            given = _shaped_as(arguments, operands)
            found, fault = faults.trace(lambda: function(self, *self._wrapped(given)), ONE, ZERO)
            results = [np.array(fault), *_refs(found)]
            name, passed = function.__name__, _refs(operands)
            code, *results = control.call(self.graph, name, arguments, results, passed)
        faults.report(int(code))
        return tuple(self._wrapped(_shaped_as(results, found)))

    def method(self, function: Callable[..., Sequence[Any]], *values: Any) -> tuple[Any, ...]:
        forms = tuple(map(Form.of, values))
        call, shapes = traced_method(function, self.tracer.dispatch, forms)
        given = [self.tracer.refs(value) for value in values if is_live(value)]
        results = control.add(self.graph, Op.CALL, call, arrays.packed(self.graph, given))
        return tuple(map(self.tracer.wrap, map(np.reshape, results, shapes)))

    def shared(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def traced(*shapes: tuple[int, ...]) -> Call:
            sizes = [math.prod(shape) for shape in shapes]
            with control.placeholders(self.graph, sizes) as arguments:
                given = map(self.tracer.wrap, map(np.reshape, arguments, shapes))
                result = self.tracer.refs(function(self, *given))
                return Call(control.function_of(self.graph, arguments, [result]), function.__name__)

        def call(*values: Any) -> Any:
            operands = list(map(self.tracer.refs, values))
            payload = traced(*(refs.shape for refs in operands))
            (result,) = control.add(
                self.graph, Op.CALL, payload, arrays.packed(self.graph, operands)
            )
            return self.tracer.wrap(result)

        return call

    def largest(self, values: Any) -> Any:
        if not is_live(values):
            return np.max(values)
        return self.tracer.wrap(arrays.largest(self.graph, self.tracer.refs(values)))

    def table(self, values: Any) -> Any:
        return values if is_live(values) else self.tracer.array(values)

    def _loop(
        self, limit: int, goes_on: Ref, start: list[_Value], one_pass: Callable[..., _Pass]
    ) -> _Pass:
        """The state after the last pass. A sum that starts from 0 may become an array of floats."""
        while True:
            sizes = [1, 1, 1, *(value.refs.size for value in start)]
            with control.placeholders(self.graph, sizes) as arguments:
                number, condition, fault = (refs.item() for refs in arguments[:3])
                given = _shaped_as(arguments[3:], start)
                pass_from = functools.partial(one_pass, number, condition, fault)
                with self.tracer.counting(number, limit):
                    made = pass_from(given)
                    _check_growth(given, made, pass_from)
                grown = list(map(_grown, start, made.following))
                if all(
                    a.dtype == b.dtype and a.refs.shape == b.refs.shape
                    for a, b in zip(start, grown, strict=True)
                ):
                    return self._close(limit, goes_on, start, arguments, made)
            start = grown

    def _close(
        self, limit: int, goes_on: Ref, start: list[_Value], arguments: list[Refs], made: _Pass
    ) -> _Pass:
        """Add the WHILE node. It carries the condition, the fault, `start` and what it collects."""
        graph, (number, _, earlier_fault, *_) = self.graph, arguments
        firsts = [np.array(goes_on), np.array(ZERO), *_refs(start)]
        # A body that cannot fail leaves the fault at 0.
        fault = earlier_fault if made.fault == ZERO else np.array(made.fault)
        following = [np.array(made.goes_on), fault, *_refs(made.following)]
        for value in made.collected:
            shape = (limit, *value.refs.shape)
            if math.prod(shape) > MAX_COLLECTED:
                raise Untraceable(f"this scan collects over {MAX_COLLECTED:,} numbers. Keep fewer")
            firsts.append(arrays.empty(graph, shape))
            arguments.append(control.placeholder(graph, len(arguments), math.prod(shape)))
            size = graph.constant(float(value.refs.size))
            row = graph.scalar(Op.MUL, number.item(), size)
            following.append(arrays.splice(graph, arguments[-1], row, value.refs))
        last = control.loop(graph, limit, arguments, following, firsts)
        found = (graph.node(int(refs.flat[0])) for refs in last if refs.size)
        if most_passes(graph.node(n.args[0]) for n in found if n.op is Op.RESULT) > MAX_PASSES:
            raise Untraceable(
                f"these nested loops could make over {MAX_PASSES:,} passes in one tick, which "
                "Ctrl-C cannot stop. Lower a count or a `limit`"
            )
        condition, fault, *results = last
        values = list(map(_Value, results, (each.dtype for each in start + made.collected)))
        return _Pass(int(condition), int(fault), values[: len(start)], values[len(start) :])

    def _values(self, values: Sequence[Any]) -> list[_Value]:
        refuse_mappings(values)
        return [_Value(self.tracer.refs(value).copy(), dtype_of(value)) for value in values]

    def _wrapped(self, values: list[_Value]) -> list[Any]:
        return [self.tracer.wrap(value.refs.copy(), value.dtype) for value in values]


class Form(NamedTuple):
    """An operand of a method, with its bytes if it is a constant."""

    shape: tuple[int, ...]
    constant: bytes | None = None

    @classmethod
    def of(cls, value: Any) -> Form:
        constant = None if is_live(value) else np.asarray(plain(value), dtype=float).tobytes()
        return cls(np.shape(value), constant)


@functools.lru_cache(maxsize=16)
def traced_method(
    function: Callable[..., Sequence[Any]], dispatch: Callable[..., Any], forms: tuple[Form, ...]
) -> tuple[Call, tuple[tuple[int, ...], ...]]:
    """A call that takes the operands which are no constants, and the shapes of its results."""

    def operands(given: Iterable[Any]) -> list[Any]:
        flat = iter(given)
        return [
            np.reshape(next(flat) if constant is None else np.frombuffer(constant), shape)[()]
            for shape, constant in forms
        ]

    tracer = Tracer(dispatch)
    tracer.graph.large = LEAST_LOOPED
    sizes = [math.prod(form.shape) for form in forms if form.constant is None]
    with control.placeholders(tracer.graph, sizes) as arguments:
        returned = function(TracedFlow(tracer), *operands(map(tracer.wrap, arguments)))
        results = list(map(tracer.refs, returned))
        body = control.function_of(tracer.graph, arguments, results)
    body = dataclasses.replace(
        body, equivalent=lambda flat: function(ControlFlow(), *operands(flat))
    )
    return Call(body, function.__name__), tuple(refs.shape for refs in results)


class _Faults:
    """Numbers the failures in the bodies of one operation."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self._errors: list[BaseException] = []
        """Those of the bodies since the last report."""

    def trace(
        self,
        call: Callable[[], Sequence[Any]],
        reached: Ref,
        fault: Ref,
        may_be_skipped: bool = False,
    ) -> tuple[list[_Value], Ref]:
        """A body's values over all its `if`s, and its first fault unless there is one already."""
        graph = self.tracer.graph
        was_in_body, self.tracer.is_in_body = self.tracer.is_in_body, True
        try:
            values, dtypes, failures = all_branches(self.tracer, call, reached)
        except Exception as error:
            if may_be_skipped and is_as_on_numbers(error):
                message = f"this body always raises {error!r}. Put that under an `if`"
                raise Untraceable(message) from None
            raise
        finally:
            self.tracer.is_in_body = was_in_body
        for condition, failure in failures:
            self._errors.append(failure)
            number = graph.constant(float(len(self._errors)))
            own = graph.scalar(Op.SELECT, condition, number, ZERO)
            fault = graph.scalar(Op.SELECT, fault, fault, own)
        return list(map(_Value, values, dtypes)), fault

    def forget(self) -> None:
        """For a body that is traced again."""
        self._errors = []

    def report(self, fault: Ref) -> None:
        errors, self._errors = self._errors, []
        for number, error in enumerate(errors, 1):
            has_failed = self.tracer.wrap(fault) == number
            if isinstance(error, Exception) and is_as_on_numbers(error):
                self.tracer.raise_if(has_failed, error)
            else:
                self.tracer.fail_if(has_failed, error)


def _truth(tracer: Tracer, value: Any) -> Traced:
    """`bool(value)`, with no branch."""
    if not is_live(value) or np.size(value) != 1:
        value = bool(value)
    holds = value if dtype_of(value) == BOOL else value != 0
    return Traced(tracer, tracer.refs(holds).reshape(()), BOOL)


def _refs(values: list[_Value]) -> list[Refs]:
    return [value.refs for value in values]


def _shaped_as(flat: Sequence[Refs], like: list[_Value]) -> list[_Value]:
    pairs = zip(flat, like, strict=True)
    return [_Value(refs.reshape(other.refs.shape), other.dtype) for refs, other in pairs]


def _check_growth(given: list[_Value], made: _Pass, one_pass: Callable[..., _Pass]) -> None:
    """A scalar at the start may stand for an array, unless the body can tell them apart."""
    before, after = _refs(given), _refs(made.following)
    control_flow.check_shapes(before, after, scalars_may_grow=True)
    changes = [(a.shape, b.shape) for a, b in zip(before, after, strict=True) if a.shape != b.shape]
    if not changes:
        return
    spread = [np.broadcast_to(a, b.shape) for a, b in zip(before, after, strict=True)]
    again = one_pass([each._replace(refs=refs) for each, refs in zip(given, spread, strict=True)])
    # This broadcasts: a value that reads one which grows is a scalar at first, and an array now.
    is_same = all(np.all(a == b.refs) for a, b in zip(after, again.following, strict=True))
    collected = zip(made.collected, again.collected, strict=True)
    if not is_same or not all(np.array_equal(a.refs, b.refs) for a, b in collected):
        raise control_flow.shape_changed(*changes[0])


def _grown(first: _Value, following: _Value) -> _Value:
    """A carried value's start, in a shape and a dtype that also hold its next value."""
    refs = np.broadcast_to(first.refs, following.refs.shape)
    return _Value(refs, np.promote_types(first.dtype, following.dtype))
