import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers
from helpers import close, diagram

import blockloop as bl
from blockloop import blocks as b
from blockloop.blocks.actor import Policy
from blockloop.learning import DiagramEnv, DiagramVectorEnv


def cart(done=None, **actor):
    """x' = action, observed with the time and rewarded with x."""
    d = diagram(0.01, 1, now=b.Clock(), seen=(b.Mux(), ["x", "now"]))
    d.add("x", b.Integrator(d.parameter("start", 0.0, uniform=(-0.1, 0.1))), "actor")
    inputs = ["seen", "x"] + ([d.add("done", b.Expression(done), "x")] if done else [])
    d.add("actor", b.Actor(**{"lower": -1, "upper": 3, "sample_time": 0.1} | actor), inputs)
    return d


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("name", ["quadrotor_ddpg_pd", "pendulum_swing_up"])
def test_the_examples_pass_gymnasiums_check(name):
    check_env(DiagramEnv(bl.load(name)), skip_render_check=True)


def test_a_step_is_one_period_and_its_reward_follows_the_action():
    env = DiagramEnv(cart(), {"start": 0})
    close(env.reset()[0], [0, 0])
    observation, reward, *_ = env.step([2])
    close([*observation, reward], [0.2, 0.1, 0.2], atol=1e-7)
    close(env.step([100])[1], 0.5)
    assert [env.step([0])[2:4] for _ in range(8)] == [(False, False)] * 7 + [(False, True)]
    with pytest.raises(bl.DiagramError, match="Call reset"):
        env.step([0])


def test_an_offset_actor_in_a_subsystem_begins_at_its_first_hit():
    env = DiagramEnv(diagram(0.01, 1, inner=cart(sample_offset=0.03)), {"inner.start": 0})
    close(env.reset()[0], [0, 0.03], atol=1e-7)
    close(env.step([2])[0], [0.2, 0.13], atol=1e-7)


def test_the_trained_diagram_is_the_one_that_runs():
    d = bl.load("quadrotor_ddpg_pd")
    policy, env = Policy.load(d.entries["actor"].block.model), DiagramVectorEnv(d, 5)
    runs = bl.sweep(d, runs=5, seed=3, stop=0.5, record="all", record_every="5 ms")
    observations, _ = env.reset(seed=3)
    for step in range(100):
        close(observations, runs["features.observation"][:, step], atol=1e-4)
        observations, rewards, *_ = env.step(policy(observations))
        close(rewards, runs["features.reward"][:, step + 1].sum(axis=1), atol=1e-4)


def test_each_reset_draws_anew_and_ranges_widen_the_draws():
    env = DiagramEnv(cart())
    starts = [env.reset(seed=1)[0][0], *(env.reset()[0][0] for _ in range(20))]
    assert len(set(starts)) == 21
    assert max(map(abs, starts)) <= 0.1
    assert env.reset(seed=1)[0][0] == starts[0]
    for name in ("start", "x.initial"):
        wide = DiagramVectorEnv(cart(), 200, ranges={name: (4, 6)}).reset(seed=0)[0][:, 0]
        close([wide.min(), wide.max()], [4, 6], atol=0.1)


