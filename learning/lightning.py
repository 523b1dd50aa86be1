"""How every training here runs PyTorch Lightning."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import warnings
from collections.abc import Iterator
from typing import Any

import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from pytorch_lightning.utilities import rank_zero_only

from ..engine import restoring_ctrl_c

_TERMINATED = 128 + signal.SIGTERM
"""The exit status that a shell gives to a process that SIGTERM has ended."""


@contextlib.contextmanager
def quietly_on_one_thread() -> Iterator[None]:
    """One thread is the fastest for small networks, and sums in the same order on any machine."""
    logger, threads = logging.getLogger("pytorch_lightning"), torch.get_num_threads()
    # Lightning reads a rank from a cluster job's variables. Its loggers write only at 0.
    only: Any = rank_zero_only
    level, rank, only.rank = logger.level, only.rank, 0
    logger.setLevel(logging.WARNING)
    torch.set_num_threads(1)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(GPU available but|LeafSpec|many workers|`srun`)")
            yield
    finally:
        only.rank = rank
        logger.setLevel(level)
        torch.set_num_threads(threads)


def new_trainer(plugins: list[Any], **options: Any) -> pl.Trainer:
    """A Trainer for this process alone, though SLURM, LSF or MPI may have started others."""
    if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        plugins = [*plugins, LightningEnvironment()]
    if not (options.get("logger") is True or options.get("enable_checkpointing")):
        # Under SLURM, Lightning would resume from any hpc_ckpt file in the working folder.
        options.setdefault("default_root_dir", os.devnull)
    defaults: dict[str, Any] = {"accelerator": "cpu", "devices": 1}
    return pl.Trainer(plugins=plugins, **defaults | options)


def fit(trainer: pl.Trainer, module: pl.LightningModule, **options: Any) -> None:
    """Ctrl-C raises KeyboardInterrupt, and SIGTERM exits with a status that tells of it.

    Lightning would exit on both: with any further Ctrl-C turned off, and with the status 0.
    """
    try:
        with restoring_ctrl_c():
            trainer.fit(module, **options)
    except SystemExit as end:
        if isinstance(end.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        if not trainer.received_sigterm:
            raise
    if trainer.received_sigterm:
        raise SystemExit(_TERMINATED)
