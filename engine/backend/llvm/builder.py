"""Builds LLVM IR as text, which is many times quicker than building it from objects."""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

_SUFFIX = {"double": "f64", "i64": "i64", "i1": "i1", "ptr": "p0"}


def vector(kind: str, width: int) -> str:
    return kind if width == 1 else f"<{width} x {kind}>"


def suffix(kind: str, width: int) -> str:
    """How the name of an intrinsic spells a type."""
    return _SUFFIX[kind] if width == 1 else f"v{width}{_SUFFIX[kind]}"


def literal(value: float | int, kind: str, width: int) -> str:
    text = f"0x{struct.pack('>d', value).hex()}" if kind == "double" else str(value)
    return text if width == 1 else f"splat ({kind} {text})"


@dataclass
class Module:
    """Definitions and declarations, by name."""

    parts: dict[str, str] = field(default_factory=dict)
    unroll: int = 2
    """The vectors that one pass of a loop over an array takes."""
    is_flat: bool = False
    """Whether it has no such loops and no calls, so that LLVM can keep all in registers."""

    @property
    def least_looped(self) -> float:
        """An array of fewer vectors gets no loop."""
        return math.inf if self.is_flat else 2 * self.unroll

    def __str__(self) -> str:
        return "\n".join(self.parts.values())


