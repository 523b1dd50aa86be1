"""A Program with all its formulas copied anew."""

from __future__ import annotations

import dataclasses

import numpy as np

from ...ir.rewrite import Rewriter
from ..program import Check, Program, Variable


def rewritten(program: Program, on_ticks: Rewriter, between_ticks: Rewriter) -> Program:
    """`between_ticks` copies what the solver's steps compute, and `on_ticks` all else."""

    def variable(old: Variable) -> Variable:
        return dataclasses.replace(
            old,
            refs=on_ticks(old.refs),
            next=None if old.next is None else on_ticks(old.next),
            derivative=None if old.derivative is None else between_ticks(old.derivative),
            jump=None if old.jump is None else between_ticks(old.jump),
            followed=None if old.followed is None else between_ticks(old.followed),
        )

    def check(old: Check) -> Check:
        copy = between_ticks if old.is_between_ticks else on_ticks
        return dataclasses.replace(old, condition=int(copy(np.array(old.condition))))

    return dataclasses.replace(
        program,
        signals={port: on_ticks(refs) for port, refs in program.signals.items()},
        holds=list(map(variable, program.holds)),
        states=list(map(variable, program.states)),
        checks=list(map(check, program.checks)),
        gates=on_ticks(np.array(program.gates, dtype=np.int64)).tolist(),
    )
