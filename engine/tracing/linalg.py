"""Products, norms and linear systems of traced arrays. Each takes the tracer first."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from ..ir import arrays
from ..numerics import linear_systems, small_systems
from .methods import Method
from .refusals import Untraceable
from .traced import Tracer, is_live, is_zero
from .ufuncs import Rule

_MOST_UNROLLED, _MOST_UNROLLED_CHOLESKY = 8, 16
"""Unknowns. A larger system is solved in a loop."""


def _matmul(tracer: Tracer, a: Any, b: Any) -> Any:
    left, right = tracer.refs(a), tracer.refs(b)
    if not left.ndim or not right.ndim or left.shape[-1] != right.shape[-min(right.ndim, 2)]:
        raise ValueError(f"cannot multiply the shapes {left.shape} and {right.shape} as matrices")
    if right.ndim > 2:
        return np.sum(a[..., None] * (b[..., None, :, :] if left.ndim > 1 else b), axis=-2)
    if left.ndim == right.ndim == 1:
        return np.sum(a * b)
    inner = left.shape[-1]
    product = arrays.matmul(tracer.graph, left.reshape(-1, inner), right.reshape(inner, -1))
    return tracer.wrap(product.reshape(left.shape[:-1] + right.shape[1:]))


def _dot(tracer: Tracer, a: Any, b: Any) -> Any:
    if np.ndim(b) > 2:
        raise Untraceable("np.dot of three axes cannot be compiled. Use @ or np.einsum")
    return a @ b if np.ndim(a) and np.ndim(b) else a * b


def _einsum(tracer: Tracer, subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    terms, letters = given.split(","), sorted(set(given) - {","})
    if "." in subscripts or any(len(set(term)) < len(term) for term in terms):
        raise Untraceable("einsum cannot be compiled with ... or a diagonal. Name each axis once")
    result = result if arrow else "".join(c for c in letters if given.count(c) == 1)
    order = [*result, *(letter for letter in letters if letter not in result)]
    product: Any = 1.0
    for term, operand in zip(terms, operands, strict=True):
        sizes = dict(zip(term, np.shape(operand), strict=True))
        turned = np.transpose(operand, [term.index(letter) for letter in order if letter in term])
        product = product * np.reshape(turned, [sizes.get(letter, 1) for letter in order])
    return np.sum(product, axis=tuple(range(len(result), len(order))))


def _convolve(tracer: Tracer, a: Any, v: Any, mode: str = "full") -> Any:
    long, short = sorted((np.atleast_1d(a), np.atleast_1d(v)), key=len, reverse=True)
    reach = len(short) - 1
    padded = np.concatenate([np.zeros(reach), long, np.zeros(reach)])
    full = padded[np.arange(len(long) + reach)[:, None] + np.arange(reach, -1, -1)] @ short
    first, count = {"same": (reach // 2, len(long)), "valid": (reach, len(long) - reach)}.get(
        mode, (0, len(full))
    )
    return full[first : first + count]


def _cross(tracer: Tracer, a: Any, b: Any) -> Any:
    if np.shape(a)[-1:] == np.shape(b)[-1:] == (2,):
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    if not np.shape(a)[-1:] == np.shape(b)[-1:] == (3,):
        raise ValueError(f"a cross product needs 3 elements, not {np.shape(a)} and {np.shape(b)}")
    following, last = [1, 2, 0], [2, 0, 1]
    return a[..., following] * b[..., last] - a[..., last] * b[..., following]


def _norm(tracer: Tracer, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    over = {"axis": axis, "keepdims": keepdims}
    of_vectors = isinstance(axis, int) or (axis is None and x.ndim <= 1)
    if ord in (None, "fro") or (ord == 2 and of_vectors):
        return np.sqrt(np.sum(x * x, **over))
    if not of_vectors or ord == 0:
        raise Untraceable("this norm cannot be compiled. Use the Frobenius norm, or a vector's")
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(abs(x), **over)
    return np.sum(abs(x) ** ord, **over) ** (1 / ord)


def _check_square(matrix: Any, right: Any) -> None:
    if np.shape(matrix) != (len(right), len(right)):
        raise ValueError(f"cannot solve a system of shapes {matrix.shape} and {np.shape(right)}")


def _solve(tracer: Tracer, a: Any, b: Any) -> Any:
    if not is_live(a):
        return np.linalg.inv(a) @ b
    if np.ndim(b) > 2:
        # The matrices of a stack are solved side by side.
        rows_first = np.moveaxis(b, -2, 0)
        solution = _solve(tracer, a, rows_first.reshape(len(rows_first), -1))
        return np.moveaxis(solution.reshape(rows_first.shape), 0, -2)
    _check_square(a, b)
    if len(a) <= _MOST_UNROLLED or not np.size(b):
        solution, is_singular = small_systems.solve(a, b, is_zero)
    else:
        solution, is_singular = _SOLVE(tracer, a, b)
    tracer.raise_if(is_singular, np.linalg.LinAlgError("Singular matrix"))
    return solution


def _matrix_power(tracer: Tracer, a: Any, n: int) -> Any:
    n = operator.index(n)
    if n < 0:
        return _matrix_power(tracer, np.linalg.inv(a), -n)
    if n < 2:
        return a.copy() if n else np.broadcast_to(np.eye(a.shape[-1]), a.shape)
    even = _matrix_power(tracer, a @ a, n // 2)
    return even @ a if n % 2 else even


def _det(tracer: Tracer, a: Any) -> Any:
    _check_square(a, a)
    if len(a) <= _MOST_UNROLLED:
        return small_systems.det(a, is_zero)
    return _DET(tracer, a)[0]


def _cholesky(tracer: Tracer, a: Any) -> Any:
    _check_square(a, a)
    if len(a) <= _MOST_UNROLLED_CHOLESKY:
        factor, fails = small_systems.cholesky(a)
    else:
        factor, fails = _CHOLESKY(tracer, a)
    tracer.raise_if(fails, np.linalg.LinAlgError("Matrix is not positive definite"))
    return factor


def _flagged(function: Any, *values: np.ndarray) -> tuple[np.ndarray, bool]:
    """A result in the shape of the last value, and whether LAPACK refuses to give it."""
    try:
        return function(*values), False
    except np.linalg.LinAlgError:
        return np.full_like(values[-1], np.nan), True


_SOLVE = Method(linear_systems.solve, functools.partial(_flagged, np.linalg.solve), is_solve=True)
_DET = Method(linear_systems.det, lambda a: [np.linalg.det(a)])
_CHOLESKY = Method(linear_systems.cholesky, functools.partial(_flagged, np.linalg.cholesky))
LINALG: dict[Any, Rule] = {
    np.matmul: _matmul,
    np.dot: _dot,
    np.vdot: lambda _, a, b: np.ravel(a) @ np.ravel(b),
    np.inner: lambda _, a, b: np.dot(a, np.transpose(b)),
    np.outer: lambda _, a, b: np.reshape(a, (-1, 1)) @ np.reshape(b, (1, -1)),
    np.trace: lambda _, a, offset=0: np.sum(np.diagonal(a, offset), axis=-1),
    np.cross: _cross,
    np.einsum: _einsum,
    np.convolve: _convolve,
    np.linalg.norm: _norm,
    np.linalg.solve: _solve,
    np.linalg.inv: lambda tracer, a: _solve(tracer, a, np.eye(len(a))),
    np.linalg.matrix_power: _matrix_power,
    np.linalg.det: _det,
    np.linalg.cholesky: _cholesky,
}
