import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import close, diagram, run, wave

import blockloop as bl
from blockloop import blocks as b
from blockloop.blocks.actor import Policy
from blockloop.blocks.trained import save_model
from blockloop.learning.rl.episodes import Episodes, Task

LOWER, UPPER = np.array([0.0, -3.0]), np.array([5.0, -1.0])
BOUNDS = {"lower": LOWER, "upper": UPPER, "sample_time": 0.05}


@pytest.fixture
def network():
    torch.manual_seed(0)
    nn = torch.nn
    hidden = nn.Linear(3, 64), nn.ReLU(), nn.Linear(64, 40), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(40, 2), nn.Tanh()).requires_grad_(False)


def save(network, path, mirror=None):
    layers = [(layer.weight.numpy().T, layer.bias.numpy()) for layer in network[::2]]
    Policy(layers, LOWER, UPPER, 0.05, mirror).save(path)
    return path


@pytest.fixture
def model(network, tmp_path):
    return save(network, tmp_path / "actor.npz")


def by_torch(network, observations):
    unit = network(torch.tensor(observations, dtype=torch.float32)).numpy()
    return LOWER + (unit + 1) / 2 * (UPPER - LOWER)


def around(model, size=3, **changes):
    actor = b.Actor(model=model, **BOUNDS | changes)
    return diagram(0.05, 1, seen=wave(size), actor=(actor, ["seen", 0]))


def test_it_agrees_with_torch_alone_and_in_a_batch(network, model):
    result = run(around(model))
    close(result["actor"], by_torch(network, result["seen"]), atol=1e-6)
    runs = bl.sweep(around(model), {"seen.bias": np.linspace(-2, 2, 11)})
    close(runs["actor"], by_torch(network, runs["seen"]), atol=1e-6)


def test_the_rows_of_a_matrix_share_the_network(network, model):
    d = diagram(0.05, 1, u=wave(6), seen=(b.Expression("[u[0:3], u[3:6]]"), "u"))
    d.add("actor", b.Actor(model=model, **BOUNDS), ["seen", "u[0:2]"])
    result = run(d)
    assert result["actor"].shape == (21, 2, 2)
    close(result["actor"], by_torch(network, result["seen"]), atol=1e-6)


def test_a_mirror_makes_the_action_symmetric(network, tmp_path):
    model = save(network, tmp_path / "m.npz", (-np.ones(3), np.array([1.0, -1.0])))
    plain, negated = bl.sweep(around(model), {"seen.amplitude": [2, -2]})["actor"] - [2.5, -2]
    assert abs(plain).min(axis=1).max() > 0.01
    close(negated, plain * [1, -1])


def test_it_may_observe_its_own_last_action(network, model):
    d = diagram(0.05, 1, u=b.Sine(), last=(b.UnitDelay(), "actor"), seen=(b.Mux(), ["u", "last"]))
    d.add("actor", b.Actor(model=model, **BOUNDS), ["seen", 0])
    result = run(d)
    close(result["actor"], by_torch(network, result["seen"]), atol=1e-6)


def test_untrained_it_gives_the_middle_and_still_closes_a_loop():
    close(run(around(None))["actor"][-1], [2.5, -2])
    with pytest.warns(UserWarning, match="algebraic loop"):
        bl.simulate(diagram(actor=(b.Actor(sample_time=0.1), ["actor", 0])))


@pytest.mark.filterwarnings("ignore:the algebraic loop")
def test_it_cannot_be_trained_on_its_own_present_action():
    with pytest.raises(bl.DiagramError, match="its own present action"):
        Task(diagram(actor=(b.Actor(sample_time=0.1), ["actor", "actor"])))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"size": 4}, "3 observations, not 4"),
        ({"sample_time": 0.1}, "sample time 0.05 s, not 0.1 s"),
        ({"upper": [5, 1]}, "actions within"),
        ({"lower": -1, "upper": 1}, "actions within"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(model, changes, message):
    with pytest.raises(bl.DiagramError, match=f"block 'actor'.*{message}.*train it again"):
        bl.simulate(around(model, **changes))


def test_a_missing_or_broken_model_is_refused(model):
    save_model(model, "actor", {"sample_time": 0.05}, {"weights0": np.ones((3, 2))})
    with pytest.raises(bl.DiagramError, match="make no network"):
        bl.simulate(around(model))
    with pytest.raises(bl.DiagramError, match="cannot read the model"):
        bl.simulate(around(model.with_name("absent.npz")))


def test_a_model_trained_anew_is_read_anew(network, model):
    d = around(model)
    bl.simulate(d)
    network[-2].bias += 1
    save(network, model)
    result = bl.simulate(d)
    close(result["actor"], by_torch(network, result["seen"]), atol=1e-6)


def test_the_shipped_actor_meets_the_targets_and_the_fixed_pd_does_not():
    runs = bl.sweep(bl.load("quadrotor_ddpg_pd"), {"learned": [1, 0]}, runs=100, record_every=0.005)
    errors = np.degrees(abs(runs["plant.attitude"][:, 400:]))
    changes = np.diff(runs["torque"][:100, 400:, :2], axis=1)
    assert errors[:100, :, :2].max() < 0.6
    assert errors[:100].mean() < 0.2
    assert np.sqrt(np.mean(changes**2)) < 0.08
    assert 5.3 < errors[100:, :, :2].max() < 6.8


def test_the_shipped_payload_actor_costs_less_than_its_tuned_pid():
    d = bl.load("quadrotor_ddpg_payload")
    runs = bl.sweep(d, {"learned": [1, 0]}, runs=100, record="cost", keep="last")
    actor, pid = runs["cost"].reshape(2, 100).mean(axis=1)
    assert actor < 0.85 * pid


def test_the_payload_example_skips_only_the_periods_that_end_in_a_new_command():
    episodes = Episodes(Task(bl.load("quadrotor_ddpg_payload")), 1)
    episodes.reset(0)
    skipped = [episodes.step(np.zeros((2, 3))).skipped[0] for _ in range(45)]
    assert np.flatnonzero(skipped).tolist() == [19, 39]


def test_the_shipped_pendulum_swings_up_without_torch():
    code = """
import sys, blockloop as bl, blockloop.learning
d = bl.load("pendulum_swing_up")
assert abs(bl.simulate(d, record="tilt")["tilt"][-200:]).max() < 0.2
assert abs(bl.sweep(d, runs=50, record="tilt")["tilt"][:, -200:]).max() < 0.2
assert not {"torch", "gymnasium", "scipy"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
