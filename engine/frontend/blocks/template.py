"""What tracing one block gives: its methods in the graph, before they are linked."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...ir.graph import Ref
from ...model.block import Block
from ...model.context import Shape
from ...tracing.branches import Outcome
from ...tracing.state_types import StateType

InputShapes = Mapping[str, Shape | None]


class Failure(NamedTuple):
    """A method raises `error` where `condition` is not 0."""

    method: str
    condition: Ref
    error: BaseException


@dataclass
class Template:
    """A block's methods as graphs of the leaves `input`, `own`, `continuous` and `enabled`."""

    state: dict[str, Shape] = field(default_factory=dict)
    types: dict[str, StateType] = field(default_factory=dict)
    decisions: dict[str, set[Ref]] = field(default_factory=dict)
    """By method: the conditions of its `if`s."""
    methods: dict[str, Outcome] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    pinned: Collection[str] = ()
    """The fields that were traced as their values, though they depend on parameters."""
    breaks_ties: set[str] = field(default_factory=set)
    """The methods that make a choice which NumPy leaves open."""
    block: Block | None = None
    """The user's block as it was traced, with its caches filled. None if it is tunable."""

    @property
    def moving(self) -> set[str]:
        """The parts of the state that can change between ticks."""
        return {*self.methods.get("derivative", ()), *self.methods.get("jump", ())}

    @property
    def outputs(self) -> Outcome:
        return self.methods.get("output", {})
