"""The table of operations: what each one means, how many operands it takes, and its payload.

Every value is a flat run of float64. A comparison gives 0 or 1, and a condition holds unless it
is 0. An index is clamped, so no operation can fail or leave its array.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from .hashing import random


class Elements(NamedTuple):
    """Of a leaf: which array it belongs to, and the position of its first element there."""

    name: Any
    first: int = 0

    def __str__(self) -> str:
        name = "" if self.name is None else str(self.name)
        return f"{name}[{self.first}]" if self.first else name


class Argument(NamedTuple):
    position: int
    depth: int = 0
    """While a body is being built inside another graph: how many bodies are open. Else 0."""


class Product(NamedTuple):
    """A (rows, inner) matrix times an (inner, columns) one."""

    rows: int
    inner: int
    columns: int

    def __str__(self) -> str:
        return f"{self.rows} × {self.inner} × {self.columns}"


class Sample(NamedTuple):
    clock: Any
    label: Hashable
    """It keeps two holds of one value apart."""

    def __str__(self) -> str:
        return str(self.clock)


class Area(enum.StrEnum):
    """The arrays that generated code works on. Each value is the array's name there."""

    X = "x"
    """The continuous states."""
    DX = "dx"
    """Their derivatives."""
    MEMORY = "memory"
    """A fault record, parameters, discrete states, holds and scratch."""
    ROW = "row"
    """The row being recorded."""
    WORK = "work"
    """What the solver keeps within a tick."""
    LOCAL = "local"
    """The scratch of one call of a routine of the solver."""
    TABLES = "tables"
    """Constants, which all runs share."""


class Place(NamedTuple):
    """Where a run keeps a value."""

    area: Area
    offset: int

    def shifted(self, elements: int) -> Place:
        return Place(self.area, self.offset + elements)


class Span(NamedTuple):
    """Some memory that an effect works on."""

    start: Place
    size: int
    fault: int = 0
    """The fault code for NaN or infinity in it."""
    order: int = 0
    """It keeps equal writes apart."""
    period: int = 1
    """The ticks from one run of the effect to the next."""


class Flag(NamedTuple):
    place: Place
    level: int


class Control:
    """The payload of an operation that owns functions. `functions.py` has the three kinds."""


class Kind(enum.Enum):
    LEAF = "a value from outside the graph"
    ELEMENTWISE = "each element from the same one of each operand; a scalar serves for all"
    ARRAY = "moves or combines the elements of whole arrays"
    CONTROL = "runs functions of its own"
    RUN = "depends on the run, and not on its operands alone"
    EFFECT = "writes memory or fails the run; only a plan has these"


class Definition(NamedTuple):
    kind: Kind
    operands: int | None
    """None for any number."""
    payload: type
    meaning: str = ""
    function: Any = None
    """Of an element-wise operation: NumPy's, which defines it."""


def _leaf(meaning: str, payload: type = Elements) -> Definition:
    return Definition(Kind.LEAF, 0, payload, meaning)


def _each(function: Callable[..., Any], operands: int = 1) -> Definition:
    return Definition(Kind.ELEMENTWISE, operands, NoneType, function=function)


def _array(operands: int | None, meaning: str, payload: type = NoneType) -> Definition:
    return Definition(Kind.ARRAY, operands, payload, meaning)


def _control(meaning: str) -> Definition:
    return Definition(Kind.CONTROL, None, Control, meaning)


def _effect(operands: int | None, meaning: str, payload: type = Span) -> Definition:
    return Definition(Kind.EFFECT, operands, payload, meaning)


def _rest(value: Any) -> Any:
    return value - np.float32(value)


