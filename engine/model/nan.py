"""What a block does about NaN in a signal that it decides on.

Every comparison with NaN is false, so a block that only compares would choose a branch in silence.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import fail_if


class NotFinite(FloatingPointError):
    """NaN or infinity failed a run. The interpreter can tell in which block it arose."""


def not_finite(what: str) -> NotFinite:
    return NotFinite(f"{what} became NaN or infinite")


def keep_nan(signal: Any, decision: Any) -> Any:
    """`decision`, but NaN where `signal` is. It fails the run once something uses it."""
    return np.where(np.isnan(signal), signal, decision)[()]


def refuse_nan(signal: Any) -> None:
    """For a decision that acts on the run itself, and so cannot be passed on."""
    fail_if(np.isnan(signal), NotFinite("its input is NaN"))
