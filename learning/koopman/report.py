"""How well a Koopman model predicts."""

from __future__ import annotations

import dataclasses
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...blocks.koopman import KoopmanModel
from ...engine import DiagramError, whole_number
from .data import make_continuous, read_episodes
from .regression import Ridge
from .selection import Choice, Validation
from .windows import Record, Windows, longest_run

MAX_HORIZON = 10_000
_MOST_VALUES = 10_000_000
"""In the windows of a test. Beyond that, not every sample starts one."""
_DIVERGED = 10
"""An error of this many times the state's whole range."""


@dataclasses.dataclass(frozen=True)
class Report:
    """Each error is the RMS of each state after 1, 2, ... steps, or empty if nothing was tested."""

    model: KoopmanModel = dataclasses.field(repr=False)
    eigenvalues: np.ndarray
    error: np.ndarray
    """Of `predict` with its defaults."""
    hold: np.ndarray
    """Of the baseline, which predicts that the state stays as it is."""
    rolled: np.ndarray
    relifted: np.ndarray
    windows: int
    diverged: int
    """In how many of the windows `predict` does."""
    is_of_test: bool
    """Whether the errors are of separate test data, or else of the folds held out."""
    ridge: Ridge | None = None
    condition: float | None = None
    """Of the regressors, each scaled to unit RMS. Like the ridge, only a fit knows it."""

    @property
    def worse(self) -> list[int]:
        """The states that it predicts worse than the baseline, over all steps or at the last."""
        if not self.windows:
            return []
        is_better = (self.error <= self.hold + 1e-12)[-1]
        is_better &= self.error.sum(axis=0) <= self.hold.sum(axis=0) + 1e-12
        return [int(i) for i in np.flatnonzero(~is_better)]

    def text(self, names: Sequence[str] = ()) -> str:
        labels = self._labels(names)
        parts = [_wrapped([self._form(), self._stability()])]
        if self.windows:
            parts += [self._table(labels), _wrapped(self._verdict(labels))]
        else:
            parts.append("No data was held out, so its error is not known.")
        return "\n\n".join([*parts, *filter(None, [_wrapped(self._for_control())])])

    def __str__(self) -> str:
        return self.text()

    def _labels(self, names: Sequence[str]) -> Sequence[str]:
        return names or [f"x[{i}]" for i in range(len(self.model.state_mean))]

    def _form(self) -> str:
        words = ["bilinear" if self.model.bilinear else "linear"]
        words.append("re-lifted" if self.model.relift else "rolled")
        if self.model.corrections is not None:
            words.append(f"corrected over {len(self.model.corrections)} steps")
        text = f"The model is {', '.join(words)}."
        if self.ridge is None:
            return text
        more = {"the nonlinear terms": self.ridge.nonlinear, "the inputs": self.ridge.inputs}
        added = "".join(f", {value:g} on {terms}" for terms, value in more.items() if value)
        return (
            f"{text} Ridge {self.ridge.everything:g}{added}. Condition number {self.condition:.2g}."
        )

    def _stability(self) -> str:
        sizes = abs(np.delete(self.eigenvalues, abs(self.eigenvalues - 1).argmin()))
        outside = (sizes > 1 + 1e-6).sum()
        text = (
            f"{len(sizes)} eigenvalues besides the constant's 1, the largest of size "
            f"{sizes[0]:.4g}; {outside} outside the unit circle."
        )
        if not outside:
            return text
        doubling = math.log(2) / math.log(sizes[0])
        return f"{text} Rolled forward it is unstable: a mode doubles in {doubling:,.1f} steps."

    def _table(self, labels: Sequence[str]) -> str:
        steps = len(self.error)
        columns = {
            "1 step": self.error[0],
            f"{steps} steps": self.error[-1],
            "hold state": self.hold[-1],
            "if rolled" if self.model.relift else "if re-lifted": self._other[-1],
        }
        if steps == 1:
            del columns["1 steps"]
        title = "Test RMS error" if self.is_of_test else "Held-out RMS error"
        width = max(len(title), *map(len, labels))
        lines = [title.ljust(width) + "".join(head.rjust(14) for head in columns)]
        for label, *errors in zip(labels, *columns.values(), strict=True):
            cells = [f"{error:.3g}" if error < np.inf else "diverges" for error in errors]
            lines.append(label.ljust(width) + "".join(cell.rjust(14) for cell in cells))
        return "\n".join(lines)

    @property
    def _other(self) -> np.ndarray:
        """The error with the way of lifting that the model does not use."""
        return self.rolled if self.model.relift else self.relifted

    def _verdict(self, labels: Sequence[str]) -> list[str]:
        lines = []
        if self.diverged:
            lines.append(f"It diverges in {self.diverged:,} of {self.windows:,} windows.")
        if self.worse:
            names = ", ".join(labels[i] for i in self.worse)
            lines.append(f"It is worse than holding the state for {names}.")
        return lines or [
            f"It beats holding the state, for every state, on {self.windows:,} windows."
        ]

    def _for_control(self) -> list[str]:
        lines = []
        if self.model.control_weights is not None:
            lines.append(
                "It predicts better with the inputs' effect shrunk, a sign of closed-loop logs. "
                "For control, record with more noise added to the inputs."
            )
        if self.model.control_weights is not None or self.model.corrections is not None:
            lines.append("KoopmanMPC uses the plain one-step fit, model.for_control.")
        return lines

    def plot(self, names: Sequence[str] = (), managed: bool = True) -> Any:
        """A figure of the eigenvalues, and of the error against the steps ahead."""
        import matplotlib

        from ...scope.plots import STYLE, new_figure

        title = "test RMS error" if self.is_of_test else "held-out RMS error"
        with np.errstate(all="ignore"):
            panels = {title: self.error, "over that of holding the state": self.error / self.hold}
        with matplotlib.rc_context(STYLE):
            figure = new_figure(12, 4, managed)
            plane, *sides = figure.subplots(1, 3)
            turn = np.linspace(0, 2 * np.pi, 200)
            plane.plot(np.cos(turn), np.sin(turn), color="#999", lw=0.8)
            plane.plot(self.eigenvalues.real, self.eigenvalues.imag, "x")
            plane.set(title="eigenvalues", aspect="equal")
            for axes, (title, errors) in zip(sides, panels.items(), strict=True):
                axes.set_prop_cycle(
                    color=matplotlib.colormaps["tab20"]([*range(0, 20, 2), 1, 3, 5])
                )
                axes.semilogy(np.arange(1, len(errors) + 1), np.clip(errors, 1e-17, 1e17))
                axes.set(title=title, xlabel="steps ahead")
                axes.yaxis.set_major_formatter("{x:g}")
                axes.yaxis.set_minor_formatter("")
                axes.xaxis.get_major_locator().set_params(integer=True)
            shown = list(axes.lines[:13])
            labels = self._labels(names)[: len(shown)]
            axes.legend(shown, labels, loc="center left", bbox_to_anchor=(1, 0.5))
            axes.axhline(1, color="#999", lw=0.8, ls="--")
            for axes in sides:
                low, high = axes.get_ylim()
                axes.set_ylim(10 ** np.floor(np.log10(low)), 10 ** np.ceil(np.log10(high)))
        return figure


