"""Builds CALL, COND and WHILE nodes.

A body is first built in the graph around it, from `placeholders`, and may read any value there.
It is then moved into a function of its own, and what it read becomes further operands.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from .arrays import packed
from .functions import Call, Cond, Function, While, result_sizes
from .graph import ELEMENT, LARGE, SHIFT, Graph, Node, Ref, Refs, Run, run_of
from .ops import FIXED, Argument, Control, Op

Branch = Callable[[], Sequence[Refs]]


@contextlib.contextmanager
def placeholders(graph: Graph, sizes: Sequence[int]) -> Iterator[list[Refs]]:
    """Flat arrays that stand for the arguments of a body, while it is built."""
    graph.open_bodies += 1
    try:
        yield [placeholder(graph, position, size) for position, size in enumerate(sizes)]
    finally:
        graph.open_bodies -= 1


def placeholder(graph: Graph, position: int, size: int) -> Refs:
    """One more for the innermost body."""
    return run_of(graph.add(_argument(position, size, graph.open_bodies)), size)


def call(
    graph: Graph,
    name: str,
    arguments: Sequence[Refs],
    results: Sequence[Refs],
    operands: Sequence[Refs],
) -> list[Refs]:
    """What `results` are with `operands` in place of the placeholders `arguments`."""
    function, read = body_of(graph, arguments, results)
    found = add(graph, Op.CALL, Call(function, name), [*packed(graph, operands), *read])
    return [refs.reshape(result.shape) for refs, result in zip(found, results, strict=True)]


def loop(
    graph: Graph,
    limit: int,
    arguments: Sequence[Refs],
    following: Sequence[Refs],
    start: Sequence[Refs],
) -> list[Refs]:
    """The last values of a `While`, in the shapes of `start`.

    `arguments` are placeholders for the number of the pass and the carried values, and `following`
    is what a pass makes of those. What depends on none of them is computed once, before the loop.
    """
    if not limit or graph.value(int(start[0].flat[0])) == 0:
        return list(start)
    kept = [position for position, refs in enumerate(start) if refs.size]
    arguments = [arguments[0], *(arguments[1 + position] for position in kept)]
    body, read = body_of(graph, arguments, [following[position] for position in kept])
    operands = [*packed(graph, [start[position] for position in kept]), *read]
    last = list(start)
    for number, refs in enumerate(add(graph, Op.WHILE, While(body, limit), operands)):
        if body.results[number] != body.arguments[1 + number]:
            last[kept[number]] = refs.reshape(start[kept[number]].shape)
    return last


def cond(graph: Graph, condition: Ref, if_true: Branch, if_false: Branch) -> list[Refs]:
    """The results of one branch. All that a branch builds is computed only when it is taken."""
    if (known := graph.value(condition)) is not None:
        return list(if_true() if known else if_false())
    first: dict[Node, Ref] = {}
    second: dict[Node, Ref] = {}
    with graph.scope(first):
        a = if_true()
    with graph.scope(second):
        b = if_false()
        pairs = [np.broadcast_arrays(*pair) for pair in zip(a, b, strict=True)]
        differing = [(one, other) for one, other in pairs if not np.array_equal(one, other)]
        sides = [packed(graph, side) for side in zip(*differing, strict=True)]
    if not differing:
        return [refs.copy() for refs, _ in pairs]
    built = {ref >> SHIFT for ref in (*first.values(), *second.values())}
    functions, read = _outline(graph, [], sides, built)
    found = iter(add(graph, Op.COND, Cond(*functions), [Run(condition, 1), *read]))
    results = []
    for one, other in pairs:
        result = one if np.array_equal(one, other) else next(found).reshape(one.shape)
        results.append(np.where(one == other, one, result) if one.size < LARGE else result.copy())
    return results


def function_of(graph: Graph, arguments: Sequence[Refs], results: Sequence[Refs]) -> Function:
    """For results that read nothing but the placeholders and constants."""
    runs = packed(graph, results)
    given = [int(refs[0]) >> SHIFT for refs in arguments]
    return _moved(graph, given, graph.ancestors(run.node for run in runs), runs)


def add(graph: Graph, op: Op, payload: Control, operands: Sequence[Run]) -> list[Refs]:
    """The flat results of a control operation."""
    args, spans = tuple(run.start for run in operands), tuple(run.size for run in operands)
    node = Node(op, args, 1, spans, payload)
    owner = graph.add(node)
    return [
        run_of(graph.add(Node(Op.RESULT, (owner,), size, (1,), position)), size)
        for position, size in enumerate(result_sizes(node))
    ]


def _argument(position: int, size: int, depth: int = 0) -> Node:
    return Node(Op.ARGUMENT, size=size, payload=Argument(position, depth))


def body_of(
    graph: Graph, arguments: Sequence[Refs], results: Sequence[Refs]
) -> tuple[Function, list[Run]]:
    """All that depends on the placeholders, and the values that it takes after them."""
    runs = packed(graph, results)
    (function,), read = _outline(graph, arguments, [runs], _dependents(graph, arguments, runs))
    return function, read


def _dependents(graph: Graph, arguments: Sequence[Refs], results: Sequence[Run]) -> set[int]:
    """The nodes behind `results` that depend on a placeholder."""
    leaves = {int(refs[0]) >> SHIFT for refs in arguments}
    found = set(leaves)
    older = range(min(leaves, default=0))
    for index in graph.ancestors((run.node for run in results), older):
        if any(ref >> SHIFT in found for ref in graph.nodes[index].args):
            found.add(index)
    return found - leaves


def _outline(
    graph: Graph, arguments: Sequence[Refs], results: Sequence[list[Run]], inside: set[int]
) -> tuple[list[Function], list[Run]]:
    """A function of the nodes `inside` for each list of results, and the other values they read."""
    given = [int(refs[0]) >> SHIFT for refs in arguments]
    reached = [_reached(graph, runs, inside) for runs in results]
    outer = dict.fromkeys(
        index
        for indices in reached
        for index in indices
        if index not in inside and index not in given and graph.nodes[index].op not in FIXED
    )
    functions = [
        _moved(graph, [*given, *outer], sorted(indices), runs)
        for indices, runs in zip(reached, results, strict=True)
    ]
    return functions, [Run(index << SHIFT, graph.nodes[index].size) for index in outer]


def _reached(graph: Graph, results: list[Run], inside: set[int]) -> list[int]:
    """The nodes `inside` and their operands, in an order that the formula alone decides."""
    found: dict[int, None] = {}
    waiting = [run.node for run in results]
    while waiting:
        if (index := waiting.pop()) not in found:
            found[index] = None
            if index in inside:
                waiting += [ref >> SHIFT for ref in graph.nodes[index].args]
    return list(found)


def _moved(graph: Graph, arguments: list[int], order: list[int], results: list[Run]) -> Function:
    own = Graph()
    sizes = [graph.nodes[index].size for index in arguments]
    starts = [own.add(_argument(position, size)) for position, size in enumerate(sizes)]
    copies = dict(zip(arguments, starts, strict=True))

    def moved(ref: Ref) -> Ref:
        return copies[ref >> SHIFT] + (ref & ELEMENT)

    for index in order:
        node = graph.nodes[index]
        if index in copies:
            continue
        if node.args:
            copies[index] = own.add(node._replace(args=tuple(map(moved, node.args))))
        else:
            copies[index] = own.adopt(graph, index)
    runs = tuple(Run(moved(start), size) for start, size in results)
    return Function(own, tuple(map(Run, starts, sizes)), runs)
