"""Compiles generated C with the system's compiler, and stands in for CuPy."""

import ctypes
import itertools
import subprocess
from types import SimpleNamespace

import numpy as np

import blockloop as bl

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
_NUMBERS = itertools.count()
_DRIVER = """
#include "model.h"
long run(long steps, const model_inputs *in, long stride, model_outputs *out) {
    static model_state state;
    static model_parameters parameters;
    long n = 0;
    model_defaults(&parameters);
    if (model_init(&state, &parameters)) return -1;
    while (n < steps && !model_step(&state, in + n * stride, out + n)) n++;
    return n;
}
"""
_HOST = """
#include <math.h>
#define __device__
#define __forceinline__ inline
static struct { long long x; } blockIdx, blockDim, threadIdx;
%s
void launch(long long blocks, long long threads, void *saved, void *rows, void *faults, void *seeds,
            long long count, long long first, long long until, long long flags) {
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
            simulate(saved, rows, faults, seeds, count, first, until, flags);
}
"""
_MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
int main(void) {
    /* On the heap and not cleared, so that each stray access shows. */
    model_state *state = malloc(sizeof *state);
    model_outputs *out = malloc(sizeof *out);
    static model_inputs in;
    model_parameters parameters;
    model_defaults(&parameters);
    model_init(state, &parameters);
    for (int n = 0; n < %d && !model_step(state, &in, out); n++)
        fwrite(out, sizeof *out, 1, stdout);
    free(state);
    free(out);
    return 0;
}
"""
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def cc(*args):
    done = subprocess.run(["cc", *STRICT, *args, "-lm"], capture_output=True, text=True)
    assert not done.returncode, done.stderr


def library(folder, code, *args):
    path = folder / f"built{next(_NUMBERS)}.c"
    path.write_text(code)
    cc("-shared", "-fPIC", path, *args, "-o", path.with_suffix(".so"))
    return ctypes.CDLL(str(path.with_suffix(".so")))


def side_by_side(result, signals):
    return np.column_stack([result[name].reshape(len(result.time), -1) for name in signals])


def simulated_as_exported(d, **options):
    """Every signal on every tick. An export takes rk4 unless a solver is named."""
    options = {"solver": d.solver or "rk4"} | options
    return bl.simulate(d, record="all", record_every=d.step, **options)


def exported(d, folder, shape, inputs=None, dtype="float64", **options):
    """The outputs of the exported code, a row for each step until a fault."""
    _, source = bl.export_c(d, folder, name="model", dtype=dtype, **options)
    out = np.full(shape, np.nan, dtype)
    given = np.zeros(1000, dtype) if inputs is None else np.ascontiguousarray(inputs, dtype)
    steps, stride = ctypes.c_long(len(out)), ctypes.c_long(inputs is not None)
    return out[: library(folder, _DRIVER, source).run(steps, given.ctypes, stride, out.ctypes) + 1]


def assert_clean(d, folder, dtype="float64", valgrind=False, tolerance=None, **options):
    """The exported program gives the simulation's signals, and its checker finds nothing."""
    result = simulated_as_exported(d, **options)
    wanted = side_by_side(result, result.signals)
    _, source = bl.export_c(d, folder, name="model", dtype=dtype, record=result.signals, **options)
    (folder / "main.c").write_text(_MAIN % len(wanted))
    cc(*([] if valgrind else SANITIZERS), source, folder / "main.c", "-o", folder / "main")
    checker = ["valgrind", "-q", "--error-exitcode=1"] if valgrind else []
    done = subprocess.run([*checker, folder / "main"], capture_output=True)
    assert not done.returncode, done.stderr.decode()
    rows = np.frombuffer(done.stdout, dtype).reshape(-1, wanted.shape[1])
    tolerance = tolerance or (1e-9 if dtype == "float64" else 1e-4)
    np.testing.assert_allclose(rows, wanted, rtol=tolerance, atol=tolerance)


def host_cupy(folder, free=1 << 30):
    """What blockloop uses of CuPy, with NumPy's arrays and the kernel compiled as host C."""
    launches = []

    class RawKernel:
        def __init__(self, code, name):
            assert f"void {name}(" in code
            self.code = code

        def compile(self):
            self.built = library(folder, _HOST % self.code, "-Wno-unknown-pragmas")

        def __call__(self, grid, block, args):
            launches.append(args)
            self.built.launch(
                *(a.ctypes if np.ndim(a) else ctypes.c_int64(a) for a in (*grid, *block, *args))
            )

    runtime = SimpleNamespace(
        getDevice=lambda: 0,
        getDeviceProperties=lambda _: {"multiProcessorCount": 1, "maxThreadsPerMultiProcessor": 1},
        getDeviceCount=lambda: 1,
        memGetInfo=lambda: (free, free),
        deviceSynchronize=lambda: None,
    )
    return SimpleNamespace(
        launches=launches,
        RawKernel=RawKernel,
        cuda=SimpleNamespace(runtime=runtime),
        get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0),
        asnumpy=np.array,
        **{name: getattr(np, name) for name in ("zeros", "asarray", "ascontiguousarray")},
    )
