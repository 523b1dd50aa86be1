import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blockloop.engine.errors import Origin
from blockloop.engine.model.settings import read_settings
from blockloop.scope import history


def filled(rows, stop, piece):
    made = history.History(read_settings({"step": 1, "stop": stop}, Origin()), rows.shape[1])
    for start in range(0, len(rows), piece):
        made.append(rows[start : start + piece], min(start + piece, len(rows)) - 1)
    made.absorb()
    return made


@given(
    st.integers(1, 300_000), st.integers(1, 5), st.integers(900, 99_999), st.booleans(), st.data()
)
def test_a_spike_of_one_sample_is_always_drawn(count, width, piece, endless, data):
    spike, start = sorted(data.draw(st.tuples(*[st.integers(0, count - 1)] * 2)), reverse=True)
    rows = np.zeros((count, width))
    rows[spike] = [1, -2, 3, -4, 5][:width]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history, "ENDLESS_BYTES", 100_000)
        made = filled(rows, "inf" if endless else count - 1, piece)
    trace = made.trace(start, data.draw(st.integers(spike, count)), 500)
    assert len(trace.time) <= 1000
    assert np.array_equal(abs(trace.values).max(axis=0), abs(rows[spike]))
    assert abs(trace.time[abs(trace.values[:, 0]).argmax()] - spike) <= count / 200 + 256


def test_an_endless_run_keeps_its_newest_rows_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(history, "ENDLESS_BYTES", 80_000)
    made = filled(np.arange(5e6)[:, None], "inf", 77_777)
    first, rows = made.rows()
    assert 5000 <= len(rows) <= 10_000
    assert rows.ravel().tolist() == list(range(first, 5_000_000))
    assert made.row_at(0) is None
    assert sum(level.low.nbytes for level in made._levels) < 1_000_000
    assert made.trace(0, 5e6, 100).values[[0, -1], 0].tolist() == [0, 4_999_999]
