"""Model predictive control."""

from .fitted import ARXMPC, KoopmanMPC
from .hover import HoverMPC
from .linear import MPC
from .nonlinear import NonlinearMPC

__all__ = ["ARXMPC", "MPC", "HoverMPC", "KoopmanMPC", "NonlinearMPC"]
