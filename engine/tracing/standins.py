"""Copies of the user's functions and classes in which NumPy's constructors trace.

NumPy does not dispatch `np.array([a, b])` or `np.zeros(3)`, and Python does not dispatch `float`
or `min`. So the copies see stand-ins under those names. NumPy itself is never patched.
"""

from __future__ import annotations

import builtins
import functools
import sysconfig
import time
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ..block import Block, assemble, field_values
from .dispatch import assignable, dispatch
from .traced import Traced, Tracer, Untraceable, is_live

_ENGINE = __name__.rsplit(".", 2)[0]
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Globals(dict[str, Any]):
    """A module's globals as its copied functions see them."""

    def __init__(self, real: dict[str, Any], stand_ins: StandIns) -> None:
        # The import machinery reads these without `__missing__`.
        identity = {key: real.get(key) for key in ("__name__", "__package__", "__spec__")}
        super().__init__(identity, __builtins__=stand_ins.builtins)
        self.real = real
        self.stand_ins = stand_ins

    def __missing__(self, name: str) -> Any:
        self[name] = self.stand_ins.of(self.real[name])
        return self[name]


class _Proxy:
    """An object whose attributes are replaced by their stand-ins."""

    def __init__(self, real: Any, stand_in: Callable[[Any], Any], call: Any = None) -> None:
        self.__wrapped__, self._stand_in, self._call = real, stand_in, call

    def __getattr__(self, name: str) -> Any:
        return self._stand_in(getattr(self.__wrapped__, name))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self._call(key)


class StandIns:
    """`quiet` silences `print` and `breakpoint`, for when the methods will also run on numbers."""

    def __init__(self, tracer: Tracer, quiet: bool) -> None:
        self.tracer = tracer
        self.packages = {_ENGINE.split(".")[0]}
        """Installed packages whose functions are copied too, since blocks come from them."""
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._types: dict[type, type[Block]] = {}
        self._globals: dict[int, Globals] = {}
        self.builtins = vars(builtins) | {
            "float": _cast(float),
            "int": _cast(int),
            "min": _extreme(min, np.less),
            "max": _extreme(max, np.greater),
            "__import__": lambda *args: self.of(builtins.__import__(*args)),
        }
        if quiet:
            self.builtins |= dict.fromkeys(("print", "breakpoint"), lambda *_, **__: None)

    def of(self, value: Any) -> Any:
        if isinstance(value, float | int | str | None):
            return value
        if id(value) not in self._copies:
            # The original is kept so that its id is not reused, and stands for itself in a cycle.
            self._copies[id(value)] = value, value
            self._copies[id(value)] = value, self._copy(value)
        return self._copies[id(value)][1]

    def original(self, copy: Any) -> Any:
        """The function that `copy` stands for, to be called with numbers."""
        return next((real for real, other in self._copies.values() if other is copy), copy)

    def block_type(self, kind: type[Block]) -> type[Block]:
        """A subclass with every method copied. Its copied bases serve `super()`."""
        if kind not in self._types:
            self.packages.add(kind.__module__.split(".")[0])
            bases = [base for base in kind.__bases__ if base not in (Block, object)]
            members = {
                name: copy
                for name, member in vars(kind).items()
                if not name.startswith("__") and (copy := self._member(member)) is not member
            }
            options = {"listed": False} if issubclass(kind, Block) else {}
            twin = types.new_class(
                kind.__name__,
                (kind, *map(self.block_type, bases)),
                options,
                lambda namespace: namespace.update(members, __module__=kind.__module__),
            )
            self._types[kind] = twin
        return self._types[kind]

    def _member(self, member: Any) -> Any:
        if isinstance(member, staticmethod | classmethod):
            return type(member)(self.of(member.__func__))
        if isinstance(member, functools.cached_property):
            return functools.cached_property(self.of(member.func))
        if isinstance(member, property):
            return property(self.of(member.fget))
        return self.of(member)

    def _copy(self, value: Any) -> Any:
        module = getattr(value, "__module__", None) or ""
        if isinstance(value, np.ndarray):
            constant = assignable(self.tracer, value)
            if isinstance(constant, Traced):
                constant.refs.flags.writeable = False
            return constant
        if type(value) in (list, tuple) and any(isinstance(item, np.ndarray) for item in value):
            return type(value)(map(self.of, value))
        if isinstance(value, Block):
            values = {name: self.of(item) for name, item in field_values(value).items()}
            return assemble(self.block_type(type(value)), values)
        if _is_impure(value):
            return _Proxy(value, lambda member: _refuse_impure, _refuse_impure)
        if isinstance(value, types.ModuleType):
            is_open = value.__name__.split(".")[0] in ("numpy", "random")
            return _Proxy(value, self.of) if is_open or self._is_users(vars(value)) else value
        if module.startswith("numpy.random") and callable(value):
            return lambda seed=None: _refuse_impure() if seed is None else value(seed)
        if value is np.r_ or value is np.c_:
            return _Proxy(value, self.of, functools.partial(self._stack, value))
        if value is np.float64:
            return _cast(np.float64)
        is_numpy = isinstance(value, np.ufunc) or module.split(".")[0] == "numpy"
        if is_numpy and callable(value) and not isinstance(value, type):
            return _Proxy(value, lambda member: member, functools.partial(self._call, value))
        value = getattr(value, "py_func", value)
        if isinstance(value, types.FunctionType) and self._is_users(value.__globals__):
            return self._function(value)
        return value

    def _call(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        return dispatch(self.tracer, function, args, kwargs)

    def _stack(self, joiner: Any, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, slice | str) for part in parts):
            return joiner[key]
        return self.tracer.wrap(joiner[tuple(self.tracer.refs(part) for part in parts)])

    def _is_users(self, namespace: dict[str, Any]) -> bool:
        name = namespace.get("__name__", "")
        if isinstance(namespace, Globals) or name.startswith(_ENGINE):
            return False
        return is_local(namespace) or name.split(".")[0] in self.packages

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        real = function.__globals__
        namespace = self._globals.setdefault(id(real), Globals(real, self))
        cells = tuple(map(self._cell, function.__closure__ or ()))
        copy = types.FunctionType(function.__code__, namespace, None, function.__defaults__, cells)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def _cell(self, cell: types.CellType) -> types.CellType:
        try:
            content = cell.cell_contents
        except ValueError:
            return cell
        copy = self.of(content)
        return cell if copy is content else types.CellType(copy)


