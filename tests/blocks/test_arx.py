import numpy as np
import pytest
import scipy.signal
from helpers import close, diagram, run, samples, wave

import blockloop as bl
from blockloop import blocks as b
from blockloop.blocks.arx.adaptation import Adaptation
from blockloop.blocks.encoder import encode, encoder_gradient
from blockloop.learning import fit_arx, fit_kernel

RNG = np.random.default_rng(0)
U = RNG.uniform(-2, 2, 400)
Y = np.tanh(scipy.signal.lfilter([0, 0, 0.5], [1, -0.6], U))
CONTROL = {"na": 2, "nb": 1, "delay": 1, "y_range": [-4, 4], "u_range": [-5, 5], "sample_time": 1}


def learnt(adaptation, rows, targets):
    state = adaptation.start(np.zeros(rows.shape[1]))
    for phi, target in zip(rows, targets, strict=True):
        state = adaptation.step(state, phi, target)
    return state


def test_recursive_least_squares_is_the_ridge_solution():
    rows, targets = RNG.normal(size=(30, 4)), RNG.normal(size=30)
    state = learnt(Adaptation(10, 0, 1, 0), rows, targets)
    inverse = np.linalg.inv(rows.T @ rows + np.eye(4) / 10)
    close(state["theta"], inverse @ rows.T @ targets)
    close(state["matrix"][:, :4] + state["diagonal"] * np.eye(4), inverse)
    assert not learnt(Adaptation(10, 0, 1, dead_zone=9), rows, targets)["theta"].any()


@pytest.mark.parametrize(("drift", "forgetting"), [(0.01, 1), (0, 0.9)])
def test_it_follows_a_change_and_stays_bounded_without_excitation(drift, forgetting):
    adaptation, targets = Adaptation(1, drift, forgetting, 0), np.repeat([1.0, 2], [1800, 200])
    close(learnt(adaptation, np.ones((2000, 1)), targets)["theta"], [2], 1e-6)
    state = learnt(adaptation, np.tile([1.0, 0], (2000, 1)), targets)
    close(state["trace"], np.trace(state["matrix"]) + 2 * state["diagonal"], 1e-9)
    assert state["trace"] < 2.03


class Covariance(bl.Block):
    """A state that is large enough for the in-place update and the sparse product."""

    def initial_state(self):
        return np.eye(141)

    def output(self, t, x, u):
        return np.maximum(u, 0) @ x

    def update(self, t, x, u):
        return x + np.outer(u, u[::-1])


def test_an_outer_product_is_added_to_a_large_state_alone_and_in_lanes():
    d = diagram(0.05, 1, u=wave(141), y=(Covariance(), "u"))
    assert np.array_equal(bl.sweep(d, {"u.amplitude": [1, 2, 3]})["y"][1], run(d)["y"])
    with pytest.raises(bl.SimulationError, match=r"block 'y' .* its state"):
        bl.simulate(d, {"u.amplitude": 1e200})
    assert bl.sweep(d, {"u.amplitude": [1, 1e200, 3]}).failed.tolist() == [False, True, False]


def test_the_encoders_gradient_is_its_slope():
    weights = [RNG.normal(size=shape) for shape in ((6, 3), 6, (2, 6), 2)]
    moves, x, slope = [1e-7 * RNG.normal(size=w.shape) for w in weights], U[:3], U[3:5]
    change = slope @ (encode(list(map(np.add, weights, moves)), x) - encode(weights, x))
    close(sum(map(np.vdot, encoder_gradient(weights, x, slope), moves)), change)


def predicted(model, u=U, y=Y, **settings):
    d = diagram(1, len(u) - 1, u=samples(u), y=samples(y))
    d.add("model", b.ARXPredictor(model, sample_time=1, **settings), ["u", "y"])
    return d


@pytest.mark.parametrize("kernel", ["linear", "additive", "grid", "pca"])
def test_the_block_predicts_and_runs_freely_as_the_model_does(kernel, tmp_path):
    model = fit_arx(U, Y, 2, 2, 2, kernel)
    model.save(tmp_path / "m.npz")
    d = predicted(tmp_path / "m.npz")
    d.add("plant", b.ARXPredictor(model, sample_time=1), "u")
    result = run(d, stop=59)
    close(result["model"][3:-2], model.predict(U, Y, 2)[5:60], 1e-9)
    close(result["plant"], model.simulate(np.r_[0, 0, 0, U[:60]], np.zeros(3))[3:], 1e-9)


def test_beyond_the_delay_the_inputs_are_held():
    u = np.column_stack([U, U[::-1]])
    model = fit_arx(u, Y, 2, 2, 0, "additive")
    held = np.vstack([u[:21], [u[20]] * 3])
    close(
        run(predicted(model, u, steps=3), stop=20)["model"][20],
        model.simulate(held, Y[:21])[-1],
        1e-9,
    )


def test_an_adapting_predictor_learns_another_plant():
    old, new = (scipy.signal.lfilter([0, gain], [1, -0.6], U) for gain in (1, 2))
    model = fit_arx(U, old, 1, 1)
    fixed, adapting = (run(predicted(model, y=new, adapt=on))["model"] for on in (False, True))
    close(fixed[-50:-1] - new[-49:], -U[-50:-1], 1e-9)
    close(adapting[-50:-1], new[-49:], 2e-3)


