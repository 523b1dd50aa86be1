"""Functions, and the payloads of the three operations that own them: CALL, COND and WHILE.

A function has a graph of its own, whose leaves are its arguments and what never changes while it
can run. So it reads the graph around it through the operands of its node alone, and a pass may
treat that node like any other. `control` builds these nodes, and `rewrite.inline` opens a
function up again.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .graph import ELEMENT, SHIFT, Graph, Node, Refs, Run
from .ops import Control, Kind, Op

Equivalent = Callable[[Sequence[np.ndarray]], Sequence[Any]]
"""From flat arguments to results."""


@dataclass(frozen=True, eq=False)
class Function:
    """Two that compute the same are equal, so that their nodes are merged."""

    graph: Graph
    arguments: tuple[Run, ...]
    results: tuple[Run, ...]
    equivalent: Equivalent | None = None
    """NumPy's own way to the same results, which is quicker than evaluating the graph."""
    invert: Callable[[Graph, Refs], Refs] | None = None
    """Given if the first result solves A X = B, for the arguments A and B. It builds A⁻¹, with
    which the derivative takes far less work than through each pass of the elimination."""
    residual: Function | None = None
    """Given, with `invert`, if the first result is a root of this. Both take the same arguments,
    but where this one takes the unknowns, the solver takes their start."""
    time: int | None = None
    """The position of an argument that counts time, and so needs a double in float32 code."""

    @functools.cached_property
    def order(self) -> list[int]:
        """The nodes that the results need."""
        return self.graph.ancestors(run.node for run in self.results)

    def read_arguments(self) -> set[int]:
        """The positions of the arguments that the results need."""
        nodes = (self.graph.nodes[index] for index in self.order)
        return {node.payload.position for node in nodes if node.op is Op.ARGUMENT}

    @functools.cached_property
    def digest(self) -> bytes:
        return digest_of(self.graph, (*self.arguments, *self.results))

    @functools.cached_property
    def calls_python(self) -> bool:
        return any(node.op is Op.PYTHON for node in walk(self.graph, self.order))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<function {self.digest.hex()}>"


@dataclass(frozen=True)
class Call(Control):
    """The operands are the function's arguments."""

    function: Function
    name: str

    @property
    def functions(self) -> tuple[Function, ...]:
        return (self.function,)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Cond(Control):
    """The first operand is the condition. Both functions take the others."""

    if_true: Function
    if_false: Function

    @property
    def functions(self) -> tuple[Function, ...]:
        return self.if_true, self.if_false

    def __str__(self) -> str:
        return "then, else"


@dataclass(frozen=True)
class While(Control):
    """The body takes the number of the pass, from 0, and then the operands.

    Its results replace the first operands, which are *carried*. The first of those is the
    condition: the body runs while that holds, and at most `limit` times. The node's results are
    the last carried values, so a condition that still holds tells that the limit was reached.
    """

    body: Function
    limit: int

    @property
    def functions(self) -> tuple[Function, ...]:
        return (self.body,)

    def __str__(self) -> str:
        return f"at most {self.limit} passes"

    @property
    def carried(self) -> int:
        return len(self.body.results)

    @property
    def counter(self) -> int:
        """The node of the body that is the number of the pass."""
        return self.body.arguments[0].node

    @property
    def reads_counter(self) -> bool:
        return self.counter in self.body.order

    @property
    def is_counted(self) -> bool:
        """Whether the body leaves the condition as it is."""
        return self.body.results[0] == self.body.arguments[1]


def result_sizes(node: Node) -> list[int]:
    """Those of a control operation."""
    return [run.size for run in node.payload.functions[0].results]


def argument_operands(node: Node) -> dict[int, Run]:
    """By position: the operand that each argument of a control operation's functions starts as."""
    operands = node.runs()
    if node.op is Op.COND:
        return dict(enumerate(operands[1:]))
    return dict(enumerate(operands, 1 if node.op is Op.WHILE else 0))


def read_operands(node: Node) -> dict[int, Run]:
    """Those that are not carried, and so keep their values."""
    carried = node.payload.carried if node.op is Op.WHILE else 0
    return dict(list(argument_operands(node).items())[carried:])


def walk(graph: Graph, indices: Iterable[int]) -> Iterator[Node]:
    """Some nodes, and all those in the functions that they own."""
    for index in indices:
        node = graph.nodes[index]
        yield node
        if node.op.kind is Kind.CONTROL:
            for function in node.payload.functions:
                yield from walk(function.graph, function.order)


def calls_python(node: Node) -> bool:
    if node.op.kind is Kind.CONTROL:
        return any(function.calls_python for function in node.payload.functions)
    return node.op is Op.PYTHON


def most_passes(nodes: Iterable[Node]) -> int:
    """How often the innermost body of any loop among `nodes` can run. 1 if there is no loop."""
    most = 1
    for node in nodes:
        if node.op.kind is Kind.CONTROL:
            inner = max(most_passes(function.graph.nodes) for function in node.payload.functions)
            most = max(most, inner * node.payload.limit if node.op is Op.WHILE else inner)
    return most


def digest_of(graph: Graph, runs: Sequence[Run], portable: bool = False) -> bytes:
    """What is equal for values that are computed alike, in whichever graph and order.

    A `portable` one leaves out the numbers of calls into Python, which each compile counts anew.
    """
    digests: dict[int, bytes] = {}

    def of(head: object, operands: Iterable[tuple[int, int]]) -> bytes:
        parts = [(digests[ref >> SHIFT], ref & ELEMENT, size) for ref, size in operands]
        return hashlib.blake2b(repr((head, parts)).encode(), digest_size=16).digest()

    for index in graph.ancestors(run.node for run in runs):
        node = graph.nodes[index]
        payload = node.payload
        if portable and calls_python(node):
            functions = () if node.op is Op.PYTHON else payload.functions
            payload = [digest_of(each.graph, each.results, portable) for each in functions]
        digests[index] = of((node.op, node.size, payload), node.operands())
    return of("results", runs)
