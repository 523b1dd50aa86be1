"""The block library."""

from ..engine import Input, Output, Subsystem
from .actor import Actor
from .algebra import Callback, Expression, Gain, Mux, Product, Sum
from .arx.control import QuasiARXController
from .arx.predictor import ARXPredictor
from .control import LQR, PD
from .delays import Delay, MovingAverage, TappedDelay, TransportDelay, UnitDelay, ZeroOrderHold
from .drives import PMSM, PWM, Clarke, Park, SpaceVectorModulation
from .environment import IMU, Wind
from .filters import Butterworth, Derivative, LowPass, Statistic
from .guidance import AttitudeError, SmoothPreview, ThrustAndAttitude, Trajectory, Waypoints
from .integrators import DiscreteIntegrator, Integrator
from .kalman import ExtendedKalmanFilter, KalmanFilter
from .linear import DiscreteStateSpace, DiscreteTransferFunction, StateSpace, TransferFunction, c2d
from .logic import EdgeDetector, Select, ToInteger
from .lookups import Lookup, Lookup1D, Lookup2D
from .mechanics import Clutch, SecondOrderIntegrator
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
from .pid import PID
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
    UniformNoise,
)
from .tables import Breakpoints, FromFile

__all__ = [
    "ARXMPC",
    "IMU",
    "LQR",
    "MPC",
    "PD",
    "PID",
    "PMSM",
    "PRBS",
    "PWM",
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
    "Clarke",
    "Clock",
    "Clutch",
    "Constant",
    "DeadZone",
    "Delay",
    "Derivative",
    "DiscreteIntegrator",
    "DiscreteStateSpace",
    "DiscreteTransferFunction",
    "EdgeDetector",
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
    "Lookup",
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
    "Park",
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
    "SecondOrderIntegrator",
    "Select",
    "Sine",
    "SmoothPreview",
    "Solve",
    "SpaceVectorModulation",
    "StateSpace",
    "Statistic",
    "Step",
    "Stop",
    "Subsystem",
    "Sum",
    "Switch",
    "TappedDelay",
    "ThrustAndAttitude",
    "ToInteger",
    "Trajectory",
    "TransferFunction",
    "TransportDelay",
    "UniformNoise",
    "UnitDelay",
    "Waypoints",
    "Wind",
    "WrapAngle",
    "XYScope",
    "ZeroOrderHold",
    "c2d",
]