def is_local(namespace: dict[str, Any]) -> bool:
    """Whether a module's globals are those of the user's own code, not of an installed package."""
    file = namespace.get("__file__")
    return not file.startswith(_LIBRARIES) if file else namespace.get("__spec__") is None


def _is_impure(value: Any) -> bool:
    owner = getattr(value, "__self__", value) if callable(value) else value
    # By name, since importing numpy.random would slow every start.
    return type(owner).__module__.startswith(("numpy.random", "random")) or owner is time


def _refuse_impure(*args: Any, **kwargs: Any) -> Any:
    raise Untraceable(
        "a random number or the wall clock would be read once, not at each step. "
        "Use self.context.normal(), self.context.uniform(), t, or a Noise block"
    )


@functools.cache
def _cast(kind: Any) -> Any:
    """`float` or `int`, for signals too. It still serves in isinstance and as a dtype."""

    class Cast(type):
        dtype = np.dtype(kind)

        def __call__(cls, value: Any = 0, *args: Any) -> Any:
            return value.reshape(()).astype(kind) if is_live(value) else kind(value, *args)

        def __instancecheck__(cls, value: Any) -> bool:
            is_scalar = isinstance(value, Traced) and not value.ndim
            return isinstance(value, kind) or (is_scalar and kind is not int)

    return Cast(kind.__name__, (), {})


def _extreme(builtin: Any, beats: np.ufunc) -> Callable[..., Any]:
    """`min` or `max` as a chain of selects, where the builtin would branch at each item."""

    def extreme(*args: Any, **kwargs: Any) -> Any:
        items = list(args[0] if len(args) == 1 else args)
        if kwargs or not is_live(items) or any(isinstance(i, tuple) or np.ndim(i) for i in items):
            return builtin(items, **kwargs)
        return functools.reduce(lambda best, item: np.where(beats(item, best), item, best), items)

    return extreme
