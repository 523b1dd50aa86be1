"""Training against Stable-Baselines3, and the vector environment against jaxonomy.

`python benchmarks/ddpg_speed.py`, with stable-baselines3 installed. All runs on one thread.
"""

import dataclasses
import tempfile
import time
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import stable_baselines3 as sb3
import torch
from against_peers import jaxonomy_batch
from ddpg import EXAMPLE, SEEDS, SETTINGS, scores
from gymnasium.spaces import Box
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecEnv
from timing import best_times, table

from blockloop import learning
from blockloop.blocks.actor import Policy
from blockloop.learning.rl.episodes import Episodes, Task

TARGET = 0.95
UPDATES, STAGE = 2000, 50


class Axes(VecEnv):
    """Gives Stable-Baselines3 what our trainer has: the batch engine, and a transition per axis."""

    def __init__(self, seed):
        self.task = Task(EXAMPLE, ranges=SETTINGS.ranges, stop=SETTINGS.episode)
        self.episodes = Episodes(self.task, SETTINGS.envs)
        self.episodes.reset(1000 + seed)
        super().__init__(2 * SETTINGS.envs, Box(-1e6, 1e6, (4,)), Box(-1, 1, (3,)))

    def reset(self):
        return self.episodes.observations.reshape(-1, 4)

    def step_async(self, actions):
        self.outcome = self.episodes.step(actions)

    def step_wait(self):
        outcome, infos = self.outcome, [{} for _ in range(self.num_envs)]
        ended = outcome.terminated | outcome.truncated
        for axis in np.flatnonzero(np.repeat(ended, 2)):
            infos[axis]["terminal_observation"] = outcome.observations[axis // 2, axis % 2]
            infos[axis]["TimeLimit.truncated"] = outcome.truncated[axis // 2]
        if ended.any():
            self.episodes.restart(np.flatnonzero(ended))
        return self.reset(), outcome.rewards.ravel(), np.repeat(ended, 2), infos

    def get_attr(self, *args):
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


class Stopwatch(pl.Callback):
    """Notes the seconds and the actor every few updates, from when the diagram is compiled."""

    def on_train_start(self, trainer, agent):
        self.stages, started, learn = [], time.process_time(), agent.learn

        def timed(**options):
            learn(**options)
            if agent.progress.updates % STAGE == 0:
                self.stages.append((time.process_time() - started, agent.policy(agent.actor)))

        agent.learn = timed


def ours(seed):
    stopwatch, epochs = Stopwatch(), UPDATES // SETTINGS.validate_every
    learning.train(EXAMPLE, seed=seed, trainer={"callbacks": stopwatch, "max_epochs": epochs})
    return stopwatch.stages


def theirs(seed, rate):
    """The same, with the same sizes and settings. It is spared the validation, and ours is not."""
    s, stages = SETTINGS, []
    env = Axes(seed)
    agent = sb3.DDPG(
        "MlpPolicy",
        env,
        learning_rate=rate,
        buffer_size=s.buffer,
        learning_starts=s.warmup_steps * env.num_envs,
        batch_size=s.batch,
        tau=s.tau,
        gamma=s.discount,
        gradient_steps=s.updates_per_step,
        action_noise=NormalActionNoise(np.zeros(3), np.full(3, s.noise)),
        policy_kwargs={"net_arch": {"pi": s.actor_sizes, "qf": s.critic_sizes}},
        seed=seed,
        device="cpu",
    )
    started = time.process_time()
    agent.learn(s.warmup_steps * env.num_envs)
    for _ in range(UPDATES // STAGE):
        agent.learn(STAGE // s.updates_per_step * env.num_envs, reset_num_timesteps=False)
        layers = [
            (layer.weight.detach().numpy().T.copy(), layer.bias.detach().numpy().copy())
            for layer in agent.actor.mu[::2]
        ]
        policy = Policy(layers, env.task.lower, env.task.upper, env.task.sample_time)
        stages.append((time.process_time() - started, policy))
    return stages


def seconds_to_target(stages, **changes):
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "actor.npz")
        for seconds, policy in stages:
            dataclasses.replace(policy, **changes).save(model)
            if scores({"actor.model": model})[0] <= TARGET:
                return seconds
    return np.inf


def training():
    torch.set_num_threads(1)
    # Torch imports much on its first optimizer, which would count against whoever goes first.
    learning.train(EXAMPLE, updates=1)
    # It has one learning rate for both networks, so it gets a try with each of ours.
    their_rates = SETTINGS.actor_rate, SETTINGS.critic_rate
    names = ["blockloop", *(f"Stable-Baselines3, rate {rate:g}" for rate in their_rates)]
    runs = [[ours(seed), *(theirs(seed, rate) for rate in their_rates)] for seed in SEEDS]
    speeds = np.median([[UPDATES / stages[-1][0] for stages in run] for run in runs], axis=0)
    row = table("DDPG: training, median of 5 seeds", "", *names, "Ratio to the better")
    row("Updates a second", *speeds, speeds[0] / speeds[1:].max())
    mirror = tuple(np.array(signs, float) for signs in SETTINGS.mirror)
    for label, changes in (("", {}), (", with our mirror on its actor", {"mirror": mirror})):
        seconds = [[seconds_to_target(stages, **changes) for stages in run] for run in runs]
        medians = np.median(seconds, axis=0)
        row(f"Seconds to {TARGET}°{label}", *medians, medians[1:].min() / medians[0])


def stepping(runs=1024, steps=1000):
    """A whole episode, with the reset that follows it."""
    env = learning.DiagramVectorEnv(EXAMPLE, runs, autoreset_mode="SameStep")
    actions = np.zeros((runs, 2, 3), np.float32)
    env.reset(seed=0)
    (seconds,) = best_times(lambda: [env.step(actions) for _ in range(steps)])
    own, peer = seconds / (5 * steps * runs), jaxonomy_batch(runs)
    row = table("The vector environment, 1,024 runs", "", "blockloop", "jaxonomy", "Ratio")
    row("ns per solver step and run", own * 1e9, peer * 1e9, peer / own)


def main():
    training()
    stepping()


if __name__ == "__main__":
    main()
