import numpy as np
import pandas as pd
import pytest
from helpers import close, diagram
from matplotlib import pyplot

import blockloop as bl
from blockloop import blocks as b
from blockloop.blocks.koopman import KoopmanModel
from blockloop.learning import fit_koopman


def step(x, u, before):
    """x₁², x₁ and x₂ span a subspace that this keeps, so a model of them is exact."""
    return np.stack([0.9 * x[..., 0], 0.7 * x[..., 1] + x[..., 0] ** 2 + u + 0.5 * before], -1)


def episodes(count=30, length=20, seed=0):
    random = np.random.default_rng(seed)
    u, x = random.uniform(-1, 1, (count, length)), [random.uniform(-2, 2, (count, 2))]
    for k in range(length):
        x.append(step(x[-1], u[:, k], u[:, max(k - 1, 0)]))
    return np.stack(x, axis=1), u[..., None]


X, U = episodes()


def test_no_pair_of_samples_spans_two_episodes():
    model = fit_koopman([start * 0.5 ** np.arange(6) for start in (1, -1000)], observables="linear")
    close(model.eigenvalues, [1, 0.5], atol=1e-9)
    close(model.predict(8, 2).ravel(), [8, 4, 2], atol=1e-6)


@pytest.mark.parametrize("bilinear", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"observables": ["x[0]**2"]},
        {"observables": lambda x: [x[0] ** 2]},
        {"degree": 3, "whiten": True},
        {"standardise": False},
        {"reduce": "pca", "reduced_size": 3},
    ],
)
def test_a_closed_subspace_is_found_exactly(options, bilinear):
    model, (x, u) = (
        fit_koopman(X, U, past_inputs=1, bilinear=bilinear, **options),
        episodes(3, seed=1),
    )
    close(model.predict(x[:, 0], u, relift=True), x, atol=1e-6)
    assert model.report.relifted.max() < 1e-6
    if "observables" in options:
        close(model.predict(x[0, 0], u[0]), x[0], atol=1e-6)
        close(model.eigenvalues, [1, 0.9, 0.81, 0.7], atol=1e-7)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options",
    [
        *({"observables": kind, "count": 40} for kind in ("radial", "gaussian", "fourier")),
        {"reduce": "autoencoder", "reduced_size": 3},
        {"observables": ["x[0]**2", "sin(x[0])"]},
    ],
)
def test_the_block_runs_the_saved_model(options, tmp_path):
    model = fit_koopman(X, U, sample_time=1, past_inputs=1, bilinear=False, **options)
    plain = fit_koopman(X, U, past_inputs=1, bilinear=False, observables="linear")
    assert model.report.rolled[0, 1] < plain.report.rolled[0, 1] / 3
    model.save(tmp_path / "model.npz")
    assert np.array_equal(
        KoopmanModel.load(tmp_path / "model.npz").predict(X[0, 0], U[0]),
        model.predict(X[0, 0], U[0]),
    )
    for relift in (False, True):
        mpc = b.KoopmanMPC(
            tmp_path / "model.npz",
            Q=[0, 1],
            R=1e-9,
            horizon=1,
            u_trim=0,
            relift=relift,
            sample_time=1,
        )
        control = bl.simulate(diagram(1, 0, u=(mpc, [[1, -1], [0, 0.5]])))["u"]
        close(model.predict([1, -1], control, past=[0])[1, 1], 0.5, atol=1e-6)


def test_integrators_and_angles():
    u = np.random.default_rng(0).uniform(0, 2, 200)
    rate = np.r_[0, u]
    x = np.column_stack([(np.cumsum(rate) - rate + np.pi) % (2 * np.pi) - np.pi, rate])
    model = fit_koopman(x, u, integrators=[0], angles=[0])
    close(model.predict([100, 1], [2, 0])[:, 0], [100, 101, 103], atol=1e-6)
    assert len(model.report.plot().axes) == 3
    pyplot.close("all")


@pytest.mark.parametrize(
    ("states", "inputs", "options", "message"),
    [
        (X, 0 * U, {}, "input 0 never moves"),
        (X, 2 * X[:, :-1, :1], {}, "follows from the states"),
        (X[0, :5], U[0, :4], {}, "too few"),
        (np.where(X[3, 7, 1] == X, np.nan, X), U, {}, "NaN or infinite in row 7 of episode 3"),
        (X, U[:, :9], {}, "a row of inputs for each"),
        (X, U, {"observables": "radail"}, "Did you mean 'radial'"),
        (X, U, {"observables": "rigid_body"}, "12 states"),
        (X, U, {"observables": ["y"]}, r"x\[0\] to x\[1\]"),
        (X, U, {"observables": ["log(x[0])"]}, "an observable is NaN"),
        (X, U, {"integrators": [2]}, "states 0 to 1"),
    ],
)
def test_data_that_cannot_identify_the_model(states, inputs, options, message):
    with pytest.raises(bl.DiagramError, match=message):
        fit_koopman(states, inputs, **options)


def test_the_command_takes_logs(tmp_path, command):
    for number in range(10):
        log = pd.DataFrame(np.column_stack([np.arange(20) * 50, X[number, :-1], U[number]]))
        log.to_csv(
            tmp_path / f"{number}.csv",
            sep=";",
            decimal=",",
            index=False,
            header=["Time (ms)", "a", "b", "u"],
        )
    logs = " ".join(path.name for path in tmp_path.glob("*.csv"))
    options = "--state a --state b --input u --out m.npz --plot m.png"
    assert "re-lifted" in command(f"identify koopman {logs} {options}")
    model = KoopmanModel.load(tmp_path / "m.npz")
    assert model.sample_time == 0.05
    close(model.predict(X[20, 0], U[20], relift=True), X[20], atol=1e-5)


def test_the_documented_command_remakes_the_bundled_model(tmp_path, command):
    line = "quadrotor_excitation --state state --input control --observables rigid_body"
    command(f"identify koopman {line} --out m.npz")
    bundled = KoopmanModel.load(bl.load("quadrotor_koopman_mpc").entries["mpc"].block.model)
    close(KoopmanModel.load(tmp_path / "m.npz").weights, bundled.weights, atol=1e-5)
    close(bundled.trim, [1.2 * 9.81, 0, 0, 0], atol=0.05)


@pytest.mark.parametrize("bilinear", [False, True])
def test_a_rolled_model_leaves_no_offset_under_a_disturbance(bilinear):
    random = np.random.default_rng(0)
    x, u = np.ones(500), random.uniform(0.5, 2, 500)
    for k in range(499):
        x[k + 1] = x[k] + 0.2 * (u[k] - np.sqrt(x[k]))
    model = fit_koopman(x, u, bilinear=bilinear)
    mpc = b.KoopmanMPC(model, relift=False, R=0.1, disturbance_gain=0.3, sample_time=1)
    d = bl.Diagram(step=1, stop=600)
    d.add("mpc", mpc, ["x", 2])
    d.add("next", b.Expression("x + 0.2 * (u - sqrt(x) - 0.3)"), {"x": "x", "u": "mpc"})
    d.add("x", b.UnitDelay(initial=1, sample_time=1), "next")
    assert bl.simulate(d)["x"][-1] == pytest.approx(2, abs=1e-6)


def test_formulas_lift_many_states_as_they_lift_each():
    model = fit_koopman(X, U, observables=["x[0] ** 2", "sin(x)", "norm(x) - mean(x)"])
    states = X.reshape(-1, 2)
    close(model.lift(states), [model.lift(state) for state in states])
