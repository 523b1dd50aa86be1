"""The values that RK4's stages compute beside the derivatives, to see if anything switches."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...frontend.hybrid.freezing import rounded_operand
from ...frontend.hybrid.switches import Switches
from ...ir.graph import ONE, SHIFT, Graph, Ref, Refs, run_of
from ...ir.symbolic import Symbolic
from ...numerics import rk4_tests
from ..gates import Gates
from .steady import gates_of_switches


class Watch(NamedTuple):
    fails: Callable[..., Any]
    """The test of `rk4_tests` for these values."""
    gate: Ref


def watched_values(graph: Graph, switches: Switches, gates: Gates) -> dict[Watch, Refs]:
    """It adds their nodes to `graph`, which holds the program's."""
    needed = gates_of_switches(switches, gates)
    found: dict[Watch, list[Refs]] = collections.defaultdict(list)

    def add(fails: Callable[..., Any], node: int, values: Symbolic) -> None:
        found[Watch(fails, needed.get(node, ONE))].append(values.refs)

    def read(start: Ref, size: int) -> Symbolic:
        return Symbolic(graph, run_of(start, size))

    for surface in switches.surfaces:
        if surface.low and surface.high:
            add(rk4_tests.fails_guard, surface.node, read(*surface.high) - read(*surface.low))
    for index in switches.roundings:
        node = graph.nodes[index]
        operands = (read(*run) for run in node.runs())
        add(rk4_tests.fails_rounding, index, rounded_operand(node.op, *operands))
    for run, index in switches.phases.items():
        add(rk4_tests.fails_phase, index, read(*run))
    for run, divisor in switches.divisors.items():
        add(rk4_tests.fails_guard, divisor.node, read(*run))
    for root in switches.roots:
        drift = int(np.asarray(root.followed)[-1])
        add(rk4_tests.fails_drift, drift >> SHIFT, read(drift, 1))
    for check in switches.checks:
        if check.in_stages:
            add(rk4_tests.fails_check, check.condition >> SHIFT, read(check.condition, 1) != 0)
    for state in switches.jumps_after_updates:
        is_due = Symbolic(graph, np.asarray(state.jump).ravel()) != Symbolic(
            graph, state.refs.ravel()
        )
        found[Watch(rk4_tests.fails_check, ONE)].append((is_due * 1.0).refs)
    return {watch: np.concatenate(parts) for watch, parts in found.items()}
