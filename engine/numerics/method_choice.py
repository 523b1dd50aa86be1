"""Chooses between the explicit and the stiff method, from each step's estimate of |hλ|."""

from __future__ import annotations

from typing import Any

import numpy as np

from .accuracy import larger
from .progress import Progress

_UNSTABLE = 2.5
"""Near this, stability limits an explicit step."""
_STABLE = 1.25
"""The stiff method's estimate can be half of the truth."""
_SUSPECT = 0.3
"""Above this, a fast mode can limit an explicit step through its accuracy."""
_VOTES = 10
_SHORT = 0.25
"""With longer steps than this share of a tick, the stiff method has nothing to gain."""


def after_step(p: Progress, stiffness: Any, size: Any) -> Progress:
    """After an accepted step of that size. The next one's size has been chosen."""
    control = p.control
    is_stiff, is_short = control.is_stiff > 0, control.size < _SHORT
    ahead = stiffness * control.size / size
    is_vote = np.where(is_stiff, ahead < _STABLE, (stiffness > _UNSTABLE) & (size < 1))
    votes = np.where(is_vote, control.votes + 1, np.where(is_stiff, 0.0, control.votes - 0.25))
    suspicion = control.suspicion + (~is_stiff & is_short & (stiffness > _SUSPECT))
    tries = suspicion >= control.patience
    changes = (votes >= _VOTES) | tries
    return p.counting(stiff_stretches=changes & ~is_stiff).with_control(
        is_stiff=(is_stiff != changes) * 1.0,
        votes=np.where(changes, 0.0, larger(votes, 0.0)),
        suspicion=np.where(changes, 0.0, suspicion),
        patience=np.where(tries, 2 * control.patience, control.patience),
    )
