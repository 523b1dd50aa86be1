"""Trains a sigmoid autoencoder on PyTorch Lightning. `blocks/encoder.py` runs the result."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..engine import DiagramError

Weights = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
_ITERATIONS_PER_EPOCH = 50
_WEIGHT_DECAY = 1e-6


def fit_autoencoder(
    samples: np.ndarray,
    code_size: int,
    hidden: int,
    *,
    seed: int = 0,
    epochs: int = 6,
    most_samples: int = 5000,
) -> Weights:
    """The encoder's (W1, B1, W2, B2) of an n-hidden-code-hidden-n network.

    `samples` are standardised, one a row; of more than `most_samples`, that many are drawn.
    An epoch is 50 iterations of L-BFGS on all of them.
    """
    samples = np.asarray(samples, dtype=float)
    if samples.ndim != 2 or len(samples) < 2 or not np.isfinite(samples).all():
        raise DiagramError("an autoencoder needs finite samples, one a row. Give two or more")
    if min(code_size, hidden, epochs) < 1:
        raise DiagramError("an autoencoder's code size, hidden size and epochs should be 1 or more")
    try:
        import pytorch_lightning  # noqa: F401
        import torch

        from .lightning import fit, new_trainer, quietly_on_one_thread
    except ImportError:
        raise DiagramError(
            "training an autoencoder needs PyTorch Lightning. Install blockloop's 'learn' extra"
        ) from None
    batch = torch.from_numpy(np.random.default_rng(seed).permutation(samples)[:most_samples])
    # The caller's own random stream stays as it was.
    with torch.random.fork_rng(devices=[]), quietly_on_one_thread():
        torch.manual_seed(seed)
        network = _network(samples.shape[1], hidden, code_size)
        trainer = new_trainer([], precision="64-true", max_epochs=epochs, barebones=True)
        loader: Any = torch.utils.data.DataLoader([batch], batch_size=None)  # type: ignore[arg-type]
        fit(trainer, network, train_dataloaders=loader)
    w1, b1, w2, b2 = (array.detach().numpy().copy() for array in network.encoder.parameters())
    return w1, b1, w2, b2


def _network(size: int, hidden: int, code_size: int) -> Any:
    import pytorch_lightning as lightning
    import torch
    from torch import nn

    def half(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Linear(inputs, hidden), nn.Sigmoid(), nn.Linear(hidden, outputs))

    class Autoencoder(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.encoder, self.decoder = half(size, code_size), half(code_size, size)

        def training_step(self, batch: torch.Tensor) -> torch.Tensor:
            error = nn.functional.mse_loss(self.decoder(self.encoder(batch)), batch)
            return error + _WEIGHT_DECAY * sum(array.square().sum() for array in self.parameters())

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.LBFGS(
                self.parameters(),
                max_iter=_ITERATIONS_PER_EPOCH,
                history_size=10,
                line_search_fn="strong_wolfe",
            )

    return Autoencoder()
