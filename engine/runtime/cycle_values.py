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
from ..model.parameters import ParameterKey
from ..model.signals import Port
from ..model.variables import Memory


def cycle_evaluation(
    traced: TracedModel,
    signal: Callable[[Port], np.ndarray],
    memory: Memory,
    parameters: Mapping[ParameterKey, Any],
    tick: int,
    stage: float = 0.0,
    all_due: bool = False,
) -> Evaluation:
    """`signal` gives those from outside the cycle."""
    sources: dict[Op, Callable[[Any], Any]] = {
        Op.INPUT: signal,
        Op.STATE: memory.__getitem__,
        Op.PARAMETER: parameters.__getitem__,
        Op.TICK: lambda _: tick,
        Op.STAGE: lambda _: stage,
        Op.ENABLED: lambda clock: all_due or clock.is_due(tick),
    }

    def leaf(node: Node) -> np.ndarray:
        whole = np.asarray(sources[node.op](node.payload.name), dtype=float)
        return part_of(whole, node)[:, None]

    return Evaluation(traced.graph, 1, leaf)
