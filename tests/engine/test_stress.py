import gc
import resource
import signal
from pathlib import Path

import psutil
import pytest

import blockloop as bl
from blockloop import blocks as b

SAVERS = {
    **{
        name: lambda d, path: bl.simulate(d, solver="rk4").save(path)
        for name in ("x.csv", "x.npz", "x.mat", "x.parquet")
    },
    "x.yaml": bl.save,
    "x.svg": bl.draw,
    "x.png": bl.draw,
}


@pytest.fixture
def full_disk():
    """A function after which no file can grow past 200 bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    def within(job):
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, before[1]))
        try:
            job()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    yield within
    signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("name", SAVERS)
def test_a_full_disk_or_ctrl_c_while_saving_keeps_the_old_file(
    name, tmp_path, full_disk, monkeypatch
):
    d, path = bl.load("cruise_control"), tmp_path / name
    SAVERS[name](d, path)
    path.write_text("old")
    with pytest.raises(OSError, match="too large"):
        full_disk(lambda: SAVERS[name](d, path))

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        SAVERS[name](d, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_compiling_again_and_again_frees_its_memory():
    def resident_after(count):
        for number in range(count):
            d = bl.Diagram(step=1e-3, stop=1)
            d.add("y", b.TransferFunction([1], [1, number + 1]), 1)
            bl.Simulation(d)
        gc.collect()
        return psutil.Process().memory_info().rss

    # A leak shows in both stretches. The allocator may take one page of 2 MB in either.
    warm, first, second = resident_after(30), resident_after(150), resident_after(150)
    assert min(first - warm, second - first) < 2e6
