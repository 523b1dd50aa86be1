"""Model predictive control."""

from .arx import ARXMPC
from .hover import HoverMPC
from .koopman import KoopmanMPC
from .linear import MPC
from .nonlinear import NonlinearMPC

__all__ = ["ARXMPC", "MPC", "HoverMPC", "KoopmanMPC", "NonlinearMPC"]
