"""A counted loop whose body is traced once, so that a long horizon stays a small graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir import arrays
from ..ir.graph import SHIFT, ZERO, Graph, Node, Ref, Refs, run_of
from ..ir.ops import Op
from .python import PythonNumber
from .refusals import Untraceable
from .traced import INT, DType, Tracer, dtype_of

Body = Callable[..., tuple[Sequence[Any], Sequence[Any]]]
"""From the count so far and the carried values, to the next ones and the values to collect."""
LOOP_LEAVES = (Op.COUNTER, Op.CARRIED)


def scan_numbers(body: Body, count: int, *carried: Any) -> tuple[Any, ...]:
    collected = []
    for k in range(count):
        carried, values = tuple((outcome := body(k, *carried))[0]), outcome[1]
        collected.append(values)
    return (*carried, *map(np.stack, zip(*collected, strict=True)))


def scan(tracer: Tracer, label: object, body: Body, count: int, *carried: Any) -> tuple[Any, ...]:
    """As `scan_numbers`. Equal loops of one `label` are merged."""
    graph, start = tracer.graph, [tracer.refs(value) for value in carried]
    size = sum(refs.size for refs in start)
    counter = graph.add(Node(Op.COUNTER, payload=label))
    leaf = graph.add(Node(Op.CARRIED, size=size, payload=label))
    before = len(tracer.path.taken), len(tracer.failures)
    guarded, tracer.guarded = tracer.guarded, False
    dtypes: list[DType] | None = None
    grown = [dtype_of(value) for value in carried]
    # A sum that starts from 0 is a float from the second pass on.
    while dtypes != grown:
        dtypes, k = grown, PythonNumber(tracer, np.array(counter), INT)
        following, values = body(k, *_split(tracer, run_of(leaf, size), start, dtypes))
        grown = list(map(np.promote_types, dtypes, map(dtype_of, following)))
    tracer.guarded = guarded
    if (len(tracer.path.taken), len(tracer.failures)) != before:
        raise Untraceable(
            "a loop's body cannot branch on a signal, or index with a check. "
            "Use np.where, and np.take with mode='clip'"
        )
    nexts = [
        np.broadcast_to(tracer.refs(v), refs.shape)
        for v, refs in zip(following, start, strict=True)
    ]
    rows = [tracer.refs(value) for value in values]
    flats = [
        np.concatenate([part.ravel() for part in parts] or [run_of(ZERO, 1)])
        for parts in (start, nexts, rows)
    ]
    args, width = tuple(arrays.pack(graph, flat) for flat in flats), flats[2].size
    node = Node(Op.WHILE, args, size + count * width, (size, size, width), (count, counter, leaf))
    result = run_of(graph.add(node), node.size)
    if any(graph.nodes[index].op is Op.WHILE for index in inside(graph, node)[0]):
        raise Untraceable("a loop cannot hold another. Write the inner one as a plain `for`")
    collected = result[size:].reshape(count, width)
    stacked = _split(tracer, collected, rows, [dtype_of(value) for value in values])
    return (*_split(tracer, result[:size], start, grown), *stacked)


def _split(tracer: Tracer, refs: Refs, like: list[Refs], dtypes: list[DType]) -> list[Any]:
    parts = np.split(refs, np.cumsum([part.size for part in like]), axis=-1)
    return [
        tracer.wrap(p.reshape(refs.shape[:-1] + q.shape).copy(), dtype)
        for p, q, dtype in zip(parts, like, dtypes, strict=False)
    ]


def inside(graph: Graph, loop: Node) -> tuple[list[int], list[Ref]]:
    """The nodes of a loop's body, in order, and what the loop reads from outside."""
    leaves = {ref >> SHIFT for ref in loop.payload[1:]}
    body, read = set(leaves), dict.fromkeys(loop.args)
    for index in graph.ancestors(ref >> SHIFT for ref in loop.args[1:]):
        node = graph.nodes[index]
        closes = node.op is Op.WHILE and node.payload[1:] == loop.payload[1:]
        if not closes and any(ref >> SHIFT in body for ref in node.args):
            body.add(index)
            read |= dict.fromkeys(node.args)
    return sorted(body - leaves), [ref for ref in read if ref >> SHIFT not in body]


def reads(graph: Graph, node: Node) -> Sequence[Ref]:
    """What must be computed before a node."""
    return inside(graph, node)[1] if node.op is Op.WHILE else node.args
