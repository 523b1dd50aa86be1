"""A linear model in state space, and what a control engineer asks of one."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..engine import PAST, DiagramError, figure_of, format_time, listed, read_seconds
from .delayed import MAX_STATES, System, in_s_plane
from .margins import Crossing, Margins, by_nearness, crossings, stabilising
from .sampling import sampled, samples_held
from .stability import is_stable, round_trip

MOST_PRINTED = 6


class Variable(NamedTuple):
    """A state of a model, or one number that passes through a delay."""

    block: str
    name: str
    value: float
    rank: int
    """Its block's place in the diagram."""
    age: float = math.inf
    """Of a delayed sample: how long ago it was taken at the end of a period, in periods."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LinearModel:
    """x′ = Ax + Bu and y = Cx + Du; with a `sample_time` in seconds, x[k+1] = Ax + Bu.

    The frequency response, the margins and `stable` keep each delay exact. In the matrices a delay
    is a state for each sample that it holds, or else a Padé filter: see `approximated`.
    """

    system: System
    drift: np.ndarray
    """How the system's states and channels change at the operating point."""
    variables: list[Variable]
    """The system's states, and then its channels."""
    inputs: list[str]
    outputs: list[str]
    input_values: np.ndarray
    cuts: list[str]
    """The blocks whose slope of 0 cuts a path from the inputs to the outputs."""
    approximated: list[str]
    """The delays that are Padé filters in the matrices, and so in the poles."""
    step: float
    """The diagram's, in seconds."""
    is_loop: bool = False
    """Whether it is a loop gain, signed for negative feedback."""

    @property
    def sample_time(self) -> float | None:
        return self.system.sample_time

    @property
    def dt(self) -> float | None:
        """The sample time under the name that other libraries, and the linear blocks, look for."""
        return self.sample_time

    @property
    def A(self) -> np.ndarray:
        return self._expansion[0].A

    @property
    def B(self) -> np.ndarray:
        return self._expansion[0].B[:, :-1]

    @property
    def C(self) -> np.ndarray:
        return self._expansion[0].C

    @property
    def D(self) -> np.ndarray:
        return self.system.D[self.system.channels :, self.system.channels :]

    @property
    def states(self) -> list[str]:
        return [state.name for state in self._expansion[1]]

    @property
    def state_values(self) -> np.ndarray:
        """The operating point, from which x and u are measured."""
        return np.array([state.value for state in self._expansion[1]], dtype=float)

    @property
    def offset(self) -> np.ndarray:
        """In the diagram's own states and inputs, the model is Ax + Bu + offset."""
        x, u, drift = self.state_values, self.input_values, self._expansion[0].B[:, -1]
        terms = np.column_stack([drift, x * bool(self.sample_time), -self.A * x, -self.B * u])
        offset = terms.sum(axis=1)
        return np.where(abs(offset) <= 1e-10 * abs(terms).sum(axis=1), 0.0, offset)

    @functools.cached_property
    def _orders(self) -> list[int]:
        """How many states each channel has in the matrices."""
        if self.sample_time or not self.system.channels:
            return self.system.samples
        # A Padé filter must hold the phase for as long as a loop through it has any gain.
        system = self.system.closed() if self.is_loop else self.system
        grid = system.grid(100, 300)
        gains = round_trip(system, system.open_gains(grid * (1e-6 + 1j)))
        top = np.max(grid[gains > 0.3], initial=0)
        return [min(8 + int(0.6 * top * delay), 40) for delay in system.delays]

    @property
    def order(self) -> int:
        """The number of states. The matrices of too large a model are refused."""
        return len(self.system.A) + sum(self._orders)

    @functools.cached_property
    def _expansion(self) -> tuple[System, list[Variable]]:
        """The system without channels and with the drift as a last input, and its states."""
        states = self._with_delay_states(self._orders, is_sampled=bool(self.sample_time))
        return _in_diagram_order(self._drifting.expanded(self._orders), states, len(self.system.A))

    @property
    def _drifting(self) -> System:
        """The system with the drift as a last input."""
        drift = np.pad(self.drift, (0, len(self.outputs)))
        return self.system.with_matrix(np.column_stack([self.system.matrix, drift]))

    def _with_delay_states(self, orders: list[int], is_sampled: bool) -> list[Variable]:
        """The system's states, and then so many for each channel."""
        count = len(self.system.A)
        states, channels = self.variables[:count], self.variables[count:]
        if channels and count + sum(orders) > MAX_STATES:
            raise DiagramError(
                f"the matrices would have {count + sum(orders):,} states, for the samples in "
                f"'{channels[np.argmax(orders)].block}'. Sample more slowly, or use "
                "`frequency_response`, `margins` and `stable`"
            )
        for channel, order in zip(channels, orders, strict=True):
            newest = channel.age if self.sample_time else 0
            for k in range(order):
                if is_sampled:
                    states.append(channel._replace(name=PAST, age=newest + k))
                else:
                    states.append(channel._replace(name="pade", value=0.0 if k else channel.value))
        return states

    def sampled(self, sample_time: Any) -> LinearModel:
        """A continuous model with its inputs held. A delay's states are its past inputs."""
        period = read_seconds("sample_time", sample_time)
        if self.sample_time or not period:
            raise DiagramError("`sampled` needs a continuous model, and a sample time above 0")
        states = self._with_delay_states(samples_held(self.system, period), is_sampled=True)
        whole, states = _in_diagram_order(
            sampled(self._drifting, period), states, len(self.system.A)
        )
        system, drift = whole.with_matrix(whole.matrix[:, :-1]), whole.B[:, -1]
        return dataclasses.replace(
            self, system=system, drift=drift, variables=states, approximated=[]
        )

    @property
    def resting_input(self) -> np.ndarray:
        """`input_values`, unless the diagram is linear and just passes through this point."""
        x, u = self.state_values, self.input_values
        drift = self.A @ x + self.B @ u - (x if self.sample_time else 0)
        rests = np.all(abs(drift) <= 1e-6 * (abs(self.A) @ abs(x) + abs(self.B) @ abs(u)))
        return u if rests or self.offset.any() else np.zeros_like(u)

    @property
    def poles(self) -> np.ndarray:
        return np.linalg.eigvals(self.A)

    @property
    def stable(self) -> bool:
        """Whether no pole grows, and none between the inputs and the outputs is on the edge."""
        return is_stable(self.system, closed=False)

    def notes(self) -> list[str]:
        """What the numbers do not show."""
        notes = []
        if self.cuts:
            notes.append(f"A slope of 0 cuts a path at: {', '.join(self.cuts)}.")
        if self.approximated:
            where = "this sampled model" if self.sample_time else "the matrices and the poles"
            notes.append(f"In {where}, a Padé filter stands for: {', '.join(self.approximated)}.")
        return notes

    def __repr__(self) -> str:
        kind = f"discrete at {format_time(self.sample_time)}" if self.sample_time else "continuous"
        lines = [f"LinearModel, {kind}", *self.notes()]
        lines += [f"inputs: {listed(self.inputs)}", f"outputs: {listed(self.outputs)}"]
        if self.order > MOST_PRINTED:
            return "\n".join([*lines, f"{self.order:,} states"])
        matrices = [
            f"{name} =\n{getattr(self, name)}" for name in "ABCD" if getattr(self, name).size
        ]
        return "\n".join([*lines, f"states: {listed(self.states) or 'none'}", *matrices])

    def as_loop_gain(self) -> LinearModel:
        return dataclasses.replace(self, system=self.system.scaled(-1), is_loop=True)

    def to_scipy(self) -> Any:
        import scipy.signal

        timing = {"dt": self.sample_time} if self.sample_time else {}
        return scipy.signal.StateSpace(self.A, self.B, self.C, self.D, **timing)

    def to_control(self) -> Any:
        """A python-control system, in whose signal names `_` stands for `.`."""
        import control

        names = {
            key: [n.replace(".", "_") for n in getattr(self, key)]
            for key in ("states", "inputs", "outputs")
        }
        return control.ss(self.A, self.B, self.C, self.D, self.sample_time or 0, **names)

    def frequency_response(self, frequencies: Any) -> np.ndarray:
        """Complex gains of the shape (frequencies, outputs, inputs), at frequencies in rad/s."""
        return self.system.quickest.response(frequencies)

    def continuous_poles(self) -> np.ndarray:
        """The poles in the s-plane. Those of pure delays, at z = 0, are left out."""
        return in_s_plane(self.poles, self.sample_time)

    def frequencies(self, beyond: float = 100, count: int = 1000) -> np.ndarray:
        """A grid in rad/s that reaches a factor `beyond` past the poles, and is dense near them."""
        return self.system.grid(beyond, count)

    def margins(self) -> Margins:
        """The smallest margins, with this model as the loop gain: see `linearize(loop=...)`."""
        none = math.inf, math.nan
        gain, gain_at = next(iter(self._gain_margins), none)
        phase, phase_at = min(self.crossings()[1], key=lambda margin: abs(margin[0]), default=none)
        return Margins(gain, phase, gain_at, phase_at, self._closes_stably)

    def gain_margins(self) -> list[Crossing]:
        """The nearest factors below and above 1, of which an unstable plant's loop has both."""
        below = [margin for margin in self._gain_margins if margin[0] < 1]
        above = [margin for margin in self._gain_margins if margin[0] >= 1]
        return below[:1] + above[:1]

    @functools.cached_property
    def _gain_margins(self) -> list[Crossing]:
        """The nearest first. Of an unstable loop: those that make it stable, if any do."""
        factors = self.crossings()[0]
        if len(factors) > 1 and not self._closes_stably:
            factors = stabilising(self.system, factors) or factors
        return by_nearness(factors)

    @functools.cached_property
    def _closes_stably(self) -> bool:
        return is_stable(self.system, closed=True)

    @property
    def is_zero(self) -> bool:
        """Whether no input moves any output."""
        return not self.frequency_response(self.frequencies(count=20)).any()

    def crossings(self) -> tuple[list[Crossing], list[Crossing]]:
        """The gain margins, and the phase margins."""
        return self._crossings

    @functools.cached_property
    def _crossings(self) -> tuple[list[Crossing], list[Crossing]]:
        if self.D.shape != (1, 1):
            raise DiagramError("margins need one input and one output. Pick one element of each")
        self.require_response("margins")
        return crossings(self.system)

    def require_response(self, purpose: str) -> None:
        if self.is_zero:
            cause = f"A slope of 0 cuts it at: {listed(self.cuts)}. " if self.cuts else ""
            raise DiagramError(
                f"the response is zero here, so it has no {purpose}. {cause}If a block is at its "
                "limit or switched off, choose another operating point with `at`"
            )

    def bode(self) -> Any:
        """A matplotlib figure."""
        return figure_of(self)


def _in_diagram_order(
    system: System, states: list[Variable], named: int
) -> tuple[System, list[Variable]]:
    """Sorts the states. Those past the first `named` belong to delays, and get their numbers."""
    order = sorted(range(len(states)), key=lambda i: (states[i].rank, states[i].age))
    numbers: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
    ordered = []
    for i in order:
        state = states[i]
        if i >= named:
            state = state._replace(name=f"{state.block}.{state.name}[{next(numbers[state.block])}]")
        ordered.append(state)
    A, B, C = system.A[np.ix_(order, order)], system.B[order], system.C[:, order]
    return dataclasses.replace(system, A=A, B=B, C=C), ordered
