"""The values of a Program's graph on one tick, from a run's memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..ir.evaluation import Evaluation
from ..ir.graph import SHIFT, Graph, Node, Refs, nodes_of, run_of
from ..ir.ops import Op
from ..model.parameters import ParameterKey
from ..model.variables import VariableKey


def leaf_values(
    leaf: Node,
    tick: int,
    memory: Mapping[VariableKey, np.ndarray],
    parameters: Mapping[ParameterKey, Any],
    stage: float = 0.0,
) -> np.ndarray:
    name, first = leaf.payload.name, leaf.payload.first
    whole: Any
    if leaf.op is Op.STATE:
        whole = memory[name]
    elif leaf.op is Op.PARAMETER:
        whole = parameters[name]
    else:
        whole = tick if leaf.op is Op.TICK else stage
    return np.asarray(np.ravel(whole)[first : first + leaf.size], dtype=float)


class TickValues(Evaluation):
    """For the graph of a Program that is wired."""

    def __init__(
        self,
        graph: Graph,
        tick: int,
        memory: Mapping[VariableKey, np.ndarray],
        parameters: Mapping[ParameterKey, Any],
        stage: float = 0.0,
    ) -> None:
        super().__init__(
            graph, 1, lambda leaf: leaf_values(leaf, tick, memory, parameters, stage)[:, None]
        )
        self.tick, self.memory, self.parameters = tick, memory, parameters

    def read(self, refs: Refs) -> np.ndarray:
        with np.errstate(all="ignore"):
            self.run(self.graph.ancestors(nodes_of(refs), self.values, opaque=Op.HOLD))
        return self.of(refs).reshape(refs.shape).copy()

    def of_leaf(self, leaf: Node) -> np.ndarray:
        """That of a STEADY or a TICK leaf of the solver's functions."""
        if leaf.op is not Op.STEADY:
            return self.leaf(leaf)
        if leaf.payload.name not in self.values:
            self.read(run_of(leaf.payload.name << SHIFT, leaf.size))
        return self.values[leaf.payload.name]

    def compute(self, index: int, node: Node) -> np.ndarray:
        if node.op is not Op.HOLD:
            return super().compute(index, node)
        port, first = node.payload.label.name, node.payload.label.first
        return np.reshape(self.memory[VariableKey.hold(port)], (-1, 1))[first : first + node.size]

    def of_run(self, node: Node, parts: list[np.ndarray]) -> np.ndarray:
        """A call into Python. Equations that need its block refuse it by name."""
        return np.zeros((node.size, 1))
