"""An explicit Runge-Kutta pair of the orders 5 and 4.

Ch. Tsitouras, Computers & Mathematics with Applications 62 (2011) 770-775.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .trial import Bends, Slope, Trial, combined

# fmt: off
_C = (0.161, 0.327, 0.9, 0.9800255409045097, 1.0, 1.0)
_A = (
    (0.161,),
    (-0.008480655492356989, 0.335480655492357),
    (2.8971530571054935, -6.359448489975075, 4.3622954328695815),
    (5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525),
    (5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401,
     -0.028269050394068383),
    (0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081,
     2.324710524099774),
)
_ERROR = (
    -0.001780011052225777, -0.0008164344596567469, 0.007880878010261995, -0.1447110071732629,
    0.5823571654525552, -0.45808210592918697, 1 / 66,
)
_CUBES = np.array([
    2.9132554618219126, -0.2234, -5.941033872131505, 30.33818863028232, -88.1789048947664,
    65.09189467479366, -4.0,
])
_FOURTHS = np.array([
    -1.0530884977290216, 0.1017, 2.490627285651253, -16.548102889244902, 47.37952196281928,
    -34.87065786149661, 2.5,
])
"""The dense output's weights of θ³ and θ⁴. Its ends and its first slope give the others."""
# fmt: on


def step(
    slope_at: Slope, x: Any, slope: Any, h: Any, scale_at: Callable[[Any], Any], is_dense: bool
) -> Trial:
    """`scale_at` gives the scale of each state at the step's end."""
    k, states = [slope], []
    for share, weights in zip(_C, _A, strict=True):
        states.append(x + h * combined(weights, k))
        k.append(slope_at(states[-1], share))
    end = states[-1]
    bends = Bends(0.0, 0.0, 0.0)
    if is_dense:
        third = h * combined((-_FOURTHS).tolist(), k)
        bends = Bends(h * slope - (end - x), third - h * combined(_CUBES.tolist(), k), third)
    # The last two stages are at one time (Hairer and Wanner, Solving ODEs II, IV.2).
    weights = 1 / scale_at(end)
    change, distance = (np.max(abs(a - b) * weights) for a, b in (k[-2:], states[-2:]))
    stiffness = np.where(distance > 0, h * change / distance, 0.0)
    return Trial(end, k[-1], h * combined(_ERROR, k), bends, stiffness)
