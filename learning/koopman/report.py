"""How well a Koopman model predicts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...blocks.koopman import KoopmanModel
from .data import Episode

_MOST_WINDOWS = 200


@dataclass(frozen=True)
class Report:
    eigenvalues: np.ndarray
    condition: float
    """Of the regressors, each scaled to unit RMS."""
    rolled: np.ndarray
    """The RMS error of each state on held-out data after 1, 2, ... steps of the lifted state."""
    relifted: np.ndarray
    """The same when each predicted state is lifted anew. Both are empty if nothing was held out."""

    def text(self, names: Sequence[str] = ()) -> str:
        sizes = abs(np.delete(self.eigenvalues, abs(self.eigenvalues - 1).argmin()))
        lines = [
            f"{len(sizes)} eigenvalues besides the constant's 1, the largest of size "
            f"{sizes[0]:.4g}; {(sizes > 1 + 1e-6).sum()} outside the unit circle. "
            f"Condition number {self.condition:.2g}."
        ]
        if not len(self.rolled):
            return f"{lines[0]}\nThere is too little data to hold any out."
        labels, steps = self._labels(names), len(self.rolled)
        heads = "1 step", f"{steps} rolled", f"{steps} re-lifted"
        width = max(18, *map(len, labels))
        lines += ["", "Held-out RMS error".ljust(width) + "".join(head.rjust(14) for head in heads)]
        for label, *errors in zip(
            labels, self.rolled[0], self.rolled[-1], self.relifted[-1], strict=True
        ):
            lines.append(label.ljust(width) + "".join(f"{error:14.3g}" for error in errors))
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.text()

    def _labels(self, names: Sequence[str]) -> Sequence[str]:
        return names or [f"x[{i}]" for i in range(self.rolled.shape[1])]

    def plot(self, names: Sequence[str] = (), managed: bool = True) -> Any:
        """A figure of the eigenvalues, and of the error against the steps ahead."""
        import matplotlib

        from ...scope.plots import STYLE, new_figure

        with matplotlib.rc_context(STYLE):
            figure = new_figure(12, 4, managed)
            plane, *sides = figure.subplots(1, 3)
            turn = np.linspace(0, 2 * np.pi, 200)
            plane.plot(np.cos(turn), np.sin(turn), color="#999", lw=0.8)
            plane.plot(self.eigenvalues.real, self.eigenvalues.imag, "x")
            plane.set(title="eigenvalues", aspect="equal")
            sides[1].sharey(sides[0])
            for axes, errors, title in zip(
                sides, (self.rolled, self.relifted), ("rolled forward", "re-lifted"), strict=True
            ):
                axes.set_prop_cycle(color=matplotlib.colormaps["tab20"]([*range(0, 20, 2), 1, 3]))
                axes.semilogy(np.arange(1, len(errors) + 1), np.maximum(errors, 1e-17))
                axes.set(title=f"held-out RMS error, {title}", xlabel="steps ahead")
                axes.yaxis.set_major_formatter("{x:g}")
                axes.yaxis.set_minor_formatter("")
                axes.xaxis.get_major_locator().set_params(integer=True)
            low, high = axes.get_ylim()
            axes.set_ylim(10 ** np.floor(np.log10(low)), 10 ** np.ceil(np.log10(high)))
            axes.legend(
                axes.lines[:12],
                self._labels(names)[: len(axes.lines)][:12],
                loc="center left",
                bbox_to_anchor=(1, 0.5),
            )
        return figure


def assess(
    model: KoopmanModel,
    held: list[Episode],
    horizon: int,
    condition: float,
    eigenvalues: np.ndarray,
) -> Report:
    past, empty = model.past_inputs, np.zeros((0, len(model.state_mean)))
    horizon = min(horizon, max((len(u) - past for _, u in held), default=0))
    if horizon < 1:
        return Report(eigenvalues, condition, empty, empty)
    starts = [
        (x, u, k) for x, u in held for k in range(past, len(u) - horizon + 1, -(-horizon // 2))
    ]
    windows = [
        (x[k : k + horizon + 1], u[k : k + horizon], u[k - past : k][::-1])
        for x, u, k in starts[:: len(starts) // _MOST_WINDOWS + 1]
    ]
    truth, inputs, before = map(np.stack, zip(*windows, strict=True))
    with np.errstate(all="ignore"):
        misses = (
            model.predict(truth[:, 0], inputs, relift=r, past=before) - truth for r in (False, True)
        )
        rolled, relifted = (np.sqrt(np.mean(miss[:, 1:] ** 2, axis=0)) for miss in misses)
    return Report(eigenvalues, condition, rolled, relifted)
