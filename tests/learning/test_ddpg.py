import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from helpers import close, diagram
from typer.testing import CliRunner

import blockloop as bl
from blockloop import blocks as b
from blockloop import learning
from blockloop.cli.main import app

SMALL = {"updates": 60, "validate_every": 20, "actor_sizes": [16], "critic_sizes": [32, 32]}


def oven(heating="100 * u", **training):
    """x' = 250 + 100 u − x, to be held at 320, which takes u = 0.7 of a range from 0 to 3."""
    d = diagram(0.1, 3, reward=(b.Expression("-abs(x - 320)"), "x"))
    d.add("rate", b.Expression(f"250 + {heating} - x"), {"u": "actor", "x": "x"})
    d.add("x", b.Integrator(d.parameter("start", 300.0, uniform=(290, 350))), "rate")
    d.add("actor", b.Actor(0, 3, training=SMALL | training, sample_time=0.1), ["x", "reward"])
    return d


class Interrupt(pl.Callback):
    def on_train_batch_end(self, trainer, agent, *args):
        if agent.progress.updates == 40:
            signal.raise_signal(signal.SIGINT)


def test_the_return_improves_and_the_deployed_actor_earns_it(tmp_path):
    d, model = oven(updates=1500, validate_every=100, actor_sizes=[64, 64]), tmp_path / "oven.npz"
    agent = learning.train(d, out=model, seed=1)
    returns = [row["validation_return"] for row in agent.progress.curve]
    assert agent.progress.best[1] == max(returns)
    before, after = (
        bl.sweep(d, runs=200, parameters={"actor.model": path}) for path in (None, model)
    )
    earned = after["reward"][:, 1:].sum(axis=1).mean()
    assert earned > before["reward"][:, 1:].sum(axis=1).mean() / 10
    assert abs(after["x"][:, -1] - 320).max() < 5

    with torch.no_grad():
        seen = torch.tensor(agent.normalized(after["x"]), dtype=torch.float32)
        unit = agent.best_actor(seen).tanh().numpy()
    close(after["actor"].ravel(), 1.5 + 1.5 * unit.ravel(), atol=1e-5)


def test_the_buffer_holds_the_true_transitions_and_bootstraps_at_the_time_limit():
    agent = learning.train(oven(updates=1, warmup_steps=70, normalize=False, noise=2))
    x, unit, reward, following, discount = agent.replay.rows().T
    assert (unit.min(), unit.max()) == (-1, 1)
    settled = 250 + 100 * (1.5 + 1.5 * unit)
    close(following, settled + (x - settled) * np.exp(-0.1), atol=1e-3)
    close(reward, -abs(following - 320), atol=1e-3)
    close(discount, 0.97, atol=1e-7)


def test_the_critic_does_not_look_past_done():
    d = oven(updates=1, normalize=False)
    d.connect(d.add("hot", b.Expression("x > 360"), "x"), "actor.done")
    *_, following, discount = learning.train(d).replay.rows().T
    assert (following > 360).any()
    assert np.array_equal(discount == 0, following > 360)


def test_a_skipped_step_is_not_stored_and_its_episode_goes_on():
    def stored(condition):
        d = oven(updates=1, warmup_steps=40, normalize=False)
        d.connect(d.add("odd", b.Expression(condition), "x"), "actor.skip")
        return learning.train(d).replay.rows()

    every, some = stored("x > 1000"), stored("x > 360")
    assert 0 < len(some) < len(every)
    assert np.array_equal(some, every[every[:, 3] <= 360])
    with pytest.raises(bl.SimulationError, match="'skip' was above 0 all through the warm-up"):
        stored("x > 0")


def test_divergence_reaches_neither_the_buffer_nor_the_networks():
    agent = learning.train(oven("100 * sqrt(2 - u)", normalize=False))
    rows = agent.replay.rows()
    assert 0 < len(rows) < agent.progress.steps * agent.settings.envs
    assert rows[:, 1].max() <= 1 / 3
    assert all(tensor.isfinite().all() for tensor in agent.parameters())
    with pytest.raises(bl.SimulationError, match=r"every episode diverged.*block 'x'"):
        learning.train(oven("sqrt(-1 - u)"))


def test_it_stops_on_the_average_reward_and_the_noise_decays():
    agent = learning.train(oven(updates=1000, stop_reward=-1e4, stop_window=16, noise_decay=0.01))
    assert agent.progress.steps == 30
    assert agent.progress.curve[-1]["noise"] == pytest.approx(0.2 * 0.99**30)


def test_lightnings_loggers_and_callbacks_work(tmp_path):
    logger = pl.loggers.CSVLogger(tmp_path)
    best = pl.callbacks.ModelCheckpoint(tmp_path / "best", monitor="validation_return", mode="max")
    early = pl.callbacks.EarlyStopping("validation_return", 1e9, patience=2, mode="max")
    agent = learning.train(
        oven(updates=500), trainer={"logger": logger, "callbacks": [best, early]}
    )
    logged = np.genfromtxt(Path(logger.log_dir, "metrics.csv"), delimiter=",", names=True)
    for name in ("critic_loss", "validation_return"):
        assert logged["step"][np.isfinite(logged[name])].tolist() == [20, 40, 60]
    assert float(best.best_model_score) == pytest.approx(agent.progress.best[1])


