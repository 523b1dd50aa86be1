"""A stiffly accurate Rosenbrock pair of the orders 5 and 4. It needs no Newton iteration.

G. Steinebach, BIT Numerical Mathematics 63 (2023) 27, in the form that needs no product with the
Jacobian J (Hairer and Wanner, Solving ODEs II, IV.7):

    (I / γh − J) kᵢ = f(t + cᵢ h, x + Σ aᵢⱼ kⱼ) + Σ Cᵢⱼ kⱼ / h + dᵢ h ∂f/∂t
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .shifted_systems import ShiftedSolver
from .trial import Bends, Slope, Trial, combined

# fmt: off
_GAMMA = 0.21193756319429014
_SHARES = (0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664, 1.0)
_D = (_GAMMA, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734, 2.325825639765069)
_A = (
    (3.0,),
    (2.849394379747939, 0.45842242204463923),
    (-6.954028509809101, 2.489845061869568, -10.358996098473584),
    (2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641),
    (-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
     0.030198172008377946),
)
"""Each later state is the one before it plus the last k."""
_C = (
    (-14.155112264123755,),
    (-17.97296035885952, -2.859693295451294),
    (147.12150275711716, -1.41221402718213, 71.68940251302358),
    (165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306),
    (24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
     -0.6610691825249471),
    (30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
     -19.097331116725623, -28.087943162872662),
    (37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
     -40.06618937091002, -54.66780262877968, -9.48861652309627),
)
_BENDS = (
    (25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204,
     0.524948541321073, 1.1241088310450404, 0.4272876194431874, -0.17202221070155493),
    (-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796,
     20.176138334709044, 15.98066361424651, -6.789040303419874, -6.710236069923372),
    (11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643,
     -52.072871366152654, -59.78993625266729, -0.15582684282751913, 4.883087185713722),
)
# fmt: on


def step(
    slope_at: Slope,
    x: Any,
    slope: Any,
    h: Any,
    solver: ShiftedSolver,
    jacobian: Any,
    by_share: Any,
    is_dense: bool,
    rounding: float = 0.0,
) -> Trial:
    """`jacobian` has the entries of the solver's pattern, and `by_share` is h ∂f/∂t."""
    rate = 1 / h
    solve, is_sound = solver.factor(rate * (1 / _GAMMA), jacobian)
    k, state = [solve(slope + _D[0] * by_share)], x
    for i, couplings in enumerate(_C):
        if i < len(_A):
            state, share = x + combined(_A[i], k), _SHARES[i]
        else:
            state, share = state + k[-1], 1.0
        known = rate * combined(couplings, k)
        if i + 1 < len(_D):
            known = known + _D[i + 1] * by_share
        stage_slope = slope_at(state, share)
        k.append(solve(stage_slope + known))
    end = state + k[-1]
    last_slope = slope_at(end, 1.0)
    # A Jacobian that has become far too steep, as on leaving a thin layer, holds the state back and
    # hides its error. The last stage shows that: the slope then changes less than J predicts.
    shifted = abs(k[-1]) * (rate * (1 / _GAMMA))
    excess = abs(stage_slope + known) / (2 * (shifted + abs(last_slope - stage_slope)))
    error = np.where((excess > 1) & (abs(k[-1]) > rounding * abs(end)), excess * k[-1], k[-1])
    # A small pivot, or a slope that is not finite, rejects the step.
    error = error + last_slope * np.where(is_sound, 0.0, np.nan)
    bends = Bends(*(combined(weights, k) if is_dense else 0.0 for weights in _BENDS))
    return Trial(end, last_slope, error, bends, h * solver.fastest_rate(jacobian))
