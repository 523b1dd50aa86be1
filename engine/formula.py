"""Values that depend on diagram parameters: `$kp / 2` in YAML, `kp / 2` on a handle in Python."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .arithmetic import FUNCTIONS, Lookup, parse_arithmetic
from .errors import DiagramError, shown
from .timing import parse_time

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


class Formula(NDArrayOperatorsMixin):
    """Arithmetic on diagram parameters, kept as text so that it can be saved."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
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

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> Any:
        texts = [_text(operand) for operand in operands]
        if method == "__call__" and ufunc in _SYMBOLS:
            enclosed = [text if _ATOM.fullmatch(text) else f"({text})" for text in texts]
            return Formula(_SYMBOLS[ufunc].format(*enclosed))
        if method == "__call__" and ufunc.__name__ in FUNCTIONS:
            return Formula(f"{ufunc.__name__}({', '.join(texts)})")
        raise self._no_value()

    def __getitem__(self, index: int) -> Formula:
        return Formula(f"({self.text})[{int(index)}]")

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

    def _no_value(self) -> DiagramError:
        return DiagramError(
            f"{self.text} has no value until the run. "
            "Use arithmetic on it, or a NumPy function such as np.sqrt"
        )


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return f"[{', '.join(_text(item) for item in value)}]"
    return repr(value)


def _number(value: Any) -> Any:
    if isinstance(value, str):
        return np.float64(parse_time(value))
    if isinstance(value, list | tuple):
        return np.stack([_number(item) for item in value])
    return np.float64(value) if isinstance(value, int | float) else value


def map_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    """`value` with `function` applied to each item of its lists and mappings."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if type(value) in (list, tuple):
        return type(value)(map_leaves(item, function) for item in value)
    if isinstance(value, Mapping):
        return {key: map_leaves(item, function) for key, item in value.items()}
    return function(value)


def read_formulas(value: Any) -> Any:
    """`value` with each text that has a `$` in it parsed."""
    return map_leaves(value, lambda v: Formula(v) if isinstance(v, str) and "$" in v else v)


def has_formula(value: Any) -> bool:
    if type(value) in (list, tuple):
        return any(map(has_formula, value))
    if isinstance(value, Mapping):
        return any(map(has_formula, value.values()))
    return isinstance(value, Formula)


def evaluate(value: Any, lookup: Lookup) -> Any:
    return map_leaves(value, lambda v: v.evaluate(lookup) if isinstance(v, Formula) else v)
