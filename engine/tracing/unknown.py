"""A value of unknown shape, which lets shapes be found around a feedback loop."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..ir.ops import Op
from .traced import Traced, Tracer

_UNPACK = dis.opmap["UNPACK_SEQUENCE"]


class Unknown(Traced):
    """Absorbs every operation. Where it meets an array, the result has that array's shape."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__(tracer, tracer.graph.leaf(Op.UNKNOWN, ()))

    def absorb(self, function: Any, args: Any) -> Any:
        shapes = [np.shape(arg) for arg in args if isinstance(arg, Traced | np.ndarray)]
        shape: tuple[int, ...] = ()
        if function in (np.matmul, np.dot) and len(shapes) == 2:
            shape = shapes[0][:-1] + shapes[1][1:]
        elif isinstance(function, np.ufunc) or function in (np.where, np.clip, np.cross):
            shape = np.broadcast_shapes(*shapes)
        return self.tracer.wrap(np.full(shape, self.refs)) if shape else self

    def __getitem__(self, key: Any) -> Unknown:
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Any]:
        # `a, b, c = u` says how many elements it expects only in its bytecode.
        caller: Any = inspect.currentframe()
        code, position = caller.f_back.f_code.co_code, caller.f_back.f_lasti
        return iter([self] * (code[position + 1] if code[position] == _UNPACK else 1))

    def like(self, refs: Any) -> Any:
        return self

    def reshape(self, *shape: Any) -> Unknown:
        return self
