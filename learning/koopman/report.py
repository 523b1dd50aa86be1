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
from .excitation import LITTLE_EXCITATION
from .regression import Ridge
from .selection import Choice, Validation
from .windows import Record, Windows, longest_run

MAX_HORIZON = 10_000
_MOST_VALUES = 10_000_000
"""In the windows of a test. Beyond that, not every sample starts one."""
_DIVERGED = 10
"""An error of this many times the state's whole range."""
_ROUNDING = 1e-12


@dataclasses.dataclass(frozen=True)
class Report:
    """Each error is the RMS of each state after 1, 2, ... steps, or empty if nothing was tested."""

    model: KoopmanModel = dataclasses.field(repr=False)
    error: np.ndarray
    """Of `predict` with its defaults."""
    hold: np.ndarray
    """Of the baseline, which predicts that the state stays as it is."""
    rolled: np.ndarray
    relifted: np.ndarray
    for_control: np.ndarray
    windows: int
    diverged: int
    """In how many of the windows `predict` does."""
    is_of_test: bool
    """Whether the errors are of separate test data, or else of the folds held out."""
    ridge: Ridge | None = None
    condition: float | None = None
    """Of the regressors, each scaled to unit RMS. Like the ridge, only a fit knows it."""
    excitation: np.ndarray | None = None
    """The share of each input that does not follow from the rest of the fit's data."""

    @property
    def eigenvalues(self) -> np.ndarray:
        return self.model.eigenvalues

    @property
    def worse(self) -> list[int]:
        """The states that it predicts worse than the baseline, over all steps or at the last."""
        return self._worse(self.error)

    def _worse(self, error: np.ndarray) -> list[int]:
        if not self.windows:
            return []
        is_better = error[-1] <= self.hold[-1] + _ROUNDING
        is_better &= error.mean(axis=0) <= self.hold.mean(axis=0) + _ROUNDING
        return [int(i) for i in np.flatnonzero(~is_better)]

    def text(self, names: Sequence[str] = ()) -> str:
        labels = self._labels(names)
        parts = [_wrapped([self._form(), _stability(self.model)])]
        if self.windows:
            parts += [self._table(labels), _wrapped(self._verdict(labels))]
        else:
            parts.append("No data was held out, so its error is not known.")
        parts.append(_wrapped(self._on_control(labels) + self._on_excitation()))
        return "\n\n".join(part for part in parts if part)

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
        text += f" Ridge {self.ridge.everything:g}"
        if math.isinf(self.ridge.nonlinear):
            text += ", with no nonlinear terms"
        elif self.ridge.nonlinear:
            text += f", and {self.ridge.nonlinear:g} on the nonlinear terms"
        return f"{text}. Condition number {self.condition:.2g}."

    def _table(self, labels: Sequence[str]) -> str:
        steps = len(self.error)
        columns = {"1 step": self.error[0]}
        if steps > 1:
            columns[f"{steps} steps"] = self.error[-1]
        columns["hold state"] = self.hold[-1]
        if self.model.is_refined:
            columns["for control"] = self.for_control[-1]
        elif self.model.relift:
            columns["if rolled"] = self.rolled[-1]
        else:
            columns["if re-lifted"] = self.relifted[-1]
        title = "Test RMS error" if self.is_of_test else "Held-out RMS error"
        width = max(len(title), *map(len, labels))
        lines = [title.ljust(width) + "".join(head.rjust(14) for head in columns)]
        for label, *errors in zip(labels, *columns.values(), strict=True):
            cells = [f"{error:.3g}" if error < np.inf else "diverges" for error in errors]
            lines.append(label.ljust(width) + "".join(cell.rjust(14) for cell in cells))
        return "\n".join(lines)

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

    def _on_control(self, labels: Sequence[str]) -> list[str]:
        if not self.model.is_refined:
            return []
        lines = []
        if self.model.input_share < 1:
            lines.append(
                f"It keeps only {100 * self.model.input_share:g} % of the inputs' effect, because "
                "that predicts these logs better. So it cannot tell what other inputs would do."
            )
        lines.append("KoopmanMPC uses the plain one-step fit, model.for_control.")
        if worse := self._worse(self.for_control):
            names = ", ".join(labels[i] for i in worse)
            lines[-1] += f" That is worse than holding the state for {names}."
        return lines

    def _on_excitation(self) -> list[str]:
        if self.excitation is None or not (self.excitation < LITTLE_EXCITATION).any():
            return []
        least = self.excitation.argmin()
        return [
            f"Only {100 * self.excitation[least]:.1f} % of input {least} does not follow from the "
            "rest of the log. If a controller set it, the model may have learned that controller, "
            "and answer an input with the wrong size or sign. For control, add noise to the inputs "
            "while you record."
        ]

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


