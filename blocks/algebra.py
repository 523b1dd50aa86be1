"""Blocks that compute a value from their present inputs."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

import numpy as np

from ..engine import (
    CONSTANTS,
    PARAMETER,
    UNTRACED,
    VERBATIM,
    Array,
    Formula,
    Signal,
    Trait,
    Variadic,
    names_in,
    numbered_ports,
    parse_arithmetic,
    without_comments,
)
from .common import Elementwise, require

_EXPONENTIAL = re.compile(r"(?<![\w$])e\s*\*\*(?!\s*[\d$])")
"""`e` to a power that is no plain number or parameter, as it is for the square of an error."""


class Gain(Elementwise):
    """y = gain · u, in any unit.

    A flat list multiplies element by element, and `[[...]]` as a matrix. A matrix with one row
    gives a scalar, and one with one column takes a scalar.
    """

    gain: Array

    def check_parameters(self) -> None:
        require(np.ndim(self.gain) <= 2, self, "gain", "it should be a number, a list or a matrix")

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return matrix_times(self.gain, u) if np.ndim(self.gain) == 2 else self.gain * u


def matrix_times(matrix: Signal, u: Signal) -> Signal:
    """matrix @ u, where a single row or column is a scalar signal."""
    rows, columns = np.shape(matrix)
    y = matrix @ (np.atleast_1d(u) if columns == 1 else u)
    return y[0] if rows == 1 else y


class Sum(Elementwise):
    """y = ±u1 ± u2 ..., with an input for each of `signs`. All in one unit."""

    signs: str = "++"

    def check_parameters(self) -> None:
        require(set(self.signs) in ({"+"}, {"-"}, {"+", "-"}), self, "signs", "use only + and -")

    def input_ports(self, wired: int | Collection[str]) -> tuple[str, ...]:
        return numbered_ports(len(self.signs))

    def output(self, t: Signal, x: Signal, *terms: Signal) -> Signal:
        total = terms[0] if self.signs[0] == "+" else -terms[0]
        for sign, term in zip(self.signs[1:], terms[1:], strict=True):
            total = total + term if sign == "+" else total - term
        return total


class Product(Elementwise):
    """y = u1 · u2 / u3 ..., with an input for each `*` or `/` in `ops`. Any units."""

    ops: str = "**"

    def check_parameters(self) -> None:
        require(set(self.ops) in ({"*"}, {"/"}, {"*", "/"}), self, "ops", "use only * and /")

    def input_ports(self, wired: int | Collection[str]) -> tuple[str, ...]:
        return numbered_ports(len(self.ops))

    def output(self, t: Signal, x: Signal, *factors: Signal) -> Signal:
        total = 1.0
        for op, factor in zip(self.ops, factors, strict=True):
            total = total * factor if op == "*" else total / factor
        return total


class Mux(Variadic):
    """y = [u1, u2, ...]: its inputs joined into one vector, each in its own unit."""

    def output(self, t: Signal, x: Signal, *parts: Signal) -> Signal:
        return np.concatenate([np.ravel(part) for part in parts])


class Expression(Elementwise):
    """y = expr, such as `mu * (1 - x**2) * v - x`, in any unit.

    Its inputs are the names that it uses. Give them as a mapping, or as a list in order of first
    use. `t` is the time unless it is wired, `pi` is π, and `$name` is a diagram parameter. It takes
    `+ - * / ** @ % //`, comparisons, `and or not`, `a if c else b`, `[a, b]`, `x[0]`, and NumPy's
    common functions by name.
    """

    expr: Annotated[str, VERBATIM]
    _values: dict[str, Array] = {}
    """The values of the `$names`."""

    def __init__(self, expr: Any = None, **named: Any) -> None:
        given = named if expr is None else {"expr": expr, **named}
        names = PARAMETER.findall(without_comments(expr)) if isinstance(expr, str) else []
        # The sign makes each a formula, in which a time such as `5 ms` is a number.
        values = {"_values": {name: Formula(f"+{name}") for name in names}} if names else {}
        super().__init__(**values | given)
        self._parse()
        # Derived from `expr`, so there is nothing to save.
        self.given_parameters.pop("_values", None)

    def _parse(self) -> Any:
        try:
            return parse_arithmetic(self.expr)
        except ValueError as error:
            require(False, self, "expr", str(error))

    def check_parameters(self) -> None:
        missing = {name for name in self._parse().names if name[0] == "$"} - self._values.keys()
        require(not missing, self, "expr", f"it cannot gain the parameters {missing} by override")

    def _variables(self) -> list[str]:
        return [name for name in parse_arithmetic(self.expr).names if name[0] != "$"]

    def input_ports(self, wired: int | Collection[str]) -> tuple[str, ...]:
        names = self._variables()
        if not isinstance(wired, int) and (taken := CONSTANTS.keys() & wired):
            raise ValueError(f"'{min(taken)}' is a constant. Give that input another name")
        has_time = wired >= len(names) if isinstance(wired, int) else "t" in wired
        return tuple(name for name in names if name != "t" or has_time)

    def check_position(self, port: str, wires: Mapping[str, Any]) -> None:
        called, names = names_in(wires[port]), self._variables()
        if port.casefold() in called:
            return
        wired = f"by position '{wires[port]}' would be its '{port}'"
        if port == "e" and "t" in names and "t" not in wires and _EXPONENTIAL.search(self.expr):
            raise ValueError(
                f"{wired}. For Euler's number write exp(...); or give the inputs as a mapping"
            )
        for name in names:
            is_called_so = name.casefold() in called - names_in(wires.get(name))
            if is_called_so or _is_out_of_order(port, name, names):
                raise ValueError(
                    f"{wired} and not its '{name}', since the order of first use is "
                    f"{', '.join(names)}. Give the inputs as a mapping, such as "
                    f"{{{name}: {wires[port]}, ...}}"
                )

    def output(self, t: Signal, x: Signal, *inputs: Signal) -> Signal:
        wired = dict(zip(self.input_ports(len(inputs)), inputs, strict=True))
        return parse_arithmetic(self.expr).evaluate(({"t": t} | self._values | wired).__getitem__)


def _is_out_of_order(port: str, other: str, names: list[str]) -> bool:
    """Whether `port` is u2, say, and comes before the `other`, u1."""
    if not all(re.fullmatch(r"u\d+", name) for name in (port, other)):
        return False
    return int(other[1:]) < int(port[1:]) and names.index(other) > names.index(port)


class Callback(Variadic):
    """y = function(u1, u2, ...): any Python, run once at each sample hit. Any units.

    A function with one argument more than the block has inputs gets the time (s) first. It returns
    a number, an array, or None for 0. The first result decides the shape, unless `shape` is given;
    if the diagram cannot be built without it, the function is first called with zeros.
    """

    function: Annotated[Callable[..., Any], UNTRACED]
    shape: tuple[int, ...] | int | None = None

    traits = Trait.SAMPLED

    def _arguments(self) -> list[str]:
        """The function's required arguments."""
        try:
            arguments = inspect.signature(self.function).parameters.values()
        except (TypeError, ValueError):
            return []
        positional = (
            a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)
        )
        return [argument.name for argument in positional if argument.default is argument.empty]

    def input_ports(self, wired: int | Collection[str]) -> tuple[str, ...]:
        names = [name for name in self._arguments() if name != "t"]
        if not isinstance(wired, int) and set(wired) <= set(names):
            return tuple(names)
        count = wired if isinstance(wired, int) else len(wired)
        return super().input_ports(wired) if count else tuple(names)

    def output(self, t: Signal, x: Signal, *inputs: Signal) -> Signal:
        values = (t, *inputs) if len(self._arguments()) == len(inputs) + 1 else inputs
        shape = (self.shape,) if isinstance(self.shape, int) else self.shape
        return self.context.call(self.function, shape, *values)
