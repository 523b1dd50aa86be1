"""Writes C as text: blocks, numbers, and users' words that cannot become code."""

from __future__ import annotations

import contextlib
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import DiagramError, shown
from .ranges import within_range

_UNROLLED = 64
_KEYWORDS = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl
    complex concept const const_cast consteval constexpr constinit continue decltype default delete
    do double dynamic_cast else enum errno explicit export extern false float for friend goto i386
    if imaginary inline int linux long math_errhandling mutable namespace new noexcept noreturn not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
    restrict return short signed sizeof static static_assert static_cast stderr stdin stdout struct
    switch template this thread_local throw true try typedef typeid typename typeof union unix
    unsigned using virtual void volatile wchar_t while xor xor_eq""".split()
)
_MACROS = re.compile(
    r"(M|FP|FLT|DBL|MATH|HUGE|EXIT|SEEK)_\w+|[A-Z\d_]+_(MAX|MIN)|NAN|INFINITY|MAXFLOAT|NULL|EOF|I"
)


@dataclass(frozen=True)
class Dialect:
    single: bool
    """Whether `real` is float."""
    cuda: bool = False

    @classmethod
    def of(cls, dtype: Any, cuda: bool = False) -> Dialect:
        names = {"float64": False, "double": False, "float32": True, "float": True}
        name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else str(dtype)
        if name not in names:
            raise DiagramError(f"dtype = {shown(dtype)}: it should be 'float64' or 'float32'")
        return cls(names[name], cuda)

    @property
    def real(self) -> str:
        return "float" if self.single else "double"


def number(value: float, single: bool) -> str:
    rounded: Any = float(value)
    if single:  # Most numbers are well inside the range, and a table may have millions.
        rounded = np.float32(rounded if 1e-30 < abs(rounded) < 1e30 else within_range(rounded))
    if math.isnan(rounded):
        return "NAN"
    suffix = "f" if single else ""
    text = "INFINITY" if math.isinf(rounded) else str(abs(rounded)) + suffix
    return f"(-{text})" if math.copysign(1, rounded) < 0 else text


def initializer(values: Any, single: bool) -> str:
    """Nested braces, in the shape of an array."""
    if not np.ndim(values):
        return number(values, single)
    items = [initializer(item, single) for item in values]
    lines = (", ".join(items[i : i + 4]) for i in range(0, len(items), 4))
    return "{" + ",\n    ".join(lines) + "}"


def identifiers(names: Iterable[str]) -> list[str]:
    """A distinct identifier for each name, which neither C nor C++ has reserved."""
    found: dict[str, None] = {}
    for name in names:
        plain = "".join(
            c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c)
        )
        stem = "_".join(re.findall("[A-Za-z0-9]+", plain)) or "unnamed"
        if stem[0].isdigit():
            stem = f"n{stem}"
        spelled = f"{stem}_" if stem in _KEYWORDS or _MACROS.fullmatch(stem) else stem
        count = 1
        while spelled in found:
            count += 1
            spelled = f"{stem}_{count}"
        found[spelled] = None
    return list(found)


def comment(text: str) -> str:
    printable = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    # A space parts whatever would open or close a comment, or make a trigraph.
    return "/* " + re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable) + " */"


def string(text: str) -> str:
    data = text[:500].encode(errors="replace")
    plain = set(range(32, 127)) - set(b'"\\?')
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in data) + '"'


class Lines:
    def __init__(self, dialect: Dialect, depth: int = 0) -> None:
        self.dialect = dialect
        self._lines: list[str] = []
        self._depth = depth

    def __str__(self) -> str:
        return "\n".join(self._lines) + "\n"

    def add(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line if line else "" for line in lines]

    @contextlib.contextmanager
    def block(self, head: str = "", tail: str = "") -> Iterator[None]:
        self.add(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}" + tail)

    def loop(
        self, count: int, index: str = "i", first: int = 0
    ) -> contextlib.AbstractContextManager[None]:
        # A GPU keeps an array in registers only if all its indices are constants.
        if self.dialect.cuda and index == "i" and count <= _UNROLLED:
            self.add("#pragma unroll")
        return self.block(f"for (long {index} = {first}; {index} < {first + count}; {index}++)")

    def each(self, count: int, statement: str) -> None:
        """Repeat a statement for each `i` below `count`, which may be 0."""
        if count:
            with self.loop(count):
                self.add(statement)
