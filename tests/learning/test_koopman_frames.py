"""Koopman models with past states, quaternions and the heading frame, and their MPC."""

import functools

import numpy as np
import pytest
from helpers import close, diagram, run, samples
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

import blockloop as bl
from blockloop import blocks as b
from blockloop.blocks.trained import save_model
from blockloop.learning import fit_koopman, load_koopman
from blockloop.learning.koopman.data import from_diagram

QUATERNION = [6, 7, 8, 9]


def swinging():
    """Of second order, but only its position is logged."""
    u = np.random.default_rng(0).normal(size=300)
    return lfilter([0, 1], [1, -1.6, 0.8], u), u


def test_past_states_stand_in_for_a_hidden_one(tmp_path):
    x, u = swinging()
    fit_koopman(x, u, observables="linear", past_states=1).save(tmp_path / "model.npz")
    model = load_koopman(tmp_path / "model.npz")
    close(np.sort_complex(model.eigenvalues), [0.8 - 0.4j, 0.8 + 0.4j, 1], atol=1e-7)
    close(model.predict(x[50], u[50:80], past_states=x[49])[:, 0], x[50:81], atol=1e-6)
    close(model.predict(x[50], u[50:80], past_states=np.nan), model.predict(x[50], u[50:80]))
    with pytest.raises(bl.DiagramError, match=r"`past_states` should have the shape \(1, 1\)"):
        model.predict(x[50], u[50:80], past_states=x[:3])


@pytest.mark.parametrize("port", ["state", "measurement"])
def test_the_controller_remembers_past_states(port):
    model = fit_koopman(*swinging(), observables="linear", past_states=2, past_inputs=1)
    mpc = b.KoopmanMPC(model, R=1e-9, horizon=1, u_trim=0, sample_time=1)
    d = diagram(
        1,
        8,
        wanted=samples([0, 0, 0, 1, -2, 3, 0, 5, 5]),
        pushed=(b.Sum(), ["u", "push"]),
        push=samples([2, 0, 0, 0, 0, 0, 0, 0, 0]),
        x=(b.DiscreteTransferFunction([1, 0], [1, -1.6, 0.8], sample_time=1), "pushed"),
        u=(mpc, {port: "x", "reference": "wanted"}),
    )
    result = run(d)
    close(result["x"][3:], result["wanted"][2:-1], atol=1e-5)


def spinning(seed):
    """Quaternions whose body rates are the inputs, logged with either sign."""
    random = np.random.default_rng(seed)
    rates, turns = random.uniform(-1, 1, (200, 3)), [Rotation.random(random_state=seed)]
    for rate in rates:
        turns.append(turns[-1] * Rotation.from_rotvec(0.05 * rate))
    q = np.roll([turn.as_quat() for turn in turns], 1, axis=1)
    return q * random.choice([-1, 1], (len(q), 1)), rates


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 0, 1, 2]])
def test_a_quaternion_keeps_its_length_at_attitudes_that_the_data_lacks(order):
    (q, rates), (other, inputs) = spinning(0), spinning(1)
    columns = np.argsort(order)
    model = fit_koopman(q[:, columns], rates, observables="linear", quaternion=order)
    predicted = model.predict(other[0, columns], inputs)[:, order]
    close(np.linalg.norm(predicted, axis=1), 1)
    close(abs(np.sum(predicted * other, axis=1)), 1, atol=1e-3)
    close(model.predict(-other[0, columns], inputs)[:, order], -predicted)


def test_columns_that_are_no_quaternion_are_refused():
    q, rates = spinning(0)
    q[7] = 0
    with pytest.raises(bl.DiagramError, match="length 0, not 1, in row 7"):
        fit_koopman(q, rates, quaternion=range(4))


def test_the_controller_turns_the_short_way_whatever_the_signs():
    model = fit_koopman(*spinning(0), observables="linear", quaternion=range(4))
    mpc = b.KoopmanMPC(model, R=1e-9, horizon=1, u_trim=0, sample_time=1)
    wanted = [-np.cos(0.01), -np.sin(0.01), 0, 0]
    d = diagram(
        1,
        3,
        sign=samples([1, -1, -1, 1]),
        q=(b.Gain([1, 0, 0, 0]), "sign"),
        u=(mpc, ["q", wanted]),
    )
    close(run(d)["u"], np.tile([0.4, 0, 0], (4, 1)), atol=0.01)


