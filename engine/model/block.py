"""The base class of every block, the library's and the user's alike."""

from __future__ import annotations

import difflib
import enum
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic.fields import FieldInfo

from ..errors import DiagramError, shown, suggest
from ..tracing.traceable import Traceable, same
from .context import Context
from .fields import REQUIRED, Delay, Duration, Field
from .formula import has_formula, map_leaves

T = typing.TypeVar("T")
_PACKAGE = __name__.split(".")[0] + "."
defined_types: dict[str, type[Block]] = {}
"""The latest block class of each name."""


class Trait(enum.Flag):
    """What the engine cannot tell from a block's methods."""

    NONE = 0
    FLOWS = enum.auto()
    """Its output is never held, its `update` runs on every tick, and it takes no `sample_time`."""
    SAMPLED = enum.auto()
    """Its output is held and it inherits a rate, though it has no `update`."""
    ON_TICKS = enum.auto()
    """Without a `sample_time` it runs on every tick, and in no solver stage."""
    NEEDS_RATE = enum.auto()
    """It is refused without a `sample_time`."""
    CONSTANT = enum.auto()
    """It is a source that passes no rate on to the blocks that inherit one."""
    STRICT_SHAPES = enum.auto()
    """It works element by element: a scalar combines with any shape, and no other shapes mix."""
    HISTORY = enum.auto()
    """Its twin keeps the input's past, and is needed only if that varies between ticks."""
    IMPLICIT = enum.auto()
    """Its output is the value at which `output` returns 0. Its initial state is the first guess."""