class Op(enum.Enum):
    CONSTANT = _leaf("the number that the payload spells in hexadecimal", str)
    TABLE = _leaf("constants; the payload is their digest", bytes)
    EMPTY = _leaf("room that is written before it is read", NoneType)
    ARGUMENT = _leaf("an argument of the function that owns the graph", Argument)
    PARAMETER = _leaf("a value that may be set during the run")
    TICK = _leaf("the number of the present tick")
    STAGE = _leaf("how far into the step the solver is, from 0 to 1")
    STATE = _leaf("a state of the linked program")
    SENSED = _leaf("an input of exported code")
    STEADY = _leaf("in the solver's functions: a node of the program that holds still in a tick")

    # A traced block has these placeholders, and linking replaces them.
    INPUT = _leaf("an input port")
    OWN = _leaf("a part of the block's own state")
    CONTINUOUS = _leaf("1 where an input also changes between ticks")
    ENABLED = _leaf("1 while the block's subsystem runs")
    UNKNOWN = _leaf("a signal whose shape is not known yet")

    ADD = _each(np.add, 2)
    SUB = _each(np.subtract, 2)
    MUL = _each(np.multiply, 2)
    DIV = _each(np.true_divide, 2)
    NEG = _each(np.negative)
    LT = _each(np.less, 2)
    LE = _each(np.less_equal, 2)
    EQ = _each(np.equal, 2)
    NE = _each(np.not_equal, 2)
    SELECT = _each(np.where, 3)
    COPY = _each(np.positive)
    RANDOM = _each(random, 2)
    REST = _each(_rest)
    """What a float32 misses of a value."""

    SQRT = _each(np.sqrt)
    FABS = _each(np.fabs)
    FLOOR = _each(np.floor)
    CEIL = _each(np.ceil)
    TRUNC = _each(np.trunc)
    RINT = _each(np.rint)
    COPYSIGN = _each(np.copysign, 2)

    SIN = _each(np.sin)
    COS = _each(np.cos)
    TAN = _each(np.tan)
    ASIN = _each(np.asin)
    ACOS = _each(np.acos)
    ATAN = _each(np.atan)
    ATAN2 = _each(np.atan2, 2)
    SINH = _each(np.sinh)
    COSH = _each(np.cosh)
    TANH = _each(np.tanh)
    ASINH = _each(np.asinh)
    ACOSH = _each(np.acosh)
    ATANH = _each(np.atanh)
    EXP = _each(np.exp)
    EXP2 = _each(np.exp2)
    EXPM1 = _each(np.expm1)
    LOG = _each(np.log)
    LOG2 = _each(np.log2)
    LOG10 = _each(np.log10)
    LOG1P = _each(np.log1p)
    POW = _each(np.pow, 2)
    CBRT = _each(np.cbrt)
    HYPOT = _each(np.hypot, 2)
    FMOD = _each(np.fmod, 2)

    JOIN = _array(None, "its operands, one after the other")
    TAKE = _array(2, "source[index], for each element of the index")
    PUT = _array(None, "its first operand, with (index, value) pairs written over it")
    SLICE = _array(2, "source[start : start + size]")
    SPLICE = _array(3, "(target, start, values): the target, with the values written from start")
    MATMUL = _array(2, "the product of two matrices", Product)
    MAX = _array(1, "the largest element, or NaN if there is one")
    RANK_ONE = _array(3, "(A, u, v): A plus the payload times outer(u, v); only a plan has it", int)

    CALL = _control("a function of its operands; its code exists once")
    COND = _control("one of two functions of its operands, as the first one holds or not")
    WHILE = _control("a function applied again and again to its own results")
    RESULT = _array(1, "the result of a control operation that the payload numbers", int)

    PYTHON = Definition(Kind.RUN, 2, int, "if the first operand holds, that call of the second")
    HOLD = Definition(Kind.RUN, 1, Sample, "its operand at the last hit of a clock")

    STORE = _effect(1, "write the operand there", Place)
    STORE_ELEMENT = _effect(2, "write (index, value) into a span")
    ADD_OUTER = _effect(2, "add the outer product of two vectors to a span")
    CHECK = _effect(
        None, "fail with that code if the first operand holds; a second says where", int
    )
    FLAG = _effect(None, "raise a place to a level if any element of an operand holds", Flag)
    CHECK_FINITE = _effect(0, "fail if a span holds NaN or infinity")

    def __init__(self, *definition: Any) -> None:
        defined = Definition(*definition)
        self.kind: Kind = defined.kind
        self.operands: int | None = defined.operands
        self.payload: type = defined.payload
        self.function: Any = defined.function
        self.is_elementwise: bool = defined.kind is Kind.ELEMENTWISE

    # Enum's own hash is written in Python, and every node is hashed.
    __hash__ = object.__hash__

    def __str__(self) -> str:
        return self.name.lower()

    __repr__ = __str__


FIXED = (Op.CONSTANT, Op.TABLE, Op.EMPTY)
"""The leaves that depend on nothing, so that any graph can have its own copy."""
COMPARISONS = (Op.LT, Op.LE, Op.EQ, Op.NE)
EXACT = (Op.SQRT, Op.FABS, Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT, Op.COPYSIGN)
"""Functions that have these names in C, and are one instruction."""
MATH = (
    *(Op.SIN, Op.COS, Op.TAN, Op.ASIN, Op.ACOS, Op.ATAN, Op.ATAN2),
    *(Op.SINH, Op.COSH, Op.TANH, Op.ASINH, Op.ACOSH, Op.ATANH),
    *(Op.EXP, Op.EXP2, Op.EXPM1, Op.LOG, Op.LOG2, Op.LOG10, Op.LOG1P),
    *(Op.POW, Op.CBRT, Op.HYPOT, Op.FMOD),
)
"""The other functions of C's library."""
_NEUTRAL = {Op.ADD: 0, Op.SUB: 0, Op.MUL: 1, Op.DIV: 1, Op.POW: 1}


def fold(op: Op, *values: Any) -> Any:
    """An element-wise operation on numbers."""
    with np.errstate(all="ignore"):
        return np.asarray(op.function(*values), dtype=float)


def neutral_operand(op: Op, constants: list[float | None]) -> int | None:
    """The operand that the result equals, if the constant ones decide that."""
    neutral = _NEUTRAL.get(op)
    if neutral is not None:
        if constants[1] == neutral:
            return 0
        return 1 if constants[0] == neutral and op in (Op.ADD, Op.MUL) else None
    if constants[0] is not None and op is Op.SELECT:
        return 1 if constants[0] else 2
    return None