def _wrapped(paragraphs: Sequence[str]) -> str:
    return "\n".join(textwrap.fill(text, 100, break_on_hyphens=False) for text in paragraphs)


def held_out_report(choice: Choice, validation: Validation) -> Report:
    pairs = list(zip(choice.trial.models, validation.windows, strict=True))
    report = _assess(choice.model, pairs if validation.folds else [], is_of_test=False)
    condition = choice.form.sums.condition()
    return dataclasses.replace(report, ridge=choice.trial.ridge, condition=condition)


def score_koopman(
    model: KoopmanModel, states: Any, inputs: Any = None, *, horizon: int = 20
) -> Report:
    """The report of a model on other episodes, predicted from each sample for `horizon` steps."""
    whole_number("horizon", horizon, 1, MAX_HORIZON)
    episodes = read_episodes(states, inputs)
    sizes = len(model.state_mean), len(model.input_mean)
    found = episodes[0].states.shape[1], episodes[0].inputs.shape[1]
    if found != sizes:
        raise DiagramError(
            f"the test data has {found[0]} states and {found[1]} inputs, and the model {sizes[0]} "
            f"and {sizes[1]}. Give the same columns"
        )
    make_continuous(episodes, model.frame)
    record = Record(episodes, model)
    steps = min(horizon, longest_run(record.samples))
    if not steps:
        raise DiagramError("the test data is too short to predict a step. Give longer episodes")
    windows = record.windows_within(record.samples, steps, _MOST_VALUES // (steps * sizes[0]) + 1)
    report = _assess(model, [(model, windows)], is_of_test=True)
    if model.report is None:
        return report
    return dataclasses.replace(report, ridge=model.report.ridge, condition=model.report.condition)


def _assess(
    model: KoopmanModel, pairs: Sequence[tuple[KoopmanModel, Windows]], is_of_test: bool
) -> Report:
    """Each pair is a fit of the model, and windows that it has not seen."""
    if not pairs:
        empty = np.zeros((0, len(model.state_mean)))
        return Report(model, model.eigenvalues, empty, empty, empty, empty, 0, 0, is_of_test)
    truth = np.concatenate([part.truth for _, part in pairs])
    start = np.concatenate([part.start for _, part in pairs])[:, None]
    with np.errstate(all="ignore"):
        rolled, relifted = (
            np.concatenate([part.predicted(fit, relift) for fit, part in pairs]) - truth
            for relift in (False, True)
        )
        misses = relifted if model.relift else rolled
        errors = [np.sqrt(np.mean(e**2, axis=0)) for e in (misses, start - truth, rolled, relifted)]
    # The spread of the fit's data counts too, because a state may rest throughout a test.
    bound = _DIVERGED * np.maximum(np.ptp(truth, axis=(0, 1)), model.state_scale)
    diverged = int(np.sum(~np.all(abs(misses) <= bound, axis=(1, 2))))
    error, hold, rolled, relifted = (np.where(np.isnan(e), np.inf, e) for e in errors)
    return Report(
        model, model.eigenvalues, error, hold, rolled, relifted, len(truth), diverged, is_of_test
    )
