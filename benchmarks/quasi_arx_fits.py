"""ARX fits of measured data: `python benchmarks/quasi_arx_fits.py SILVERBOX.csv TANKS.csv`.

The files are `SNLS80mV.csv` and `dataBenchmark.csv` from nonlinearbenchmark.org. Set
OMP_NUM_THREADS=1 to time one core. `--peers` adds SysIdentPy, installed as in `against_peers.py`.
"""

import argparse
import functools
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from against_peers import HERE, python_for
from timing import best_times, table

from blockloop import learning
from blockloop.blocks.arx.kernels import KERNELS

START = 50
"""The samples of a test record that start the free run, and are not scored."""
SILVERBOX = (40650, 105712), (105712, 127400), (100, 40575), (100, 32100)
"""The rows to fit, then those of the three tests."""
PEER_SIZES = (2, 15), (4, 30), (4, 60)
"""Lags and terms."""
TANK_FITS = {
    "linear": {},
    "additive": {"kernel": "additive"},
    "additive, refined": {"kernel": "additive", "refine": True},
    "additive, refined, orders given": {"kernel": "additive", "refine": True, "na": 2, "nb": 2},
}


def free_run_error(model, u, y):
    return float(np.sqrt(np.mean((model.simulate(u, y[:START]) - y)[START:] ** 2)))


def silverbox(path, with_peer):
    u, y = learning.read_samples(path, [], ["V1", "V2"]).y.T
    records = [(u[first:last], y[first:last]) for first, last in SILVERBOX]
    columns = "Multisine, mV", "Arrow, mV", "Arrow within range, mV", "Fit, s", "Over additive"
    row = table("Silverbox: free-run RMSE", "Model", *columns)
    results = {}
    for kernel in KERNELS:
        fit = functools.partial(learning.fit_arx, *records[0], na=4, nb=4, delay=0, kernel=kernel)
        model = fit()
        errors = [free_run_error(model, *test) for test in records[1:]]
        results[kernel] = errors, best_times(fit, repeats=2, clock=time.process_time)[0]
    for lags, terms in PEER_SIZES if with_peer else ():
        report = peer(records, lags, terms)
        name = f"SysIdentPy {report['version']}, cubic, {lags} lags, {terms} terms"
        results[name] = report["errors"], report["seconds"]
    for name, (errors, seconds) in results.items():
        cells = [1000 * error if error < 1 else "diverges" for error in errors]
        row(name, *cells, seconds, seconds / results["additive"][1])


def peer(records, lags, terms):
    if not (python := python_for("sysidentpy")):
        raise SystemExit("SysIdentPy cannot be installed")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "records.npz")
        named = [{f"u{n}": u, f"y{n}": y} for n, (u, y) in enumerate(records)]
        np.savez(path, **functools.reduce(dict.__or__, named))
        command = [python, "-m", "peers.with_sysidentpy", path, str(lags), str(terms)]
        done = subprocess.run(command, cwd=HERE, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def tanks(path):
    u, y, test_u, test_y = learning.read_samples(path, [], ["uEst", "yEst", "uVal", "yVal"]).y.T
    row = table("Cascaded tanks: free-run RMSE", "Model", "na, nb", "Test, V", "Fit, s")
    for name, settings in TANK_FITS.items():
        started = time.process_time()
        model = learning.fit_arx(u, y, **settings)
        seconds, error = time.process_time() - started, free_run_error(model, test_u, test_y)
        row(name, f"{model.na}, {model.nb}", error, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("silverbox", type=Path)
    parser.add_argument("tanks", type=Path)
    parser.add_argument("--peers", action="store_true")
    options = parser.parse_args()
    silverbox(options.silverbox, options.peers)
    tanks(options.tanks)
