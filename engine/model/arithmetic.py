"""Arithmetic that users type as text. It is parsed and walked, never executed."""

from __future__ import annotations

import ast
import functools
import itertools
import math
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import shown, suggest
from . import logic

MAX_LENGTH = 20_000
MAX_DEPTH = 200

CONSTANTS = {"pi": math.pi, "inf": math.inf}
_WORDS = ("and", "or", "not", "if", "else")
_NAME = re.compile(r"(?<![\w.])\$?[^\W\d]\w*(\s*\()?")

_SPELLINGS = {"&&": " and ", "||": " or ", "~=": "!="}


def _norm(a: Any, *order: Any) -> Any:
    if order and not np.ndim(a):
        raise ValueError("norm takes one vector. For several values write norm([a, b])")
    return np.linalg.norm(a, *order)


_BY_NUMPY_NAME = """
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh exp expm1 log
    log1p log2 log10 sqrt cbrt square hypot abs absolute sign floor ceil trunc round mod minimum
    maximum clip deg2rad rad2deg radians degrees sum prod mean dot cross
"""
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _BY_NUMPY_NAME.split()},
    **{
        name.replace("arc", "a"): getattr(np, name)
        for name in re.findall(r"arc\w+", _BY_NUMPY_NAME)
    },
    "norm": _norm,
    "where": logic.choose,
    "isnan": lambda a: np.isnan(a) * 1.0,
    "isfinite": lambda a: np.isfinite(a) * 1.0,
    "min": lambda a, *rest: functools.reduce(np.minimum, rest, a) if rest else np.min(a),
    "max": lambda a, *rest: functools.reduce(np.maximum, rest, a) if rest else np.max(a),
}
_ARGUMENTS = {"clip": [3], "where": [3], "dot": [2], "cross": [2], "norm": [1, 2]}
"""The counts of arguments, if not 1 and no ufunc says. NumPy would take more for options."""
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
_LOGIC: dict[type, Callable[..., Any]] = {
    ast.Not: logic.negate,
    ast.Invert: lambda a: logic.negate(logic.flag(a)),
    ast.And: logic.both,
    ast.Or: logic.either,
    ast.BitAnd: lambda a, b: logic.both(logic.flag(a), logic.flag(b)),
    ast.BitOr: lambda a, b: logic.either(logic.flag(a), logic.flag(b)),
}
_BITS: dict[type, Callable[..., Any]] = {ast.BitAnd: logic.bits_and, ast.BitOr: logic.bits_or}
_TESTS: dict[type, Callable[..., Any]] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}

Lookup = Callable[[str], Any]
Term = Callable[[Lookup], Any]


class _Unclear(ValueError):
    """A form with two readings. Only computing it is refused, so a file that has it still opens."""


