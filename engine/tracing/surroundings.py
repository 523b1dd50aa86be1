"""What a block's code can reach besides its arguments, and what each such place held at first.

A method is compiled once, so a write to any of it would be forgotten, and a later change missed.
"""

from __future__ import annotations

import array
import collections
import contextlib
import functools
import math
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import frames
from .bytecode import habits
from .traceable import Traceable
from .traced import Traced, is_live

Namespace = dict[str, Any]
_VALUES = (float, int, complex, str, bytes, np.generic, type(None))
_SEQUENCES = (list, collections.deque, bytearray, array.array)
_CONTAINERS = (*_SEQUENCES, tuple, dict, set, frozenset)
_MISSING = object()


@dataclass
class _Place:
    """Something that can be written: `read` gives its contents, and `write` takes them back."""

    name: str
    read: Callable[[], list[Any]]
    write: Callable[[list[Any]], object]

    def __post_init__(self) -> None:
        self.first = self.read()

    def has_changed(self) -> bool:
        now, first = self.read(), self.first
        if len(now) != len(first):
            return True
        return not (all(map(operator.is_, now, first)) or all(map(_is_same, now, first)))


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, _VALUES) and bool(a == b))


class Surroundings:
    """`is_users` tells from a module's globals whether its code is to be followed.

    With `most_objects`, large data is left out, so that comparing is quick.
    """

    def __init__(
        self, is_users: Callable[[Namespace], bool], most_objects: float = math.inf
    ) -> None:
        self._is_users, self._most_objects = is_users, most_objects
        self.is_complete = True
        """False once something is within reach whose changes would not all show."""
        self._seen: dict[object, Any] = {}
        self._places: list[_Place] = []
        self._first_attributes: list[tuple[Namespace, set[str]]] = []
        """Of each of the user's objects, with the names that it had at first."""

    def changed(self) -> str | None:
        """The name of a place that holds something else than at first."""
        return next((place.name for place in self._places if place.has_changed()), None)

    def restore(self) -> None:
        for place in self._places:
            if place.has_changed():
                place.write(place.first)
        for attributes, first in self._first_attributes:
            for cached in attributes.keys() - first:
                del attributes[cached]

    @contextlib.contextmanager
    def as_at_first(self) -> Iterator[None]:
        """Put the first contents back for a while."""
        later = [(place, place.read()) for place in self._places if place.has_changed()]
        try:
            for place, _ in later:
                place.write(place.first)
            yield
        finally:
            for place, contents in later:
                place.write(contents)

    def add(self, value: Any) -> None:
        """Note a value and all that can be reached through it, the nearest first."""
        waiting, noted = collections.deque([value]), 0
        while waiting and noted < self._most_objects:
            value = waiting.popleft()
            if not isinstance(value, _VALUES) and self._is_new(id(value), value):
                waiting.extend(self._note(value))
                noted += 1
        self.is_complete &= not waiting

    def ignore(self, value: Any) -> None:
        """Leave out, from here on, all that can be reached through a value."""
        known = len(self._places)
        self.add(value)
        del self._places[known:]

    def add_cached(self, owner: Any, name: str, value: Any) -> None:
        """Note the value that a cached property has just found, and is about to keep."""
        if id(owner) in self._seen:
            own = vars(owner)
            place = f"the cached property '{name}'"
            self._places.append(
                _Place(place, lambda: [own.get(name, value)], lambda _: own.pop(name, None))
            )
            self.add(value)

    def _is_new(self, key: object, value: Any) -> bool:
        # The value is kept so that its id is not reused.
        is_new = key not in self._seen
        self._seen[key] = value
        return is_new

    def _note(self, value: Any) -> Iterable[Any]:
        """Note the places of one object. Returns the objects that it leads to."""
        if isinstance(value, Traced | np.ndarray):
            values = value.refs if isinstance(value, Traced) else np.asarray(value)
            self._note_array(values)
            return values.flat if values.dtype == object else ()
        if isinstance(value, types.FunctionType):
            return self._note_function(value)
        if isinstance(value, type):
            return self._note_class(value)
        if isinstance(value, types.ModuleType):
            self.is_complete = False
            return ()
        if (parts := _parts_of_callable(value)) is not None:
            return parts
        return [*self._note_items(value), *self._note_attributes(value)]

    def _note_array(self, values: np.ndarray) -> None:
        def write(saved: list[Any]) -> None:
            np.copyto(values, np.frombuffer(saved[0], values.dtype).reshape(values.shape))

        if not values.flags.writeable:
            return
        if values.dtype.hasobject or values.size > 100 * self._most_objects:
            self.is_complete = False
        else:
            self._places.append(_Place("an array", lambda: [values.tobytes()], write))

    def _note_items(self, value: Any) -> Iterable[Any]:
        name = f"the contents of its {type(value).__name__}"
        if isinstance(value, dict):
            self._note_mapping(name, value.copy, value.__setitem__, value.pop)
            return [*value, *value.values()]
        if isinstance(value, (*_SEQUENCES, set)):
            self._places.append(_Place(name, lambda: list(value), lambda x: _refill(value, x)))
        return (
            value if isinstance(value, list | tuple | set | frozenset | collections.deque) else ()
        )

    def _note_mapping(
        self,
        name: str,
        read: Callable[[], Mapping[Any, Any]],
        put: Callable[[Any, Any], object],
        drop: Callable[[Any], object],
    ) -> None:
        def flat() -> list[Any]:
            items = read()
            return [*items, *items.values()]

        def write(saved: list[Any]) -> None:
            count, present = len(saved) // 2, read()
            wanted = dict(zip(saved[:count], saved[count:], strict=True))
            for key in present.keys() - wanted.keys():
                drop(key)
            for key, item in wanted.items():
                if present.get(key, _MISSING) is not item:
                    put(key, item)

        self._places.append(_Place(name, flat, write))

    def _note_attributes(self, owner: Any) -> Iterable[Any]:
        kind = type(owner)
        is_open = isinstance(owner, Traceable | types.SimpleNamespace) or self._is_users_class(kind)
        if not is_open and (kind in _CONTAINERS or frames.is_library_module(_module_of(kind))):
            return ()
        self.is_complete &= is_open
        names = set(getattr(owner, "__dict__", ())) - {"context"}
        if is_open and hasattr(owner, "__dict__"):
            self._first_attributes.append((vars(owner), names))
        read = functools.partial(_attributes, owner, names)
        first = read()

        def without_caches() -> Namespace:
            # A library's object may keep those under private names.
            public = {name for name in first if not name.startswith("_")}
            return first | {k: v for k, v in read().items() if k in public or is_live(v)}

        self._note_mapping(
            f"an attribute of its {kind.__name__}",
            read if is_open else without_caches,
            functools.partial(object.__setattr__, owner),
            functools.partial(object.__delattr__, owner),
        )
        if is_open:
            return kind, *first.values()
        # Its data is followed, but not its other objects: a logger leads to all that was logged.
        return [v for name, v in first.items() if name[0] != "_" and _is_data(v)]

    def _is_users_class(self, kind: type) -> bool:
        namespace = _module_of(kind)
        return self._is_users(namespace) and not frames.is_library_module(namespace)

    def _note_class(self, kind: type) -> Iterable[Any]:
        members: Namespace = {}
        for base in filter(self._is_users_class, reversed(kind.__mro__)):
            members |= members_of(base)
            if self._is_new(("class", id(base)), base):
                self._note_mapping(
                    f"an attribute of the class {base.__name__}",
                    functools.partial(members_of, base),
                    functools.partial(type.__setattr__, base),
                    functools.partial(type.__delattr__, base),
                )
        return members.values()

    def _note_function(self, function: types.FunctionType) -> Iterable[Any]:
        namespace, code = function.__globals__, function.__code__
        is_traced = isinstance(namespace, frames.Globals)
        if frames.is_library_module(namespace):
            return ()
        if not (is_traced or self._is_users(namespace)):
            self.is_complete = False
            return ()
        own = vars(function)
        self._note_mapping(f"an attribute of {code.co_name}", own.copy, own.__setitem__, own.pop)
        found = [function.__defaults__, *(function.__kwdefaults__ or {}).values(), *own.values()]
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__" and self._is_new(id(cell), cell):
                self._places.append(_cell(name, cell))
                found += self._places[-1].first
        if not is_traced:
            return found + self._note_globals(namespace, habits(code).names)
        # What a traced function reads of its globals is added as it does so.
        if self._is_new(id(namespace), namespace):
            read = functools.partial(_without_dunders, namespace)
            self._note_mapping("a global variable", read, namespace.__setitem__, namespace.pop)
        return found

    def _note_globals(self, namespace: Namespace, names: frozenset[str]) -> list[Any]:
        """The variables of these names in a module, and in the user's modules that it names."""
        found: list[Any] = []
        namespaces: list[Any] = [namespace]
        for module in namespaces:
            for name in names & module.keys():
                value = module[name]
                if self._is_new((id(module), name), module):
                    self._places.append(_global(module, name))
                    found.append(value)
                is_users = isinstance(value, types.ModuleType) and self._is_users(vars(value))
                if is_users and not any(vars(value) is known for known in namespaces):
                    namespaces.append(vars(value))
        return found


