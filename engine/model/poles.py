"""Which side of the edge of stability a matrix's poles are on, given rounding."""

from __future__ import annotations

import numpy as np


def growth_rates(A: np.ndarray, discrete: bool) -> np.ndarray:
    """For each pole its real part, or |z| − 1. That is 0 if rounding could account for it."""
    import scipy.linalg

    if not len(A):
        return np.zeros(0)
    balanced, _ = scipy.linalg.matrix_balance(A, permute=False)
    poles = np.linalg.eigvals(balanced)
    rates = abs(poles) - 1 if discrete else poles.real
    speeds = abs(poles - 1) if discrete else abs(poles)
    rounding = 1e-9 * speeds + 1e-13 * np.linalg.norm(balanced, 1)
    return np.where(abs(rates) <= rounding, 0.0, rates)
