"""Slopes at kinks and jumps, and the paths that a slope of 0 cuts."""

import numpy as np
import pytest
from helpers import block_of, close, diagram, run

import blockloop as bl
from blockloop import blocks as b
from blockloop.analysis.plots import plot_bode


def through(block, at=0.0, time=0):
    return bl.linearize(diagram(v=b.Constant(at), y=(block, "v")), "v", "y", at=time)


def branched(v):
    y = 0.0
    if v >= 0:
        y = y + 2 * v
    if v <= 0:
        y = y + 3 * v
    return y


ONE_SIDED = [
    (lambda v: 2 * max(v, 0) + 3 * min(v, 0), (2, 3)),
    (lambda v: 2 * np.maximum(0, v) - 3 * np.maximum(0, -v), (2, 3)),
    (branched, (2, 3)),
    (lambda v: np.sign(v) * min(abs(v), 5), (1,)),
    (lambda v: np.copysign(np.tanh(abs(v)), v), (1,)),
    (lambda v: np.sign(v) * np.sqrt(v * v), (1,)),
    (lambda v: np.sign(v) * np.hypot(3 * v, 4 * v), (5,)),
    (lambda v: abs(v), (-1, 1)),
    (lambda v: abs(v) * v, (0,)),
    (lambda v: np.sqrt(abs(v)) * v, (0,)),
    (lambda v: v % 1, (1,)),
    (lambda v: (np.ceil(v) - np.floor(v)) * v, (1,)),
    (lambda v: np.heaviside(v, 0.5) * v, (0, 1)),
    (lambda v: np.logaddexp(v, 0), (0.5,)),
    (lambda v: np.sinc(v) + v, (1,)),
    (lambda v: np.where(v == 0, 0, v / abs(v)) * abs(v) + v, (1, 2)),
    (lambda v: np.clip(v, -1, 0), (1,)),
    (lambda v: max(0, v), (1,)),
]


@pytest.mark.parametrize(("function", "slopes"), ONE_SIDED)
def test_a_slope_is_that_of_one_side(function, slopes):
    assert through(block_of(function)).D.item() in [pytest.approx(slope) for slope in slopes]


class Slopes(bl.Block):
    function: object

    def output(self, t, x, u):
        return np.append(*self.context.jacobian(self.function, u))


def test_compiled_jacobians_take_the_same_sides_and_keep_the_values():
    d = diagram(stop=0.01, v=b.Input([0.0]))
    for k, (function, _) in enumerate(ONE_SIDED):
        d.add(f"y{k}", Slopes(lambda v, function=function: function(v[0])), "v")
    result = run(d)
    for k, (function, slopes) in enumerate(ONE_SIDED):
        value, slope = result[f"y{k}"][0]
        with np.errstate(all="ignore"):
            assert value == function(np.float64(0))
        assert slope in [pytest.approx(slope) for slope in slopes]


@pytest.mark.parametrize("size", [3, 40])
def test_jacobians_of_vectors_at_zero(size):
    def jacobian(function):
        d = diagram(stop=0.01, v=b.Input([0.0] * size), y=(Slopes(function), "v"))
        return run(d)["y"][0, size:].reshape(size, size)

    close(jacobian(lambda v: v - np.linalg.norm(v) * v), np.eye(size))
    close(jacobian(lambda v: v + np.hypot(v, v[::-1]) * v), np.eye(size))
    close(jacobian(lambda v: np.sign(v) * np.minimum(abs(v), 5)), np.eye(size))
    close(jacobian(lambda v: 2 * np.clip(v, 0, 1) + 2 * np.clip(v, -1, 0)), 2 * np.eye(size))


def test_a_jacobian_follows_the_branch_of_an_if():
    d = diagram(stop=0.01, v=b.Input([-1.0]), y=(Slopes(lambda v: branched(v[0])), "v"))
    close(run(d)["y"][0], [-3, 3])


