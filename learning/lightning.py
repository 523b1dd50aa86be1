"""How every training here runs PyTorch Lightning."""

from __future__ import annotations

import contextlib
import logging
import warnings
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def quietly_on_one_thread() -> Iterator[None]:
    """One thread is the fastest for small networks, and sums in the same order on any machine."""
    logger, threads = logging.getLogger("pytorch_lightning"), torch.get_num_threads()
    level = logger.level
    logger.setLevel(logging.WARNING)
    torch.set_num_threads(1)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(GPU available but|LeafSpec|many workers)")
            yield
    finally:
        logger.setLevel(level)
        torch.set_num_threads(threads)
