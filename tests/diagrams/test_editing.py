import pytest

import blockloop as bl
from blockloop.diagrams.catalog import EXAMPLES
from blockloop.diagrams.editing import write_parameters

TEXT = """\ufeff# Régulateur\r
parameters:\r
  é: 1   # first\r
  k: {range: [0, 9], value: 2}\r
  v:\r
  - 1\r
  - 2\r
  shared: &s 5\r
blocks:\r
  a: {type: PID, kp: *s, inputs: 1}  # flow\r
  c:\r
    Type: PID  # block\r
    inputs: 1\r
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "d.yaml").write_bytes(TEXT.encode())
    return tmp_path / "d.yaml"


@pytest.mark.parametrize(
    ("name", "value", "old", "new"),
    [
        ("é", 1e-7, "é: 1 ", "é: 1e-07 "),
        ("k", "5 ms", "value: 2", "value: 5 ms"),
        ("v", [3, 4], "  - 1\r\n  - 2", "    [3, 4]"),
        ("a.kp", 2.5, "*s", "2.5"),
        ("a.ki", 3, "{type: PID,", "{type: PID, ki: 3,"),
        ("c.ki", 3, "# block\r\n", "# block\r\n    ki: 3\r\n"),
    ],
)
def test_only_the_value_changes(path, name, value, old, new):
    write_parameters(path, {name: value})
    assert path.read_bytes().decode() == TEXT.replace(old, new)


def test_what_cannot_be_written_leaves_the_file_alone(path):
    with pytest.raises(bl.DiagramError, match="anchor"):
        write_parameters(path, {"k": 3, "shared": 1})
    assert path.read_bytes().decode() == TEXT
    with pytest.raises(bl.DiagramError, match="bundled example"):
        write_parameters(EXAMPLES["dc_motor"], {"load": 1})


def test_a_copy_of_an_example_takes_a_subsystems_values(tmp_path):
    write_parameters(
        EXAMPLES["dc_motor"], {"motor.R": 2, "motor/rotor.num": [3]}, tmp_path / "d.yaml"
    )
    motor = bl.load(tmp_path / "d.yaml").entries["motor"].block.diagram
    assert (motor.parameters["R"].value, motor.entries["rotor"].block.num) == (2, [3])
