"""The value that a block's methods get in place of an array while the diagram is compiled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from . import arrays
from .graph import ONE, ZERO, Graph, Ref, Refs

MAX_DECISIONS = 300
_TYPES = {"b": np.bool_, "i": np.int64, "f": np.float64}


class Untraceable(BaseException):
    """Something that works on numbers, but cannot be compiled.

    It is no Exception, or a block's own `except` would catch it and its fallback be compiled.
    """


FAILURES = (Exception, Untraceable)


@dataclass
class Path:
    """One way through the `if`s of a method. Past `script`, every new condition counts as true."""

    script: list[bool] = field(default_factory=list)
    taken: dict[Ref, bool] = field(default_factory=dict)
    asked: int = 0

    def decide(self, condition: Ref) -> bool:
        self.asked += 1
        if len(self.taken) >= MAX_DECISIONS or self.asked > 100 * MAX_DECISIONS:
            raise Untraceable(
                "a `while` on a signal cannot be compiled. Write a `for` over a fixed range, "
                "with np.where for what it chooses"
            )
        depth = len(self.taken)
        return self.taken.setdefault(condition, depth >= len(self.script) or self.script[depth])


class Tracer:
    """Records in a graph what NumPy is asked to do. `dispatch` is the NumPy that it knows."""

    def __init__(self, dispatch: Callable[..., Any]) -> None:
        self.graph = Graph()
        self.dispatch = dispatch
        self.path = Path()
        self.failures: list[tuple[Ref, BaseException]] = []
        """What the method being traced raises, each with its condition."""
        self.strict_shapes = False
        self.drop_zero_products = False

    def refs(self, value: Any) -> Refs:
        """Refs to anything that NumPy could make an array of numbers of."""
        if isinstance(value, Traced):
            return value.refs if value.tracer is self else self.refs(value.known())
        if isinstance(value, np.matrix):
            raise Untraceable("np.matrix cannot be compiled. Use np.array, and @ for products")
        if isinstance(value, float | int):
            return np.array(self.graph.constant(float(value)))
        if isinstance(value, np.ndarray) and value.dtype == object:
            return self.refs(value.tolist())
        if isinstance(value, list | tuple) and not all(type(v) in (int, float) for v in value):
            return np.array([self.refs(item) for item in value], dtype=np.int64)
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise Untraceable(f"signals are real numbers, but this is {value!r}")
        return self.graph.lift(array.astype(float))

    def wrap(self, refs: Any, kind: str = "f") -> Any:
        """The value that a method sees. A constant scalar is a plain number."""
        refs = np.asarray(refs)
        if not refs.ndim and (value := self.graph.value(int(refs))) is not None:
            return _TYPES[kind](value)
        return Traced(self, refs, kind)

    def array(self, value: Any) -> Any:
        return self.wrap(self.refs(value), kind_of(value))

    def apply(self, op: str, *values: Any, kind: str = "f") -> Any:
        operands = [self.refs(value) for value in values]
        shapes = {operand.shape for operand in operands} - {()}
        if self.strict_shapes and len(shapes) > 1:
            raise ValueError(
                f"the shapes {' and '.join(map(str, sorted(shapes)))} do not match. "
                "Make them equal; only a scalar combines with any shape"
            )
        if op == "mul" and self.drop_zero_products and any(map(is_zero, values)):
            return self.wrap(np.full(np.broadcast_shapes(*shapes), ZERO))
        return self.wrap(arrays.elementwise(self.graph, op, *operands), kind)

    def condition(self) -> Ref:
        """1 if the run takes the present path, else 0."""
        reached = ONE
        for ref, outcome in self.path.taken.items():
            branches = (reached, ZERO) if outcome else (ZERO, reached)
            reached = self.graph.scalar("select", ref, *branches)
        return reached

    def fail_if(self, condition: Any, error: BaseException) -> None:
        fails = self.graph.scalar("select", int(self.refs(condition)), self.condition(), ZERO)
        self.failures.append((fails, error))


def kind_of(value: Any) -> str:
    """`b` for booleans, `i` for integers, else `f`. In the graph all are floats."""
    if isinstance(value, list | tuple):
        return max(map(kind_of, value), key="bif".index, default="f")
    if isinstance(value, int):
        return "b" if isinstance(value, bool) else "i"
    return {"b": "b", "i": "i", "u": "i"}.get(getattr(value, "dtype", np.dtype(float)).kind, "f")


def is_boolean(value: Any) -> bool:
    return kind_of(value) == "b"


def is_live(value: Any) -> bool:
    """Whether a value depends on something that is not known until the run."""
    if isinstance(value, list | tuple):
        return any(map(is_live, value))
    if isinstance(value, dict):
        return any(map(is_live, value.values()))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return is_live(value.ravel().tolist())
    return isinstance(value, Traced) and value.tracer.graph.values(value.refs) is None


def is_zero(value: Any) -> bool:
    """Whether a value is all zeros, and will stay so whatever is set during the run."""
    return not is_live(value) and not np.any(plain(value))


def plain(value: Any) -> Any:
    """`value` with each traced constant as the NumPy array that it stands for."""
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if not isinstance(value, Traced):
        return value
    array = value.known()
    # A write to this copy would be lost.
    array.flags.writeable = False
    return array


class Traced(NDArrayOperatorsMixin):
    """An array of refs that behaves like an array of numbers."""

    __slots__ = ("kind", "refs", "tracer", "write_back")

    def __init__(self, tracer: Tracer, refs: Refs, kind: str = "f") -> None:
        self.tracer = tracer
        self.refs = refs
        self.kind = kind
        self.write_back: Callable[[], None] | None = None
        """For a row at a computed index, which in NumPy is a view: passes a write on."""

    shape = property(lambda self: self.refs.shape)
    ndim = property(lambda self: self.refs.ndim)
    size = property(lambda self: self.refs.size)
    dtype = property(lambda self: np.dtype(_TYPES[self.kind]))
    T = property(lambda self: self._like(self.refs.T))
    real = property(lambda self: self)

    def _like(self, refs: Any) -> Any:
        like = self.tracer.wrap(refs, self.kind)
        if self.write_back and np.may_share_memory(refs, self.refs):
            like.write_back = self.write_back
        return like

    def sample(self) -> Any:
        """Zeros of the type that this stands for."""
        return np.zeros(self.shape, self.dtype)[()]

    def known(self, remedy: str = "Use NumPy's own functions on it") -> np.ndarray:
        values = self.tracer.graph.values(self.refs)
        if values is None:
            raise Untraceable(f"a signal has no value while the block is compiled. {remedy}")
        return values.astype(self.dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.tracer.dispatch(self.tracer, function, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.tracer.dispatch(self.tracer, function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if not is_live(self) or dtype not in (None, object):
            return self.known().astype(dtype or self.dtype)
        items = np.empty(self.size, dtype=object)
        for position, ref in enumerate(self.refs.ravel().tolist()):
            items[position] = self._like(ref)
        return items.reshape(self.shape)

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError("an array is neither true nor false. Use np.where, np.any or np.all")
        if not is_live(self):
            return bool(self.known())
        return self.tracer.path.decide(int(self.refs.flat[0]))

    def __float__(self) -> float:
        remedy = (
            "Write np.sin for math.sin, and likewise for the rest of math; "
            "assign a signal only into a float array such as np.zeros(3)"
        )
        return float(self.known(remedy).item())

    def __index__(self) -> int:
        remedy = "Sizes, slices and ranges must be fixed; to index a list, make it an np.array"
        return int(self.known(remedy).item())

    def __round__(self, digits: int = 0) -> Any:
        return np.round(self, digits)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a scalar has no elements. Wire a vector to it")
        return len(self.refs)

    def __iter__(self) -> Iterator[Any]:
        return (self._like(self.refs[position]) for position in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if not is_live(key):
            return self._like(self.refs[_plain_index(key)])
        picked = self._like(arrays.take(self.tracer.graph, self.refs, self._flat_index(key)))
        if np.ndim(picked) and not any(np.ndim(part) for part in _axes(key)):
            picked.write_back = lambda: self.__setitem__(key, picked)
        return picked

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self.refs.flags.writeable:
            raise ValueError("parameters and global arrays are read-only. Assign into a copy")
        if "bif".index(kind_of(value)) > "bif".index(self.kind):
            if self.kind == "i" and is_live(value):
                raise Untraceable(
                    "an array of integers would cut a signal short. Give it dtype=float"
                )
            value = self.tracer.array(value).astype(self.dtype)
        refs = self.tracer.refs(value)
        if not is_live(key):
            self.refs[_plain_index(key)] = refs
        elif is_boolean(key) and not refs.ndim:
            self.refs[...] = self.tracer.refs(np.where(key.T, value, self.T)).T
        else:
            flat = self._flat_index(key)
            spread = np.broadcast_to(refs, flat.shape)
            self.refs[...] = arrays.put(self.tracer.graph, self.refs, flat, spread)
        if self.write_back:
            self.write_back()

    def _flat_index(self, key: Any) -> Refs:
        """The positions in the flattened array that an index with signals in it picks."""
        parts = [self.tracer.array(p) if is_live(p) else p for p in _axes(key)]
        if any(is_live(part) and is_boolean(part) for part in parts):
            raise Untraceable("the size of x[mask] would depend on a signal. Use np.where")
        fixed = [np.zeros(part.shape, int) if is_live(part) else part for part in parts]
        base = np.arange(self.size).reshape(self.shape)[_plain_index(tuple(fixed))]
        index: Any = base
        picked = max(np.ndim(part) for part in fixed if not isinstance(part, slice))
        for axis, part in enumerate(parts):
            if not is_live(part):
                continue
            before = [p for p in parts[:axis] if p is None or isinstance(p, slice | type(...))]
            if any(not isinstance(p, slice) or picked for p in before):
                raise Untraceable("put an index that is a signal before the other axes")
            length = self.shape[axis]
            inside = (part >= -length) & (part < length)
            self.tracer.fail_if(~np.all(inside), IndexError(f"an index left its axis of {length}"))
            offset = np.where(part < 0, part + length, part) * np.prod(self.shape[axis + 1 :])
            trailing = (1,) * (np.ndim(base) - picked) if part.ndim else ()
            index = self.tracer.apply("add", index, offset.reshape(part.shape + trailing))
        return self.tracer.refs(index)

    def __format__(self, spec: str) -> str:
        return "<signal>" if is_live(self) else format(self.known(), spec)

    def __repr__(self) -> str:
        if is_live(self):
            return f"<signal of shape {self.shape}; simulate with compiled=False to see values>"
        return repr(self.known())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("reshape", "ravel", "flatten", "transpose", "squeeze", "swapaxes", "copy"):
            return lambda *args, **kwargs: self._like(getattr(self.refs, name)(*args, **kwargs))
        if name in ("partition", "resize", "flat"):
            raise Untraceable(f"x.{name} cannot be compiled. Use NumPy's functions, or x.ravel()")
        if not callable(getattr(np, name, None)):
            return getattr(plain(self), name) if hasattr(np.ndarray, name) else getattr(0.0, name)
        # NumPy applies a ufunc to an array of objects by calling their method of that name.
        return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)

    def astype(self, dtype: Any, **_: Any) -> Any:
        kind = kind_of(np.zeros((), dtype))
        changed = self != 0 if kind == "b" else np.trunc(self * 1.0) if kind == "i" else self
        return self.tracer.wrap(self.tracer.refs(changed).copy(), kind)

    def sort(self, axis: int = -1) -> None:
        self[...] = np.sort(self, axis)

    def fill(self, value: Any) -> None:
        self[...] = value

    def item(self, *index: int) -> Any:
        return self._like(self.refs.item(*index))

    def tolist(self) -> Any:
        return [item.tolist() for item in self] if self.ndim else self

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()


def _axes(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _plain_index(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_plain_index, key))
    if isinstance(key, Traced):
        return key.known() if is_boolean(key) else key.known().astype(int)
    return key
