"""What the fit chooses, what it reports, and what closed-loop logs do to it."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from helpers import close, diagram
from matplotlib import pyplot
from scipy.signal import lfilter

import blockloop as bl
from blockloop import blocks as b
from blockloop.learning import fit_koopman, load_koopman, score_koopman


def record(step, noise=0.0, count=20, length=60, seed=0):
    """Episodes of one state, under random inputs."""
    random = np.random.default_rng(seed)
    u, x = random.uniform(-1, 1, (count, length, 1)), [random.uniform(-1, 1, (count, 1))]
    for k in range(length):
        x.append(step(x[-1], u[:, k]) + noise * random.normal(size=(count, 1)))
    return np.stack(x, axis=1), u


def lag(x, u):
    return 0.8 * x + u


def words(report):
    return " ".join(str(report).split())


@pytest.mark.parametrize(
    ("step", "bilinear", "relift"),
    [
        (lag, False, False),
        (lambda x, u: 0.5 * x + 0.4 * x * u + u, True, False),
        (lambda x, u: 0.6 * x - 0.3 * x**2 + 0.3 * u, False, True),
    ],
)
def test_the_plainest_form_that_holds_the_plant_is_chosen(step, bilinear, relift):
    model, (x, u) = fit_koopman(*record(step)), record(step, seed=1)
    assert (model.bilinear, model.relift, model.is_refined) == (bilinear, relift, False)
    close(model.predict(x[:, 0], u), x, atol=1e-6)


def test_what_is_given_is_not_chosen():
    model = fit_koopman(*record(lag), bilinear=True, relift=True, ridge=1e-3)
    assert (model.bilinear, model.relift, model.report.ridge) == (True, True, (1e-3, 0))
    assert not fit_koopman(*record(lambda x, u: np.sin(2 * x) + u), bilinear=False).relift


def test_terms_that_only_fit_noise_are_left_out():
    data, (x, u) = record(lag, 0.3, count=5, length=30), record(lag, seed=1)
    wide = 3 * x, 3 * u
    unchosen = fit_koopman(*data, degree=6, bilinear=True, relift=True, ridge=0, test=wide)
    assert f"diverges in {unchosen.report.diverged} of 820 windows" in words(unchosen.report)
    assert unchosen.report.diverged > 100
    report = fit_koopman(*data, degree=6, test=wide).report
    assert (report.diverged, report.worse) == (0, [])
    assert "It beats holding the state" in words(report)


def test_a_report_on_test_data_has_the_errors_of_the_closed_form():
    model = fit_koopman(0.5 ** np.arange(12), observables="linear")
    report = score_koopman(model, [np.array([1, 0.9, 0.81]), np.array([-1, -0.9, -0.81])])
    close(report.error.ravel(), [0.4, 0.56], atol=1e-8)
    close(report.hold.ravel(), [0.1, 0.19])
    assert (report.windows, report.worse) == (2, [0])
    assert "Test RMS error 1 step 2 steps hold state" in words(report)
    assert "It is worse than holding the state for level." in report.text(["level"])
    assert "unstable" not in words(report)
    error, ratio = (axes.lines[0].get_ydata() for axes in report.plot().axes[1:])
    close(ratio, error / [0.1, 0.19])
    pyplot.close("all")


def test_an_unstable_model_is_called_so():
    report = fit_koopman(2 ** (np.arange(30) / 5), observables="linear", horizon=1).report
    assert "it is unstable: a mode doubles in 5.0 steps" in words(report)
    assert "Held-out RMS error 1 step hold state" in words(report)


def test_test_data_has_no_part_in_the_fit():
    data, other = record(lag, 0.1), record(lambda x, u: -lag(x, u))
    assert np.array_equal(fit_koopman(*data, test=other).weights, fit_koopman(*data).weights)


def test_a_multi_step_fit_is_the_best_predictor_of_each_step():
    """Half of the variance is sensor noise, so that is 0.9ᵏ/2, where one step gives (0.9/2)ᵏ."""
    random = np.random.default_rng(0)
    x = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], random.normal(size=40_000))
    model = fit_koopman(
        x + random.normal(size=len(x)), observables="linear", multi_step=True, horizon=5
    )
    steps = np.arange(1, 6)
    for fit, expected in (model, 0.9**steps / 2), (model.for_control, 0.45**steps):
        close((fit.predict(1, 5) - fit.predict(0, 5))[1:, 0], expected, atol=0.04)


def piloted(dither, gusts_last=0.0, gain=0.5):
    """x⁺ = x + u + gust under u = -gain · x + dither."""
    random = np.random.default_rng(0)
    gusts = lfilter([1], [1, -gusts_last], random.normal(size=20_000))
    noise = random.normal(0, dither, len(gusts))
    x = lfilter([0, 1], [1, gain - 1], gusts + noise)
    return x, noise - gain * x


def answer(model, inputs):
    """The last state's change by those inputs, from rest."""
    past = np.zeros(model.past_inputs)
    moved, still = (model.predict(0, u, past=past) for u in (inputs, 0 * np.array(inputs)))
    return (moved - still)[-1, 0]