class Block(Traceable):
    """A few pure NumPy methods, and annotated fields as their parameters.

    Define `output`, and for a block with state `initial_state` with any of `derivative`, `update`
    and `jump`. Each but `initial_state` takes the time, the state and then the inputs.
    """

    inputs: Any = ("u",)
    optional_inputs: Any = ()
    """Ports after `inputs` that may stay unwired, and are then None."""
    alternative_inputs: ClassVar[Sequence[str]] = ()
    """Ports that stand in place of each other, so that rewiring one unwires the others."""
    outputs: Any = ("y",)
    default_output: ClassVar[str | None] = None
    """The output that the block's bare name means, if it has several."""
    output_units: ClassVar[Mapping[str, str]] = {}
    output_elements: ClassVar[Mapping[str, Sequence[str]]] = {}
    """By output: the names of its elements, for legends."""
    traits: ClassVar[Trait] = Trait.NONE

    sample_time: Any = None
    sample_offset: Any = 0.0
    given_parameters: dict[str, Any]
    """The constructor's arguments, as they were given."""

    def initial_state(self, *args: Any, **kwargs: Any) -> Any:
        """A number, an array, or a dict of them. It may take the inputs, to see their shapes."""
        return 0.0

    def output(self, *args: Any, **kwargs: Any) -> Any:
        """The outputs; a tuple if there are several. By default the state."""
        return args[1]

    def derivative(self, *args: Any, **kwargs: Any) -> Any:
        """The state's rate of change; of a dict state, a dict of the parts that flow."""
        raise NotImplementedError

    def update(self, *args: Any, **kwargs: Any) -> Any:
        """The next state; of a dict state, a dict of the parts that change."""
        raise NotImplementedError

    def jump(self, *args: Any, **kwargs: Any) -> Any:
        """The state after an impact or a reset, or as it is; of a dict, the parts that change."""
        raise NotImplementedError

    def check_parameters(self) -> None:
        """Raise ValueError if the parameters do not fit together."""

    def check_timing(self, step: float, stop: float) -> None:
        """Raise ValueError if the parameters do not fit the run, or the resolved sample time."""

    def check_export(self) -> None:
        """Raise ValueError if the block is not ready to be exported as C."""

    def advice(self) -> str | None:
        """What `blockloop check` should suggest for these parameters."""
        return None

    def own_poles(self) -> Any:
        """The poles of the block's continuous dynamics, which the solver must keep stable."""
        return ()

    def linear_taps(self) -> Any:
        """For a moving sum: the weights of u[k], u[k − 1], ..., which `linearize` uses."""
        return None

    def linear_delay(self) -> Any:
        """For a pure delay of the first input: its time in seconds, which `linearize` uses."""
        return None

    def linear_gain(self) -> Any:
        """For a staircase: the slope by the first input that `linearize` takes in place of 0."""
        return None

    def state_with_output(self, x: Any, y: Any) -> Any:
        """For a block with HISTORY: the state `x`, changed so that its output has long been `y`."""
        raise NotImplementedError

    def structural_fields(self) -> Collection[str]:
        """Fields that are structural at their present values, though they would trace."""
        return ()

    def input_ports(self, wired: int | Collection[str]) -> tuple[str, ...]:
        """All input ports in order, given the number of wires or the ports that they name."""
        return (*port_names(self.inputs), *port_names(self.optional_inputs))

    def check_position(self, port: str, wires: Mapping[str, Any]) -> None:
        """Raise ValueError if the wire that `port` got by position seems meant for another."""

    def running_type(self, wired: Collection[str]) -> type[Block]:
        """The class whose methods run with these fields: a discrete twin, for example."""
        return type(self)

    def adaptive_type(self) -> type[Block]:
        """The twin that flows in its place under `auto`, unless it has or inherits a sample time.

        A subclass that changes a method must define this anew. A part of the twin's state
        means what this class's part of that name does, since `linearize` reads it so.
        """
        return type(self)

    @functools.cached_property
    def context(self) -> Context:
        return Context()

    def __init_subclass__(cls, listed: bool = True) -> None:
        if listed and not cls.__name__.startswith("_"):
            defined_types[cls.__name__] = cls
        for name, member in vars(cls).items():
            if type(member).__module__.startswith("pydantic._internal"):
                raise DiagramError(
                    f"{cls.__name__}: pydantic's decorator on '{name}' would never run. "
                    "Annotate the field, as in Annotated[float, AfterValidator(function)]"
                )
        if listed:
            _refuse_misspelled_methods(cls)

    def __init__(self, *values: Any, **named: Any) -> None:
        fields, kind = fields_of(type(self)), type(self).__name__
        given = dict(zip(fields, values, strict=False))
        if len(values) > len(fields) - 2 or given.keys() & named:
            raise DiagramError(f"{kind}: too many values. It takes {', '.join(fields)}")
        given |= named
        for name in given:
            if name not in fields:
                raise DiagramError(
                    f"{kind} has no parameter '{name}'. {suggest(name, fields)}", name
                )
        for name, field in fields.items():
            if name in given:
                given[name] = _settle(kind, field, given[name], self.__dict__)
            elif field.default is REQUIRED:
                raise DiagramError(f"{kind} needs the parameter '{name}'. Give it a value", name)
        self.__dict__.update({**_defaults(type(self)), **self.__dict__}, given_parameters=given)
        if not has_formula(given):
            try:
                self.check_parameters()
            except ValueError as error:
                raise DiagramError(f"{kind}: {error}", getattr(error, "key", "")) from None

    def with_parameters(self, **changes: Any) -> Self:
        """A validated copy with some parameters changed."""
        copy = object.__new__(type(self))
        hidden = {name: value for name, value in field_values(self).items() if name[0] == "_"}
        Block.__init__(copy, **{**hidden, **self.given_parameters, **changes})
        return copy

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(
            f"cannot assign to '{name}': a block is frozen. Keep what changes in its state x, "
            "and derive values from parameters in a functools.cached_property"
        )

    def _fields_(self) -> dict[str, Any]:
        return field_values(self)

    def __getstate__(self) -> dict[str, Any]:
        kept = (*fields_of(type(self)), "given_parameters")
        return {name: self.__dict__[name] for name in kept}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and same(field_values(self), field_values(other))

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={shown(v)}" for name, v in self.given_parameters.items())
        return f"{type(self).__name__}({values})"


