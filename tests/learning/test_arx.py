import dataclasses
import subprocess
import sys

import numpy as np
import pytest
import scipy.signal
from helpers import close

import blockloop as bl
from blockloop.blocks.arx.kernels import KERNELS, triangles
from blockloop.blocks.trained import load_model, save_model
from blockloop.learning import fit_arx, load_arx

A, B = [1, -1.5, 0.7], [0, 0, 1, 0.5]


def linear(size=400, noise=0.0, seed=0):
    u, e = np.random.default_rng(seed).normal(size=(2, size))
    return u, scipy.signal.lfilter(B, A, u) + noise * scipy.signal.lfilter([1], A, e)


def narendra(size, seed):
    u, y = np.random.default_rng(seed).uniform(-2, 2, size), np.zeros(size)
    for t in range(2, size):
        y1, y2 = y[t - 1], y[t - 2]
        y[t] = y1 * y2 * (y1 + 2.5) / (1 + y1**2 + y2**2) + u[t - 1]
    return u, y


def rms(error):
    return np.sqrt(np.mean(error**2))


def test_triangles_interpolate_and_their_ends_hold_or_go_on():
    position = np.array([-1.5, 0, 0.25, 3, 4, 6])
    close(triangles(position, 5, True) @ np.arange(5) ** 2, [-1.5, 0, 0.25, 9, 16, 30])
    close(triangles(position, 5, False) @ np.arange(5) ** 2, [0, 0, 0.25, 9, 16, 16])
    close(triangles(position, 2, True) @ [0, 1], position)


def test_a_linear_plant_is_found_exactly_in_any_units():
    u, y = linear()
    model = fit_arx(1e-3 * u + 2, 1e3 * y - 7, na=2, nb=2, delay=2)
    close(
        np.hstack(model.coefficients()) / [1, 1, 1e6, 1e6, 3e6 + 1.4], [1.5, -0.7, 1, 0.5, -1], 1e-9
    )
    u, y = linear(seed=1)
    close(model.simulate(1e-3 * u + 2, 1e3 * y[:3] - 7), 1e3 * y - 7, 1e-5)


def test_noisy_coefficients_are_those_of_least_squares():
    u, y = linear(noise=0.5)
    columns = np.column_stack([y[2:-1], y[1:-2], u[1:-2], u[:-3], np.ones(397)])
    close(np.hstack(fit_arx(u, y, 2, 2, 2).coefficients()), np.linalg.lstsq(columns, y[3:])[0])


@pytest.mark.parametrize("steps", [1, 4, 1000])
def test_a_prediction_is_a_free_run_from_that_many_steps_before(steps):
    u, y = narendra(60, 0)
    model = fit_arx(*narendra(300, 1), 2, 1, kernel="additive")
    runs = [model.simulate(u[: t + 1], y[: max(t + 1 - steps, 2)])[t] for t in range(2, 60)]
    close(model.predict(u, y, steps), [*y[:2], *runs], 1e-9)


def test_no_sample_spans_two_records_and_each_input_has_its_own_effect():
    us = list(np.random.default_rng(0).normal(size=(2, 30, 2)))
    ys = [
        scipy.signal.lfilter([0, 1], [1, -0.5], u @ [2, -3], zi=[start])[0]
        for u, start in zip(us, (100, -100), strict=True)
    ]
    a, b, c = fit_arx(us, ys, 1, 1).coefficients()
    close([*a, *b[0], c], [0.5, 2, -3, 0], 1e-10)


def test_a_model_without_past_outputs_or_delay():
    u, _ = linear()
    y = scipy.signal.lfilter([2, 1], 1, u)
    close(fit_arx(u, y, 0, 2, 0).simulate(u, y[:1]), y, 1e-10)


@pytest.mark.parametrize("criterion", ["validation", "aic", "fpe"])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_true_orders_are_chosen(criterion, noise):
    model = fit_arx(*linear(1000, noise), [1, 2, 3], [1, 2], [1, 2, 3], criterion=criterion)
    assert (model.na, model.nb, model.delay) == (2, 2, 2)


@pytest.mark.parametrize("kernel", KERNELS[1:])
def test_each_kernel_beats_the_linear_model_and_survives_its_file(kernel, tmp_path):
    (u, y), record = narendra(300, 0), narendra(1000, 1)
    model = fit_arx(*record, 2, 1, kernel=kernel, entries=[0, 1], sample_time="5 ms")
    assert rms(model.predict(u, y) - y) < 0.6 * rms(fit_arx(*record, 2, 1).predict(u, y) - y)
    model.save(tmp_path / "m.npz")
    loaded = load_arx(tmp_path / "m.npz")
    assert np.array_equal(loaded.simulate(u, y[:2]), model.simulate(u, y[:2]))
    assert loaded.sample_time == 0.005


def test_the_ridge_acts_on_the_nonlinear_terms_alone_and_is_chosen_for_the_data():
    u, y = linear(noise=0.5)
    stiff = fit_arx(u, y, 2, 2, 2, "additive", ridge=1e14)
    close(stiff.predict(u, y), fit_arx(u, y, 2, 2, 2).predict(u, y), 1e-8)
    assert fit_arx(u, y, 2, 2, 2, "additive").ridge >= 100
    assert fit_arx(*narendra(1000, 1), 2, 1, kernel="additive").ridge <= 1


