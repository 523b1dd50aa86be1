"""The models of `models.py` for the peers, as arithmetic on scalars.

`xp` is the library that has the functions: NumPy, JAX's, or `FLOATS`. The quadrotor's state is
position, velocity, quaternion, rates and rotor speeds. The peers are spared the work of keeping
the quaternion's length at 1.
"""

import math
from types import SimpleNamespace

STEP = 1e-3
ATTITUDE_TICKS, POSITION_TICKS = 5, 50

G, MASS, KF, KM = 9.81, 1.4, 1.2e-5, 1.5e-7
LEVER = KF * 0.225 * math.sqrt(0.5)
TOP = 800.0**2
HOVER = [math.sqrt(MASS * G / (4 * KF))] * 4
LEVEL = [MASS * G, 0.0, 0.0]
START = [0.0] * 6 + [1.0] + [0.0] * 6 + HOVER

# Python's own numbers are several times faster than NumPy's scalars.
FLOATS = SimpleNamespace(
    sin=math.sin, cos=math.cos, sqrt=math.sqrt, arctan2=math.atan2, fabs=abs, fmin=min, fmax=max
)


def derivative(x, command):
    _, _, _, vx, vy, vz, w, i, j, k, p, q, r, s0, s1, s2, s3 = x
    a, b, c, d = s0 * s0, s1 * s1, s2 * s2, s3 * s3
    push = (a + b + c + d) * (KF / MASS)
    return [
        vx,
        vy,
        vz,
        2 * (i * k + w * j) * push,
        2 * (j * k - w * i) * push,
        (w * w + k * k - i * i - j * j) * push - G,
        -0.5 * (i * p + j * q + k * r),
        0.5 * (w * p + j * r - k * q),
        0.5 * (w * q + k * p - i * r),
        0.5 * (w * r + i * q - j * p),
        (a + b - c - d) * (LEVER / 0.02) - 0.5 * q * r,
        (b + c - a - d) * (LEVER / 0.02) + 0.5 * r * p,
        (a - b + c - d) * (KM / 0.03),
        (command[0] - s0) * 50,
        (command[1] - s1) * 50,
        (command[2] - s2) * 50,
        (command[3] - s3) * 50,
    ]


def position_loop(t, x, kp=4.0, xp=FLOATS):
    """The wanted thrust, roll and pitch."""
    rate = 2 * math.pi / 10
    c, s = 2 * xp.cos(rate * t), 2 * xp.sin(rate * t)
    ax = -rate * rate * c + kp * (c - x[0]) + 3 * (-rate * s - x[3])
    ay = -rate * rate * s + kp * (s - x[1]) + 3 * (rate * c - x[4])
    up = xp.fmax(G + kp * (1 - x[2]) - 3 * x[5], 0.1 * G)
    scale = up / xp.fmax(xp.sqrt(ax * ax + ay * ay), up)
    yaw = _yaw(x, xp)
    forward = scale * (xp.cos(yaw) * ax + xp.sin(yaw) * ay)
    left = scale * (xp.cos(yaw) * ay - xp.sin(yaw) * ax)
    upright = forward * forward + up * up
    thrust = MASS * xp.sqrt(upright + left * left)
    return [thrust, xp.arctan2(-left, xp.sqrt(upright)), xp.arctan2(forward, up)]


def attitude_loop(x, wanted, xp=FLOATS):
    """The commanded rotor speeds. No error of this flight needs wrapping to half a turn."""
    w, i, j, k = x[6], x[7], x[8], x[9]
    side, top = 2 * (j * k + w * i), w * w + k * k - i * i - j * j
    roll = xp.arctan2(side, top)
    pitch = xp.arctan2(2 * (w * j - i * k), xp.sqrt(side * side + top * top))
    errors = wanted[1] - roll, wanted[2] - pitch, _clip(-_yaw(x, xp), -0.12, 0.12, xp)
    return _mix(wanted[0], [5 * error - 0.5 * x[10 + n] for n, error in enumerate(errors)], xp)


def _mix(thrust, torque, xp):
    roll, pitch = torque[0] / (4 * LEVER), torque[1] / (4 * LEVER)
    a, b = roll - pitch, roll + pitch
    reach = xp.fmax(xp.fabs(a), xp.fabs(b))
    room, scale = xp.fmin(reach, TOP / 2), TOP / 2 / xp.fmax(reach, TOP / 2)
    a, b = a * scale, b * scale
    base = _clip(thrust / (4 * KF), room, TOP - room, xp)
    most = xp.fmin(TOP - base - xp.fabs(a), base - xp.fabs(b))
    least = -xp.fmin(base - xp.fabs(a), TOP - base - xp.fabs(b))
    yaw = _clip(torque[2] / (4 * KM), least, most, xp)
    squares = base + a + yaw, base + b - yaw, base - a + yaw, base - b - yaw
    return [xp.sqrt(_clip(square, 0, TOP, xp)) for square in squares]


def _yaw(x, xp):
    w, i, j, k = x[6], x[7], x[8], x[9]
    return xp.arctan2(2 * (i * j + w * k), w * w - k * k + i * i - j * j)


def _clip(value, lower, upper, xp):
    return xp.fmin(xp.fmax(value, lower), upper)


def rk4(slope, t, x):
    """One step, for the peers in which the user writes the loop. `x` is an array."""
    a = slope(t, x)
    b = slope(t + STEP / 2, x + STEP / 2 * a)
    c = slope(t + STEP / 2, x + STEP / 2 * b)
    d = slope(t + STEP, x + STEP * c)
    return x + STEP / 6 * (a + 2 * (b + c) + d)


def lag_rates(count):
    return [100.0 + i % 7 for i in range(count)]


WATCHED = 2, -1
"""The lags that are recorded. In a short run the last never moves, so it alone proves nothing."""
