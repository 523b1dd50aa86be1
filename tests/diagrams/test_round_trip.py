"""Whatever `save` writes, `load` gives back."""

import enum
import random
from fractions import Fraction

import pytest
from helpers import diagram

import blockloop as bl
from blockloop import blocks as b
from blockloop.diagrams.editing import write_parameters

PIECES = [
    *"?:-#&*!|>%@`'\"\\,{}=<~ +a1é\t\n\r\x85\xa0\u2028\ufeff\x00\x7f😀./[]",
    *("null", "TRUE", "nULL", "no", ".inf", ".NaN", "1e3", "0x1", "1_0", "<<", "---", "x" * 130),
]


def texts(seed):
    rng = random.Random(seed)
    while True:
        yield "".join(rng.choices(PIECES, k=rng.randint(1, 3)))


def reloaded(d, folder):
    bl.save(d, folder / "d.yaml")
    return bl.load(folder / "d.yaml")


@pytest.mark.parametrize("seed", range(4))
def test_any_name_and_text(seed, tmp_path):
    source = texts(seed)
    inner = bl.Diagram(description=next(source))
    for number, text in zip(range(200), source, strict=False):
        inner.parameter(f"p{number}", {text: text} if number % 2 else text)
        inner.add(f"check{number}", b.Assert(text), 1)
        try:
            name = inner.add(text, b.Input())
        except bl.DiagramError:
            continue
        inner.add(f"one{number}", b.Output(), name)
        inner.add(f"all{number}", b.Scope(unit=text), {name: name, "other": name})
    inner.record = list(inner.entries)
    d = diagram(**{"a??": inner})
    again = reloaded(d, tmp_path)
    assert again == d
    assert list(again.entries["a??"].block.inputs) == list(d.entries["a??"].block.inputs)


def test_values_that_yaml_lacks(tmp_path):
    class Mode(enum.Enum):
        FAST = "fast"

    class Moded(bl.Block):
        mode: Mode

    d = diagram(third=b.Constant(Fraction(1, 3)), moded=(Moded(Mode.FAST), 1))
    for name in ("$a.csv", "~b.csv"):
        d.add(name[1], b.FromFile(tmp_path / name, "y"))
    assert reloaded(d, tmp_path) == d


def test_a_block_that_a_file_cannot_hold_is_refused(tmp_path):
    class Filter(bl.Block):
        type: str = "low"

    with pytest.raises(bl.DiagramError, match="uses the key 'type'"):
        reloaded(diagram(y=(Filter("high"), 1)), tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_read_and_edited_in_its_own_encoding(encoding, tmp_path):
    text = "step: 5 µs\nparameters: {k: 1}\nblocks:\n  Kühler: {type: Scope, unit: °C, inputs: 1}\n"
    path = tmp_path / "d.yaml"
    path.write_bytes(text.encode(encoding))
    d = bl.load(path)
    assert (d.step, d.entries["Kühler"].block.unit) == ("5 µs", "°C")
    write_parameters(path, {"k": 2})
    assert path.read_bytes() == text.replace("k: 1", "k: 2").encode(encoding)
