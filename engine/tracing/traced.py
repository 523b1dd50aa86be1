"""The value that a block's methods get in place of an array while the diagram is compiled.

In the graph every number is a float64. A traced value also has the dtype that NumPy would give it.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..ir import arrays
from ..ir.graph import ONE, ZERO, Graph, Ref, Refs
from ..ir.ops import Op
from . import frames
from .paths import Path
from .refusals import Untraceable, as_on_numbers, deferred

DType = np.dtype[Any]
BOOL, INT, FLOAT = np.dtype(bool), np.dtype(int), np.dtype(float)
PYTHON_NUMBERS: dict[type, DType] = {bool: BOOL, int: INT, float: FLOAT}

_LOOKUPS = {"get", "getattr"}
_MOVING_METHODS = "reshape ravel flatten transpose squeeze swapaxes copy".split()
_METHODS = """
    all any argmax argmin argsort clip cumprod cumsum diagonal dot max mean min prod put
    repeat round searchsorted std sum take trace var
""".split()
"""Those that take the arguments of NumPy's function of the same name."""


class Tracer:
    """Records in a graph what NumPy is asked to do. `dispatch` is the NumPy that it knows."""

    def __init__(self, dispatch: Callable[..., Any]) -> None:
        self.graph = Graph()
        self.dispatch = dispatch
        self.path = Path()
        self.entered: Ref = ONE
        """In the body of a loop or a cond: 1 if the run needs that body's results."""
        self.counts: dict[Ref, int] = {}
        """The numbers of the passes of the open loops, each with its limit."""
        self.is_in_body = False
        self.failures: list[tuple[Ref, BaseException]] = []
        """What the method being traced raises, each with its condition."""
        self.raised: BaseException | None = None
        """The last error that `raise_if` has raised."""
        self.strict_shapes = False
        self.drop_zero_products = False
        self.guarded = False
        """Whether the run checks for values that it cannot compute as Python does.

        The library's blocks are written to need no such checks.
        """
        self.branches_on_booleans = False
        """Whether each of Python's booleans must really be True or False, for the sake of `is`."""
        self.texts: list[tuple[Untraceable, bool]] = []
        """Where the present path has put a signal in a text: a refusal, and if it may be a key."""
        self.breaks_ties = False
        """Whether the graph has made a choice that NumPy leaves open."""

    def refs(self, value: Any) -> Refs:
        """Refs to anything that NumPy could make an array of numbers of."""
        if isinstance(value, Traced):
            return value.refs if value.tracer is self else self.refs(value.known())
        if isinstance(value, float | int):
            return np.array(self.graph.constant(float(value)))
        if isinstance(value, np.ndarray) and value.dtype == object:
            if type(value) is not np.ndarray:
                raise foreign(value)
            return self.refs(value.tolist())
        if isinstance(value, list | tuple) and not all(type(v) in (int, float) for v in value):
            return np.array([self.refs(item) for item in value], dtype=np.int64)
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise Untraceable(f"signals are real numbers, but this is {value!r}")
        return self.graph.lift(array.astype(float))

    def wrap(self, refs: Any, dtype: DType = FLOAT) -> Any:
        """The value that a method sees. A constant scalar is a plain number."""
        refs = np.asarray(refs)
        if not refs.ndim and (value := self.graph.value(int(refs))) is not None:
            return dtype.type(value)
        return Traced(self, refs, dtype)

    def array(self, value: Any) -> Any:
        if isinstance(value, Traced) and value.ndim and value.tracer is self:
            return value
        return self.wrap(self.refs(value), dtype_of(value))

    def floats(self, value: Any) -> Any:
        """The same numbers as float64, on which the graph's operations are NumPy's."""
        return self.wrap(self.refs(value))

    def apply(self, op: Op, *values: Any, dtype: DType = FLOAT) -> Any:
        operands = [self.refs(value) for value in values]
        shapes = {operand.shape for operand in operands} - {()}
        if self.strict_shapes and len(shapes) > 1:
            raise ValueError(
                f"the shapes {' and '.join(map(str, sorted(shapes)))} do not match. "
                "Make them equal; only a scalar combines with any shape"
            )
        if op is Op.MUL and self.drop_zero_products and any(map(is_zero, values)):
            return self.wrap(np.full(np.broadcast_shapes(*shapes), ZERO))
        return self.wrap(arrays.elementwise(self.graph, op, *operands), dtype)

    def condition(self) -> Ref:
        """1 if the run takes the present path, else 0."""
        reached = ONE
        for ref, outcome in self.path.taken.items():
            branches = (reached, ZERO) if outcome else (ZERO, reached)
            reached = self.graph.scalar(Op.SELECT, ref, *branches)
        return reached

    def reached(self) -> Ref:
        """As `condition`, but also for the paths that lead to the present body."""
        return self.graph.scalar(Op.SELECT, self.entered, self.condition(), ZERO)

    @contextlib.contextmanager
    def counting(self, number: Ref, limit: int) -> Iterator[None]:
        self.counts[number] = limit
        try:
            yield
        finally:
            del self.counts[number]

    def fail_if(self, condition: Any, error: BaseException) -> None:
        """End the run where any element of `condition` holds. No handler can prevent that."""
        holds = int(self.refs(np.any(condition) if np.ndim(condition) else condition))
        if holds != ZERO:
            fails = self.graph.scalar(Op.SELECT, holds, self.condition(), ZERO)
            self.failures.append(
                (fails, error if error.__traceback__ else frames.at_users_line(error))
            )

    def raise_if(self, condition: Any, error: Exception) -> None:
        """Raise as Python would. That takes a branch only if the block's code might catch it."""
        if is_live(condition) and not frames.may_be_caught():
            self.fail_if(condition, error)
        elif np.any(condition):
            self.raised = error
            raise as_on_numbers(error)


