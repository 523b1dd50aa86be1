"""The outputs of a block that raises while the run goes on, or still records its row.

That happens at a StopRun, and inside a disabled subsystem. Compiled code then has the value of the
formula without its `raise`. Python cannot go on past one, so the interpreter asks the graph.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..frontend.traced_model import TracedModel
from ..ir.evaluation import Evaluation
from ..ir.functions import calls_python
from ..ir.graph import Node, nodes_of
from ..ir.ops import Op

Leaves = Mapping[Op, Mapping[Any, Any]]
"""The values of a template's leaves, by operation and name."""


def outputs_past_raise(traced: TracedModel, block: str, leaves: Leaves) -> dict[str, np.ndarray]:
    """Those outputs that the graph alone can give."""

    def leaf(node: Node) -> np.ndarray:
        whole = np.ravel(leaves[node.op][node.payload.name]).astype(float)
        return whole[node.payload.first :][: node.size, None]

    if block in traced.untraced:
        return {}
    graph, found = traced.graph, {}
    evaluate = Evaluation(graph, 1, leaf)
    for name, refs in traced.templates[block].outputs.items():
        if not any(calls_python(graph.nodes[index]) for index in graph.ancestors(nodes_of(refs))):
            found[name] = evaluate(refs).reshape(refs.shape).copy()
    return found
