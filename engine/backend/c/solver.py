"""One step of the solver as C statements, found by running the solver on placeholders."""

from __future__ import annotations

from ...model.settings import Settings
from ...numerics.solvers import SOLVERS, WORK, System
from .text import Lines, number


def write_step(code: Lines, settings: Settings, size: int, rest: str) -> None:
    """Move the `size` states in `x` on by one step.

    `rest` is where Kahan's summation keeps what rounding took from state `i`, or "" for plain sums.
    """
    system = _System(code, size)
    work = [_Vector(system, name) for name in WORK]
    code.add(f"real {', '.join(f'{name}[{size}]' for name in WORK)};")
    code.add(" ".join(f"(void){name};" for name in WORK))
    SOLVERS[settings.solver](system, _Vector(system, "x", rest), work, float(settings.step))
    system.end_loop()


class _System(System):
    """The sums between two derivatives become one loop."""

    def __init__(self, code: Lines, size: int) -> None:
        self.code, self.size = code, size
        self.statements: list[str] = []

    def derivative(self, k: _Vector, x: _Vector, stage: float) -> None:
        self.end_loop()
        self.code.add(f"derivative(r, m, {x.name}, {k.name}, {stage});")

    def end_loop(self) -> None:
        if self.statements:
            with self.code.loop(self.size):
                self.code.add(*self.statements)
        self.statements = []


class _Term:
    """A C expression for element `i`."""

    def __init__(self, system: _System, text: str, is_sum: bool = False) -> None:
        self.system, self.text, self.is_sum = system, text, is_sum

    @property
    def operand(self) -> str:
        return f"({self.text})" if self.is_sum else self.text

    def __add__(self, other: _Term) -> _Term:
        return _Term(self.system, f"{self.text} + {other.operand}", is_sum=True)

    def __rmul__(self, factor: float) -> _Term:
        if factor == 1:
            return self
        return _Term(
            self.system, f"{number(factor, self.system.code.dialect.single)} * {self.operand}"
        )


class _Vector(_Term):
    def __init__(self, system: _System, name: str, rest: str = "") -> None:
        super().__init__(system, f"{name}[i]")
        self.name, self.rest = name, rest

    def __setitem__(self, _: slice, term: _Term) -> None:
        self.system.statements.append(f"{self.text} = {term.text};")

    def __iadd__(self, term: _Term) -> _Vector:
        if self.rest:
            self.system.statements += [
                f"const real increment = {term.text} + {self.rest}, sum = {self.text} + increment;",
                f"{self.rest} = increment - (sum - {self.text});",
                f"{self.text} = sum;",
            ]
        else:
            self.system.statements.append(f"{self.text} += {term.text};")
        return self
