"""Values that depend on diagram parameters: `$kp / 2` in YAML, `kp / 2` on a handle in Python."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..errors import DiagramError, shown
from .arithmetic import FUNCTIONS, Lookup, parse_arithmetic
from .timing import parse_seconds

_SCALARS = frozenset([float, int, str, type(None), np.float64])
"""Most values are of these types, and to test for a Mapping is slow."""
PARAMETER = re.compile(r"\$[^\W\d]\w*")
_ATOM = re.compile(r"\$?[\w.]+")
_SYMBOLS = {
    np.add: "{} + {}",
    np.subtract: "{} - {}",
    np.multiply: "{} * {}",
    np.true_divide: "{} / {}",
    np.floor_divide: "{} // {}",
    np.remainder: "{} % {}",
    np.power: "{} ** {}",
    np.matmul: "{} @ {}",
    np.negative: "-{}",
    np.positive: "{}",
}

_SHAPE_FUNCTIONS = (np.ndim, np.shape, np.size, np.array_equal, np.atleast_1d, np.atleast_2d)


class Formula(NDArrayOperatorsMixin):
    """Arithmetic on diagram parameters, kept as text so that it can be saved.

    `owners` has, for each `$name` in turn, the Parameter whose handle it is, or None for text.
    """

    def __init__(self, text: str, owners: Sequence[Any] = ()) -> None:
        self.text = text.strip()
        self.owners = tuple(owners) or (None,) * len(PARAMETER.findall(text))
        for name in parse_arithmetic(self.text).names:
            if not name.startswith("$"):
                raise ValueError(f"'{name}' in {shown(text)} is no parameter. Write '${name}'")

    def evaluate(self, lookup: Lookup) -> Any:
        """The value, given a function from a parameter's name to its value."""
        if PARAMETER.fullmatch(self.text):
            return lookup(self.text[1:])
        try:
            with np.errstate(all="raise", under="ignore"):
                return parse_arithmetic(self.text).evaluate(lambda n: _number(lookup(n[1:])))
        except (ArithmeticError, IndexError, TypeError) as error:
            raise ValueError(f"cannot compute {shown(self.text)}: {error}") from None

    def renamed(self, name_of: Callable[[str, Any], str]) -> Formula:
        """Plain text, in which each handle is called `name_of(its name, its owner)`."""
        owners = iter(self.owners)

        def respelled(match: re.Match[str]) -> str:
            owner = next(owners)
            return f"${name_of(match[0][1:], owner)}" if owner else match[0]

        return Formula(PARAMETER.sub(respelled, self.text))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> Any:
        if method == "__call__" and ufunc in _SYMBOLS:
            enclosed = [_enclosed(_text(operand)) for operand in operands]
            return Formula(_SYMBOLS[ufunc].format(*enclosed), _owners(operands))
        if method == "__call__" and ufunc.__name__ in FUNCTIONS:
            return _call(ufunc.__name__, operands)
        raise self._no_value()

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        # NumPy takes a handle for a scalar, which is wrong for the parameter that is an array.
        if function.__name__ in FUNCTIONS and not kwargs:
            return _call(function.__name__, args)
        if args and args[0] is self and function not in _SHAPE_FUNCTIONS:
            raise self._no_value()
        return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)

    def __getitem__(self, index: int) -> Formula:
        return Formula(f"({self.text})[{int(index)}]", self.owners)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and other.text == self.text

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.text)

    def __float__(self) -> float:
        raise self._no_value()

    def __iter__(self) -> Any:
        raise self._no_value()

    def __bool__(self) -> bool:
        raise self._no_value()

    def __repr__(self) -> str:
        return self.text

    def __str__(self) -> str:
        """It may be put into longer text, as in `Expression(f"{k + 1} * u")`."""
        return _enclosed(self.text)

    def _no_value(self) -> DiagramError:
        return DiagramError(
            f"{self.text} has no value until the run. "
            "Use arithmetic on it, or a NumPy function such as np.sqrt"
        )


def _enclosed(text: str) -> str:
    return text if _ATOM.fullmatch(text) else f"({text})"


def _call(function: str, operands: Sequence[Any]) -> Formula:
    return Formula(f"{function}({', '.join(map(_text, operands))})", _owners(operands))


def _owners(operands: Sequence[Any]) -> list[Any]:
    formulas = (leaf for leaf in leaves_of(operands) if isinstance(leaf, Formula))
    return [owner for formula in formulas for owner in formula.owners]


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return f"[{', '.join(_text(item) for item in value)}]"
    return repr(value)


def _number(value: Any) -> Any:
    if isinstance(value, str):
        return np.float64(parse_seconds(value))
    if isinstance(value, list | tuple):
        return np.stack([_number(item) for item in value])
    return np.float64(value) if isinstance(value, int | float) else value


def map_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    """`value` with `function` applied to each item of its lists and mappings."""
    if type(value) in _SCALARS:
        return function(value)
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if type(value) in (list, tuple):
        return type(value)(map_leaves(item, function) for item in value)
    if isinstance(value, Mapping):
        return {key: map_leaves(item, function) for key, item in value.items()}
    return function(value)


def leaves_of(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(value, found.append)
    return found


def detached(value: Any) -> Any:
    """A copy that shares no list, mapping or array with `value`."""
    return map_leaves(value, _copy)


def _copy(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def read_formulas(value: Any) -> Any:
    """A detached copy of `value`, with each text that has a `$` in it parsed."""
    return map_leaves(value, lambda v: Formula(v) if isinstance(v, str) and "$" in v else _copy(v))


def has_formula(value: Any) -> bool:
    if type(value) in _SCALARS:
        return False
    if type(value) in (list, tuple):
        return any(map(has_formula, value))
    if isinstance(value, Mapping):
        return any(map(has_formula, value.values()))
    return isinstance(value, Formula)


def evaluate(value: Any, lookup: Lookup) -> Any:
    return map_leaves(value, lambda v: v.evaluate(lookup) if isinstance(v, Formula) else v)
