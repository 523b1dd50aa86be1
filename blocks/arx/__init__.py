"""ARX models and adaptive control."""

import sys

from . import control, kernels, model, predictor

# Diagrams that 0.1.0 pickled name these modules as `arx_model` and so on.
for _module in (control, kernels, model, predictor):
    sys.modules[_module.__name__.replace(".arx.", ".arx_")] = _module
