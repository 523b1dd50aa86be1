"""Makes each handle's `$name` mean the parameter that the handle was made for.

A name in a formula means the nearest parameter of that name. Where a subsystem's own hides the one
that a handle stands for, the outer diagram gets a second name for it, which a file can hold too.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from ..errors import DiagramError, shown
from ..tracing.traceable import same
from .formula import Formula, has_formula, leaves_of, map_leaves
from .parameters import Parameter


class Namespace(Protocol):
    """What this file needs of a Diagram."""

    parameters: dict[str, Parameter]
    entries: dict[str, Any]

    @property
    def options(self) -> dict[str, Any]: ...


D = TypeVar("D", bound=Namespace)


def resolve_handles(diagram: D, outer: Sequence[Namespace] = ()) -> D:
    """A diagram whose formulas say all that they mean in their text."""
    resolved = copy.copy(diagram)
    resolved.parameters, resolved.entries = dict(diagram.parameters), dict(diagram.entries)
    scopes: list[Namespace] = [resolved, *outer]
    respelled = functools.partial(_respelled, scopes)

    # A subsystem's options are not used.
    if not outer:
        for name, value in respelled(diagram.options, "an option").items():
            setattr(resolved, name, value)
    for name, parameter in diagram.parameters.items():
        value = respelled(parameter.value, f"parameter '{name}'", name)
        resolved.parameters[name] = dataclasses.replace(parameter, value=value)
    for name, entry in diagram.entries.items():
        block, inputs, given = entry.block, entry.inputs, entry.block.given_parameters
        if has_formula([given, inputs]):
            if (changes := respelled(given, f"block '{name}'")) is not given:
                block = block.with_parameters(**changes)
            inputs = respelled(inputs, f"block '{name}'")
        if isinstance(given.get("diagram"), type(diagram)):
            block = block.with_parameters(diagram=resolve_handles(given["diagram"], scopes))
        if block is not entry.block or inputs is not entry.inputs:
            resolved.entries[name] = dataclasses.replace(entry, block=block, inputs=inputs)
    return resolved


def resolve_override(resolved: Namespace, name: str, value: Any) -> Any:
    """The value for `motor/lag.gain`, say, is read in `motor`. `resolved` may gain a parameter."""
    *path, last = re.split(r"[./]", str(name))
    scopes, asking = [resolved], last
    for part in path:
        entry = scopes[0].entries.get(part)
        inner = getattr(entry and entry.block, "diagram", None)
        if isinstance(inner, type(resolved)):
            scopes.insert(0, inner)
        else:
            asking = ""
    return _respelled(scopes, value, f"the value for '{name}'", asking)


def _respelled(scopes: list[Namespace], value: Any, what: str, asking: str = "") -> Any:
    """`asking` is the parameter whose value it is. There, its own name means the outer one."""
    if not any(isinstance(leaf, Formula) and any(leaf.owners) for leaf in leaves_of(value)):
        return value
    name_of = functools.partial(_name_of, scopes, what, asking)
    return map_leaves(value, lambda v: v.renamed(name_of) if isinstance(v, Formula) else v)


def _name_of(scopes: list[Namespace], what: str, asking: str, name: str, owner: Parameter) -> str:
    """What to call `owner`, a parameter called `name`, in the first of the scopes."""
    visible = scopes[1:] if name == asking and len(scopes) > 1 else scopes
    holders = [scope for scope in visible if name in scope.parameters]
    home = next((d for d in holders if d.parameters[name].identity == owner.identity), None)
    if not holders or home is holders[0]:
        return name
    if home is not None:
        return _second_name(scopes, home, name)
    nearest = holders[0].parameters[name].value
    if same(nearest, owner.value):
        # The same diagram, built or loaded once more.
        return name
    raise DiagramError(
        f"{what} uses the handle of another diagram's parameter '{name}' = {shown(owner.value)}, "
        f"but here '{name}' is {shown(nearest)}. Use this diagram's handle, or write '${name}'",
        name,
    )


def _second_name(scopes: list[Namespace], home: Namespace, name: str) -> str:
    alias = Formula(f"${name}")
    for number in itertools.count(1):
        second = f"outer_{name}" if number == 1 else f"outer{number}_{name}"
        holder = next((scope for scope in scopes if second in scope.parameters), home)
        if holder is home and home.parameters.setdefault(second, Parameter(alias)).value == alias:
            break
    return second
