"""Products, norms and small linear systems of traced arrays. Each takes the tracer first."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir import arrays
from .refusals import Untraceable
from .traced import Tracer, is_live
from .ufuncs import Rule

MAX_SYSTEM = 30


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


def _eliminate(matrix: Any, right: Any) -> tuple[list[Any], Any]:
    """Gaussian elimination with partial pivoting: the rows of [U | right], and the sign."""
    size = len(matrix)
    if np.shape(matrix) != (size, size) or len(right) != size:
        raise ValueError(f"cannot solve a system of shapes {matrix.shape} and {np.shape(right)}")
    if size > MAX_SYSTEM:
        raise Untraceable(f"a system of signals can have {MAX_SYSTEM} unknowns. Use a Callback")
    rows = list(np.column_stack([matrix, right]))
    sign: Any = 1.0
    for k in range(size):
        for i in range(k + 1, size):
            if is_live(rows[i][k]) or rows[i][k] != 0:
                swap = abs(rows[i][k]) > abs(rows[k][k])
                rows[k], rows[i] = (
                    np.where(swap, rows[i], rows[k]),
                    np.where(swap, rows[k], rows[i]),
                )
                sign = np.where(swap, -sign, sign)
        for i in range(k + 1, size):
            if is_live(rows[i][k]) or rows[i][k] != 0:
                factor = np.where(rows[k][k] == 0, 0.0, rows[i][k] / rows[k][k])
                rows[i] = rows[i] - factor * rows[k]
    return rows, sign


def _solve(tracer: Tracer, a: Any, b: Any) -> Any:
    if not is_live(a):
        return np.linalg.inv(a) @ b
    rows, _ = _eliminate(a, b)
    size = len(rows)
    singular = np.any(tracer.array([rows[k][k] == 0 for k in range(size)]))
    tracer.raise_if(singular, np.linalg.LinAlgError("Singular matrix"))
    solution: list[Any] = [None] * size
    for k in reversed(range(size)):
        known = sum(rows[k][j] * solution[j] for j in range(k + 1, size))
        solution[k] = (rows[k][size:] - known) / rows[k][k]
    return np.stack(solution).reshape(np.shape(b))


def _det(tracer: Tracer, a: Any) -> Any:
    rows, sign = _eliminate(a, np.zeros(len(a)))
    return sign * np.prod(tracer.array([row[k] for k, row in enumerate(rows)]))


def _cholesky(tracer: Tracer, a: Any) -> Any:
    factor = tracer.array(np.zeros(a.shape))
    for j in range(len(a)):
        column = a[j:, j] - factor[j:, :j] @ factor[j, :j]
        tracer.raise_if(column[0] <= 0, np.linalg.LinAlgError("Matrix is not positive definite"))
        factor[j:, j] = column / np.sqrt(column[0])
    return factor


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
    np.linalg.det: _det,
    np.linalg.cholesky: _cholesky,
}
