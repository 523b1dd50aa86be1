"""The way back from stand-ins, for code that is to run on numbers: a cached property, a call."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from typing import Any

from .bytecode import closure_of, habits
from .frames import Globals
from .surroundings import slots_of
from .traced import Traced, is_live


class Originals:
    def __init__(self) -> None:
        self.by_copy: dict[int, Any] = {}
        """By the id of a stand-in, what it stands for."""
        self.classes: set[type] = set()
        """The copied classes. Each derives from its original."""
        self._open: set[int] = set()

    def __call__(self, copy: Any) -> Any:
        """What `copy` stands for. Of something made while tracing, the like of its parts."""
        if id(copy) in self.by_copy:
            return self.by_copy[id(copy)]
        if id(copy) in self._open:
            return copy
        self._open.add(id(copy))
        try:
            return self._rebuilt(copy)
        finally:
            self._open.remove(id(copy))

    def _rebuilt(self, copy: Any) -> Any:
        kind = type(copy)
        if isinstance(copy, Traced):
            return copy if is_live(copy) else copy.known()
        if isinstance(copy, types.MethodType | types.BuiltinMethodType):
            owner = copy.__self__ if isinstance(copy.__self__, Traced) else self(copy.__self__)
            return copy if owner is copy.__self__ else getattr(owner, copy.__name__)
        if isinstance(copy, functools.partial):
            return functools.partial(self(copy.func), *self(copy.args), **self(copy.keywords))
        if isinstance(copy, types.FunctionType) and isinstance(copy.__globals__, Globals):
            return converted_function(copy, copy.__globals__.real, self)
        if kind in self.classes:
            return converted_instance(copy, kind.__bases__[0], self)
        if kind in (list, tuple, dict, types.SimpleNamespace):
            return self._container(copy)
        return copy

    def _container(self, copy: Any) -> Any:
        named = vars(copy) if isinstance(copy, types.SimpleNamespace) else copy
        parts = list(named.values() if isinstance(named, dict) else named)
        originals = [self(part) for part in parts]
        if all(map(operator.is_, parts, originals)):
            return copy
        if not isinstance(named, dict):
            return type(copy)(originals)
        items = dict(zip(named, originals, strict=True))
        return items if named is copy else types.SimpleNamespace(**items)


def converted_function(
    function: types.FunctionType, namespace: dict[str, Any], convert: Callable[[Any], Any]
) -> types.FunctionType:
    """The same code with other globals, and with what else it holds converted."""
    defaults = tuple(map(convert, function.__defaults__ or ()))
    named = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    # `super()` starts its search behind the original class.
    cells = tuple(c if name == "__class__" else _converted_cell(c, convert) for name, c in named)
    copy = types.FunctionType(function.__code__, namespace, function.__name__, defaults, cells)
    copy.__kwdefaults__ = convert(function.__kwdefaults__)
    vars(copy).update(vars(function))
    return copy


def _converted_cell(cell: types.CellType, convert: Callable[[Any], Any]) -> types.CellType:
    try:
        content = cell.cell_contents
    except ValueError:
        return cell
    copy = convert(content)
    return cell if copy is content else types.CellType(copy)


def converted_instance(instance: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """An instance of another class, with the attributes of this one converted."""
    copy: Any = object.__new__(kind)
    for name in slots_of(type(instance)):
        if hasattr(instance, name):
            object.__setattr__(copy, name, convert(getattr(instance, name)))
    for name, item in list(getattr(instance, "__dict__", {}).items()):
        vars(copy)[name] = convert(item)
    return copy


def reads_a_signal(function: Any) -> bool:
    """Whether a function has a signal in its closure, or names one among its object's fields."""
    if isinstance(function, functools.partial):
        return is_live([function.args, function.keywords]) or reads_a_signal(function.func)
    held = [function.__self__] if isinstance(function, types.MethodType) else []
    plain = getattr(function, "__func__", function)
    if not isinstance(plain, types.FunctionType):
        return False
    held += closure_of(plain)
    names = habits(plain.__code__).names
    return is_live(held) or any(_names_a_signal(owner, names) for owner in held)


def _names_a_signal(owner: Any, names: frozenset[str]) -> bool:
    """It follows the names into the object's other methods and properties."""
    seen, waiting = set(names), list(names)
    for name in waiting:
        if is_live(getattr(owner, "__dict__", {}).get(name)):
            return True
        member = getattr(type(owner), name, None)
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        if isinstance(function, types.FunctionType):
            waiting += habits(function.__code__).names - seen
            seen.update(waiting)
    return False
