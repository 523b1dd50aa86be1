"""The outcomes that a method's `if`s on signals are given while it is traced once."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..ir.graph import Ref
from .refusals import Untraceable

MAX_DECISIONS = 300


@dataclass
class Path:
    """One way through the `if`s of a method. Past `script`, every new condition counts as true."""

    script: list[bool] = field(default_factory=list)
    taken: dict[Ref, bool] = field(default_factory=dict)
    asked: int = 0

    def decide(self, condition: Ref) -> bool:
        self.asked += 1
        if len(self.taken) >= MAX_DECISIONS or self.asked > 100 * MAX_DECISIONS:
            raise Untraceable(
                "a `while` on a signal cannot be compiled. Use self.context.while_loop(condition, "
                "body, *carried), or a `for` over a fixed range"
            )
        depth = len(self.taken)
        return self.taken.setdefault(condition, depth >= len(self.script) or self.script[depth])