def test_episodes_that_end_at_different_times_each_keep_their_own_clock():
    d = cart(done="x > 0.99")
    d.add("slow", b.ZeroOrderHold(sample_time=0.3), "now")
    d.entries["seen"].inputs.append("slow")
    env = DiagramVectorEnv(d, 21, {"start": 0}, autoreset_mode="SameStep")
    speeds = np.linspace(0, 3, 21)
    env.reset(seed=0)
    ages = np.zeros(21)
    for _ in range(40):
        observations, rewards, terminated, truncated, info = env.step(speeds[:, None])
        ages += 1
        expected = np.column_stack([speeds * ages, ages, ages // 3 * 3]) / 10
        close(info.get("final_obs", observations), expected, atol=1e-6)
        close(rewards, expected[:, 0])
        assert np.array_equal(terminated, expected[:, 0] > 0.99)
        assert np.array_equal(truncated, (ages == 10) & ~terminated)
        assert not observations[terminated | truncated].any()
        ages[terminated | truncated] = 0


@pytest.mark.parametrize("rate", ["sqrt(2 - u)", "1e9 * (u > 2) + 1"])
def test_divergence_ends_one_episode_and_spoils_no_other(rate):
    d = cart()
    d.add("rate", b.Expression(rate), "actor")
    d.entries["x"].inputs = ["rate"]
    env = DiagramVectorEnv(d, 3, {"start": 0}, autoreset_mode="SameStep")
    env.reset(seed=0)
    env.step([1, 1, 1])
    _, rewards, terminated, _, info = env.step([1, 3, 1])
    assert terminated.tolist() == info["diverged"].tolist() == [False, True, False]
    close(info["final_obs"][:, 0], [0.2, 0.1, 0.2], atol=1e-7)
    close(rewards, [0.2, 0, 0.2])
    close(env.step([1, 1, 1])[1], [0.3, 0.1, 0.3])


def ours_and_gymnasiums(mode=AutoresetMode.NEXT_STEP):
    d = cart(done="x > 0.99")
    return (
        DiagramVectorEnv(d, 3, autoreset_mode=mode),
        SyncVectorEnv([lambda: DiagramEnv(d)] * 3, autoreset_mode=mode),
    )


def assert_alike(ours, theirs):
    for mine, other in zip(ours[:-1], theirs[:-1], strict=True):
        close(mine.astype(float), other.astype(float), atol=1e-6)
    mine, other = ours[-1], theirs[-1]
    for number in np.flatnonzero(other.get("_final_obs", False)):
        close(mine["final_obs"][number], other["final_obs"][number], atol=1e-6)
    if "episode" in other:
        close(mine["episode"]["r"], other["episode"]["r"], atol=1e-6)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_seeds_masks_and_autoresets_are_those_of_gymnasiums_own(mode):
    envs, random = ours_and_gymnasiums(mode), np.random.default_rng(0)

    def reset(seed=None, **options):
        assert_alike(*(env.reset(seed=seed, options=dict(options)) for env in envs))

    reset([5, 5, 9])
    for step in range(40):
        actions = random.uniform(0, 3, (3, 1)) * [[0.1], [1], [0.6]]
        ours, theirs = (env.step(actions) for env in envs)
        assert_alike(ours, theirs)
        if mode == AutoresetMode.DISABLED and (ended := ours[2] | ours[3]).any():
            reset(reset_mask=ended)
        if step in (6, 13, 20):
            seed = {6: None, 13: [1, 2, None], 20: 4}[step]
            reset(seed, reset_mask=np.array([False, True, True]))
    reset()


def test_gymnasiums_usual_wrappers_give_what_they_give_on_its_own():
    envs = ours_and_gymnasiums()
    for name in "RecordEpisodeStatistics ClipAction NormalizeObservation NormalizeReward".split():
        envs = [getattr(wrappers, name)(env) for env in envs]
    assert_alike(*(env.reset(seed=[1, 2, 3]) for env in envs))
    for _ in range(25):
        assert_alike(*(env.step(np.array([[0.0], [1.5], [9]], np.float32)) for env in envs))


def test_mistakes_with_the_vector_form_are_named():
    env = DiagramVectorEnv(cart(done="x > 0"), 2, autoreset_mode="Disabled")
    for arguments in ({"seed": [1]}, {"seed": [1, -1]}, {"options": {"reset_mask": [0, 1]}}):
        with pytest.raises(bl.DiagramError, match=r"it should be.* 2 "):
            env.reset(**arguments)
    env.reset()
    env.step([3, 3])
    with pytest.raises(bl.DiagramError, match="Call reset with a reset_mask"):
        env.step([3, 3])
    with pytest.raises(bl.DiagramError, match="NextStep"):
        DiagramVectorEnv(cart(), 2, autoreset_mode="later")


def test_a_stop_block_terminates_and_a_failure_tells_its_cause():
    d = cart()
    d.add("far", b.Expression("x > 0.145"), "x")
    d.add("near", b.Expression("x > -0.05"), "x")
    d.add("stop", b.Stop(), "far")
    d.add("wall", b.Assert("it hit the wall"), "near")
    env = DiagramEnv(d, {"start": 0})
    env.reset()
    _, reward, terminated, _, info = env.step([3])
    assert (reward, terminated, info) == (pytest.approx(0.15), True, {"diverged": False})
    env.reset()
    assert env.step([-1])[4]["cause"] == "block 'wall': it hit the wall"


def test_mistakes_are_named():
    two = cart()
    two.add("other", b.Actor(sample_time=0.1), ["x", "x"])
    for make, message in [
        (lambda: DiagramEnv(bl.load("dc_motor")), "no Actor block"),
        (lambda: DiagramEnv(two), "actor, other. Name one"),
        (lambda: DiagramEnv(cart(), stop=0.05), "Raise stop"),
        (lambda: DiagramEnv(cart(), ranges={"strat": (0, 1)}), "Did you mean 'start'"),
        (lambda: DiagramEnv(cart(), ranges={"start": (1, 0)}), "low, high"),
        (lambda: DiagramEnv(cart()).step([0]), "Call reset"),
        (lambda: DiagramVectorEnv(cart(), 0), "from 1 on"),
    ]:
        with pytest.raises(bl.DiagramError, match=message):
            make()
    env = DiagramEnv(two, actor="other")
    env.reset()
    for action in ([1, 2], [np.nan], "up"):
        with pytest.raises(bl.DiagramError, match=r"shape \(1,\)"):
            env.step(action)


def test_stable_baselines3_learns_on_it():
    from stable_baselines3 import DDPG

    env = DiagramEnv(cart())
    agent = DDPG("MlpPolicy", env, policy_kwargs={"net_arch": [16]}, learning_rate=0.01, seed=0)
    agent.learn(400)
    assert agent.predict(env.reset()[0])[0] > 2.9