def test_a_predictor_refuses_what_does_not_fit_its_model():
    with pytest.raises(bl.DiagramError, match="fitted at 500 ms"):
        bl.simulate(predicted(fit_arx(U, Y, 1, 1, sample_time=0.5)))
    with pytest.raises(bl.DiagramError, match="1 inputs"):
        bl.simulate(predicted(fit_arx(U, Y, 1, 1), u=np.column_stack([U, U])))
    with pytest.raises(bl.DiagramError, match="cannot read the model"):
        bl.simulate(predicted("missing.npz"))


def loop(y_unit=1.0, u_unit=1.0, y_zero=0.0, **settings):
    """A plant with a nonlinear pole, whose sensor and actuator have those units."""
    settings = CONTROL | {"gain": y_unit / u_unit} | settings
    settings["y_range"] = y_unit * np.array(settings["y_range"]) + y_zero
    settings["u_range"] = u_unit * np.array(settings["u_range"])
    delay = settings["delay"]
    d = diagram(1, 600, reference=b.Sine(2 * y_unit, 0.037, bias=y_zero))
    d.add("c", b.QuasiARXController(**settings), ["sensor", "reference"])
    d.add("late", b.Delay(delay - 1) if delay > 1 else b.Gain(1), "c")
    d.add("next", b.Expression(f"0.8 * sin(y) + 0.3 + u / {u_unit}"), {"y": "y", "u": "late"})
    d.add("y", b.UnitDelay(), "next")
    d.add("sensor", b.Expression(f"{y_unit} * y + {y_zero}"), "y")
    return d


def mse(result, delay=1, signal="reference"):
    return np.mean((result["sensor"][delay:] - result[signal][:-delay])[-100:] ** 2)


@pytest.mark.parametrize("delay", [1, 2])
def test_the_controller_learns_to_track_and_predicts_what_comes(delay):
    result = bl.simulate(loop(delay=delay), record=["sensor", "reference", "c.prediction"])
    assert mse(result, delay) < 1e-3
    assert mse(result, delay, "c.prediction") < 1e-3
    assert mse(bl.simulate(loop(delay=delay, kernel="linear")), delay) > 20 * mse(result, delay)


def test_units_and_a_reversed_actuator_change_nothing():
    plain = run(loop(), stop=80)
    other = bl.simulate(loop(1000.0, 0.01, 273.0), stop=80)
    close((other["sensor"] - 273) / 1000, plain["sensor"], 1e-8)
    close(bl.simulate(loop(1.0, -1.0, u_range=[5, -5]), stop=80)["c"], -plain["c"], 1e-8)


def test_the_control_keeps_to_its_range_and_a_wrong_sign_shows_as_error():
    control = bl.simulate(loop(u_range=[-0.5, 0.5]))["c"]
    assert (control.min(), control.max()) == (-0.5, 0.5)
    assert mse(bl.simulate(loop(gain=-1))) > 10


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": "grid"},
        {"kernel": "pca"},
        {"kernel": "bottleneck"},
        {"kernel": "bottleneck", "fine_tuning": 0.01},
        {"method": "gradient"},
        {"forgetting": 0.99, "drift": 0},
    ],
    ids=str,
)
def test_each_kernel_and_adaptation_beats_the_linear_self_tuner(settings, tmp_path):
    if settings.get("kernel") in ("pca", "bottleneck"):
        y = np.zeros(400)
        for t in range(399):
            y[t + 1] = 0.8 * np.sin(y[t]) + 0.3 + U[t]
        fit_kernel(U, y, 2, 1, 1, settings["kernel"]).save(tmp_path / "k.npz")
        settings = settings | {"kernel_file": tmp_path / "k.npz"}
        with pytest.raises(bl.DiagramError, match="this block's kernel, na"):
            bl.simulate(loop(na=3, **settings))
    run(loop(**settings), stop=20)
    assert mse(bl.simulate(loop(**settings))) < 0.3 * mse(bl.simulate(loop(kernel="linear")))


def test_its_gain_and_ranges_vary_in_a_batch_without_a_compile(compiles):
    runs = bl.sweep(loop(), {"c.gain": [0.8, 1.3], "c.y_range": [[-4, 4], [-3, 3]]}, stop=50)
    assert len(compiles) == 1
    close(runs["c"][1], bl.simulate(loop(gain=1.3, y_range=[-3, 3]), stop=50)["c"], 1e-9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gain": 0}, "with its sign"),
        ({"y_range": [1, 1]}, "lowest value first"),
        ({"kernel": "pca"}, "fit_kernel"),
        ({"kernel": "grid", "entries": [3]}, "from 0 to 2"),
        ({"fine_tuning": 0.1}, "bottleneck"),
        ({"na": 30}, "parameters"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(bl.DiagramError, match=message):
        bl.simulate(loop(**settings))


def test_the_control_example_gets_near_the_noise():
    result = bl.simulate(bl.load("quasi_arx_control"))
    assert 0.001 < np.mean((result["plant"] - result["wanted"])[-1000:] ** 2) < 0.008


def test_the_predictor_example_beats_the_present_roll_as_a_forecast():
    result = bl.simulate(bl.load("arx_predictor"), record_every="10 ms")
    roll = result["plant.attitude[0]"]
    assert np.std(result["predictor"][:-5] - roll[5:]) < 0.1 * np.std(roll[:-5] - roll[5:])