def _module_of(kind: type) -> Namespace:
    return getattr(sys.modules.get(kind.__module__), "__dict__", {})


def _is_data(value: Any, depth: int = 2) -> bool:
    """Whether it is an array, or a container of nothing but such data."""
    if type(value) not in _CONTAINERS:
        return isinstance(value, (np.ndarray, *_VALUES))
    items = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_is_data(item, depth - 1) for item in items)


def _global(namespace: Namespace, name: str) -> _Place:
    def write(saved: list[Any]) -> None:
        if saved:
            namespace[name] = saved[0]
        else:
            del namespace[name]

    return _Place(
        f"the global '{name}'", lambda: [namespace[name]] if name in namespace else [], write
    )


def _cell(name: str, cell: types.CellType) -> _Place:
    def read() -> list[Any]:
        try:
            return [cell.cell_contents]
        except ValueError:
            return []

    def write(saved: list[Any]) -> None:
        if saved:
            cell.cell_contents = saved[0]
        else:
            del cell.cell_contents

    return _Place(f"the variable '{name}'", read, write)


def _refill(container: Any, items: list[Any]) -> None:
    if isinstance(container, array.array):
        del container[:]
    else:
        container.clear()
    (container.update if isinstance(container, set) else container.extend)(items)


def _parts_of_callable(value: Any) -> Iterable[Any] | None:
    match value:
        case types.MethodType():
            return value.__func__, value.__self__
        case types.BuiltinMethodType():
            return (value.__self__,)
        case staticmethod() | classmethod():
            return (value.__func__,)
        case property():
            return value.fget, value.fset
        case functools.cached_property():
            return (value.func,)
        case functools.partial():
            return value.func, value.args, *value.keywords.values()
    return None


def _attributes(owner: Any, first: set[str]) -> Namespace:
    """An object's own attributes, without the context and the caches that it has filled since."""
    kind = type(owner)
    slots = {name: getattr(owner, name) for name in slots_of(kind) if hasattr(owner, name)}
    return slots | {
        name: value
        for name, value in getattr(owner, "__dict__", {}).items()
        if name in first or not isinstance(getattr(kind, name, None), functools.cached_property)
    }


def slots_of(kind: type) -> list[str]:
    bases = (base for base in kind.__mro__ if "__slots__" in vars(base))
    return [
        name
        for base in bases
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and not name.startswith("__")
    ]


def members_of(kind: type) -> Namespace:
    return {
        name: member
        for name, member in vars(kind).items()
        if callable(member) or not name.startswith("__")
    }


def _without_dunders(namespace: Namespace) -> Namespace:
    return {name: value for name, value in namespace.items() if not name.startswith("__")}
