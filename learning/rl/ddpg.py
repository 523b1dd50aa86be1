"""Deep deterministic policy gradient (Lillicrap et al., 2016), as a Lightning module.

An epoch is one `training_step` of many updates, since Lightning's own work for a step costs as
much as an update of a small network. Inside, actions run from −1 to 1.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.nn import functional

from ...blocks.actor import Policy, to_bounds
from ...engine import MAX_TICKS, Diagram, DiagramError, SimulationError
from .episodes import Episodes, Task, find_actor
from .parts import Network, ReplayBuffer
from .settings import read_settings

_OUTLIER = 10.0
"""The critic's loss is square up to this error, so that a runaway episode cannot swamp a batch."""


@dataclasses.dataclass
class Progress:
    """What training remembers besides tensors."""

    updates: int = 0
    steps: int = 0
    """Of all the environments together."""
    returns: list[float] = dataclasses.field(default_factory=list)
    """Of the latest training episodes."""
    best: tuple[float, float] = (-math.inf, -math.inf)
    """The best validation: minus the episodes that diverged, then the mean return."""
    curve: list[dict[str, float]] = dataclasses.field(default_factory=list)
    """A row for each validation."""


class DDPG(pl.LightningModule):
    """Trains the diagram's Actor. `settings` replace those in the block's `training`."""

    def __init__(
        self,
        diagram: Diagram,
        parameters: Mapping[str, Any] | None = None,
        *,
        actor: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.settings = s = read_settings(find_actor(diagram, actor)[1].training | settings)
        self.save_hyperparameters(s.model_dump(mode="json"))
        ranges = {name: ends for name, ends in s.ranges.items() if name not in (parameters or ())}
        task = Task(diagram, parameters, actor=actor, ranges=ranges, limit=s.limit, stop=s.episode)
        if task.steps * task.period > MAX_TICKS / 2:
            raise DiagramError("the episodes have no end. Give a stop, or the setting `episode`")
        self.task = task
        self.episodes = Episodes(task, s.envs)
        self.trials = Episodes(task, s.validation_episodes)

        seen, chosen = task.observation_shape[-1], task.action_shape[-1]
        if s.mirror and [*map(len, s.mirror)] != [seen, chosen]:
            raise DiagramError(
                f"training: mirror should hold {seen} signs for the observation and {chosen} for "
                "the action",
                "mirror",
            )
        self.mirror = s.mirror and (np.array(s.mirror[0], float), np.array(s.mirror[1], float))
        self.actor, self.target_actor, self.best_actor = (
            Network([seen, *s.actor_sizes, chosen], 2 * s.seed, last_gain=0.01) for _ in range(3)
        )
        self.critic, self.target_critic = (
            Network([seen + chosen, *s.critic_sizes, 1], 2 * s.seed + 1) for _ in range(2)
        )
        # The observation, the action, the reward, the next observation, and its discount.
        self.replay = ReplayBuffer(s.buffer, [seen, chosen, 1, seen, 1])
        self.center, self.scale, self.reward_scale = np.zeros(seen), np.ones(seen), 1.0
        self.progress = Progress()

    def configure_optimizers(self) -> list[torch.optim.Adam]:
        return [torch.optim.Adam([net.flat], fused=True) for net in (self.actor, self.critic)]

    def train_dataloader(self) -> list[int]:
        return [0]

    def val_dataloader(self) -> list[int]:
        return [0]

    def on_train_start(self) -> None:
        if self.device.type != "cpu" or self.dtype != torch.float32:
            raise DiagramError("DDPG trains in float32 on the CPU. Give accelerator='cpu'")
        self.random = np.random.default_rng([self.settings.seed, self.progress.steps, 1])
        self.episodes.reset(int(self.random.integers(2**48)))
        self.running_returns = np.zeros(self.settings.envs)

    def training_step(self, batch: int) -> None:
        """Explore and learn, until the next validation."""
        s, progress = self.settings, self.progress
        if not len(self.replay):
            self.warm_up()
        share = min(progress.updates / s.updates, 1)
        for optimizer, rate in zip(
            self.trainer.optimizers, (s.actor_rate, s.critic_rate), strict=True
        ):
            optimizer.param_groups[0]["lr"] = rate * s.final_rate**share
        end = min((progress.updates // s.validate_every + 1) * s.validate_every, s.updates)
        while progress.updates < end and not self.is_finished:
            if progress.updates % s.updates_per_step == 0:
                self.replay.add(self.explore())
            progress.updates += 1
            # SIGTERM leaves little time. Lightning validates once more, and then exits.
            if self.trainer.received_sigterm:
                end = progress.updates
            self.learn(is_logged=progress.updates == end or self.is_finished)

    def warm_up(self) -> None:
        """Gather the first transitions, and take from them the scales that the networks see."""
        rows = np.vstack([self.explore() for _ in range(self.settings.warmup_steps)])
        if not len(rows) and not self.causes:
            raise SimulationError(
                "the actor's input 'skip' was above 0 all through the warm-up. Check its wire, or "
                "raise warmup_steps"
            )
        if not len(rows):
            cause = next(iter(self.causes.values()))
            raise SimulationError(f"every episode diverged in its first step: {cause}")
        seen, chosen = len(self.center), self.task.action_shape[-1]
        if self.settings.normalize:
            # Medians, which an episode on its way to infinity does not move.
            self.center = np.median(rows[:, :seen], axis=0)
            self.center *= self.mirror[0] > 0 if self.mirror else 1
            usual, wide = np.percentile(abs(rows[:, :seen] - self.center), [50, 90], axis=0)
            # A plant that soon falls against a stop has a median of 0.
            spread: Any = np.where(usual > 0, usual, wide)
            # What is near 1 already keeps its proportions, which its author may have chosen.
            is_kept = (spread <= 1e-9 * abs(self.center)) | ((spread > 0.1) & (spread < 1))
            self.scale = np.where(is_kept, 1.0, spread)
            self.reward_scale = float(np.median(abs(rows[:, seen + chosen]))) or 1.0
        for columns in (slice(seen), slice(seen + chosen + 1, -1)):
            rows[:, columns] = self.normalized(rows[:, columns])
        rows[:, seen + chosen] /= self.reward_scale
        self.replay.add(rows)

    def normalized(self, observations: np.ndarray) -> np.ndarray:
        """A row for each row of each episode, as the networks take them."""
        return np.asarray((observations.reshape(-1, len(self.center)) - self.center) / self.scale)

    @property
    def noise(self) -> float:
        s, progress = self.settings, self.progress
        if s.noise_decay:
            return max(s.noise * (1 - s.noise_decay) ** progress.steps, s.final_noise)
        return s.noise + (s.final_noise - s.noise) * progress.updates / s.updates

    def explore(self) -> np.ndarray:
        """Take one noisy step in each environment. Returns the transitions."""
        task, progress = self.task, self.progress
        seen = self.normalized(self.episodes.observations)
        with torch.no_grad():
            chosen = self.actor(torch.from_numpy(seen).float()).tanh().numpy()
        action = np.clip(chosen + self.noise * self.random.standard_normal(chosen.shape), -1, 1)
        outcome = self.episodes.step(to_bounds(action, task.lower, task.upper))
        progress.steps += 1

        # A time limit is no end of the task, so the critic still looks past it.
        discount = np.repeat(self.settings.discount * ~outcome.terminated, task.rows)
        reward = outcome.rewards.ravel() / self.reward_scale
        following = self.normalized(outcome.observations)
        rows = np.column_stack([seen, action, reward, following, discount])
        is_kept = ~(outcome.diverged | outcome.skipped)
        rows, self.causes = rows[np.repeat(is_kept, task.rows)], outcome.causes
        if self.mirror:
            signs = np.hstack([*self.mirror, 1, self.mirror[0], 1])
            rows = np.vstack([rows, rows * signs])

        self.running_returns += outcome.rewards.sum(axis=1)
        if (ended := outcome.terminated | outcome.truncated).any():
            self.running_returns[outcome.diverged] = -math.inf
            returns = progress.returns + self.running_returns[ended].tolist()
            progress.returns = returns[-max(self.settings.stop_window, ended.sum()) :]
            self.running_returns[ended] = 0
            self.episodes.restart(np.flatnonzero(ended))
        return rows

    def learn(self, is_logged: bool) -> None:
        """One update of the critic, of the actor and of their targets."""
        # Lightning counts only the steps that pass through its slower wrappers.
        optimizers: Any = self.optimizers() if is_logged else self.trainer.optimizers
        seen, action, reward, following, discount = self.replay.sample(
            self.settings.batch, self.random
        )
        with torch.no_grad():
            next_action = self.target_actor(following).tanh_()
            next_value = self.target_critic(torch.cat([following, next_action], 1))
        value = self.critic(torch.cat([seen, action], 1))
        critic_loss = functional.smooth_l1_loss(
            value, reward.addcmul(discount, next_value), beta=_OUTLIER
        )
        self.descend(critic_loss, self.critic, optimizers[1])

        drive = self.actor(seen)
        actor_loss = -self.critic(torch.cat([seen, drive.tanh()], 1)).mean()
        if cost := self.settings.saturation_cost:
            # Deep in tanh's flat ends, no gradient would bring the actor back.
            actor_loss = actor_loss + cost * functional.softshrink(drive, 3).square().mean()
        self.descend(actor_loss, self.actor, optimizers[0])

        self.target_actor.follow(self.actor, self.settings.tau)
        self.target_critic.follow(self.critic, self.settings.tau)
        if is_logged:
            losses = {"critic_loss": critic_loss.item(), "actor_loss": actor_loss.item()}
            self.log_dict(losses | {"step": float(self.progress.updates)}, batch_size=1)

    def descend(self, loss: Tensor, network: Network, optimizer: torch.optim.Optimizer) -> None:
        gradient, limit = network.gradient(loss), self.settings.gradient_clip
        if limit and (length := float(torch.linalg.vector_norm(gradient))) > limit:
            gradient *= limit / length
        network.flat.grad = gradient
        optimizer.step()

    def validation_step(self, batch: int) -> None:
        """Run the actor as a diagram would, on the same episodes each time, and keep the best."""
        policy, progress = self.policy(self.actor), self.progress
        if self.trainer.sanity_checking:
            return
        self.trials.reset(int(np.random.default_rng([self.settings.seed, 0, 2]).integers(2**48)))
        returns = np.zeros(self.trials.count)
        is_over, diverged = np.zeros((2, self.trials.count), bool)
        while not is_over.all():
            outcome = self.trials.step(
                policy(self.trials.observations.reshape(-1, len(self.scale)))
            )
            returns += outcome.rewards.sum(axis=1) * ~is_over
            diverged |= outcome.diverged & ~is_over
            is_over |= outcome.terminated | outcome.truncated
        score = -float(diverged.sum()), float(returns.mean())
        if score > progress.best:
            progress.best = score
            self.best_actor.follow(self.actor)
        figures = {
            "validation_return": score[1],
            "best_return": progress.best[1],
            "training_return": self.average_return,
            "diverged": float(diverged.sum()),
            "noise": self.noise,
        }
        if not progress.curve or progress.curve[-1]["updates"] < progress.updates:
            progress.curve.append({"updates": progress.updates} | figures)
        self.log_dict(figures | {"step": float(progress.updates)}, batch_size=1)

    def on_train_epoch_end(self) -> None:
        self.trainer.should_stop |= self.is_finished

    @property
    def average_return(self) -> float:
        returns = self.progress.returns
        return sum(returns) / len(returns) if returns else math.nan

    @property
    def is_finished(self) -> bool:
        s, progress = self.settings, self.progress
        if s.stop_reward is not None and len(progress.returns) >= s.stop_window:
            return self.average_return >= s.stop_reward or progress.updates >= s.updates
        return progress.updates >= s.updates

    def policy(self, network: Network | None = None) -> Policy:
        """An actor, by default the best, as the Actor block runs it."""
        layers = [
            (weights.detach().numpy().astype(float), bias.detach().numpy().astype(float))
            for weights, bias in (network or self.best_actor).layers
        ]
        first = layers[0][0] / self.scale[:, None]
        layers[0] = first, layers[0][1] - self.center @ first
        return Policy(layers, self.task.lower, self.task.upper, self.task.sample_time, self.mirror)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["ddpg"] = {
            "progress": dataclasses.asdict(self.progress),
            "replay": torch.from_numpy(self.replay.rows()),
            "scales": [self.center.tolist(), self.scale.tolist(), self.reward_scale],
            "fit": self._fit(),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint["ddpg"]
        for name, own in self._fit().items():
            if saved["fit"][name] != own:
                raise DiagramError(
                    f"the checkpoint has {name} = {saved['fit'][name]}, not {own}. Resume with the "
                    "diagram and the settings that made it"
                )
        self.progress = Progress(**saved["progress"])
        self.replay.add(saved["replay"].numpy())
        center, scale, self.reward_scale = saved["scales"]
        self.center, self.scale = np.array(center), np.array(scale)

    def _fit(self) -> dict[str, Any]:
        """What the saved networks, transitions and best return depend on."""
        task, names = self.task, {"actor_sizes", "critic_sizes", "mirror", "discount", "seed"}
        return self.settings.model_dump(mode="json", include=names) | {
            "observations": task.observation_shape[-1],
            "bounds": [task.lower.tolist(), task.upper.tolist()],
            "sample_time": task.sample_time,
            "episode": task.steps * task.sample_time,
        }