def control(model):
    mpc = b.KoopmanMPC(model, R=0.1, horizon=3, u_trim=0, sample_time=1)
    return bl.simulate(diagram(1, 0, u=(mpc, [0, 1])))["u"][0]


def test_a_multi_step_fit_learns_the_pilot_and_the_controller_does_not_use_it(tmp_path):
    """The second input betrays the first gust: its gain tends to 1 - 0.5 / (0.5² + 0.2²)."""
    x, u = piloted(0.2)
    options = {"observables": "linear", "bilinear": False, "horizon": 2}
    fit_koopman(x, u, multi_step=True, **options).save(tmp_path / "model.npz")
    model, plain = load_koopman(tmp_path / "model.npz"), fit_koopman(x, u, **options)
    assert -0.75 < answer(model, [0, 1]) < -0.4
    assert answer(model.for_control, [0, 1]) == pytest.approx(1, abs=0.1)
    assert control(model) == control(plain) > 0.5


@pytest.mark.parametrize("past_inputs", [0, 1])
def test_the_default_keeps_the_sign_of_an_input(past_inputs):
    model = fit_koopman(*piloted(0.2), past_inputs=past_inputs)
    for steps in (1, 2, 10):
        assert answer(model, np.ones(steps)) > 0.1
    assert answer(model.for_control, [1]) == pytest.approx(1, abs=0.1)


def trimmed(spread):
    """Each episode has its own trim, which the pilot's input balances."""
    random, episodes = np.random.default_rng(0), []
    for trim in np.linspace(-spread, spread, 10):
        noise, gusts = random.normal(size=(2, 500))
        x = lfilter([0, 1], [1, -0.7], 0.5 * noise + 0.1 * gusts)
        episodes.append((x, trim + 0.5 * noise - 0.3 * x))
    return map(list, zip(*episodes, strict=True))


def test_inputs_that_move_freely_keep_their_whole_effect():
    model = fit_koopman(*trimmed(3))
    assert model.report.excitation > 0.2
    assert answer(model, [1]) == pytest.approx(answer(model.for_control, [1]))


def test_inputs_that_mislead_are_trusted_less_but_not_for_control(tmp_path):
    x, u = trimmed(6)
    model, plain = fit_koopman(x, u), fit_koopman(x, u, multi_step=False)
    assert model.input_share < 1
    assert model.report.error.mean() < plain.report.error.mean()
    assert f"keeps only {100 * model.input_share:g} % of the inputs' effect" in words(model.report)
    model.save(tmp_path / "model.npz")
    loaded = load_koopman(tmp_path / "model.npz")
    assert np.array_equal(loaded.for_control.weights, plain.weights)
    assert answer(loaded, [1]) == pytest.approx(model.input_share * answer(plain, [1]))