class Arithmetic:
    """A parsed expression. `names` are its variables in order of first use, with their `$`."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"the expression is longer than {MAX_LENGTH} characters. Split it")
        self.text = text
        self._unclear = ""
        self._numbers: dict[str, int] = {}
        source = without_comments(text)
        for other, ours in _SPELLINGS.items():
            source = source.replace(other, ours)
        # Python's parser would reject `$kp` and `lambda`, and would respell `µ`.
        source = _NAME.sub(self._number, " ".join(source.split()))
        self.names = tuple(self._numbers)
        try:
            self._root = self._parse(source, 0)
        except _Unclear as unclear:
            self._unclear = f"cannot read the expression {shown(text)}: {unclear}"
        except (SyntaxError, RecursionError, MemoryError, OverflowError):
            raise self._refusal("it is not well formed") from None

    def evaluate(self, lookup: Lookup) -> Any:
        if self._unclear:
            raise ValueError(self._unclear)
        return logic.number(self._root(lookup))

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

    def _parse(self, source: str, depth: int) -> Term:
        return self._term(ast.parse(source, mode="eval").body, source, depth)

    def _term(self, node: ast.expr, source: str, depth: int) -> Term:
        if depth > MAX_DEPTH:
            raise self._refusal(f"it nests deeper than {MAX_DEPTH}")

        def decide(function: Callable[..., Any], *operands: ast.expr) -> Term:
            terms = [self._term(operand, source, depth + 1) for operand in operands]
            return lambda lookup: function(*[term(lookup) for term in terms])

        def call(function: Callable[..., Any], *operands: ast.expr) -> Term:
            return decide(lambda *values: function(*map(logic.number, values)), *operands)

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
            case ast.BinOp(left, op, right) if type(op) in _BITS and _is_mask(right):
                return call(_BITS[type(op)], left, right)
            case ast.BinOp(left, op, right) if type(op) in _BITS and _is_mask(left):
                return call(_BITS[type(op)], right, left)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _LOGIC:
                return decide(_LOGIC[type(op)], left, right)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _LOGIC:
                return decide(_LOGIC[type(op)], operand)
            case ast.BinOp(left=left, op=op, right=right):
                return call(self._operator(op), left, right)
            case ast.UnaryOp(op=op, operand=operand):
                return call(self._operator(op), operand)
            case ast.BoolOp(op=op, values=values):
                if any(_literal(value) not in (None, 0, 1) for value in values):
                    raise _Unclear("and and or give 1 or 0. To choose, write a if c else b")
                return decide(lambda *v: functools.reduce(_LOGIC[type(op)], v), *values)
            case ast.Compare() if len(pieces := _split_at_logic(_text(node, source))) > 1:
                return self._parse(self._bracketed(pieces), depth + 1)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as op], [right]) if _equal(left, right):
                # The usual test for NaN.
                return call(lambda a: _TESTS[type(op)](a, a) * 1.0, left)
            case ast.Compare(left=left, comparators=rest):
                return call(functools.partial(_chain, self._tests(node)), left, *rest)
            case ast.IfExp(test, body, orelse) | ast.Call(
                ast.Name("where"), [test, body, orelse], []
            ):
                return decide(logic.choose, test, body, orelse)
            case ast.List(elts=[item]) if _is_signed_list(item, source):
                raise _Unclear("put commas between the items of a list")
            case ast.List(elts=[_, *_] as items):
                return call(lambda *values: np.stack(values), *items)
            case ast.Subscript(value=array, slice=index):
                key = self._index(index)
                return call(lambda values: values[key], array)
            case ast.Call(ast.Name("round"), [value, digits], []) if _literal(digits) is not None:
                decimals = self._index(digits)
                return call(lambda a: np.round(a, decimals), value)
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in FUNCTIONS:
                self._check_arguments(name, len(args))
                return call(FUNCTIONS[name], *args)
        raise self._refusal("it is more than arithmetic")

    def _operator(self, op: ast.AST) -> Callable[..., Any]:
        if type(op) not in _OPERATORS:
            raise self._refusal("it has an operator that is not arithmetic")
        return _OPERATORS[type(op)]

    def _check_arguments(self, name: str, count: int) -> None:
        function = FUNCTIONS[name]
        if isinstance(function, np.ufunc):
            if count != function.nin:
                raise self._refusal(f"{name} has the wrong number of arguments")
            return
        wanted = _ARGUMENTS.get(name, [1])
        if count not in wanted and not (count and name in ("min", "max")):
            joins = name in ("sum", "prod", "mean", "norm")
            remedy = f". For several values write {name}([a, b])" if joins else ""
            raise _Unclear(f"{name} has {count} arguments, but it takes {wanted[0]}{remedy}")

    def _tests(self, chain: ast.Compare) -> list[Callable[..., Any]]:
        if any(type(op) not in _TESTS for op in chain.ops):
            raise self._refusal("it has an operator that is not arithmetic")
        is_mixed = len({isinstance(op, ast.Eq | ast.NotEq) for op in chain.ops}) > 1
        if is_mixed and (len(chain.ops) > 2 or _literal(chain.comparators[0]) is not None):
            raise _Unclear("to compare comparisons, put each in brackets: (a > 0) == (b > 0)")
        return [_TESTS[type(op)] for op in chain.ops]

    def _bracketed(self, pieces: list[str]) -> str:
        """`x > 1 | x < -1` as it is meant. Python would take `1 | x` first."""
        for piece in pieces[::2]:
            if not isinstance(ast.parse(piece.strip(), mode="eval").body, ast.Compare):
                raise _Unclear(
                    "beside a comparison, & and | need brackets: on & (x > 1), or (w & 4) > 0"
                )
        return "".join(piece if piece in "&|" else f"({piece})" for piece in pieces)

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
    return functools.reduce(logic.both, map(logic.compare, tests, values, values[1:]))


def without_comments(text: str) -> str:
    return re.sub(r"#.*", "", text)


def _text(node: ast.expr, source: str) -> str:
    return source[node.col_offset : node.end_col_offset]


def _equal(a: ast.expr, b: ast.expr) -> bool:
    return ast.dump(a) == ast.dump(b)


def _is_mask(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value < 2**53


def _literal(node: ast.expr) -> float | None:
    """The number that a node spells out, if it does."""
    match node:
        case ast.Constant(value=int() | float() as value):
            return value
        case ast.Name(id=name):
            return CONSTANTS.get(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand) if size := _literal(operand):
            return -size
    return None


def _split_at_logic(text: str) -> list[str]:
    """The text between the `&` and `|` that are outside brackets, and those in between."""
    pieces = [""]
    depths = itertools.accumulate((char in "([") - (char in ")]") for char in text)
    for char, depth in zip(text, depths, strict=True):
        if char in "&|" and not depth:
            pieces += [char, ""]
        else:
            pieces[-1] += char
    return pieces


def _is_signed_list(item: ast.expr, source: str) -> bool:
    """Whether a list's one item is spaced as MATLAB spaces two: `[a -b]`."""
    if not isinstance(item, ast.BinOp):
        return False
    return source[item.left.end_col_offset : item.right.col_offset] in (" -", " +")


parse_arithmetic = functools.lru_cache(maxsize=4096)(Arithmetic)
