"""A call into Python gets the user's own function and objects, once per sample hit."""

import functools
import gc
import itertools

import numpy as np
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.stats
from helpers import block_of, diagram, response

import blockloop as bl
from blockloop import blocks as b


def test_a_callback_may_keep_state():
    seen, counter = [], itertools.count()

    class Calling(bl.Block):
        def output(self, t, x, u):
            return self.context.call(lambda v: seen.append(v) or next(counter), (), 2 * u)

    d = diagram(1, 2, t=b.Clock(), y=(Calling(sample_time=1), "t"))
    assert bl.simulate(d)["y"].tolist() == [0, 1, 2]
    assert seen == [0, 2, 4]


def test_calls_of_different_functions_are_kept_apart():
    hot, cold = (scipy.interpolate.interp1d([-9, 9], [y, y]) for y in (100, 1))

    class Calling(bl.Block):
        def output(self, t, x, u):
            return self.context.call(hot if u > 0 else cold, (), u) + x

        def update(self, t, x, u):
            return self.context.call(functools.partial(np.multiply, 3), (), u)

    class Scaling(Calling):
        def output(self, t, x, u):
            return self.context.call(functools.partial(np.multiply, 2), (), u) + x

    assert response(Calling(), [1, -1]).tolist() == [100, 4]
    assert response(Scaling(), [1, 1]).tolist() == [2, 5]


@pytest.mark.parametrize("held", [list, tuple])
def test_a_call_reaches_the_users_own_lists_through_a_local_one(held, compiled):
    first, second = [], []

    class Logging(bl.Block):
        def output(self, t, x, u):
            logs = held([first, second])

            def write(value, *, scale=2):
                for log in logs:
                    log.append(scale * value)

            return self.context.call(write, (), u)

        def update(self, t, x, u):
            return self.output(t, x, u)

    bl.simulate(diagram(1, 2, t=b.Clock(), y=(Logging(), "t")), compiled=compiled)
    assert first == second == [0, 2, 4]


def test_a_field_that_a_called_method_reads_is_structural():
    class Scaling(bl.Block):
        gain: float = 1.0
        offset: float = 0.0

        def scaled(self, value):
            return self.gain * value

        def output(self, t, x, u):
            return self.context.call(self.scaled, (), u) + self.offset

    d = diagram(1, 1, y=(Scaling(sample_time=1), 3))
    assert bl.sweep(d, {"y.gain": [1, 2]}, keep="last")["y"].tolist() == [3, 6]
    sim = bl.Simulation(d)
    sim.set("y.offset", 1)
    assert sim["y"] == 4
    with pytest.raises(bl.DiagramError, match="structural"):
        sim.set("y.gain", 2)


def test_a_copy_of_an_object_does_not_close_its_device():
    closed = []

    class Device:
        gain = 2.0

        def __del__(self):
            closed.append(True)

    device = Device()
    assert response(block_of(lambda u: device.gain * u), [1, 2]).tolist() == [2, 4]
    gc.collect()
    assert not closed