@pytest.mark.parametrize(
    "drag",
    [lambda v: np.linalg.norm(v) * v, lambda v: np.sign(v) * np.sqrt(abs(v)), lambda v: abs(v) * v],
)
def test_a_nonlinear_mpc_starts_from_rest(drag):
    def model(x, u):
        return x + 0.1 * (u - 0.2 * drag(x))

    mpc = b.NonlinearMPC(2, controls=2, model=model, Q=100, R=0.01, horizon=4, sample_time=0.1)
    d = diagram(0.1, 2, mpc=(mpc, ["x", [1, 2]]), both=(b.Mux(), ["x", "mpc"]))
    d.add("next", block_of(lambda both: model(both[:2], both[2:])), "both")
    d.add("x", b.UnitDelay([0, 0]), "next")
    close(run(d)["x"][-1], [1, 2], atol=0.01)


@pytest.mark.parametrize("rate", [None, 0.01])
def test_separate_blocks_take_the_same_side(rate):
    d = diagram(v=b.Constant(0), two=(b.Gain(2, sample_time=rate), "v"))
    d.add("three", b.Gain(3, sample_time=rate), "v")
    d.add("up", b.Saturation(lower=0), "two")
    d.add("down", b.Saturation(upper=0), "three")
    d.add("y", b.Sum(), ["up", "down"])
    d.add("sign", b.Expression("sign(v)", sample_time=rate), "v")
    d.add("size", b.Expression("abs(v)"), "v")
    d.add("whole", b.Product(), ["sign", "size"])
    bent, straight = bl.linearize(d, "v", ["y", "whole"]).D[:, 0]
    assert bent in (2, 3) and straight == 1


@pytest.mark.parametrize(
    ("block", "at", "slope"),
    [
        (b.Saturation(-1, 1), 1, 1),
        (b.Saturation(-1, 1), -1, 1),
        (b.DeadZone(0, 0), 0, 1),
        (b.Backlash(0), 0, 1),
        (b.RateLimiter(1), 0, 1),
        (b.Friction(coulomb=3, viscous=2), 0, 2),
        (b.Quantizer(0.5), 0.3, 1),
        (b.Lookup1D([0, 1, 2], [0, 3, 4]), 0, 3),
        (b.Lookup1D([0, 1, 2], [0, 3, 4]), 1, 1),
        (b.Lookup1D([0, 1, 2], [0, 3, 4]), 2, 1),
        (b.Lookup1D(np.arange(9), np.arange(9) ** 2), 8, 15),
        (b.PID(2, 1, lower=0, upper=1), 0, 2),
    ],
)
def test_a_block_at_its_corner_passes_its_signal(block, at, slope):
    model = through(block, at, time=0.1)
    assert (model.D.item(), model.cuts) == (pytest.approx(slope), [])


def test_an_integrator_at_its_limit_integrates_unless_it_is_pushed_there():
    resting = through(b.Integrator(lower=0, upper=0.5), 0, time=1)
    assert (resting.frequency_response(2).item(), resting.cuts) == (1 / 2j, [])
    pushed = through(b.Integrator(lower=0, upper=0.5), 1, time=1)
    assert (pushed.frequency_response(2).item(), pushed.cuts) == (0, ["y"])


def test_a_mode_stays_what_it_is():
    d = diagram(v=b.Constant(0), relay=(b.Relay(-2, -1), "v"), mode=(b.UnitDelay(), "relay"))
    d.add("y", b.Expression("2 * v if mode == 1 else 7 * v"), ["v", "mode"])
    assert bl.linearize(d, "v", "y", at=0.1).D.item() == 2


def test_a_sampled_state_is_at_its_kink_too():
    d = diagram(v=b.Constant(0), x=(b.UnitDelay(), "v"))
    d.add("y", b.Expression("sign(x) * min(abs(x), 5)"), "x")
    assert bl.linearize(d, "v", "y").C.item() == 1


def test_a_trim_leaves_a_kink():
    d = diagram(u=b.Input(0), rate=(b.Expression("sign(u) * min(abs(u), 5) - h"), ["u", "h"]))
    d.add("h", b.Integrator(), "rate")
    assert bl.trim(d, {"h": -3}).parameters["u"] == pytest.approx(-3)


