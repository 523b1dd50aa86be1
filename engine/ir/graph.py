"""The expression graph, which every back end reads.

A node is a flat run of `size` floats, and a ref is an integer that names one of them. An array of
any shape is a NumPy array of refs, so NumPy itself reshapes, stacks and slices it. Equal nodes are
merged, and a node always comes after its operands. `ops` lists the operations.
"""

from __future__ import annotations

import contextlib
import hashlib
import math
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from .ops import Elements, Op, fold, neutral_operand

Ref = int
Refs = npt.NDArray[np.int64]
SHIFT = 32
ELEMENT = (1 << SHIFT) - 1
ZERO, ONE = 0, 1 << SHIFT
LARGE = 32
"""From this many elements on, an operation stays a loop over memory."""
MAX_NODES = 5_000_000


class Run(NamedTuple):
    """Consecutive elements of one node."""

    start: Ref
    size: int

    @property
    def node(self) -> int:
        """The index of that node."""
        return self.start >> SHIFT


class Node(NamedTuple):
    op: Op
    args: tuple[Ref, ...] = ()
    size: int = 1
    spans: tuple[int, ...] = ()
    """How many consecutive elements each operand is. Empty if each is one."""
    payload: Any = None
    """Of the type that `op.payload` names."""

    def operands(self) -> Iterable[tuple[Ref, int]]:
        return zip(self.args, self.spans or (1,) * len(self.args), strict=True)

    def runs(self) -> list[Run]:
        """The operands with named parts, which is slower."""
        return [Run(*operand) for operand in self.operands()]


def run_of(start: Ref, size: int) -> Refs:
    return np.arange(start, start + size, dtype=np.int64)


def nodes_of(refs: Refs) -> list[int]:
    indices = np.ravel(refs) >> SHIFT
    if indices.size >= LARGE:
        # A large array is mostly a few long runs.
        indices = np.unique(np.append(indices[:-1][indices[:-1] != indices[1:]], indices[-1]))
    found: list[int] = indices.tolist()
    return found


