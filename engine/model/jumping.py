"""The limit on a block's `jump`, which repeats until it changes nothing."""

from __future__ import annotations

from ..numerics.events import MOST_JUMPS as MOST_JUMPS


class EndlessJump(ValueError):
    def __str__(self) -> str:
        return (
            f"its jump still changes the state after {MOST_JUMPS} passes at one instant. Make the "
            "jump end its own condition, and return x as it is when nothing happens"
        )
