"""Short ways to build and run small diagrams."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import blockloop as bl
from blockloop import blocks
from blockloop.diagrams.catalog import EXAMPLES

M = np.array([[2.0, 1.0, 0.0], [0.5, 3.0, 1.0], [0.0, -1.0, 4.0]])
# The one left out compiles slowly, and the Koopman example has all that it has.
DISTINCT_EXAMPLES = [name for name in EXAMPLES if name != "quadrotor_linear_mpc"]


def diagram(step=0.01, stop=1, **entries):
    """Each entry is a block, or a block and its inputs."""
    d = bl.Diagram(step=step, stop=stop)
    for name, entry in entries.items():
        d.add(name, *entry) if isinstance(entry, tuple) else d.add(name, entry)
    return d


def run(d, **options):
    """The compiled result, once the interpreter has agreed with it."""
    result = bl.simulate(d, **options)
    interpreted = bl.simulate(d, compiled=False, **options)
    np.testing.assert_allclose(result.rows, interpreted.rows, rtol=1e-9, atol=1e-11)
    return result


def samples(values, step=1):
    """A source that gives `values`, one on each tick."""
    return blocks.Breakpoints(np.arange(len(values)) * step, values, "hold")


def response(block, values, step=1):
    """A block's output when its input is `values`, one on each tick."""
    d = diagram(step, (len(values) - 1) * step, u=samples(values, step), y=(block, "u"))
    return run(d)["y"]


def close(actual, desired, atol=1e-12):
    np.testing.assert_allclose(actual, desired, rtol=1e-12, atol=atol)


def block_of(function):
    class Function(bl.Block):
        def output(self, t, x, u):
            return function(u)

    return Function()


def wave(size):
    return blocks.Sine(2, np.linspace(0.7, 2.3, size), np.linspace(0.1, 5, size))


def assert_like_numpy(function, size=3):
    result = bl.simulate(diagram(0.05, 1, u=wave(size), y=(block_of(function), "u")))
    close(result["y"], np.array([function(u.copy()) for u in result["u"]], dtype=float), atol=1e-11)


def interrupted(line, plugin, folder):
    """The ended process of a command that got Ctrl-C once the plugin's code had printed a line."""
    (folder / "ready.py").write_text(plugin)
    arguments = [sys.executable, "-m", "blockloop", *line.split(), "--plugin", "ready.py"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(arguments, cwd=folder, **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        output = process.communicate()
    return subprocess.CompletedProcess(arguments, process.returncode, *output)


def refusal(block):
    """The message with which a diagram refuses a block."""
    with pytest.raises(bl.DiagramError) as refused:
        bl.simulate(diagram(1, 1, u=samples([0, 1]), y=(block, "u")))
    return str(refused.value)
