"""Estimates what an MPC's model lacks, so that the loop has no offset.

Each element follows a change at once while its errors are smooth from hit to hit. Where they are
rough, as a sensor's noise is, it slows down. So it needs no level of noise, and no unit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...engine import Signal

_FORGETTING = 0.03
_LEAST_TRUST = 0.04


class Estimate(NamedTuple):
    """The rows of a part of the block's state."""

    value: Signal
    error: Signal
    trust: Signal
    size: Signal
    """The recent mean of the error's size."""
    roughness: Signal
    """The same of its change."""


def start(count: int) -> Signal:
    return np.zeros((len(Estimate._fields), count))


def of_one_step(last: Signal, surprise: Signal, gain: Signal) -> Estimate:
    """`surprise` is a measured state, less what the model made of the one measured before.

    Noise enters twice and cancels in the sum of those. So this is an α-β filter, with α = trust.
    """
    before = Estimate(*last)
    now = _with_error(before, (1 - before.trust) * before.error + (surprise - before.value))
    return now._replace(
        value=now.value + now.trust * np.minimum(gain, now.trust * (1 + now.trust) / 2) * now.error
    )


def of_innovation(last: Signal, innovation: Signal, gain: Signal) -> Estimate:
    """The mean of what a Kalman filter did not expect. Its noise is white."""
    before = Estimate(*last)
    now = _with_error(before, innovation - before.value)
    return now._replace(value=now.value + np.minimum(gain, now.trust) * now.error)


def _with_error(before: Estimate, error: Signal) -> Estimate:
    size = before.size + _FORGETTING * (abs(error) - before.size)
    roughness = before.roughness + _FORGETTING * (abs(error - before.error) - before.roughness)
    # White noise changes by 1.4 times its size.
    smoothness = np.where(size > roughness, 2 * (1 - roughness / size), 0.0)
    trust = np.clip(smoothness * smoothness, _LEAST_TRUST, 1)
    return Estimate(before.value, error, trust, size, roughness)