@pytest.mark.parametrize("kernel", ["linear", "additive"])
def test_refinement_removes_the_bias_that_sensor_noise_gives(kernel):
    (u, y), (new_u, new_y) = linear(300), linear(seed=1)
    noisy = y + np.random.default_rng(2).normal(size=300)
    plain, refined = (
        fit_arx(u, noisy, 2, 2, 2, kernel, knots=3, refine=on) for on in (False, True)
    )
    errors = [rms(model.simulate(new_u, new_y[:3]) - new_y) for model in (plain, refined)]
    assert refined.refined
    assert errors[1] < 0.3 * errors[0]


@pytest.mark.parametrize("seed", range(4))
def test_a_refinement_is_never_worse_on_validation(seed):
    u, y = linear(123, 1.0, seed)
    models = [fit_arx(u, y, 2, 2, 2, refine=on) for on in (False, True)]
    plain, refined = (rms(model.simulate(u[90:], y[90:93]) - y[90:]) for model in models)
    assert refined <= plain


def test_an_output_that_overflows_is_limited_and_one_that_only_settles_is_not():
    u, y = linear(200)[0], np.zeros(200)
    for t in range(199):
        y[t + 1] = min(0.9 * y[t] + u[t], 1.0)
    model = fit_arx(u, y, 1, 1, kernel="additive", knots=3, refine=True)
    close(model.simulate(u, y[:1]), y, 1e-3)
    assert model.simulate(10 * u, y[:1]).max() == pytest.approx(1)
    steps = np.repeat([0.0, 1, 0, 1], 100)
    settled = scipy.signal.lfilter([0, 0.5], [1, -0.5], steps)
    assert fit_arx(steps, settled, 1, 1, kernel="additive").limits is None


U, Y = linear(50)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"u": U[:8], "y": Y[:8]}, "too few samples: 8"),
        ({"u": [], "y": []}, "too few samples"),
        ({"u": np.full(50, 0.1)}, "input is constant"),
        ({"u": np.column_stack([U, np.ones(50)])}, "input 2 of 2 is constant"),
        ({"y": np.ones(50)}, "output is constant"),
        ({"y": np.where(np.arange(50) == 7, np.nan, Y)}, "gap .* sample 7"),
        ({"y": Y[1:]}, "50 samples and y has 49"),
        ({"y": np.column_stack([Y, Y])}, "one number for each sample"),
        ({"y": [Y, Y]}, "2 records"),
        ({"kernel": "aditive"}, "Did you mean 'additive'"),
        ({"criterion": "bic"}, "no criterion"),
        ({"na": 1.5}, "na = 1.5"),
        ({"nb": []}, "nb = "),
        ({"ridge": -1}, "ridge"),
        ({"validation": 1.0}, "share"),
        ({"sample_time": "soon"}, "sample_time"),
        ({"kernel": "grid", "entries": [9]}, "from 0 to 3"),
        ({"kernel": "grid", "knots": 50}, "parameters"),
    ],
)
def test_bad_input_is_refused_by_its_cause(changes, message):
    with pytest.raises(bl.DiagramError, match=message):
        fit_arx(**{"u": U, "y": Y, "na": 2, "nb": 2} | changes)


def test_a_model_refuses_the_wrong_inputs_and_a_damaged_file(tmp_path):
    model, path = fit_arx(U, Y, 2, 2), tmp_path / "m.npz"
    with pytest.raises(bl.DiagramError, match="2 inputs and the model 1"):
        model.predict(np.ones((50, 2)), Y)
    with pytest.raises(bl.DiagramError, match="y_start has 50"):
        model.simulate(U[:9], Y)
    model.save(path)
    settings, arrays = load_model(path, "ARX")
    for damage in ({"na": 3}, {"kernel": "pca"}, {"delay": "1"}, {"knots": None}):
        save_model(path, "ARX", settings | damage, arrays)
        with pytest.raises(bl.DiagramError, match="do not fit together"):
            load_arx(path)


def test_a_free_run_that_diverges_does_so_quietly():
    model = fit_arx(U, Y, 2, 2)
    unstable = dataclasses.replace(model, weights=1e10 * model.weights)
    assert not np.isfinite(unstable.simulate(U, Y[:2])[-1])


def test_importing_it_loads_nothing_heavy():
    code = "import sys, blockloop.learning; print({'torch', 'pandas', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("kernel", ["linear", "additive", "grid", "pca"])
def test_a_long_free_run_is_compiled_and_equals_the_short_one(kernel):
    u, y = linear(3700, noise=0.1)
    model = fit_arx(u[:600], y[:600], 2, 2, 2, kernel)
    close(model.simulate(u, y[:3])[:1200], model.simulate(u[:1200], y[:3]), atol=1e-9)


def test_a_compiled_free_run_that_diverges_spoils_no_other():
    u, y = linear(1500)
    model = fit_arx(u, y, 2, 2, 2)
    weights = np.stack([model.weights, 5 * model.weights])
    compiled, plain = (
        model.free_runs(weights, u[:, None], y, np.array([5, 90]), 1300, flag)
        for flag in (True, False)
    )
    close(compiled[0], plain[0])
    assert np.array_equal(np.isfinite(compiled), np.isfinite(plain))
    assert np.isnan(compiled[1, :, -1]).all()
