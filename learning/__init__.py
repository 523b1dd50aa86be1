"""Fitting and training: models from data, and controllers from experience."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ..blocks.arx.model import ARXModel as ARXModel
from ..blocks.koopman import KoopmanModel as KoopmanModel
from ..engine import DiagramError
from .arx.fit import fit_arx as fit_arx
from .arx.fit import load_arx as load_arx
from .arx.kernels import fit_kernel as fit_kernel
from .koopman.fit import fit_koopman as fit_koopman
from .koopman.fit import load_koopman as load_koopman
from .koopman.report import score_koopman as score_koopman
from .samples import read_samples as read_samples

if TYPE_CHECKING:
    from .rl.ddpg import DDPG as DDPG
    from .rl.environment import DiagramEnv as DiagramEnv
    from .rl.environment import DiagramVectorEnv as DiagramVectorEnv
    from .rl.training import train as train

_NEED_THE_EXTRA = {
    "DDPG": "ddpg",
    "DiagramEnv": "environment",
    "DiagramVectorEnv": "environment",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _NEED_THE_EXTRA:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    try:
        return getattr(importlib.import_module(f".rl.{_NEED_THE_EXTRA[name]}", __name__), name)
    except ModuleNotFoundError as error:
        raise DiagramError(
            f"{name} needs {error.name}. Install blockloop's 'learn' extra"
        ) from None
