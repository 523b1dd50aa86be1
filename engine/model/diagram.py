"""A diagram as its author describes it: blocks, wires, parameters and options."""

from __future__ import annotations

import contextlib
import copy
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..errors import DiagramError, Origin, listed, shown, suggest
from ..host.views import svg_of
from ..tracing.traceable import assemble, same
from .block import Block
from .formula import PARAMETER, Formula, detached, has_formula, read_formulas
from .handles import resolve_handles
from .parameters import Parameter
from .ports import Input, Output
from .settings import DEFAULTS, read_option

_BLOCK_NAME = re.compile(r"(?!\s)[^./\[\]$\x00-\x1f\x7f]+(?<!\s)")


class Subsystem(Block):
    """A diagram inside a diagram. Its Input and Output blocks are its ports: y = diagram(u).

    `parameters` sets the inner diagram's parameters. `sample_time` goes to each inner block that
    can be sampled and has none of its own. While the optional input `enable` is not above 0, its
    states freeze and its outputs hold. Units are those of the inner diagram.
    """

    diagram: Any
    parameters: dict[str, Any] = {}

    optional_inputs = ("enable",)

    def __init__(self, diagram: Any = None, *values: Any, **named: Any) -> None:
        # Later edits to the diagram must not reach this block.
        super().__init__(_one_level_copy(diagram), *values, **named)

    def with_parameters(self, **changes: Any) -> Self:
        return super().with_parameters(**{key: _one_level_copy(v) for key, v in changes.items()})

    def check_parameters(self) -> None:
        if not isinstance(self.diagram, Diagram):
            raise ValueError(f"{shown(self.diagram)} is not a Diagram. Use bl.load on a file")

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._ports(Input)

    @property
    def outputs(self) -> tuple[str, ...]:
        return self._ports(Output)

    def input_ports(self, wired: int | Collection[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.inputs, "enable")))

    def _ports(self, kind: type[Block]) -> tuple[str, ...]:
        entries = self.diagram.entries
        return tuple(name for name, entry in entries.items() if isinstance(entry.block, kind))


@dataclass
class Entry:
    """A block in a diagram. Each of its inputs is a signal's name or a constant."""

    block: Block
    inputs: list[Any] | dict[str, Any]
    origin: Origin = field(default_factory=Origin)

    def ports(self) -> tuple[str, ...]:
        wired = len(self.inputs) if isinstance(self.inputs, list) else tuple(self.inputs)
        return self.block.input_ports(wired)

    def wires(self) -> dict[str, Any]:
        """The inputs by port."""
        ports = self.ports()
        if isinstance(self.inputs, dict):
            for port in self.inputs:
                if port not in ports:
                    raise ValueError(f"it has no input '{port}'. {suggest(port, ports)}")
            return {port: self.inputs[port] for port in ports if port in self.inputs}
        if len(self.inputs) > len(ports):
            raise ValueError(
                f"it has the inputs ({listed(ports)}), but is given {len(self.inputs)}: "
                f"{shown(self.inputs)}. Remove the extra ones, or join them with a Mux"
            )
        return dict(zip(ports, self.inputs, strict=False))


