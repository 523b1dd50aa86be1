"""PyKoopman's EDMD with control, on quadratic terms of the data in a file. Prints its time."""

import json
import sys
import time

import numpy as np
import pykoopman

data, times = np.load(sys.argv[1]), []
x, u = data["x"], data["u"]
now, later, inputs = (a.reshape(-1, a.shape[-1]) for a in (x[:, :-1], x[:, 1:], u[:, :-1]))
for _ in range(3):
    started = time.perf_counter()
    observables = pykoopman.observables.Polynomial(degree=2)
    pykoopman.Koopman(observables, pykoopman.regression.EDMDc()).fit(now, y=later, u=inputs)
    times.append(time.perf_counter() - started)
print(json.dumps({"seconds": min(times)}))