@functools.cache
def flights(runs=60):
    d = bl.load("quadrotor_excitation")
    x, u, _ = from_diagram(d, ["state"], ["control"], None, runs, seed=0)
    return np.array(x), np.array(u)


def with_quaternion(x):
    q = Rotation.from_euler("xyz", x[..., 6:9].reshape(-1, 3)).as_quat()
    q = np.roll(q, 1, axis=1).reshape(*x.shape[:-1], 4)
    return np.concatenate([x[..., :6], q, x[..., 9:]], axis=-1)


def elsewhere(x):
    """The same flight, turned by 2 rad and 100 m away."""
    moved, turn = x.copy(), Rotation.from_euler("z", 2).as_matrix()
    moved[..., 0:3], moved[..., 3:6] = x[..., 0:3] @ turn.T + 100, x[..., 3:6] @ turn.T
    moved[..., 8] += 2
    return moved


@pytest.mark.parametrize("relift", [False, True])
@pytest.mark.parametrize("quaternion", [None, QUATERNION])
def test_the_heading_frame_predicts_alike_at_any_yaw(quaternion, relift):
    x, u = flights()
    logged = with_quaternion if quaternion else np.asarray
    options = {"bilinear": False, "relift": relift, "past_inputs": 1, "horizon": 5}
    model = fit_koopman(logged(x), u, heading_frame=True, quaternion=quaternion, **options)
    assert (model.report.error[-1] < 0.4 * model.report.hold[-1]).all()
    here, there = (
        model.predict(logged(y)[0, 30], u[0, 30:40], past=u[0, 29]) for y in (x, elsewhere(x))
    )
    close(there[:, :6], elsewhere(here)[:, :6], atol=1e-8)
    close(there[:, -3:], here[:, -3:], atol=1e-8)


def test_a_rigid_body_is_learned_as_well_from_a_quaternion():
    x, u = flights()
    options = {"observables": "rigid_body", "past_inputs": 1}
    euler = fit_koopman(x, u, **options)
    model = fit_koopman(with_quaternion(x), u, quaternion=QUATERNION, **options)
    assert (model.report.error[-1, :6] < 1.5 * euler.report.error[-1, :6]).all()
    close(model.trim, [1.2 * 9.81, 0, 0, 0], atol=0.05)


def test_a_purely_linear_model_flies_in_the_heading_frame():
    model = fit_koopman(*flights(160), heading_frame=True, bilinear=False, past_inputs=1)
    assert not (model.bilinear or model.relift)
    d = bl.load("quadrotor_koopman_mpc")
    d.replace("mpc", d.entries["mpc"].block.with_parameters(model=model))
    result = bl.simulate(d, {"reference.yaw": np.pi, "plant.attitude": [0, 0, np.pi]}, stop=8)
    misses = (result["plant.position"] - result["reference.position"])[result.time > 4]
    assert np.sqrt(np.mean(np.sum(misses**2, axis=1))) < 0.04


def test_a_file_from_before_the_fit_chose_anything_keeps_its_results(tmp_path):
    """x⁺ = x + (-0.5x + x² + u + xu), and the rolled x² halves."""
    settings = {"observables": "polynomial", "degree": 2, "bilinear": True, "past_inputs": 0}
    settings |= {"integrators": [], "angles": [], "sample_time": 1.0}
    change = [-0.5, 1, 0, 1, 1, 0]
    arrays = {
        "state_mean": np.zeros(1),
        "state_scale": np.ones(1),
        "input_mean": np.zeros(1),
        "shape": np.zeros((0, 0)),
        "weights": np.array([change, change, [0] * 6, [0, 0, 0, 0, -0.5, 0]]),
        "trim": np.zeros(1),
    }
    save_model(tmp_path / "old.npz", "koopman", settings, arrays)
    model = load_koopman(tmp_path / "old.npz")
    close(model.predict(1, [0, 1])[:, 0], [1, 1.5, 3.75])
    close(model.predict(1, [0, 1], relift=True)[:, 0], [1, 1.5, 5.5])

    def control(**options):
        mpc = b.KoopmanMPC(tmp_path / "old.npz", horizon=3, sample_time=1, **options)
        return bl.simulate(diagram(1, 0, u=(mpc, [0.3, 0])))["u"][0]

    assert control() == control(relift=True) != control(relift=False)