def test_ctrl_c_keeps_the_best_actor_and_training_resumes(tmp_path):
    files = {"out": tmp_path / "a.npz", "checkpoint": tmp_path / "a.ckpt"}
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(bl.Interrupted) as caught:
        learning.train(oven(), trainer={"callbacks": Interrupt()}, **files)
    stopped = caught.value.result
    assert signal.getsignal(signal.SIGINT) is handler
    result = bl.simulate(oven(), {"actor.model": files["out"]})
    close(result["actor"], stopped.policy()(result["x"][:, None]).ravel(), atol=1e-9)

    resumed = learning.train(oven(), resume=True, **files)
    assert [row["updates"] for row in resumed.progress.curve][-1] == 60
    assert resumed.progress.curve[0]["best_return"] == stopped.progress.best[1]
    assert np.array_equal(resumed.replay.rows()[: len(stopped.replay)], stopped.replay.rows())
    assert resumed.trainer.optimizers[0].state[resumed.actor.flat]["step"] == 60
    with pytest.raises(bl.DiagramError, match=r"actor_sizes = \[16\], not \[8\]"):
        learning.train(oven(actor_sizes=[8]), resume=True, **files)


def test_sigterm_saves_at_once_and_exits_with_its_status(tmp_path, monkeypatch, capsys):
    def learn(agent, is_logged, learn=learning.DDPG.learn):
        if agent.progress.updates == 25:
            signal.raise_signal(signal.SIGTERM)
        learn(agent, is_logged)

    monkeypatch.chdir(tmp_path)
    bl.save(oven(), "oven.yaml")
    command = ["train", "oven.yaml", "--out", "m.npz"]
    with monkeypatch.context() as patch:
        patch.setattr(learning.DDPG, "learn", learn)
        ended = CliRunner().invoke(app, command)
    assert (ended.exit_code, "--resume" in ended.output) == (143, True)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert CliRunner().invoke(app, [*command, "--resume"]).exit_code == 0
    curve = np.genfromtxt("m.curve.csv", delimiter=",", names=True)
    assert curve["updates"].tolist() == [20, 26, 40, 60]


def test_a_cluster_does_not_change_the_training(cluster_job, tmp_path, monkeypatch):
    monkeypatch.setattr(pl.utilities.rank_zero_only, "rank", 2)
    files = {"out": tmp_path / "a.npz", "checkpoint": tmp_path / "a.ckpt"}
    assert learning.train(oven(), **files).progress.updates == 60
    assert all(file.exists() for file in files.values())
    learning.train(oven(updates=1), trainer={"logger": (logger := pl.loggers.CSVLogger("."))})
    assert "validation_return" in Path(logger.log_dir, "metrics.csv").read_text()


@pytest.mark.parametrize(
    "name", ["m.npz", "m.curve.csv", "m.ckpt", "m.previous.npz", "m.previous.ckpt"]
)
def test_the_command_keeps_a_file_that_it_did_not_write(command, name):
    bl.save(oven(updates=1), "oven.yaml")
    command("train oven.yaml --out m.npz")
    torch.save({"weights": torch.ones(2)}, name)
    before = Path(name).read_bytes()
    assert f"will not replace '{name}'" in command("train oven.yaml --out m.npz", fails=True)
    assert Path(name).read_bytes() == before


def test_the_command_replaces_the_model_of_its_own_actor_only(command):
    d = oven(updates=1)
    bl.save(d, "oven.yaml")
    command("train oven.yaml --out m.npz")
    command("train oven.yaml --out m.npz --set actor.model=m.npz")
    d.add("rival", b.Actor(0, 3, model="m.npz", sample_time=0.1), ["x", "reward"])
    bl.save(d, "oven.yaml")
    assert "reads it" in command("train oven.yaml --actor actor --out m.npz", fails=True)
    command("train oven.yaml --actor rival --out m.npz --updates 1")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_checkpoint_runs_no_code(tmp_path):
    torch.save({"ddpg": Trap(tmp_path / "ran")}, tmp_path / "a.ckpt")
    with pytest.raises(bl.DiagramError, match="no whole checkpoint"):
        learning.train(oven(), checkpoint=tmp_path / "a.ckpt", resume=True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tua": 1}, "Did you mean 'tau'"),
        ({"batch": 0}, "batch = 0: it should be greater than 0"),
        ({"mirror": [[1, 1], [1]]}, "1 signs for the observation"),
        ({"resume": True}, "no checkpoint"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(bl.DiagramError, match=message):
        learning.train(oven(), **settings)


def test_the_command_gives_the_same_model_for_the_same_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bl.save(oven(), "oven.yaml")

    def weights(*options):
        command = ["train", "oven.yaml", "--out", "m.npz", *options]
        assert "60 of" in CliRunner().invoke(app, command, catch_exceptions=False).output
        with np.load("m.npz") as model:
            return model["weights0"]

    first = weights("--seed", "4")
    assert np.array_equal(weights("--seed", "4"), first)
    assert not np.array_equal(weights("--seed", "5"), first)
    with np.load("m.previous.npz") as previous:
        assert np.array_equal(previous["weights0"], first)
    weights("--seed", "5", "--resume", "--updates", "160", "--plot", "curve.png")
    curve = np.genfromtxt("m.curve.csv", delimiter=",", names=True)
    assert curve["updates"].tolist() == list(range(20, 161, 20))
    assert Path("curve.png").stat().st_size


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pytorch_lightning", None)
    monkeypatch.delitem(sys.modules, "blockloop.learning.rl.training", raising=False)
    with pytest.raises(bl.DiagramError, match="'learn' extra"):
        learning.train(oven())


def test_a_callback_that_fails_ends_only_its_episode():
    def fuse(x):
        if x > 345:
            raise ValueError("the fuse blew")
        return 0.5

    d = oven(updates=1, validation_episodes=64)
    d.entries["rate"].inputs["u"] = d.add("fuse", b.Callback(fuse, sample_time=0.1), "x")
    assert 0 < learning.train(d).progress.curve[0]["diverged"] < 20
