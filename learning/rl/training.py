"""One call that trains an Actor, and keeps its model and a checkpoint safe on the way."""

from __future__ import annotations

import contextlib
import pickle
import signal
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from ...engine.diagram import Diagram
from ...engine.errors import DiagramError, Interrupted
from ...engine.files import PathLike, check_writable, replacing
from ..lightning import quietly_on_one_thread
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
    is the `result` of the `Interrupted` that is raised.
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
    callbacks = given.pop("callbacks", None) or []
    callbacks = [keeper, *(callbacks if isinstance(callbacks, list | tuple) else [callbacks])]
    defaults: dict[str, Any] = {
        "accelerator": "cpu",
        "max_epochs": -1,
        "num_sanity_val_steps": 0,
        "log_every_n_steps": 1,
        "logger": False,
        "plugins": [_Checkpoints()],
        "enable_model_summary": False,
        "enable_checkpointing": any(isinstance(c, pl.callbacks.Checkpoint) for c in callbacks),
        "enable_progress_bar": any(isinstance(c, pl.callbacks.ProgressBar) for c in callbacks),
    }
    with quietly_on_one_thread():
        fitter = pl.Trainer(callbacks=callbacks, **defaults | given)
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            fitter.fit(agent, ckpt_path=keeper.checkpoint if resume else None)
        except SystemExit:
            # Lightning answers Ctrl-C by exiting, with any further Ctrl-C turned off.
            if not keeper.was_interrupted:
                raise
            signal.signal(signal.SIGINT, on_interrupt)
            raise Interrupted(agent) from None
    return agent


class _Keeper(pl.Callback):
    def __init__(
        self, out: Path | None, checkpoint: Path | None, progress: Callable[[DDPG], object] | None
    ) -> None:
        self.out, self.checkpoint, self.progress = out, checkpoint, progress
        self.was_interrupted = False
        self._saved_at = time.monotonic()

    def on_train_epoch_end(self, trainer: pl.Trainer, agent: Any) -> None:
        self._save(trainer, agent, time.monotonic() - self._saved_at > _CHECKPOINT_SECONDS)
        if self.progress:
            self.progress(agent)

    def on_train_end(self, trainer: pl.Trainer, agent: Any) -> None:
        self._save(trainer, agent, True)

    def on_exception(self, trainer: pl.Trainer, agent: Any, exception: BaseException) -> None:
        self.was_interrupted = isinstance(exception, KeyboardInterrupt)
        if self.was_interrupted:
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
