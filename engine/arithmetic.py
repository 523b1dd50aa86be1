"""Arithmetic that users type as text. It is parsed and walked, never executed."""

from __future__ import annotations

import ast
import functools
import math
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from .errors import shown, suggest

MAX_LENGTH = 20_000
MAX_DEPTH = 200

CONSTANTS = {"pi": math.pi, "inf": math.inf}
_WORDS = ("and", "or", "not", "if", "else")
_NAME = re.compile(r"(?<![\w.])\$?[^\W\d]\w*(\s*\()?")

_BY_NUMPY_NAME = """
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh exp expm1 log
    log1p log2 log10 sqrt cbrt square hypot abs absolute sign floor ceil trunc round mod minimum
    maximum clip where deg2rad rad2deg radians degrees sum prod mean dot cross
"""
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _BY_NUMPY_NAME.split()},
    **{
        name.replace("arc", "a"): getattr(np, name)
        for name in re.findall(r"arc\w+", _BY_NUMPY_NAME)
    },
    "norm": np.linalg.norm,
    "min": lambda a, *rest: functools.reduce(np.minimum, rest, a) if rest else np.min(a),
    "max": lambda a, *rest: functools.reduce(np.maximum, rest, a) if rest else np.max(a),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_TESTS: dict[type, Callable[..., Any]] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.And: np.logical_and,
    ast.BitAnd: np.logical_and,
    ast.Or: np.logical_or,
    ast.BitOr: np.logical_or,
    ast.Not: np.logical_not,
}

Lookup = Callable[[str], Any]
Term = Callable[[Lookup], Any]


class Arithmetic:
    """A parsed expression. `names` are its variables in order of first use, with their `$`."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"the expression is longer than {MAX_LENGTH} characters. Split it")
        self.text = text
        self._numbers: dict[str, int] = {}
        # Python's parser would reject `$kp` and `lambda`, and would respell `µ`.
        source = _NAME.sub(self._number, " ".join(text.split()))
        self.names = tuple(self._numbers)
        try:
            self.evaluate = self._term(ast.parse(source, mode="eval").body, 0)
        except (SyntaxError, RecursionError, MemoryError, OverflowError):
            raise self._refusal("it is not well formed") from None

    def _number(self, match: re.Match[str]) -> str:
        name = match[0].rstrip(" (")
        if name in _WORDS or (match[1] and name in FUNCTIONS) or name in CONSTANTS:
            return match[0]
        if match[1]:
            raise ValueError(f"there is no function '{name}'. {suggest(name, FUNCTIONS)}")
        return f"_{self._numbers.setdefault(name, len(self._numbers))}"

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"cannot read the expression {shown(self.text)}: {cause}. Use numbers, names, "
            "+ - * / ** @ %, comparisons, [lists], x[0] and functions such as sin(x)"
        )

    def _term(self, node: ast.expr, depth: int) -> Term:
        if depth > MAX_DEPTH:
            raise self._refusal(f"it nests deeper than {MAX_DEPTH}")

        def call(function: Callable[..., Any], *operands: ast.expr) -> Term:
            terms = [self._term(operand, depth + 1) for operand in operands]
            return lambda lookup: function(*[term(lookup) for term in terms])

        match node:
            case ast.Constant(value=int() | float() as value):
                # Floats overflow at once, where integers would grow without end.
                number = np.float64(value)
                return lambda lookup: number
            case ast.Name(id=name) if name in CONSTANTS:
                return lambda lookup: np.float64(CONSTANTS[name])
            case ast.Name(id=name) if name[1:].isdigit():
                return lambda lookup: lookup(self.names[int(name[1:])])
            case ast.BinOp(op=ast.BitXor()):
                raise self._refusal("write a power with ** in place of ^")
            case ast.BinOp(left=left, op=op, right=right):
                return call(self._operator(op), left, right)
            case ast.UnaryOp(op=op, operand=operand):
                return call(self._operator(op), operand)
            case ast.BoolOp(op=op, values=values):
                return call(lambda *v: functools.reduce(self._operator(op), v), *values)
            case ast.Compare(left=left, ops=ops, comparators=rest):
                tests = [self._operator(op) for op in ops]
                return call(functools.partial(_chain, tests), left, *rest)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return call(np.where, test, body, orelse)
            case ast.List(elts=[_, *_] as items):
                return call(lambda *values: np.stack(values), *items)
            case ast.Subscript(value=array, slice=index):
                key = self._index(index)
                return call(lambda values: values[key], array)
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in FUNCTIONS:
                function = FUNCTIONS[name]
                if len(args) != getattr(function, "nin", len(args)):
                    raise self._refusal(f"{name} has the wrong number of arguments")
                return call(function, *args)
        raise self._refusal("it is more than arithmetic")

    def _operator(self, op: ast.AST) -> Callable[..., Any]:
        if type(op) in _TESTS:
            return lambda *operands: _TESTS[type(op)](*operands) * 1.0
        if type(op) not in _OPERATORS:
            raise self._refusal("it has an operator that is not arithmetic")
        return _OPERATORS[type(op)]

    def _index(self, node: ast.expr | None) -> Any:
        match node:
            case None:
                return None
            case ast.Constant(value=int() as value):
                return value
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() as value)):
                return -value
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(self._index(lower), self._index(upper), self._index(step))
            case ast.Tuple(elts=items):
                return tuple(self._index(item) for item in items)
        raise self._refusal("an index must be a whole number")


def _chain(tests: list[Callable[..., Any]], *values: Any) -> Any:
    outcomes = [test(a, b) for test, a, b in zip(tests, values, values[1:], strict=False)]
    return functools.reduce(operator.mul, outcomes)


parse_arithmetic = functools.lru_cache(maxsize=4096)(Arithmetic)
