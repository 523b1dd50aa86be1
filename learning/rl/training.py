"""One call that trains an Actor, and keeps its model and a checkpoint safe on the way."""

from __future__ import annotations

import contextlib
import pickle
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.io import CheckpointIO, TorchCheckpointIO

from ...engine import Diagram, DiagramError, Interrupted, PathLike, check_writable, replacing
from ..lightning import fit, new_trainer, quietly_on_one_thread
from .ddpg import DDPG

_CHECKPOINT_SECONDS = 30


def train(
    diagram: Diagram,
    parameters: Mapping[str, Any] | None = None,
    *,
    out: PathLike | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    progress: Callable[[DDPG], object] | None = None,
    trainer: Mapping[str, Any] | None = None,
    **settings: Any,
) -> DDPG:
    """Train the diagram's Actor with DDPG. `out` gets each best actor as it is found.

    `resume` goes on from `checkpoint`. `progress` gets the agent after each validation. `trainer`
    holds arguments for Lightning's Trainer, such as `logger` and `callbacks`. On Ctrl-C, the agent
    is the `result` of the `Interrupted` that is raised. On SIGTERM, it saves and exits.
    """
    keeper = _Keeper(
        None if out is None else check_writable(out, (".npz",)),
        None if checkpoint is None else check_writable(checkpoint, (".ckpt",)),
        progress,
    )
    if resume and not (keeper.checkpoint and keeper.checkpoint.is_file()):
        raise DiagramError(f"there is no checkpoint '{checkpoint}' to resume from. Train anew")
    agent = DDPG(diagram, parameters, **settings)
    given = dict(trainer or {})
    callbacks = [keeper, *_as_list(given.pop("callbacks", None))]
    plugins = _as_list(given.pop("plugins", None))
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins.append(_Checkpoints())
    defaults: dict[str, Any] = {
        "max_epochs": -1,
        "num_sanity_val_steps": 0,
        "log_every_n_steps": 1,
        "logger": False,
        "enable_model_summary": False,
        "enable_checkpointing": any(isinstance(c, pl.callbacks.Checkpoint) for c in callbacks),
        "enable_progress_bar": any(isinstance(c, pl.callbacks.ProgressBar) for c in callbacks),
    }
    with quietly_on_one_thread():
        fitter = new_trainer(plugins, callbacks=callbacks, **defaults | given)
        try:
            fit(fitter, agent, ckpt_path=keeper.checkpoint if resume else None)
        except KeyboardInterrupt:
            raise Interrupted(agent) from None
    return agent


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given] if given else []


class _Keeper(pl.Callback):
    def __init__(
        self, out: Path | None, checkpoint: Path | None, progress: Callable[[DDPG], object] | None
    ) -> None:
        self.out, self.checkpoint, self.progress = out, checkpoint, progress
        self._saved_at = time.monotonic()

    def on_train_epoch_end(self, trainer: pl.Trainer, agent: Any) -> None:
        self._save(trainer, agent, time.monotonic() - self._saved_at > _CHECKPOINT_SECONDS)
        if self.progress:
            self.progress(agent)

    def on_train_end(self, trainer: pl.Trainer, agent: Any) -> None:
        self._save(trainer, agent, True)

    def on_exception(self, trainer: pl.Trainer, agent: Any, exception: BaseException) -> None:
        if isinstance(exception, KeyboardInterrupt | SystemExit):
            self._save(trainer, agent, True)

    def _save(self, trainer: pl.Trainer, agent: DDPG, with_checkpoint: bool) -> None:
        # Until an actor has been validated, older files are worth more.
        if not agent.progress.curve:
            return
        if self.out:
            agent.policy().save(self.out)
        if self.checkpoint and with_checkpoint:
            trainer.save_checkpoint(self.checkpoint, weights_only=False)
            self._saved_at = time.monotonic()


class _Checkpoints(TorchCheckpointIO):
    """Replaces a checkpoint atomically, and loads one without running any code in it."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        with contextlib.suppress(
            pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError
        ):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
            if isinstance(checkpoint, dict) and "ddpg" in checkpoint:
                return checkpoint
        raise DiagramError(f"'{path}' is no whole checkpoint of blockloop's. Train anew")
