"""How much of a result is the solver's error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..engine import DEFAULTS, MAX_TICKS, Result, Settings

ACCURATE = 1e-3
"""The share of its peak by which a signal of an accurate run may err."""
_TIGHTER = 100
_TIGHTEST = 1e-13
_ROUNDING = 1e-13


class SignalError(NamedTuple):
    signal: str
    size: float
    peak: float

    @property
    def share(self) -> float:
        return self.size / (self.peak or 1.0)


def reference_options(settings: Settings) -> dict[str, Any]:
    """Those of a run that errs much less. It has the same ticks, and so the same random draws."""
    tolerance, absolute = (
        min(settings.tolerance, DEFAULTS["tolerance"]),
        settings.absolute_tolerance,
    )
    return {
        "solver": "auto",
        "tolerance": max(tolerance / _TIGHTER, min(tolerance, _TIGHTEST)),
        "absolute_tolerance": absolute and absolute / _TIGHTER,
        "max_steps": min(10 * max(settings.max_steps, DEFAULTS["max_steps"]), MAX_TICKS - 1),
    }


def signal_errors(result: Result, reference: Result) -> list[SignalError]:
    """The largest difference in each recorded signal, over the times that both runs have."""
    rows = min(len(result.rows), len(reference.rows))
    # A run that a block stopped may end between the times of two rows.
    is_shared = result.time[:rows] == reference.time[:rows]
    errors = []
    for wire in {each.text: each for each in result.columns.wires}.values():
        found, right = (run.values(wire)[:rows][is_shared] for run in (result, reference))
        peak = abs(right).max() or abs(found).max()
        errors.append(SignalError(wire.text, float(abs(found - right).max()), float(peak)))
    return errors


def worst_error(errors: Sequence[SignalError]) -> SignalError | None:
    """None if the run is accurate. A signal that is only the others' rounding does not count."""
    noise = _ROUNDING * max((error.peak for error in errors), default=0.0)
    large = [error for error in errors if error.share > ACCURATE and error.size > noise]
    return max(large, key=lambda error: error.share, default=None)