def feedback(block, reference=0):
    d = diagram(r=b.Constant(reference), e=(b.Sum("+-"), ["r", "y"]), middle=(block, "e"))
    d.add("y", b.TransferFunction([100], [1, 3, 3, 1]), "middle")
    return d


def test_a_quantizer_is_a_gain_of_one():
    d = feedback(b.Quantizer(1e-6))
    model = bl.linearize(d, "r", "y")
    close(np.sort_complex(model.poles), np.sort_complex(np.roots([1, 3, 3, 101])), atol=1e-9)
    assert not model.stable and not model.cuts and "cuts" not in repr(model)
    assert bl.linearize(d, loop="e").margins().gain == pytest.approx(0.08)


@pytest.mark.parametrize(
    ("block", "reference"),
    [
        (b.DeadZone(-1, 1), 0),
        (b.Saturation(-1, 1), 2),
        (b.Relay(), 0),
        (b.Backlash(1), 0),
        (b.RateLimiter(1, initial=0), 2),
        (b.Friction(coulomb=1), 0),
        (b.Lookup1D([-1, 1], [0, 1], "hold"), 0),
        (b.Expression("floor(e)"), 0.5),
        (b.Expression("e**3"), 0),
        (b.PID(1, 1, 1, upper=1), 2),
    ],
)
def test_a_block_that_cuts_a_path_is_named(block, reference):
    d = feedback(block, reference)
    d.add("aside", b.Relay(), "y")
    model = bl.linearize(d, "r", "y")
    assert model.cuts == ["middle"]
    assert "cuts a path at: middle" in repr(model)
    assert "middle" in bl.linearize(d).cuts
    with pytest.raises(bl.DiagramError, match="cuts it at: middle"):
        bl.linearize(d, loop="e").margins()


@pytest.mark.parametrize("size", [2, 40])
def test_a_cut_of_one_element_or_of_one_of_two_paths_is_named(size):
    d = diagram(v=b.Constant(np.arange(size)), limit=(b.Saturation(upper=size - 1.5), "v"))
    d.add("y", b.Sum(), ["v", "limit"])
    assert bl.linearize(d, "v", "y").cuts == ["limit"]
    assert bl.linearize(d, "v[0]", "limit[0]").cuts == []


def test_cuts_in_series_are_all_named():
    d = diagram(v=b.Constant(0), one=(b.DeadZone(-1, 1), "v"), between=(b.Gain(2), "one"))
    d.add("two", b.Relay(), "between")
    assert bl.linearize(d, "v", "two").cuts == ["one", "two"]


def test_a_disabled_subsystem_is_named():
    inner = diagram(u=b.Input(), twice=(b.Gain(2), "u"), y=(b.Output(), "twice"))
    d = diagram(v=b.Constant(0), off=(b.Subsystem(inner), {"u": "v", "enable": 0}))
    assert bl.linearize(d, "v", "off").cuts == ["off/y"]


def test_the_command_and_the_plot_name_a_cut(command, tmp_path):
    d = feedback(b.DeadZone(-1, 1))
    d.add("both", b.Sum(), ["middle", "e"])
    d.replace("y", inputs="both")
    bl.save(d, tmp_path / "slack.yaml")
    text = command("linearize slack.yaml --loop e")
    assert "cuts a path at: middle" in text and "UNSTABLE" in text
    assert "middle" in plot_bode(bl.linearize(d, loop="e"), managed=False).get_suptitle()


def test_a_model_that_is_wholly_cut_is_printed_but_not_plotted(command, tmp_path):
    d = feedback(b.DeadZone(-1, 1))
    bl.save(d, tmp_path / "dead.yaml")
    text = command("linearize dead.yaml --input e --output y")
    assert "cuts a path at: middle" in text and "With that cut" in text and "Margins" not in text
    with pytest.raises(bl.DiagramError, match=r"no Bode plot\. A slope of 0 cuts it at: middle"):
        plot_bode(bl.linearize(d, "e", "y"), managed=False)
