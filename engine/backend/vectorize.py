"""Turns many derivatives of one form, as in a chain of like blocks, into operations on arrays."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping

import numpy as np

from ..ir import arrays
from ..ir.graph import LARGE, SHIFT, Graph, Ref, Refs, nodes_of
from ..ir.ops import Op
from .schedule import Guard, changes

_HEAVIEST = 200
"""Operations in one derivative, counting a shared one each time that it is read."""


class Vectorizer:
    """Derivatives that select on different ones of `gates` have different forms."""

    def __init__(
        self,
        graph: Graph,
        changing: Mapping[int, Guard | None],
        gates: Mapping[Ref, Ref],
        total: Callable[[list[int]], int] = sum,
    ) -> None:
        self.graph, self._gates = graph, gates
        self._forms: dict[int, int] = {}
        numbers: dict[tuple[object, ...], int] = {}
        weights: dict[int, int] = {}
        for index, guard in changing.items():
            node = graph.nodes[index]
            if guard is None and node.op.is_elementwise and not node.spans:
                operands = [ref >> SHIFT for ref in node.args]
                weight = 1 + total([weights.get(operand, 0) for operand in operands])
                if weight <= _HEAVIEST:
                    form = (node.op, *map(self._form, node.args))
                    self._forms[index] = numbers.setdefault(form, len(numbers))
                    weights[index] = weight
        self._arrays: dict[tuple[Ref, ...], Refs] = {}

    def _form(self, ref: Ref) -> object:
        if ref in self._gates:
            return Op.HOLD, self._gates[ref]
        is_state = self.graph.node(ref).op is Op.STATE
        return self._forms.get(ref >> SHIFT, Op.STATE if is_state else None)

    def groups(self, rates: list[Ref]) -> list[list[int]]:
        """The positions of `rates`, grouped by form; the rare forms stay alone and in place."""
        by_form = collections.defaultdict(list)
        forms = list(map(self._form, rates))
        for position, form in enumerate(forms):
            by_form[form].append(position)
        groups = []
        for position, form in enumerate(forms):
            if len(by_form[form]) < LARGE:
                groups.append([position])
            elif by_form[form][0] == position:
                groups.append(by_form[form])
        return groups

    def array(self, column: tuple[Ref, ...], in_memory: Mapping[Ref, Ref]) -> Refs:
        """One array for refs of one form. `in_memory` gives each state as an array's element."""
        if len(set(column)) == 1:
            return np.array(column)
        if column[0] >> SHIFT not in self._forms:
            return np.array([in_memory.get(ref, ref) for ref in column])
        if column not in self._arrays:
            nodes = [self.graph.node(ref) for ref in column]
            operands = [
                self.array(args, in_memory) for args in zip(*(n.args for n in nodes), strict=True)
            ]
            self._arrays[column] = arrays.elementwise(self.graph, nodes[0].op, *operands)
        return self._arrays[column]


def vectorized(graph: Graph, refs: Refs) -> Refs:
    """The same values, with the single ones that are many of one form as arrays."""
    single = np.flatnonzero([graph.node(ref).size == 1 for ref in refs.tolist()])
    if single.size < LARGE:
        return refs
    # The solver's formulas read each of their parts many times, so only their depth counts.
    vectorizer = Vectorizer(graph, changes(graph, nodes_of(refs[single])), {}, total=max)
    found = refs.copy()
    for group in vectorizer.groups(refs[single].tolist()):
        found[single[group]] = vectorizer.array(tuple(refs[single[group]].tolist()), {})
    return found