def positions_in(indices: list[int], sizes: list[int], refs: Refs) -> Refs:
    """Where refs are in the elements of some nodes, put end to end. Their `indices` rise."""
    starts = np.cumsum([0, *sizes])[np.searchsorted(indices, refs >> SHIFT)]
    return np.asarray(starts + (refs & ELEMENT))


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[Ref, float] = {}
        self.tables: dict[int, npt.NDArray[np.float64]] = {}
        self.large = LARGE
        """From this many elements on, the operations that are now built stay loops."""
        self.open_bodies = 0
        """How many bodies of functions are being built in it, one inside the other."""
        self._leaves: dict[Node, Ref] = {}
        self._operations: dict[Node, Ref] = {}
        self._scope = self._operations
        # Where NumPy pads an array of refs with 0, it pads with the number zero.
        self.constant(0.0)
        self.constant(1.0)

    def add(self, node: Node) -> Ref:
        known = self._scope if node.args else self._leaves
        ref = known.get(node)
        if ref is None:
            if len(self.nodes) == MAX_NODES:
                raise ValueError(
                    f"the diagram needs over {MAX_NODES:,} operations. Replace Python loops "
                    "over elements by operations on whole arrays"
                )
            ref = known[node] = len(self.nodes) << SHIFT
            self.nodes.append(node)
        return ref

    def copy(self) -> Graph:
        """The same nodes under the same refs, for a pass to add its own to."""
        twin = Graph()
        twin.nodes = self.nodes.copy()
        twin.constants, twin.tables = self.constants.copy(), self.tables.copy()
        twin._leaves = self._leaves.copy()
        twin._scope = twin._operations = self._operations.copy()
        return twin

    @contextlib.contextmanager
    def scope(self, operations: dict[Node, Ref] | None) -> Iterator[None]:
        """For a while, merge new operations only with those in a table. None is the graph's own."""
        outer, self._scope = self._scope, self._operations if operations is None else operations
        try:
            yield
        finally:
            self._scope = outer

    def adopt(self, source: Graph, index: int) -> Ref:
        """A leaf of another graph, or of this one."""
        if source is self:
            return index << SHIFT
        ref = self.add(source.nodes[index])
        if index in source.tables:
            self.tables[ref >> SHIFT] = source.tables[index]
        elif index << SHIFT in source.constants:
            self.constants[ref] = source.constants[index << SHIFT]
        return ref

    def node(self, ref: Ref) -> Node:
        return self.nodes[ref >> SHIFT]

    def constant(self, value: float) -> Ref:
        ref = self.add(Node(Op.CONSTANT, payload=value.hex()))
        self.constants[ref] = value
        return ref

    def table(self, values: npt.NDArray[np.float64]) -> Ref:
        flat = np.array(values, order="C").ravel()
        ref = self.add(Node(Op.TABLE, size=flat.size, payload=hashlib.sha256(flat.data).digest()))
        self.tables[ref >> SHIFT] = flat
        return ref

    def lift(self, values: npt.NDArray[np.float64]) -> Refs:
        """Refs to constants."""
        if values.size < LARGE:
            flat = [self.constant(value) for value in values.ravel().tolist()]
            return np.array(flat, dtype=np.int64).reshape(values.shape)
        bits = values.view(np.int64)
        if (bits == bits.flat[0]).all():
            return np.full(values.shape, self.constant(float(values.flat[0])))
        return run_of(self.table(values), values.size).reshape(values.shape)

    def leaf(self, op: Op, shape: tuple[int, ...], name: Any = None) -> Refs:
        """A value from outside the graph: a node per element, or one node if it is large."""
        size = math.prod(shape)
        if size >= LARGE:
            start = self.add(Node(op, size=size, payload=Elements(name)))
            return run_of(start, size).reshape(shape)
        flat = [self.add(Node(op, payload=Elements(name, element))) for element in range(size)]
        return np.array(flat, dtype=np.int64).reshape(shape)

    def value(self, ref: Ref) -> float | None:
        """The number behind a ref, if it is a constant."""
        if ref >> SHIFT in self.tables:
            return float(self.tables[ref >> SHIFT][ref & ELEMENT])
        return self.constants.get(ref)

    def values(self, refs: Refs) -> npt.NDArray[np.float64] | None:
        """The numbers behind refs, if all are constants."""
        flat = refs.ravel()
        if flat.size and self.value(int(flat[0])) is None:
            return None
        if flat.size < LARGE:
            found = [self.value(ref) for ref in flat.tolist()]
            return None if None in found else np.array(found, dtype=float).reshape(refs.shape)
        indices = flat >> SHIFT
        if (indices == indices[0]).all():
            distinct, which = indices[:1], np.zeros(1, dtype=int)
        else:
            distinct, which = np.unique(indices, return_inverse=True)
        parts = [self.tables.get(i, self.constants.get(i << SHIFT)) for i in distinct.tolist()]
        arrays = [np.atleast_1d(part) for part in parts if part is not None]
        if len(arrays) < len(parts):
            return None
        starts = np.cumsum([0] + [array.size for array in arrays])
        numbers: npt.NDArray[np.float64] = np.concatenate(arrays)[starts[which] + (flat & ELEMENT)]
        return numbers.reshape(refs.shape)

    def scalar(self, op: Op, *args: Ref) -> Ref:
        """An element-wise operation on single elements."""
        constants = [self.value(ref) for ref in args]
        if None not in constants:
            return self.constant(float(fold(op, *constants)))
        if (position := neutral_operand(op, constants)) is not None:
            return args[position]
        if op is Op.SELECT and args[1] == args[2]:
            return args[1]
        if op is Op.LT and (constants[0] == np.inf or constants[1] == -np.inf):
            return ZERO
        if self.tables:
            pairs = zip(args, constants, strict=True)
            args = tuple(ref if value is None else self.constant(value) for ref, value in pairs)
        return self.add(Node(op, args))

    def ancestors(
        self, roots: Iterable[int], known: Container[int] = (), opaque: Op | None = None
    ) -> list[int]:
        """The indices of `roots` and of all they read, in order.

        The search leaves out the `known` nodes, and does not look behind an `opaque` operation.
        """
        found = {index for index in roots if index not in known}
        waiting = list(found)
        while waiting:
            node = self.nodes[waiting.pop()]
            if node.op is opaque:
                continue
            for ref in node.args:
                if (index := ref >> SHIFT) not in found and index not in known:
                    found.add(index)
                    waiting.append(index)
        return sorted(found)