def _refuse_misspelled_methods(kind: type[Block]) -> None:
    own = [name for name, member in vars(kind).items() if inspect.isfunction(member)]
    for method in ("initial_state", "output", "derivative", "update", "jump"):
        if defines(kind, method):
            continue
        near = difflib.get_close_matches(method, own, 1, 0.85)
        if near and not near[0].startswith("_"):
            raise DiagramError(
                f"{kind.__name__}: rename '{near[0]}', since the method is '{method}'"
            )


def _settle(kind: str, field: Field, value: Any, into: dict[str, Any]) -> Any:
    """Store a field's valid value, or its formula for later. Returns the value to remember."""
    try:
        value = field.read(value)
        into[field.name] = value if has_formula(value) else field.validate(value)
    except ValueError as error:
        raise DiagramError(f"{kind}: {field.name} = {shown(value)}: {error}", field.name) from None
    valid = into[field.name]
    if any(isinstance(item, Path) for item in (valid if isinstance(valid, list) else [valid])):
        value = into[field.name] = map_leaves(valid, _absolute)
    return value


def _absolute(value: Any) -> Any:
    # The working directory may change before the run.
    return value.expanduser().resolve() if isinstance(value, Path) else value


_COMMON = {
    "sample_time": Field("sample_time", Duration | None, None),
    "sample_offset": Field("sample_offset", Delay, 0.0),
}
_PORTS = ("inputs", "optional_inputs", "outputs")


def _once_per_type(function: Callable[[type[Block]], T]) -> Callable[[type[Block]], T]:
    return typing.cast(Callable[[type[Block]], T], functools.lru_cache(maxsize=1024)(function))


@_once_per_type
def fields_of(kind: type[Block]) -> dict[str, Field]:
    """The parameters of a block type, in the order of their declaration, the required first."""
    hints: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if base is not Block:
            scope = getattr(sys.modules.get(base.__module__), "__dict__", {})
            hints |= {
                name: _resolved(hint, scope) for name, hint in inspect.get_annotations(base).items()
            }
    fields = {
        name: _field(kind, name, hint)
        for name, hint in hints.items()
        if ClassVar not in (hint, typing.get_origin(hint)) and name not in (*_PORTS, *_COMMON)
    }
    fields = dict(sorted(fields.items(), key=lambda item: item[1].default is not REQUIRED))
    for name, common in _COMMON.items():
        default = getattr(kind, name)
        fields[name] = (
            common if default == common.default else Field(name, common.annotation, default)
        )
    return fields


def _resolved(hint: Any, scope: dict[str, Any]) -> Any:
    """An annotation that may be text. One that names something local takes any value."""
    holder = type("Holder", (), {"__annotations__": {"hint": hint}})
    try:
        return inspect.get_annotations(holder, globals=scope, eval_str=True)["hint"]
    except NameError:
        return Any


def _field(kind: type[Block], name: str, hint: Any) -> Field:
    if hasattr(Block, name):
        raise DiagramError(f"{kind.__name__}: '{name}' is taken by Block. Rename the parameter")
    default = getattr(kind, name, REQUIRED)
    if isinstance(default, FieldInfo):
        value = (
            REQUIRED if default.is_required() else default.get_default(call_default_factory=True)
        )
        return Field(name, Annotated[hint, *default.metadata] if default.metadata else hint, value)
    return Field(name, hint, default)


@_once_per_type
def _defaults(kind: type[Block]) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    for name, field in fields_of(kind).items():
        if field.default is None:
            defaults[name] = None
        elif field.default is not REQUIRED:
            _settle(kind.__name__, field, field.default, defaults)
    return defaults


def field_values(block: Block) -> dict[str, Any]:
    return {name: block.__dict__[name] for name in fields_of(type(block))}


def defines(kind: type[Block], method: str) -> bool:
    return getattr(kind, method) is not getattr(Block, method)


def is_library(kind: type) -> bool:
    return kind.__module__.startswith(_PACKAGE)


def port_names(ports: str | Iterable[str]) -> tuple[str, ...]:
    return (ports,) if isinstance(ports, str) else tuple(ports)