class Diagram:
    """Blocks, the wires between them, their shared parameters, and the options of a run."""

    def __init__(
        self,
        step: Any = None,
        stop: Any = None,
        *,
        solver: str | None = None,
        tolerance: Any = DEFAULTS["tolerance"],
        absolute_tolerance: Any = None,
        max_steps: Any = DEFAULTS["max_steps"],
        seed: int = 0,
        record: Any = None,
        record_every: Any = None,
        description: str = "",
    ) -> None:
        self.step = step
        self.stop = stop
        self.solver = solver
        """None leaves it to the default, which for exported C is another."""
        self.tolerance = tolerance
        self.absolute_tolerance = absolute_tolerance
        self.max_steps = max_steps
        self.seed = seed
        self.record = detached(record)
        self.record_every = record_every
        self.description = description
        self.parameters: dict[str, Parameter] = {}
        self.entries: dict[str, Entry] = {}
        self.origin = Origin()
        self.path: Path | None = None
        """The file that it was loaded from."""
        self.check_options()

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in DEFAULTS}

    def check_options(self) -> None:
        for name, value in self.options.items():
            if not has_formula(value) and not (isinstance(value, str) and "$" in value):
                read_option(name, value, self.origin)

    def parameter(self, name: str, value: Any, **details: Any) -> Formula:
        """Declare a parameter. Returns a handle to use, also in arithmetic, in blocks.

        `range=(low, high)` bounds its slider in the live scope. `uniform=(low, high)`,
        `log_uniform=(low, high)`, `normal=(mean, std)` or `choice=[...]` is what a Monte Carlo
        sweep draws it from.
        """
        if not isinstance(name, str) or not PARAMETER.fullmatch(f"${name}"):
            raise DiagramError(f"{shown(name)} cannot name a parameter. Use letters, digits and _")
        if name in self.parameters:
            raise DiagramError(f"there is already a parameter '{name}'. Choose another name")
        try:
            self.parameters[name] = Parameter.declare(value, details)
        except ValueError as error:
            raise DiagramError(f"parameter '{name}' = {shown(value)}: {error}") from None
        return Formula(f"${name}", [self.parameters[name]])

    def add(self, name: str, block: Block | Diagram, inputs: Any = None, **nesting: Any) -> str:
        """Add a block, or a diagram as a subsystem. Returns `name`.

        `inputs` is one signal, a list in port order, or a mapping from port to signal; a number
        stands for a constant. A subsystem also takes `parameters` and `sample_time`.
        """
        if not isinstance(name, str) or not _BLOCK_NAME.fullmatch(name):
            raise DiagramError(
                f"{shown(name)} cannot name a block. Use text without . / [ ] or $, "
                "on one line and with no space at its ends"
            )
        if name in self.entries:
            raise DiagramError(f"there is already a block '{name}'. Choose another name")
        if block is self:
            # A mistake, which a copy would hide from the check for a diagram that includes itself.
            block = assemble(Subsystem, vars(Subsystem(self, **nesting)) | {"diagram": self})
        elif isinstance(block, Diagram):
            block = Subsystem(block, **nesting)
        elif not isinstance(block, Block):
            raise DiagramError(f"block '{name}': {shown(block)} is no block. Give one like Gain(2)")
        elif "given_parameters" not in vars(block):
            raise DiagramError(
                f"block '{name}': Block's constructor did not run. Annotated fields need no "
                "@dataclass, and an __init__ must call super().__init__"
            )
        elif nesting:
            raise DiagramError(f"block '{name}': give {listed(nesting)} to the block, not to add")
        try:
            entry = Entry(block, read_inputs(inputs))
            entry.wires()
        except ValueError as error:
            raise DiagramError(f"block '{name}': {error}", "inputs", [name]) from None
        self.entries[name] = entry
        return name

    def _entry(self, name: str) -> Entry:
        if name not in self.entries:
            raise DiagramError(f"there is no block '{name}'. {suggest(name, self.entries)}")
        return self.entries[name]

    def replace(self, name: str, block: Block | Diagram | None = None, inputs: Any = None) -> None:
        """Give a name another block, or other inputs. A mapping rewires only its own ports."""
        old, scratch = self._entry(name), Diagram()
        if inputs is None:
            inputs = old.inputs
        elif isinstance(inputs, Mapping):
            either = old.block.alternative_inputs
            dropped = either if any(port in inputs for port in either) else ()
            inputs = {p: wire for p, wire in old.wires().items() if p not in dropped} | dict(inputs)
        scratch.add(name, old.block if block is None else block, inputs)
        self.entries[name] = scratch.entries[name]

    def connect(self, source: Any, target: str) -> None:
        """Wire a signal to `block.port`, or to the first free input of `block`."""
        name, _, port = target.partition(".")
        entry = self._entry(name)
        wires = entry.wires()
        ports = [port] if port else entry.block.input_ports(len(wires) + 1)
        free = [port for port in ports if port not in wires]
        if not free:
            raise DiagramError(f"'{target}' is already wired. An input takes one signal")
        try:
            rewired = Entry(entry.block, wires | read_inputs({free[0]: source}), entry.origin)
            wires = rewired.wires()
            if not port:
                entry.block.check_position(free[0], wires)
        except ValueError as error:
            raise DiagramError(f"block '{name}': {error}", "inputs", [name]) from None
        self.entries[name] = rewired

    def copy(self) -> Diagram:
        """A diagram that later changes to this one do not reach."""
        twin: Diagram = _one_level_copy(self)
        return twin

    def _content(self) -> list[Any]:
        d = self
        with contextlib.suppress(DiagramError):
            d = resolve_handles(self)
        blocks = [(name, entry.block, entry.wires()) for name, entry in d.entries.items()]
        return [d.options, {name: p.details() for name, p in d.parameters.items()}, blocks]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Diagram) and same(self._content(), other._content())

    def _repr_svg_(self) -> str | None:
        """How a notebook shows it."""
        try:
            return svg_of(self)
        except DiagramError:
            return None

    def __repr__(self) -> str:
        return f"<Diagram of {len(self.entries)} blocks: {listed(self.entries)}>"


def _one_level_copy(diagram: Any) -> Any:
    """Its blocks are shared: they are frozen, and each Subsystem has a diagram of its own."""
    if not isinstance(diagram, Diagram):
        return diagram
    twin = copy.copy(diagram)
    twin.record, twin.parameters = detached(diagram.record), copy.deepcopy(diagram.parameters)
    twin.entries = dict(diagram.entries)
    return twin


def read_inputs(inputs: Any) -> Any:
    if inputs is None:
        return []
    if isinstance(inputs, Mapping):
        return {str(port): read_formulas(source) for port, source in inputs.items()}
    if isinstance(inputs, np.ndarray):
        inputs = [inputs.tolist()]
    return read_formulas(list(inputs) if isinstance(inputs, list | tuple) else [inputs])
