"""What a function's bytecode shows of things that tracing it cannot see happen."""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
import types
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

_REPORTING = frozenset(
    "print pprint write breakpoint logging warn warning debug info error critical exception".split()
)
_FLOATING_POINT = ("FloatingPointError", "RuntimeWarning")
_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE", "LOAD_GLOBAL")


class Habits(NamedTuple):
    """Of a function and those that are defined in it."""

    names: frozenset[str]
    """The globals and attributes that it names."""
    catches: bool
    """It has an `except`, or suppresses errors."""
    catches_floating_point: bool
    reports: bool
    """It seems to print, log or warn."""
    raises: bool
    tests_identity: bool
    """It has `is True`, `is False`, or such a `case`."""
    tests_numpy_identity: bool
    """It has an `is`, and names `np.True_` or `np.False_`."""


@functools.lru_cache(maxsize=4096)
def habits(code: CodeType) -> Habits:
    codes = list(_with_inner(code))
    names = frozenset(name for each in codes for name in each.co_names)
    pairs = [pair for each in codes for pair in itertools.pairwise(dis.get_instructions(each))]
    caught = [a.argval for a, b in pairs if b.opname in ("CHECK_EXC_MATCH", "CHECK_EG_MATCH")]
    has_bare_except = any((a.opname, b.opname) == ("PUSH_EXC_INFO", "POP_TOP") for a, b in pairs)
    identical_to = [a.argval for a, b in pairs if b.opname == "IS_OP"]
    return Habits(
        names,
        catches=bool(caught) or has_bare_except or "suppress" in names,
        catches_floating_point=any(name in _FLOATING_POINT for name in caught),
        reports=not names.isdisjoint(_REPORTING),
        raises=any(b.opname == "RAISE_VARARGS" for _, b in pairs),
        tests_identity=any(type(value) is bool for value in identical_to),
        tests_numpy_identity=any(value is not None for value in identical_to)
        and not names.isdisjoint(("True_", "False_")),
    )


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def is_raise(code: CodeType, offset: int) -> bool:
    return code.co_code[offset] == dis.opmap["RAISE_VARARGS"]


def operands(code: CodeType, offset: int) -> list[list[str]]:
    """What the expression of an instruction reads: each variable, and then its attributes."""
    instructions = list(dis.get_instructions(code))
    expression = [each for each in instructions if each.offset <= offset][-1]
    found: list[list[str]] = []
    chain: list[str] = []
    for instruction in instructions:
        if instruction.opname.startswith(_LOADS) and _lies_in(instruction, expression):
            names = instruction.argval
            for name in names if isinstance(names, tuple) else (names,):
                found.append(chain := [name])
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chain.append(instruction.argval)
        else:
            chain = []
    return found


def _lies_in(inner: dis.Instruction, outer: dis.Instruction) -> bool:
    if not (inner.positions and outer.positions) or None in (*inner.positions, *outer.positions):
        return True
    (line, _, column, _), (first, last, start, end) = inner.positions, outer.positions
    return (first, start) <= (line, column) <= (last, end)


def closure_of(function: types.FunctionType) -> list[Any]:
    """What a function has captured, but for itself."""
    values = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            values.append(cell.cell_contents)
    code = function.__code__
    return [v for v in values if not (isinstance(v, types.FunctionType) and v.__code__ is code)]
