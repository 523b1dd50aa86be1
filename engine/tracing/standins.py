"""Copies of the user's functions and classes in which NumPy's constructors trace.

NumPy does not dispatch `np.array([a, b])` or `np.zeros(3)`, and Python does not dispatch `float`
or `min`. So the copies see stand-ins under those names. NumPy itself is never patched.
"""

from __future__ import annotations

import abc
import builtins
import collections
import functools
import io
import sys
import time
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from ..host.installed import is_local
from .bytecode import habits
from .constructors import as_made_by
from .dispatch import assignable, dispatch
from .frames import Globals
from .handlers import Handlers, no_traps
from .originals import Originals, converted_function, converted_instance
from .python import BUILTINS, INDEXABLE, as_numbers, number_type, stand_in_type
from .refusals import Untraceable
from .surroundings import Surroundings, members_of
from .traceable import Traceable, assemble
from .traced import Traced, Tracer, dtype_of, is_live

T = TypeVar("T")
_ENGINE = __name__.rsplit(".", 2)[0]


class _Proxy:
    """An object whose attributes are replaced by their stand-ins."""

    def __init__(self, real: Any, stand_in: Callable[[Any], Any], call: Any = None) -> None:
        vars(self).update(__wrapped__=real, _stand_in=stand_in, _call=call)

    def __getattr__(self, name: str) -> Any:
        return self._stand_in(getattr(self.__wrapped__, name))

    def __setattr__(self, name: str, value: Any) -> None:
        raise hidden_state(f"the variable '{name}' of a module")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self._call(key)


class _Exhaustible:
    """An iterator that outlives the method's call, and so is a state."""

    def __iter__(self) -> _Exhaustible:
        return self

    def __next__(self) -> Any:
        raise hidden_state("an iterator")


def hidden_state(place: str) -> Untraceable:
    return Untraceable(
        f"it changes {place}, which compiled code would forget. Keep what changes in the state x, "
        "and what is derived from parameters in a functools.cached_property"
    )


