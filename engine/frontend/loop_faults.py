"""What can be told of a diagram's algebraic loops before the run."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..ir.evaluation import Evaluation
from ..ir.graph import SHIFT, Node
from ..ir.ops import FIXED, Op
from ..model.parameters import ParameterKey
from ..model.ports import Input
from .cycles import NoSolution
from .feedthrough import leaves_behind, part_of
from .program import link
from .traced_model import TracedModel


class SampledLoopWarning(UserWarning):
    """An algebraic loop of sampled blocks was solved, though it may lack a delay."""


def check_loops(traced: TracedModel, parameters: Mapping[ParameterKey, Any]) -> None:
    """Refuse a loop that constants and these values of parameters leave without a solution."""
    program, instances = link(traced), traced.model.instances
    inputs = {f"{name}.value" for name, each in instances.items() if isinstance(each.block, Input)}
    known: dict[Any, Any] = {key: value for key, value in parameters.items() if key not in inputs}
    solved = {
        each.error: each for cycle in traced.cycles if cycle.is_traced for each in cycle.loops
    }
    for each in solved.values():
        if each.start and (guess := _guess(traced, each.guess, known)) is not None:
            known[each.start] = guess
    evaluate = Evaluation(program.graph, 1, lambda leaf: _value(leaf, known))
    for check in program.checks:
        if not isinstance(check.error, NoSolution) or check.error not in solved:
            continue
        leaves = leaves_behind(program.graph, [check.condition >> SHIFT], opaque=Op.HOLD)
        if _are_known(leaves, known) and evaluate(np.array(check.condition)).any():
            blocks = solved[check.error].loop.blocks
            raise instances[check.block].origin.error(str(check.error), blocks=blocks)
    for loop in traced.loops:
        if loop.is_sampled:
            warnings.warn(
                f"the algebraic loop {loop.path} has only sampled blocks. It is solved at each "
                "hit, which a real controller cannot do. If a delay is missing, add a UnitDelay",
                SampledLoopWarning,
                stacklevel=1,
            )


def _guess(traced: TracedModel, refs: np.ndarray, known: Mapping[Any, Any]) -> np.ndarray | None:
    if not _are_known(leaves_behind(traced.graph, (refs >> SHIFT).tolist()), known):
        return None
    return Evaluation(traced.graph, 1, lambda leaf: _value(leaf, known))(refs)


def _are_known(leaves: list[Node], known: Mapping[Any, Any]) -> bool:
    return all(
        leaf.op in FIXED or (leaf.op in (Op.PARAMETER, Op.STATE) and leaf.payload.name in known)
        for leaf in leaves
    )


def _value(leaf: Node, known: Mapping[Any, Any]) -> np.ndarray:
    return part_of(np.asarray(known[leaf.payload.name], dtype=float), leaf)[:, None]
