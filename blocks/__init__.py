"""The block library."""

from ..engine import Input, Output, Subsystem
from .actor import Actor
from .algebra import Callback, Expression, Gain, Mux, Product, Sum
from .arx.control import QuasiARXController
from .arx.predictor import ARXPredictor
from .control import LQR, PD, PID
from .delays import Delay, MovingAverage, TransportDelay, UnitDelay, ZeroOrderHold
from .environment import IMU, Wind
from .filters import Butterworth, Derivative, LowPass, Statistic
from .guidance import AttitudeError, SmoothPreview, ThrustAndAttitude, Trajectory, Waypoints
from .integrators import DiscreteIntegrator, Integrator
from .kalman import ExtendedKalmanFilter, KalmanFilter
from .linear import DiscreteStateSpace, DiscreteTransferFunction, StateSpace, TransferFunction, c2d
from .mpc import ARXMPC, MPC, HoverMPC, KoopmanMPC, NonlinearMPC
from .nonlinear import (
    Backlash,
    DeadZone,
    Friction,
    Quantizer,
    RateLimiter,
    Relay,
    Saturation,
    Switch,
    WrapAngle,
)
from .quadrotor import Mixer, Quadrotor, Rotors
from .sinks import Assert, Scope, Stop, XYScope
from .solve import Solve
from .sources import (
    PRBS,
    BandLimitedNoise,
    Chirp,
    Clock,
    Constant,
    Multisine,
    Noise,
    Pulse,
    Ramp,
    Sine,
    Step,
)
from .tables import Breakpoints, FromFile, Lookup1D, Lookup2D

__all__ = [
    "ARXMPC",
    "IMU",
    "LQR",
    "MPC",
    "PD",
    "PID",
    "PRBS",
    "ARXPredictor",
    "Actor",
    "Assert",
    "AttitudeError",
    "Backlash",
    "BandLimitedNoise",
    "Breakpoints",
    "Butterworth",
    "Callback",
    "Chirp",
    "Clock",
    "Constant",
    "DeadZone",
    "Delay",
    "Derivative",
    "DiscreteIntegrator",
    "DiscreteStateSpace",
    "DiscreteTransferFunction",
    "Expression",
    "ExtendedKalmanFilter",
    "Friction",
    "FromFile",
    "Gain",
    "HoverMPC",
    "Input",
    "Integrator",
    "KalmanFilter",
    "KoopmanMPC",
    "Lookup1D",
    "Lookup2D",
    "LowPass",
    "Mixer",
    "MovingAverage",
    "Multisine",
    "Mux",
    "Noise",
    "NonlinearMPC",
    "Output",
    "Product",
    "Pulse",
    "Quadrotor",
    "Quantizer",
    "QuasiARXController",
    "Ramp",
    "RateLimiter",
    "Relay",
    "Rotors",
    "Saturation",
    "Scope",
    "Sine",
    "SmoothPreview",
    "Solve",
    "StateSpace",
    "Statistic",
    "Step",
    "Stop",
    "Subsystem",
    "Sum",
    "Switch",
    "ThrustAndAttitude",
    "Trajectory",
    "TransferFunction",
    "TransportDelay",
    "UnitDelay",
    "Waypoints",
    "Wind",
    "WrapAngle",
    "XYScope",
    "ZeroOrderHold",
    "c2d",
]