class StandIns:
    """`quiet` silences `print` and `breakpoint`, for when the methods will also run on numbers."""

    def __init__(self, tracer: Tracer, quiet: bool) -> None:
        self.tracer = tracer
        self.packages = {_ENGINE.split(".")[0]}
        """Installed packages whose functions are copied too, since blocks come from them."""
        self._copies: dict[int, tuple[Any, Any]] = {}
        self.original = Originals()
        self._types: dict[type, Any] = {}
        self._globals: dict[int, Globals] = {}
        self.handlers = Handlers()
        self.surroundings: Surroundings | None = None
        """Where to note what the running method reaches."""
        self.reports = self.raises = False
        """Whether the user's code seems to print, log or warn, and whether it has a `raise`."""
        self.builtins = vars(builtins) | BUILTINS
        self.builtins |= {
            "__import__": lambda *args: self.reached(builtins.__import__(*args)),
            "isinstance": lambda value, kinds: isinstance(as_numbers(value), self._real(kinds)),
            "type": stand_in_type(type, self._type_of),
        }
        if quiet:
            self.builtins |= dict.fromkeys(("print", "breakpoint"), lambda *_, **__: None)

    def _real(self, kinds: Any) -> Any:
        """Classes without their stand-ins, of which an object from outside is no instance."""
        if isinstance(kinds, types.UnionType):
            kinds = kinds.__args__
        if isinstance(kinds, tuple):
            return tuple(map(self._real, kinds))
        return self.original.by_copy.get(id(kinds), kinds)

    def _type_of(self, value: Any, *definition: Any) -> Any:
        """`type`, which gives what the class's name means in traced code."""
        if definition:
            return type(value, *definition)
        kind = type(as_numbers(value))
        if kind in INDEXABLE.values():
            return kind.__base__
        return BUILTINS[kind.__name__] if kind in (float, int) else self.reached(kind)

    def reached(self, value: Any) -> Any:
        """The stand-in for something that a running method has got hold of."""
        copy = self.of(value)
        if self.surroundings:
            self.surroundings.add(copy)
        return copy

    def of(self, value: Any) -> Any:
        if isinstance(value, float | int | str | None):
            return value
        if id(value) not in self._copies:
            # The original is kept so that its id is not reused, and stands for itself in a cycle.
            self._copies[id(value)] = value, value
            self._register(value, self._copy(value))
        return self._copies[id(value)][1]

    def _register(self, value: Any, copy: Any) -> None:
        self._copies[id(value)] = value, copy
        self.original.by_copy[id(copy)] = value

    def is_from_outside(self, value: Any) -> bool:
        """Whether traced code got hold of an object, and did not make it."""
        return id(value) in self._copies

    def block_type(self, kind: type[T]) -> type[T]:
        self.packages.add(kind.__module__.split(".")[0])
        return self._class(kind)

    def _class(self, kind: type[T]) -> type[T]:
        """A subclass with every method copied. Its copied bases serve `super()`."""
        if kind not in self._types:
            self._types[kind] = kind
            bases: list[Any] = [
                self._class(base) for base in kind.__bases__ if self._is_users_class(base)
            ]
            members = {
                name: copy
                for name, member in members_of(kind).items()
                if name not in ("__new__", "__init_subclass__")
                and (copy := self._member(member)) is not member
            }
            if "__del__" in members:
                # A copy shares its original's files and devices, and must not close them.
                members["__del__"] = lambda copy: None
            self._types[kind] = types.new_class(
                kind.__name__,
                (kind, *bases),
                {"listed": False} if issubclass(kind, Traceable) else {},
                lambda namespace: namespace.update(members, __module__=kind.__module__),
            )
            self._register(kind, self._types[kind])
            self.original.classes.add(self._types[kind])
        twin: type[T] = self._types[kind]
        return twin

    def _is_users_class(self, kind: type) -> bool:
        if issubclass(kind, Traceable):
            return kind is not Traceable
        module = sys.modules.get(kind.__module__)
        is_plain = type(kind) in (type, abc.ABCMeta) and not issubclass(kind, BaseException)
        return (
            is_plain
            and kind not in self._types.values()
            and self.is_users(vars(module) if module else {})
        )

    def _member(self, member: Any) -> Any:
        if isinstance(member, staticmethod | classmethod):
            return type(member)(self.of(member.__func__))
        if isinstance(member, functools.cached_property):
            return functools.cached_property(lambda owner: self._derive(member, owner))
        if isinstance(member, property):
            return property(self.of(member.fget), self.of(member.fset))
        return self.of(member)

    def _derive(self, member: functools.cached_property[Any], owner: Any) -> Any:
        """A cached property. Of plain parameters it is plain Python, so anything works in it."""
        function = member.func
        fields = {name: value for name, value in vars(owner).items() if name != "context"}
        if not isinstance(owner, Traceable) or any(map(is_live, fields.values())):
            # It is kept, so it must not become a part of a branch that first reads it.
            with self.tracer.graph.scope(None):
                derived = self.reached(function)(owner)
        else:
            derived = self.of(function(self.original(owner)))
        if self.surroundings:
            self.surroundings.add_cached(owner, str(member.attrname), derived)
        return derived

    def _copy(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            constant = assignable(self.tracer, value)
            if isinstance(constant, Traced):
                constant.refs.flags.writeable = False
            return constant
        if _is_impure(value):
            return _Proxy(value, self.of, _refuse_impure)
        if isinstance(value, types.ModuleType):
            is_open = value.__name__.split(".")[0] in ("numpy", "random")
            if is_open:
                return _Proxy(value, self.of)
            return _Proxy(value, self.reached) if self.is_users(vars(value)) else value
        if (getattr(value, "__module__", None) or "").startswith("numpy") or isinstance(
            value, np.ufunc
        ):
            return self._of_numpy(value)
        if isinstance(value, type):
            return self._class(value) if self._is_users_class(value) else value
        function = value.py_func if type(value).__name__ == "CPUDispatcher" else value
        if isinstance(function, types.FunctionType):
            return self._function(function) if self.is_users(function.__globals__) else value
        return self._container(value)

    def _of_numpy(self, value: Any) -> Any:
        if value is np.r_ or value is np.c_:
            return _Proxy(value, self.of, functools.partial(self._stack, value))
        if _is_number_type(value):
            return number_type(value)
        if value is np.ndarray:
            # For `case np.ndarray()`, which does not go through our `isinstance`.
            return stand_in_type(value, value)
        if value is np.errstate or value is np.seterr:
            return functools.partial(_without_traps, value)
        if getattr(value, "__module__", "").startswith("numpy.random") and callable(value):
            return lambda seed=None: _refuse_impure() if seed is None else value(seed)
        if not hasattr(value, "__name__") or isinstance(value, type):
            return value
        return _Proxy(value, lambda member: member, functools.partial(self._call, value))

    def _container(self, value: Any) -> Any:
        """An object with its contents copied. One of a library stays itself."""
        kind = type(value)
        if isinstance(value, Traceable):
            values = {name: self.of(item) for name, item in value._fields_().items()}
            if "context" in vars(value):
                # A running block, whose method asks for a Jacobian at plain numbers.
                values["context"] = vars(value)["context"]
            return assemble(self.block_type(kind), values)
        if isinstance(value, functools.partial):
            return kind(self.of(value.func), *self.of(value.args), **self.of(value.keywords))
        if isinstance(value, types.MethodType):
            return types.MethodType(self.of(value.__func__), self.of(value.__self__))
        if kind is collections.deque:
            return kind(map(self.of, value.copy()), value.maxlen)
        if kind in (dict, collections.OrderedDict, collections.defaultdict):
            copy = value.copy()
            items = {self.of(key): self.of(item) for key, item in copy.items()}
            copy.clear()
            copy.update(items)
            return copy
        if kind in (set, frozenset):
            return kind(map(self.of, value))
        if kind is types.SimpleNamespace:
            return kind(**self.of(vars(value)))
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return self.of(kind)._make(map(self.of, value))
        if kind in INDEXABLE:
            return INDEXABLE[kind](map(self.of, value))
        if kind is not object and all(map(self._is_users_class, kind.__mro__[:-1])):
            return converted_instance(value, self._class(kind), self.of)
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            return _Exhaustible()
        return value

    def _call(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        result = dispatch(self.tracer, function, args, kwargs)
        return as_made_by(self.tracer, function, result) if self.tracer.guarded else result

    def _stack(self, joiner: Any, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, slice | str) for part in parts):
            return joiner[key]
        return self.tracer.wrap(joiner[tuple(map(self.tracer.refs, parts))], dtype_of(parts))

    def is_users(self, namespace: dict[str, Any]) -> bool:
        """Whether the functions of a module, given by its globals, are traced as copies."""
        name = namespace.get("__name__", "")
        if isinstance(namespace, Globals) or name.startswith(_ENGINE):
            return False
        return is_local(namespace) or name.split(".")[0] in self.packages

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        real = function.__globals__
        namespace = self._globals.setdefault(id(real), Globals(real, self.reached, self.builtins))
        if namespace.is_users:
            found = habits(function.__code__)
            if found.tests_numpy_identity:
                raise Untraceable(
                    f"`is np.True_` or `is np.False_` in {function.__name__} cannot be compiled. "
                    "Write the condition alone, or with `not`"
                )
            self.reports |= found.reports
            self.raises |= found.raises
            self.tracer.branches_on_booleans |= found.tests_identity
            if found.catches:
                self.handlers.notice()
        return converted_function(function, namespace, self.of)


def _is_number_type(value: Any) -> bool:
    is_scalar_type = any(value is kind for kind in np.sctypeDict.values())
    return is_scalar_type and np.dtype(value).kind in "biuf"


def _without_traps(function: Any, **settings: Any) -> Any:
    if any(setting in ("raise", "call") for setting in settings.values()):
        raise no_traps()
    return function(**settings)


def _is_impure(value: Any) -> bool:
    owner = getattr(value, "__self__", value) if callable(value) else value
    # By name, since importing numpy.random would slow every start.
    return type(owner).__module__.startswith(("numpy.random", "random")) or owner is time


def _refuse_impure(*args: Any, **kwargs: Any) -> Any:
    raise Untraceable(
        "a random number or the wall clock would be read once, not at each step. "
        "Use self.context.normal(), self.context.uniform(), t, or a Noise block"
    )
