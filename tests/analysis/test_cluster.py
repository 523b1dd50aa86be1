import os
import sys

import distributed
import numpy as np
import pytest

import blockloop as bl
from blockloop.diagrams.catalog import load_plugin

pytestmark = pytest.mark.filterwarnings("ignore")

PLUGIN = """
import functools
import numpy as np
import blockloop as bl
import lag_parts.rates
from lag_helper import squash

class Lag(bl.Block):
    tau: float = 1.0

    @functools.cached_property
    def rate(self):
        return lag_parts.rates.rate_of(self.tau)

    def derivative(self, t, x, u):
        return self.rate * (squash(u)[0] - x)
"""
DIAGRAM = """
step: 1 ms
stop: 10
parameters: {tau: {value: 1, uniform: [0.5, 2]}}
blocks:
  log: {type: FromFile, path: log.csv, column: u}
  noise: {type: Noise, sample_time: 10 ms}
  sum: {type: Sum, inputs: [log, noise]}
  y: {type: Lag, tau: $tau, inputs: sum}
"""


@pytest.fixture(scope="module")
def client():
    options = {
        "threads_per_worker": 1,
        "dashboard_address": None,
        "host": "127.0.0.1",
        "silence_logs": 50,
    }
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as made,
    ):
        yield made


@pytest.fixture
def diagram(client, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "lag_helper.py").write_text(
        "import numpy as np\ndef squash(u): return np.tanh([u])"
    )
    (tmp_path / "lag_parts").mkdir()
    (tmp_path / "lag_parts" / "rates.py").write_text("def rate_of(tau): return 1 / tau")
    (tmp_path / "lag.py").write_text(PLUGIN)
    (tmp_path / "log.csv").write_text("time,u\n0,0\n10,3")
    (tmp_path / "d.yaml").write_text(DIAGRAM)
    load_plugin(tmp_path / "lag.py")
    return bl.load(tmp_path / "d.yaml")


def test_a_cluster_gives_the_same_bits_though_a_worker_dies(client, diagram, tmp_path):
    options = {"runs": 2000, "record": "y", "keep": "last"}
    local, victims = bl.sweep(diagram, **options), list(client.run(os.getpid).values())[:1]

    def sabotage(done):
        (tmp_path / "log.csv").unlink(missing_ok=True)
        if victims:
            os.kill(victims.pop(), 9)

    remote = bl.sweep(diagram, client=client, progress=sabotage, **options)
    assert not victims
    assert np.array_equal(remote["y"], local["y"])


def test_the_command_line_takes_a_scheduler(client, diagram, command):
    line = f"sweep {diagram.path.name} --runs 20 --scheduler {client.scheduler.address}"
    assert "20 of 20 runs" in command(line)
