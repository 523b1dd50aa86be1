"""The formulas of a cycle of outputs, as numbers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..frontend.feedthrough import part_of
from ..frontend.traced_model import TracedModel
from ..ir.evaluation import Evaluation
from ..ir.graph import Node
from ..ir.ops import Op

Sources = Mapping[Op, Callable[[Any], Any]]
"""By operation: what gives the whole value of a leaf, from its name."""


def cycle_evaluation(traced: TracedModel, sources: Sources) -> Evaluation:
    def leaf(node: Node) -> np.ndarray:
        whole = np.asarray(sources[node.op](node.payload.name), dtype=float)
        return part_of(whole, node)[:, None]

    return Evaluation(traced.graph, 1, leaf)