def foreign(value: Any) -> Untraceable:
    """The refusal of a kind of array that has its own arithmetic."""
    return Untraceable(
        f"this {type(value).__name__} cannot be combined with a signal. Make it a plain array "
        "first, with np.array"
    )


def dtype_of(value: Any) -> DType:
    """The dtype of the array that NumPy would make of a value."""
    if isinstance(value, Traced):
        return value.dtype
    if type(value) in PYTHON_NUMBERS:
        return PYTHON_NUMBERS[type(value)]
    if isinstance(value, list | tuple):
        return functools.reduce(np.promote_types, set(map(dtype_of, value)) or {FLOAT})
    array = np.asarray(value)
    holds_numbers = array.dtype == object and isinstance(value, np.ndarray)
    return dtype_of(array.tolist()) if holds_numbers else array.dtype


def is_boolean(value: Any) -> bool:
    return dtype_of(value) == BOOL


def is_live(value: Any) -> bool:
    """Whether a value depends on something that is not known until the run."""
    if isinstance(value, Traced):
        graph, refs = value.tracer.graph, value.refs
        return (graph.values(refs) if refs.ndim else graph.value(int(refs))) is None
    if isinstance(value, list | tuple):
        return any(map(is_live, value))
    if isinstance(value, dict):
        return any(map(is_live, value.values()))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return is_live(value.ravel().tolist())
    return False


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

    __slots__ = ("dtype", "refs", "tracer")

    def __init__(self, tracer: Tracer, refs: Refs, dtype: DType = FLOAT) -> None:
        self.tracer = tracer
        self.refs = refs
        self.dtype = dtype

    shape = property(lambda self: self.refs.shape)
    ndim = property(lambda self: self.refs.ndim)
    size = property(lambda self: self.refs.size)
    T = property(lambda self: self.like(self.refs.T))
    mT = property(lambda self: self.like(self.refs.mT))
    real = property(lambda self: self)
    imag = property(lambda self: np.zeros_like(self))

    def like(self, refs: Any) -> Any:
        """Elements of this array, in another arrangement."""
        return self.tracer.wrap(refs, self.dtype)

    def sample(self) -> Any:
        """Zeros of the type that this stands for."""
        return np.zeros_like(self.refs, self.dtype)[()]

    def known(self, remedy: str = "Use NumPy's own functions on it") -> np.ndarray:
        values = self.tracer.graph.values(self.refs)
        if values is None:
            raise Untraceable(f"a signal has no value while the block is compiled. {remedy}")
        return laid_out_as(self.refs, values.astype(self.dtype))

    def _dispatch(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        return self.tracer.dispatch(self.tracer, function, (self, *args), kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.tracer.dispatch(self.tracer, function, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.tracer.dispatch(self.tracer, function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if not is_live(self) or dtype not in (None, object):
            return self.known().astype(self.dtype if dtype is None else dtype)
        items = np.empty(self.size, dtype=object)
        for position, ref in enumerate(self.refs.ravel().tolist()):
            items[position] = self.like(ref)
        return items.reshape(self.shape)

    def __bool__(self) -> bool:
        if self.size != 1:
            raise as_on_numbers(
                ValueError("an array is neither true nor false. Use np.where, np.any or np.all")
            )
        if not is_live(self):
            return bool(self.known())
        return self.tracer.path.decide(int(self.refs.flat[0]))

    def __float__(self) -> float:
        remedy = (
            "Write np.sin for math.sin, and likewise for the rest of math; "
            "assign a signal only into a float array such as np.zeros(3); "
            "in a message, use an f-string"
        )
        return float(self.known(remedy).item())

    def __index__(self) -> int:
        remedy = (
            "Sizes, slices, ranges and counts must be fixed. To index a list, make it an np.array; "
            "to loop, use self.context.while_loop"
        )
        return operator.index(self.known(remedy))

    def __hash__(self) -> int:
        return hash(self.known("It cannot be a key of a dict, a set or a cache. Index an array"))

    def __round__(self, digits: int | None = None) -> Any:
        return self._dispatch(round, digits)

    def __len__(self) -> int:
        if not self.ndim:
            raise as_on_numbers(TypeError("a scalar has no elements. Wire a vector to it"))
        return len(self.refs)

    def __iter__(self) -> Iterator[Any]:
        return (self.like(self.refs[position]) for position in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __getitem__(self, key: Any) -> Any:
        if is_live(key):
            return self._dispatch(operator.getitem, key)
        try:
            return self.like(self.refs[plain_index(key)])
        except IndexError as error:
            raise as_on_numbers(error) from None

    def __setitem__(self, key: Any, value: Any) -> None:
        self._dispatch(operator.setitem, key, value)

    def written(self) -> None:
        """Called after its refs have changed."""

    def __format__(self, spec: str) -> str:
        return self._as_text("<signal>") if is_live(self) else format(self.known(), spec)

    def __str__(self) -> str:
        return self._as_text("<signal>") if is_live(self) else str(self.known())

    def __repr__(self) -> str:
        text = f"<signal of shape {self.shape}; simulate with compiled=False to see values>"
        return self._as_text(text) if is_live(self) else repr(self.known())

    def _as_text(self, text: str) -> str:
        frame = sys._getframe(2)
        if frames.is_users_frame(frame) and not frames.may_be_reported():
            refusal = deferred(
                "a signal cannot become text, except in a message that is raised, printed or "
                "logged. To look something up by it, index an array"
            )
            self.tracer.texts.append((refusal, not _LOOKUPS.isdisjoint(frame.f_code.co_names)))
        return text

    def __getattr__(self, name: str) -> Any:
        if name in _MOVING_METHODS:
            return functools.partial(self._moved, name)
        # NumPy applies a ufunc to an array of objects by calling their method of that name.
        is_ufunc = not name.startswith("_") and isinstance(vars(np).get(name), np.ufunc)
        if name in _METHODS or (is_ufunc and not self.ndim):
            return functools.partial(self._dispatch, getattr(np, name))
        if name.startswith("_") or not hasattr(self.sample(), name):
            raise as_on_numbers(AttributeError(f"a signal has no attribute '{name}'"))
        if is_live(self) or name in ("flat", "partition", "resize", "base", "data"):
            raise Untraceable(f"x.{name} cannot be compiled. Use NumPy's functions, or x.ravel()")
        return getattr(plain(self), name)

    def _moved(self, method: str, *args: Any, **kwargs: Any) -> Any:
        check_order(kwargs.get("order", args[0] if args and isinstance(args[0], str) else "C"))
        return self.like(getattr(self.refs, method)(*plain(args), **kwargs))

    def astype(self, dtype: Any, order: Any = "K", *, copy: bool = True) -> Any:
        changed = self._dispatch(np.astype, dtype, copy=copy)
        return changed if order == "K" else np.asarray(changed, order=order)

    def view(self, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            return self.known("Its bits cannot be viewed as another type").view(*args, **kwargs)
        return self.like(self.refs.view())

    def conjugate(self) -> Any:
        return self

    conj = conjugate

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self[...] = np.sort(self, *args, **kwargs)

    def fill(self, value: Any) -> None:
        self[...] = value

    def is_integer(self) -> Any:
        return ((np.floor(self * 1.0) == self) & np.isfinite(self)).item()

    def item(self, *index: int) -> Any:
        element = Traced(self.tracer, np.array(self.refs.item(*index)), self.dtype)
        return element._dispatch(np.generic.item)

    def tolist(self) -> Any:
        return [item.tolist() for item in self] if self.ndim else self.item()

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()


def laid_out_as(model: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`values` in the memory order of `model`, which decides if a `ravel` is a view or a copy."""
    if model.ndim < 2 or (model.flags.c_contiguous and values.flags.c_contiguous):
        return values
    result = np.empty_like(model, values.dtype)
    result[...] = values
    return result


def check_order(order: Any) -> None:
    if order not in ("C", "F", None):
        raise Untraceable(f"a signal has no layout in memory for order={order!r}. Use 'C' or 'F'")


def plain_index(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(plain_index, key))
    return key.known() if isinstance(key, Traced) else key