def _stability(model: KoopmanModel) -> str:
    values = model.eigenvalues
    sizes = abs(np.delete(values, abs(values - 1).argmin()))
    outside = (sizes > 1 + 1e-6).sum()
    text = (
        f"{len(sizes)} eigenvalues besides the constant's 1, the largest of size "
        f"{sizes[0]:.4g}; {outside} outside the unit circle."
    )
    if not outside:
        return text
    doubling = math.log(2) / math.log(sizes[0])
    return f"{text} Rolled forward it is unstable: a mode doubles in {doubling:,.1f} steps."


def _wrapped(paragraphs: Sequence[str]) -> str:
    return "\n".join(textwrap.fill(text, 100, break_on_hyphens=False) for text in paragraphs)


def held_out_report(choice: Choice, validation: Validation, excitation: np.ndarray) -> Report:
    pairs = list(zip(choice.trial.models, validation.windows, strict=True))
    report = _assess(choice.model, pairs if validation.folds else [], is_of_test=False)
    ridge, condition = choice.trial.ridge, choice.form.sums.condition()
    return dataclasses.replace(report, ridge=ridge, condition=condition, excitation=excitation)


def score_koopman(
    model: KoopmanModel, states: Any, inputs: Any = None, *, horizon: int = 20
) -> Report:
    """The report of a model on other episodes, predicted from each sample for `horizon` steps."""
    if not isinstance(model, KoopmanModel):
        raise DiagramError("model should be a Koopman model. Read a file with load_koopman")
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
    if (fit := model.report) is None:
        return report
    return dataclasses.replace(
        report, ridge=fit.ridge, condition=fit.condition, excitation=fit.excitation
    )


def _assess(
    model: KoopmanModel, pairs: Sequence[tuple[KoopmanModel, Windows]], is_of_test: bool
) -> Report:
    """Each pair is a fit of the model, and windows that it has not seen."""
    if not pairs:
        empty = np.zeros((0, len(model.state_mean)))
        return Report(model, empty, empty, empty, empty, empty, 0, 0, is_of_test)
    truth = np.concatenate([part.truth for _, part in pairs])
    start = np.concatenate([part.start for _, part in pairs])[:, None]
    rolled, relifted = (
        np.concatenate([part.predicted(fit, relift) for fit, part in pairs])
        for relift in (False, True)
    )
    predicted = plain = relifted if model.relift else rolled
    if model.is_refined:
        plain = np.concatenate([part.predicted(fit.for_control) for fit, part in pairs])
    # The spread of the fit's data counts too, because a state may rest throughout a test.
    bound = _DIVERGED * np.maximum(np.ptp(truth, axis=(0, 1)), model.state_scale)
    is_bounded = np.all(abs(predicted - truth) <= bound, axis=(1, 2))
    return Report(
        model,
        error=_rms(predicted - truth),
        hold=_rms(start - truth),
        rolled=_rms(rolled - truth),
        relifted=_rms(relifted - truth),
        for_control=_rms(plain - truth),
        windows=len(truth),
        diverged=int(np.sum(~is_bounded)),
        is_of_test=is_of_test,
    )


def _rms(misses: np.ndarray) -> np.ndarray:
    """Over the windows, and infinite if one of them is not finite."""
    with np.errstate(all="ignore"):
        rms = np.sqrt(np.mean(misses**2, axis=0))
    return np.where(np.isnan(rms), np.inf, rms)