@pytest.mark.parametrize("dither", [0.02, 0.5])
def test_the_report_gives_the_share_of_an_input_that_is_not_the_pilots(dither):
    x, u = piloted(dither)
    report = fit_koopman(x, u, observables="linear", multi_step=False).report
    assert report.excitation == pytest.approx([dither / u.std()], rel=0.05)
    assert ("may have learned that controller" in words(report)) == (dither < 0.1)


def test_past_states_absorb_gusts_that_last():
    x, u = piloted(0.5, gusts_last=0.8)
    options = {"observables": "linear", "bilinear": False, "past_inputs": 1}
    assert abs(answer(fit_koopman(x, u, **options), np.ones(5)) - 5) > 1
    model = fit_koopman(x, u, past_states=1, **options)
    assert answer(model, np.ones(5)) == pytest.approx(5, abs=0.3)


def test_corrections_start_anew_beyond_their_horizon():
    x, u = piloted(0.2)
    model = fit_koopman(x, u, observables="linear", multi_step=True, horizon=3)
    whole = model.predict(1, u[:8])
    close(whole[3:], model.predict(whole[3], u[3:8]))
    close(whole[:3], model.predict(1, u[:2]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": np.ones((9, 1))}, r"a pair: \(states, inputs\)"),
        ({"test": (np.ones((9, 2)), np.ones(9))}, "2 states and 1 inputs, and the model 1 and 1"),
        ({"test": (np.ones(2), np.ones(2)), "past_states": 1}, "test data is too short"),
        ({"quaternion": list("wxyz")}, "number the columns"),
        ({"bilinear": "auto"}, "None to let the fit choose"),
        ({"ridge": "auto"}, "should be from 0 to"),
        ({"past_states": -1}, "past_states"),
        ({"past_states": 70}, "0 samples are too few"),
        ({"heading_frame": True}, "heading_frame needs position, velocity"),
        ({"quaternion": [0, 1, 2, 3]}, "columns of w, x, y and z"),
    ],
)
def test_options_that_do_not_fit_the_data(options, message):
    with pytest.raises(bl.DiagramError, match=message):
        fit_koopman(*record(lag), **options)


def test_a_file_is_loaded_before_it_is_scored(tmp_path):
    data, path = record(lag), tmp_path / "model.npz"
    fit_koopman(*data, past_states=np.int64(1)).save(path)
    assert score_koopman(load_koopman(path), *data).error.max() < 1e-6
    with pytest.raises(bl.DiagramError, match="with load_koopman"):
        score_koopman(path, *data)


def test_a_file_whose_parts_disagree_is_refused(tmp_path):
    model = fit_koopman(*record(lag), past_states=1)
    for part in (
        {"corrections": np.ones((2, 3, 4))},
        {"backcast": np.ones((2, 2))},
        {"control_weights": np.ones((1, 1))},
        {"quaternion": [0, 1, 2, 3]},
        {"heading_frame": True},
    ):
        dataclasses.replace(model, **part).save(tmp_path / "model.npz")
        with pytest.raises(bl.DiagramError, match="no whole Koopman model"):
            load_koopman(tmp_path / "model.npz")


def test_the_command_scores_test_logs(command):
    for name, step in ("fit", lag), ("same", lag), ("other", lambda x, u: 0.8 * x - u):
        x, u = record(step, count=1, length=200, seed=len(name))
        columns = {"time": np.arange(200) / 10, "level": x[0, :-1, 0], "flow": u[0, :, 0]}
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)
    line = "identify koopman fit.csv --state level --input flow --horizon 5 --past-states 1"
    assert "It beats holding the state" in command(f"{line} --test same.csv --multi-step")
    assert "worse than holding the state for level" in command(f"{line} --test other.csv")
    assert "which is no --state" in command(f"{line} --quaternion w,x,y,z", fails=True)