class Value:
    """A register or a literal: a scalar, or a vector of `width`. Its operators write code."""

    __slots__ = ("code", "kind", "name", "width")

    def __init__(self, code: Code, name: str, kind: str = "double", width: int = 1) -> None:
        self.code, self.name, self.kind, self.width = code, name, kind, width

    def __str__(self) -> str:
        return f"{vector(self.kind, self.width)} {self.name}"

    def like(self, other: Operand) -> Value:
        """`other` with this value's type, if it is a number."""
        if isinstance(other, Value):
            return other
        return self.code.constant(other, self.width, self.kind)

    def binary(self, opcode: str, other: Operand, kind: str = "") -> Value:
        text = f"{opcode} {self}, {self.like(other).name}"
        return self.code.emit(text, kind or self.kind, self.width)

    def _arithmetic(self, opcode: str, other: Operand) -> Value:
        return self.binary("f" + opcode if self.kind == "double" else opcode, other)

    def compare(self, test: str, other: Operand) -> Value:
        return self.binary(f"{'fcmp' if self.kind == 'double' else 'icmp'} {test}", other, "i1")

    def __add__(self, other: Operand) -> Value:
        return self._arithmetic("add", other)

    __radd__ = __add__

    def __sub__(self, other: Operand) -> Value:
        return self._arithmetic("sub", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.binary("fdiv", other)

    def __neg__(self) -> Value:
        return self.code.emit(f"fneg {self}", self.kind, self.width)

    def __and__(self, other: Operand) -> Value:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Value:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self.binary("xor", other)

    def __lshift__(self, other: int) -> Value:
        return self.binary("shl", other)

    def __rshift__(self, other: int) -> Value:
        return self.binary("lshr", other)

    def __lt__(self, other: Operand) -> Value:
        return self.compare("olt" if self.kind == "double" else "slt", other)

    def __gt__(self, other: Operand) -> Value:
        return self.compare("ogt" if self.kind == "double" else "sgt", other)

    def __abs__(self) -> Value:
        return self.intrinsic("fabs")

    def cast(self, opcode: str, kind: str) -> Value:
        return self.code.emit(f"{opcode} {self} to {vector(kind, self.width)}", kind, self.width)

    @property
    def bits(self) -> Value:
        """The same bits: a float's as an integer, an integer's as a float."""
        return self.cast("bitcast", "i64" if self.kind == "double" else "double")

    def intrinsic(self, name: str, *others: Operand) -> Value:
        name = f"llvm.{name}.{suffix(self.kind, self.width)}"
        return self.code.external(name, self.kind, self.width, self, *map(self.like, others))

    def fma(self, factor: Operand, term: Operand) -> Value:
        """This times `factor` plus `term`, in one rounding where the machine can."""
        return self.intrinsic("fmuladd", factor, term)

    def select(self, a: Operand, b: Operand) -> Value:
        typed = a if isinstance(a, Value) else b if isinstance(b, Value) else None
        typed = typed or self.code.constant(0.0, self.width)
        text = f"select {self}, {typed.like(a)}, {typed.like(b)}"
        return self.code.emit(text, typed.kind, typed.width)

    def any(self) -> Value:
        if self.width == 1:
            return self
        return self.code.external(f"llvm.vector.reduce.or.v{self.width}i1", "i1", 1, self)

    def lane(self, number: int) -> Value:
        if self.width == 1:
            return self
        return self.code.emit(f"extractelement {self}, i64 {number}", self.kind)

    def splat(self, width: int) -> Value:
        if self.width == width:
            return self
        typed = vector(self.kind, width)
        first = self.code.emit(f"insertelement {typed} poison, {self}, i64 0", self.kind, width)
        text = f"shufflevector {first}, {typed} poison, <{width} x i32> zeroinitializer"
        return self.code.emit(text, self.kind, width)

    def at(self, offset: Value | int, kind: str = "double") -> Value:
        """A pointer moved on by `offset` elements; a vector of offsets gives one of pointers."""
        moved = offset if isinstance(offset, Value) else self.code.constant(offset, 1, "i64")
        return self.code.emit(f"getelementptr inbounds {kind}, {self}, {moved}", "ptr", moved.width)

    def load(self, width: int = 1, kind: str = "double") -> Value:
        if self.width == 1:
            return self.code.emit(f"load {vector(kind, width)}, {self}, align 8", kind, width)
        return self.code.gather([self.lane(number).load() for number in range(self.width)])

    def store(self, value: Value) -> None:
        for number in range(self.width):
            part = value if self.width == 1 else value.lane(number)
            self.code.lines.append(f"store {part}, {self.lane(number)}, align 8")


Operand = Value | float | int


class Code:
    """The body of one function."""

    def __init__(self, module: Module, name: str, parameters: dict[str, str]) -> None:
        """`parameters` gives each one's type, with its attributes after it."""
        self.module, self.name, self.parameters = module, name, parameters
        self.lines = ["entry:"]
        self.label = "entry"
        self._count = 0

    def parameter(self, name: str) -> Value:
        words = self.parameters[name].strip("<").replace(">", "").split()
        if words[0].isdigit():
            return Value(self, f"%{name}", words[2], int(words[0]))
        return Value(self, f"%{name}", words[0])

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, text: str, kind: str = "double", width: int = 1) -> Value:
        name = self._fresh("%v")
        self.lines.append(f"{name} = {text}")
        return Value(self, name, kind, width)

    def constant(self, value: float | int, width: int = 1, kind: str = "double") -> Value:
        return Value(self, literal(value, kind, width), kind, width)

    def call(self, name: str, kind: str, width: int, *args: Value) -> Value:
        """`name` starts with @, or with % if it is a pointer."""
        text = f"call {vector(kind, width)} {name}({', '.join(map(str, args))})"
        if kind != "void":
            return self.emit(text, kind, width)
        self.lines.append(text)
        return Value(self, "", kind)

    def external(self, name: str, kind: str, width: int, *args: Value) -> Value:
        """Call a function without side effects: an intrinsic, or one of C's library."""
        if name not in self.module.parts:
            types = ", ".join(vector(arg.kind, arg.width) for arg in args)
            pure = "nounwind willreturn memory(none)"
            self.module.parts[name] = f"declare {vector(kind, width)} @{name}({types}) {pure}"
        return self.call(f"@{name}", kind, width, *args)

    def gather(self, scalars: list[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        built = Value(self, "poison", scalars[0].kind, len(scalars))
        for number, scalar in enumerate(scalars):
            text = f"insertelement {built}, {scalar}, i64 {number}"
            built = self.emit(text, built.kind, built.width)
        return built

    def _begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    @contextlib.contextmanager
    def when(self, condition: Value, rare: bool = False) -> Iterator[None]:
        then, done = self._fresh("then"), self._fresh("done")
        weights = ", !prof !0" if rare else ""
        self.lines.append(f"br {condition}, label %{then}, label %{done}{weights}")
        self.module.parts["!0"] = '!0 = !{!"branch_weights", i32 1, i32 100000}'
        self._begin(then)
        yield
        self.lines.append(f"br label %{done}")
        self._begin(done)

    @contextlib.contextmanager
    def loop(
        self, stop: Value | int, step: int = 1, carried: list[Value] | None = None
    ) -> Iterator[Value]:
        """Repeat for 0, step, ... below `stop`, at least once. The body replaces the items of
        `carried` with their next values."""
        carried = carried if carried is not None else []
        before, head, done = self.label, self._fresh("loop"), self._fresh("done")
        self.lines.append(f"br label %{head}")
        self._begin(head)
        position = len(self.lines)
        firsts = [self.constant(0, 1, "i64"), *carried]
        counter, *carried[:] = inside = [
            Value(self, self._fresh("%v"), first.kind, first.width) for first in firsts
        ]
        yield counter
        following = counter.binary("add nuw nsw", step)
        self.lines.append(f"br {following < stop}, label %{head}, label %{done}")
        self.lines[position:position] = [
            f"{value.name} = phi {vector(value.kind, value.width)} "
            f"[{first.name}, %{before}], [{later.name}, %{self.label}]"
            for value, first, later in zip(inside, firsts, [following, *carried], strict=True)
        ]
        self._begin(done)

    @contextlib.contextmanager
    def repeat(self, goes_on: Callable[[Value], Value]) -> Iterator[Value]:
        """Count from 0 while `goes_on(count)` holds."""
        before = self.label
        head, body, done = self._fresh("test"), self._fresh("loop"), self._fresh("done")
        counter = Value(self, self._fresh("%v"), "i64")
        self.lines.append(f"br label %{head}")
        self._begin(head)
        position = len(self.lines)
        self.lines.append(f"br {goes_on(counter)}, label %{body}, label %{done}")
        self._begin(body)
        yield counter
        following = counter.binary("add nuw nsw", 1)
        self.lines.append(f"br label %{head}")
        phi = f"{counter.name} = phi i64 [0, %{before}], [{following.name}, %{self.label}]"
        self.lines.insert(position, phi)
        self._begin(done)

    def leave(self, result: Value) -> None:
        """Return from the middle of the function."""
        self.lines.append(f"ret {result}")
        self._begin(self._fresh("unreached"))

    def sweep(self, size: int, stride: int, body: Callable[[Value | int, int], None]) -> None:
        """Cover an array with calls of `body(first element, count)`."""
        unroll = self.module.unroll
        done = size - size % (unroll * stride) if size >= self.module.least_looped * stride else 0
        if done:
            with self.loop(done, unroll * stride) as index:
                for part in range(unroll):
                    body(index + part * stride, stride)
        # An odd vector is slow to store, so the rest goes in powers of two.
        while done < size:
            count = min(stride, 1 << ((size - done).bit_length() - 1))
            body(done, count)
            done += count

    def finish(
        self, result: Value | None = None, linkage: str = "internal", hints: str = ""
    ) -> None:
        returns = vector(result.kind, result.width) if result else "void"
        parameters = ", ".join(f"{kind} %{name}" for name, kind in self.parameters.items())
        head = f"define {linkage} {returns} @{self.name}({parameters}) nounwind {hints} {{"
        lines = [head, *self.lines, f"ret {result or 'void'}", "}"]
        self.module.parts[self.name] = "\n".join(lines)
