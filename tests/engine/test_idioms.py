"""Random programs of NumPy's and Python's idioms give the same numbers on every back end."""

import random

import numpy as np
import pytest
from c_code import exported, side_by_side
from helpers import M, block_of, samples

import blockloop as bl
from blockloop import blocks as b

TABLE = np.array([3.0, 1.0, 4.0, 1.0, 5.0])
GEARS = (3, 2, 1)

# What gives a float (f), a vector of three (v), an integer (n), a flag (b) or three flags (m).
# Each is exact or correctly rounded, so that no comparison depends on the back end.
IDIOMS = {
    "f": """
        {f} + {f}; {f} - {n}; {f} * 0.75; -{f}; abs({f}); float({f}); float({n}); {f} * {b}
        {f} % 1.5; {f} // 0.75; divmod({f}, -2)[1]; {n} / 4; {b} * 1.0 - {b}; np.sign({f} * 1.0)
        max({f}, {f}, 0.5); min({v}); ({f} if {b} else {f}); np.where({b}, {f}, {n} * 0.5)[()]
        round(float({f}), 2); round(np.float64({f}), 1); np.floor({f} * 1.0); 2.0 ** min({n} % 4, 2)
        {v}[{n} % 3]; {v}[-1].item(); {v}.max(); np.ptp({v}); np.median({v}); sum({v}.tolist())
        TABLE[{n} % 5]; M[{n} % 3, {n} % 2]; np.interp({f}, [-1, -1, 0, 1, 1], [4, 0, 1, 2, 8])
        inverse({f}); looked_up({n}); np.copysign(1.0, {n}); np.heaviside({f} * 1.0, 0.5)
    """,
    "v": """
        {v} + {f}; {v} - {v}; {v} * {m}; {v}[::-1]; np.roll({v}, 1); np.sort({v}); abs({v})
        np.array([{f}, {n}, {b}], float); np.where({m}, {v}, {n}); np.clip({v}, -1, abs({f}))
        np.cumsum({v}); np.diff({v}, prepend={f}); np.maximum({v}, {n}); np.round({v} * 7, -1)
        np.full(3, {f}, float); {m}.astype(float); ({v} * 40).astype(np.int8) / 8; M[{n} % 3] * 1
        clipped({v}); written({v}, {n}, {f}); masked({v}, {m}, {f}); through_a_row({v}, {n})
        np.select([{m}, {m}], [{v}, {v}], 0.5); np.pad({v}, 1, "edge")[2:]; np.r_[{v}[1:], {f}]
    """,
    "n": """
        int({f}); round({f}); {n} + {n}; {n} * 3 - 1; -{n}; {n} // 2; {n} % -3; ~{n}; abs({n})
        int({b}); 1 * {b} + {b}; {m}.sum(); sum({m}); np.count_nonzero({v}); np.argmax({v})
        (float({f}) > 0) + (float({f}) < 1); np.diff({m}).sum(); max({n}, 1); GEARS[int({n}) % 3]
        int(np.int16(np.float64({f}) * 9000)) // 1024; int(({v} * 9).astype(np.int8).max() * 40)
        np.searchsorted([-1, 0, 0, 2], {f}, "right"); np.int64({n}) // np.int64({n})
        np.argsort({v}, kind="stable")[0]; ({n} % 4) ** 2
    """,
    "b": """
        {f} > {f}; {n} == {n}; {f} <= 0; {b} & {b}; {b} | {b}; {b} ^ {b}; not {b}; {b} and {b}
        np.bool_({b}) + {b}; ~np.bool_({b}); float({f}).is_integer(); {m}.any(); np.all({m})
        {m} @ {m}; -1 < {f} < 1; {n} in (0, 2); isinstance({v}[0], float); np.isclose({f}, 1)
    """,
    "m": """
        {v} > {f}; {v} == {v}; {m} + {m}; {m} * {m}; ~{m}; {m} | {b}; {v}.astype(bool)
        np.logical_xor({m}, {v}); np.sort({m}); np.append(np.diff({m}), {b})
    """,
}
SIMPLEST = {"f": "u[{}]", "v": "np.roll(u, {})", "n": "int(u[{}])", "b": "u[{}] > 0", "m": "u > {}"}


def inverse(value):
    try:
        return 1 / float(value)
    except ZeroDivisionError:
        return 0.0


def looked_up(index):
    try:
        return TABLE[index]
    except IndexError:
        return -1.0


def clipped(vector):
    y = vector.copy()
    np.clip(y, -1, 1, y)
    return y


def written(vector, index, value):
    y = np.array(vector)
    y[index % 3] += value
    return y


def masked(vector, mask, value):
    y = vector * 1
    y[mask] = value
    np.negative(y, out=y, where=~mask)
    return y


def through_a_row(vector, index):
    table = M * vector
    row = table[index % 3]
    table[:, 0] = 7
    row[1] -= 1
    return table.sum(axis=0) + row


def expression(draw, sort, depth):
    if not depth:
        return f"({SIMPLEST[sort].format(draw.randrange(3))})"
    text = draw.choice(IDIOMS[sort].strip().replace("\n", ";").split(";")).strip()
    for part in IDIOMS:
        while (hole := f"{{{part}}}") in text:
            text = text.replace(hole, expression(draw, part, draw.randrange(depth)), 1)
    return f"({text})"


def programs(seed, count):
    draw = random.Random(seed)
    texts = [expression(draw, draw.choice("ffvvnnbm"), 4) for _ in range(count)]
    values = np.array([[draw.randint(-12, 12) / 4 for _ in range(3)] for _ in range(40)])
    return texts, np.vstack([np.zeros(3), values])


@pytest.mark.parametrize("seed", range(6))
def test_the_direct_call_and_all_back_ends_agree(seed, tmp_path):
    texts, values = programs(seed, 25)
    functions = [eval(f"lambda u: {text}") for text in texts]
    names = [f"y{number}" for number in range(len(texts))]
    d = bl.Diagram(step=1, stop=len(values) - 1, record=names)
    d.add("values", samples(values))
    d.add("u", b.Gain(d.parameter("scale", 1.0)), "values")
    for name, function in zip(names, functions, strict=True):
        d.add(name, block_of(function), "u")

    def called(scale):
        with np.errstate(all="ignore"):
            return [np.array([np.ravel(f(scale * u)) for u in values], float) for f in functions]

    def assert_agree(columns, scale, back_end):
        for text, ours, direct in zip(texts, columns, called(scale), strict=True):
            np.testing.assert_allclose(
                np.reshape(ours, direct.shape), direct, rtol=1e-14, err_msg=f"{back_end}: {text}"
            )

    compiled, interpreted = bl.simulate(d), bl.simulate(d, compiled=False)
    assert_agree([compiled[name] for name in names], 1, "compiled")
    assert_agree([interpreted[name] for name in names], 1, "interpreted")
    scales = [1.0, -1.0, 0.5]
    runs = bl.sweep(d, {"scale": scales})
    for lane, scale in enumerate(scales):
        assert_agree([runs[name][lane] for name in names], scale, "lanes")
    rows = side_by_side(compiled, names)
    np.testing.assert_allclose(exported(d, tmp_path, rows.shape, record=names), rows, rtol=1e-14)
