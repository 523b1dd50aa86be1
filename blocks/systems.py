"""The numbers of linear systems: other libraries' objects, sections, and discretisation."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..engine import DiagramError, growth_rates


class Matrices(NamedTuple):
    A: Any
    B: Any
    C: Any
    D: Any


def is_system(value: Any) -> bool:
    """Whether a value is a linear system of scipy.signal or python-control."""
    return hasattr(value, "dt") and any(hasattr(value, name) for name in ("A", "den", "gain"))


def sample_time_of(system: Any, discrete: bool, kind: str) -> dict[str, float]:
    """A system's sample time as a block's parameter. Refuses the wrong kind of system."""
    if bool(system.dt) != discrete:
        remedy = "Discretise it with c2d" if discrete else f"Use Discrete{kind}"
        raise DiagramError(
            f"{kind}: the system is {'continuous' if discrete else 'discrete'}. {remedy}"
        )
    return {"sample_time": system.dt} if discrete and system.dt is not True else {}


def polynomials_of(system: Any) -> tuple[Any, Any] | None:
    """The numerator and denominator, if the system is one ratio of polynomials."""
    if (
        not hasattr(system, "den")
        or getattr(system, "ninputs", 1) * getattr(system, "noutputs", 1) > 1
    ):
        return None
    is_nested = hasattr(system, "ninputs")
    num, den = (system.num[0][0], system.den[0][0]) if is_nested else (system.num, system.den)
    return (num, den) if np.ndim(num) == 1 else None


def matrices_of(system: Any) -> Matrices:
    if hasattr(system, "A"):
        return _padded(Matrices(system.A, system.B, system.C, system.D))
    if hasattr(system, "gain"):
        return cascade(system.zeros, system.poles, system.gain)
    if not hasattr(system, "ninputs"):
        import scipy.signal

        return _padded(Matrices(*scipy.signal.tf2ss(system.num, system.den)))
    return _side_by_side(system.num, system.den)


def _padded(system: Matrices) -> Matrices:
    """A system without states gets one that nothing reads."""
    rows, columns = np.shape(system.D)
    if np.size(system.A):
        return system
    return Matrices(np.zeros((1, 1)), np.zeros((1, columns)), np.zeros((rows, 1)), system.D)


def companion(num: Any, den: Any) -> Matrices:
    """The observer form of num / den, which `TransferFunction` also runs."""
    num, den = (np.trim_zeros(np.atleast_1d(np.asarray(p, float)), "f") for p in (num, den))
    if len(num) > len(den):
        raise DiagramError("the system has more zeros than poles. Add a fast pole for each")
    b, a = np.pad(num, (len(den) - len(num), 0)) / den[0], den[1:] / den[0]
    first = np.eye(1, len(a))
    A = np.eye(len(a), k=1) - np.outer(a, first)
    return _padded(Matrices(A, (b[1:] - b[0] * a)[:, None], first, b[:1, None]))


def _side_by_side(nums: Any, dens: Any) -> Matrices:
    import scipy.linalg

    rows, columns = len(nums), len(nums[0])
    parts = [companion(nums[i][j], dens[i][j]) for i, j in np.ndindex(rows, columns)]
    A, B, C, D = (scipy.linalg.block_diag(*matrices) for matrices in zip(*parts, strict=True))
    spread, collect = np.tile(np.eye(columns), (rows, 1)), np.repeat(np.eye(rows), columns, axis=1)
    return Matrices(A, B @ spread, collect @ C, collect @ D @ spread)


def cascade(zeros: Any, poles: Any, gain: float) -> Matrices:
    """Second-order sections in series, which stay accurate where one long polynomial does not."""
    import scipy.signal

    if len(zeros) > len(poles):
        raise DiagramError("the system has more zeros than poles. Add a fast pole for each")
    A, B, C, D = np.zeros((0, 0)), np.zeros((0, 1)), np.zeros((1, 0)), np.ones((1, 1))
    sections = scipy.signal.zpk2sos(zeros, poles, 1.0, analog=True)
    share = abs(gain) ** (1 / len(sections))
    for section in sections:
        a, b, c, d = companion(share * section[:3], section[3:])
        A = np.block([[A, np.zeros((len(A), len(a)))], [b @ C, a]])
        B, C, D = np.vstack([B, b @ D]), np.hstack([d @ C, c]), d @ D
    return Matrices(A, B, np.sign(gain) * C, np.sign(gain) * D)


def held(A: Any, B: Any, sample_time: float) -> tuple[Any, Any]:
    """A and B over one sample of a held input."""
    return discretise(Matrices(A, B, np.eye(len(A)), 0 * B), sample_time, "zoh")[:2]


def discretise(system: Matrices, sample_time: float, method: str) -> Matrices:
    import scipy.linalg

    if method not in ("zoh", "foh", "tustin"):
        raise DiagramError(f"c2d: there is no method '{method}'. Choose from: zoh, foh, tustin")
    # Balancing keeps the exponential of a companion matrix accurate.
    A, (scale, _) = scipy.linalg.matrix_balance(system.A, permute=False, separate=True)
    B, C, D = system.B / scale[:, None], system.C * scale, system.D
    if method == "zoh":
        # The usual method does without scipy.signal, whose import would double an MPC's start.
        both = np.pad(np.hstack([A, B]), ((0, B.shape[1]), (0, 0)))
        A, B = np.hsplit(scipy.linalg.expm(both * sample_time)[: len(A)], [len(A)])
    else:
        import scipy.signal

        A, B, C, D, _ = scipy.signal.cont2discrete((A, B, C, D), sample_time, method)
    return Matrices(A * scale[:, None] / scale, B * scale[:, None], C / scale, D)


def regulator(A: Any, B: Any, Q: Any, R: Any, discrete: bool) -> tuple[Any, Any] | None:
    """The cost matrix and the gain of the LQR.

    It is None if a mode that Q weighs, or one that grows, would stay unstable.
    """
    A, B, Q, R = map(np.asarray, (A, B, Q, R))
    if design := _stabilising(A, B, Q, R, discrete):
        return design
    kept = without_idle_modes(A, Q, discrete)
    if not kept.size:
        return np.zeros(A.shape), np.zeros(B.T.shape)
    weight = kept.T @ Q @ kept
    design = _stabilising(kept.T @ A @ kept, kept.T @ B, (weight + weight.T) / 2, R, discrete)
    return design and (kept @ design[0] @ kept.T, design[1] @ kept.T)


def _stabilising(A: Any, B: Any, Q: Any, R: Any, discrete: bool) -> tuple[Any, Any] | None:
    import scipy.linalg

    try:
        if discrete:
            P = scipy.linalg.solve_discrete_are(A, B, Q, R)
            gain = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
        else:
            P = scipy.linalg.solve_continuous_are(A, B, Q, R)
            gain = np.linalg.solve(R, B.T @ P)
        # With a mode on the edge that B cannot reach, SciPy may return a gain all the same.
        return (P, gain) if np.all(growth_rates(A - B @ gain, discrete) < 0) else None
    except ValueError:
        return None


def without_idle_modes(A: Any, Q: Any, discrete: bool) -> Any:
    """An orthonormal basis without the modes that never show in the cost and do not grow."""
    import scipy.linalg

    rounding = 1e-12 * np.linalg.norm(A, 1)
    unseen = scipy.linalg.null_space(Q, rcond=1e-14)
    while unseen.size:
        # Keep the directions that A does not carry into one that Q sees.
        _, leaks, directions = np.linalg.svd(A @ unseen - unseen @ (unseen.T @ A @ unseen))
        if np.all(leaks <= rounding):
            break
        unseen = unseen @ directions[leaks <= rounding].T
    if not unseen.size:
        return np.eye(len(A))
    modes = unseen.T @ A @ unseen
    # Rounding parts a repeated pole by far more than it moves a single one.
    edge = rounding + 1e-7 * np.linalg.norm(modes, 1)

    def is_idle(real: float, imaginary: float) -> bool:
        return bool((np.hypot(real, imaginary) - 1 if discrete else real) <= edge)

    _, basis, count = scipy.linalg.schur(modes, sort=is_idle)
    return scipy.linalg.null_space((unseen @ basis[:, :count]).T) if count else np.eye(len(A))
