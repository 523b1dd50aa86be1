"""A model's error on data that it has not seen, and the plot of it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...blocks.arx.model import ARXModel


class Trial(NamedTuple):
    """A model's predictions of the rows of a record from `first` on."""

    first: int
    measured: np.ndarray
    one_step: np.ndarray
    free_run: np.ndarray

    def rmse(self, predicted: np.ndarray) -> float:
        """Infinite for a run that diverged."""
        with np.errstate(all="ignore"):
            error = float(np.sqrt(np.mean((predicted - self.measured) ** 2)))
        return error if np.isfinite(error) else np.inf


def trial(model: ARXModel, u: np.ndarray, y: np.ndarray, first: int) -> Trial:
    lag = model.lag
    u, y = u[first - lag :], y[first - lag :]
    return Trial(first, y[lag:], model.predict(u, y)[lag:], model.simulate(u, y[:lag])[lag:])


def plot_trial(tried: Trial, name: str, sample_time: float | None) -> Any:
    import matplotlib

    from ...scope.panels import COLOURS
    from ...scope.plots import STYLE, new_figure

    measured, curves = tried.measured, {"one step": tried.one_step, "free run": tried.free_run}
    times = (tried.first + np.arange(len(measured))) * (sample_time or 1)
    # A free run that diverges must not flatten the rest.
    reach = np.ptp(measured) or 1.0
    low, high = measured.min() - reach, measured.max() + reach
    with matplotlib.rc_context(STYLE):
        figure = new_figure(9, 5.5, managed=False)
        top, bottom = figure.subplots(2, sharex=True, height_ratios=[3, 2])
        top.plot(times, measured, color="0.7", linewidth=2.5, label="measured")
        for (label, values), colour, layer in zip(curves.items(), COLOURS, (4, 3), strict=False):
            shown = np.where((values >= low) & (values <= high), values, np.nan)
            look = {"color": colour, "linewidth": 0.9}
            top.plot(times, shown, label=label, **look)
            text = f"{label}, RMSE {tried.rmse(values):.3g}"
            bottom.plot(times, shown - measured, label=text, zorder=layer, **look)
        top.set(title=f"{name} on held-out data")
        bottom.set(title="prediction − measurement", xlabel="time (s)" if sample_time else "sample")
        for axes in (top, bottom):
            axes.margins(x=0)
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure
