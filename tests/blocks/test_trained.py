import numpy as np
import pytest

import blockloop as bl
from blockloop.blocks.trained import load_model, save_model


def test_a_model_file_opens_whole(tmp_path):
    save_model(tmp_path / "m.npz", "toy", {"order": [2, None]}, {"file": np.eye(2)})
    settings, arrays = load_model(tmp_path / "m.npz", "toy")
    assert (settings, arrays["file"].tolist()) == ({"order": [2, None]}, [[1, 0], [0, 1]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "Upgrade"),
        ({"kind": "other"}, "kind 'other'"),
        ({"settings": "{"}, "no whole"),
        ({"w": np.array([print])}, "no whole"),
        ({"w": np.nan}, "not finite"),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, change, message):
    np.savez(tmp_path / "m.npz", **{"format": 1, "kind": "toy", "settings": "{}"} | change)
    with pytest.raises(bl.DiagramError, match=message):
        load_model(tmp_path / "m.npz", "toy")
