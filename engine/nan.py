"""What a block does about NaN in a signal that it decides on.

Every comparison with NaN is false, so a block that only compares would choose a branch in silence.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .errors import fail_if


class NaNInput(FloatingPointError):
    """The run reports this at the block where the NaN arose, if that is known."""


def not_finite(what: str) -> FloatingPointError:
    return FloatingPointError(
        f"{what} became NaN or infinite. Look for a division by zero, the root or logarithm of a "
        "negative number, an unstable loop, or a step that is too long"
    )


def keep_nan(signal: Any, decision: Any) -> Any:
    """`decision`, but NaN where `signal` is. It fails the run once something uses it."""
    return np.where(np.isnan(signal), signal, decision)[()]


def refuse_nan(signal: Any) -> None:
    """For a decision that acts on the run itself, and so cannot be passed on."""
    fail_if(np.isnan(signal), NaNInput("its input is NaN. Look at the blocks that lead to it"))
