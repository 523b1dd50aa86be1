"""What a method changes outside its state x is refused, since compiled code would forget it."""

import collections
import dataclasses
import functools
import heapq
import itertools
import math
import types

import pandas as pd
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.stats
from helpers import block_of, diagram, refusal, response

import blockloop as bl

CONFIG = {"gain": 1.0}
TOTAL = 0.0


class Helper:
    shared = 0.0

    def __init__(self):
        self.total, self.history, self.inner = 0.0, [], types.SimpleNamespace(seen=set())

    @functools.cached_property
    def offset(self):
        return 0.0


@dataclasses.dataclass(slots=True)
class Slotted:
    total: float = 0.0


def adds_after_an_early_return(helper, u):
    if u > 0:
        return
    helper.total += u  # here


def writes_a_global(helper, u):
    global TOTAL
    TOTAL = u  # here


def keeps_a_static_variable(helper, u):
    keeps_a_static_variable.last = 1  # here


def writes_the_class(helper, u):
    Helper.shared += 1  # here


def appends(helper, u):
    helper.history.append(1)  # here


def pushes(helper, u):
    heapq.heappush(helper.history, 0)  # here


def writes_deep_inside(helper, u):
    helper.inner.seen.add("on")  # here


def writes_a_global_dict(helper, u):
    CONFIG["gain"] = u  # here


def writes_a_default(helper, u, memory=collections.defaultdict(float)):  # noqa: B006
    memory["sum"] += u  # here


def writes_a_slot(helper, u, slotted=Slotted()):  # noqa: B008
    slotted.total = u  # here


def advances(helper, u, counter=itertools.count()):  # noqa: B008
    next(counter)  # here


def writes_a_librarys_container(helper, u, sums=collections.UserDict(total=0)):  # noqa: B006
    sums["total"] += u  # here


def writes_a_cache(helper, u):
    helper.offset += u  # here


def with_a_closure():
    count = 0

    def counts(helper, u):
        nonlocal count
        count += 1  # here

    return counts


WRITES = [
    *(adds_after_an_early_return, writes_a_global, keeps_a_static_variable, writes_the_class),
    *(appends, pushes, writes_deep_inside, writes_a_global_dict, writes_a_default, writes_a_slot),
    *(advances, writes_a_librarys_container, writes_a_cache, with_a_closure()),
]


@pytest.mark.parametrize("method", ["output", "update", "derivative"])
@pytest.mark.parametrize("write", WRITES)
def test_hidden_state_is_refused_on_any_path_and_nothing_is_changed(write, method):
    helper = Helper()

    def rarely_writes(self, t, x, u):
        if u < 1e9:
            return u
        write(helper, u - 2e9)
        return u

    message = refusal(type("Hiding", (bl.Block,), {method: rarely_writes})())
    assert "state x" in message
    assert message.endswith("# here")
    assert (helper.total, helper.history, helper.inner.seen) == (0, [], set())
    assert (TOTAL, CONFIG, Helper.shared) == (0, {"gain": 1}, 0)


def test_a_write_past_the_frozen_block_is_refused():
    class Sneaking(bl.Block):
        def initial_state(self):
            object.__setattr__(self, "calls", 1)
            return 0.0

    assert "an attribute of its Sneaking" in refusal(Sneaking())


def test_a_draw_by_a_library_is_refused_on_any_path():
    noisy = block_of(lambda u: u if u < 1e13 else scipy.stats.norm.rvs())
    assert "two calls" in refusal(noisy)


def test_state_in_a_table_of_pandas_is_refused():
    table = pd.DataFrame({"count": [0.0]})

    def counting(u):
        if u > 1e13:
            table.loc[0, "count"] += 1
        return table.loc[0, "count"] * u

    assert "two calls" in refusal(block_of(counting))


def test_a_loops_body_cannot_write_its_methods_variables():
    class Counting(bl.Block):
        def output(self, t, x, u):
            passes = []
            return self.context.scan(lambda k, a: (passes.append(k) or [a + u], []), 5, u)[0]

    assert "carried value" in refusal(Counting(sample_time=1))


def test_the_interpreter_starts_hidden_state_where_it_stood():
    helper = Helper()

    class Summing(bl.Block):
        def update(self, t, x, u):
            helper.total += u
            return helper.total

    d = diagram(1, 3, y=(Summing(), 1))
    assert bl.simulate(d, compiled=False)["y"].tolist() == [0, 1, 2, 3]


def test_caches_and_objects_of_the_call_itself_may_be_written():
    class Design:
        @functools.cached_property
        def gain(self):
            return 3.0

    design, factorial = Design(), functools.cache(math.factorial)

    def function(u):
        helper = Helper()
        helper.history.append(u)
        return sum(helper.history) * design.gain * factorial(2)

    assert response(block_of(function), [1, 2]).tolist() == [6, 12]
