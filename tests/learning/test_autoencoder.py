import signal
import sys

import numpy as np
import pytest
import scipy.special
import torch
from helpers import assert_like_numpy, close

import blockloop as bl
from blockloop.blocks.encoder import encode
from blockloop.learning.autoencoder import fit_autoencoder

RNG = np.random.default_rng(0)
WEIGHTS = tuple(RNG.normal(size=shape) for shape in ((6, 3), 6, (2, 6), 2))


def test_the_encoder_is_its_formula_on_rows_on_one_vector_and_compiled():
    w1, b1, w2, b2 = WEIGHTS
    rows = np.array([[0.1, -2, 3], [1e6, 0, -1e6]])
    close(encode(WEIGHTS, rows), [w2 @ scipy.special.expit(w1 @ x + b1) + b2 for x in rows])
    close(encode(WEIGHTS, rows[0]), encode(WEIGHTS, rows)[0])
    assert_like_numpy(lambda x: encode(WEIGHTS, x))


def test_it_finds_the_parameter_of_a_curve_quietly_and_repeatably(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    along = np.linspace(-1, 1, 200)
    curve = np.column_stack([along, along**2, np.sin(2 * along)])
    samples = (curve - curve.mean(0)) / curve.std(0)
    first, second = (fit_autoencoder(samples, 1, 6, seed=3, epochs=2) for _ in range(2))
    assert all(map(np.array_equal, first, second))
    assert abs(np.sign(np.diff(encode(first, samples)[:, 0])).mean()) == 1
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_without_torch_it_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pytorch_lightning", None)
    with pytest.raises(bl.DiagramError, match="'learn' extra"):
        fit_autoencoder(np.eye(3), 1, 2)


def test_a_cluster_does_not_change_the_fit(cluster_job, monkeypatch):
    weights = fit_autoencoder(np.eye(2), 1, 1, epochs=1)
    monkeypatch.undo()
    assert all(map(np.array_equal, weights, fit_autoencoder(np.eye(2), 1, 1, epochs=1)))


@pytest.mark.parametrize(
    ("number", "end", "status"),
    [(signal.SIGINT, KeyboardInterrupt, None), (signal.SIGTERM, SystemExit, 143)],
)
def test_a_signal_ends_the_fit_as_it_ends_any_program(monkeypatch, number, end, status):
    def loss(output, wanted):
        signal.raise_signal(number)
        return (output - wanted).square().mean()

    monkeypatch.setattr(torch.nn.functional, "mse_loss", loss)
    handler = signal.getsignal(number)
    with pytest.raises(end) as caught:
        fit_autoencoder(np.eye(2), 1, 1)
    assert getattr(caught.value, "code", None) == status
    assert signal.getsignal(number) == handler
