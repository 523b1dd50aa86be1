"""SysIdentPy's polynomial NARX: `python -m peers.with_sysidentpy RECORDS.npz LAGS TERMS`.

The file holds `u0`, `y0` to fit and `u1`, `y1`, ... to run freely. Prints JSON.
"""

import json
import sys
import time

import numpy as np
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS

from .harness import version

START = 50


@np.errstate(all="ignore")
def main(path, lags, terms):
    with np.load(path) as file:
        # Its inputs begin at lag 1, so they are moved one sample to give it u(t) too.
        records = [
            (np.roll(file[f"u{n}"], -1)[:, None], file[f"y{n}"][:, None])
            for n in range(len(file) // 2)
        ]
    (u, y), *tests = records
    seconds = []
    for _ in range(2):
        model = FROLS(
            xlag=lags, ylag=lags, order_selection=False, n_terms=terms, basis_function=Polynomial(3)
        )
        started = time.process_time()
        model.fit(X=u, y=y)
        seconds.append(time.process_time() - started)
    errors = []
    for u, y in tests:
        run = model.predict(X=u[START - lags :], y=y[START - lags : START])
        errors.append(float(np.sqrt(np.mean((run[lags:] - y[START:]) ** 2))))
    print(json.dumps({"version": version("sysidentpy"), "seconds": min(seconds), "errors": errors}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
