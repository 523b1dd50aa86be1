import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import diagram
from matplotlib import pyplot

import blockloop as bl
from blockloop import blocks as b
from blockloop.diagrams.catalog import EXAMPLES
from blockloop.scope import plots
from blockloop.scope.drawing import picture_of
from blockloop.scope.drawing.shapes import FAULT, Line


def texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).iterfind(".//{*}text")]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_a_plot_has_a_panel_for_each_scope():
    result = bl.simulate(bl.load("quadrotor_pd"), stop=1)
    position, attitude, speeds, path = result.plot().axes
    assert [text.get_text() for text in position.get_legend().texts][3] == "plant.position x"
    assert (position.get_ylabel(), speeds.get_xlabel(), path.get_xlabel()) == (
        "m",
        "time (s)",
        "plant.position x (m)",
    )
    assert [line.get_drawstyle() for line in attitude.lines][2:4] == ["steps-post", "default"]
    assert np.array_equal(path.lines[0].get_xydata(), result["plant.position[0:2]"])


def test_results_are_overlaid():
    first, second = (bl.simulate(bl.load("cruise_control"), {"kp": kp}) for kp in (400, 800))
    axes = first.plot(second, labels=["soft", "firm"]).axes[0]
    assert [text.get_text() for text in axes.get_legend().texts][1::2] == ["soft: car", "firm: car"]


def test_a_long_plot_keeps_its_spike():
    (line,) = bl.simulate(diagram(1, 2e6, y=b.Expression("t == 1234567"))).plot().axes[0].lines
    assert len(line.get_ydata()) < 30_000
    assert line.get_ydata().max() == 1


@pytest.mark.parametrize(
    ("suffix", "start"), [(".png", b"\x89PNG"), (".svg", b"<?xml"), (".pdf", b"%PDF")]
)
def test_plots_are_saved_and_names_stay_text(tmp_path, suffix, start):
    d = diagram(_t=b.Clock(), scope=(b.Scope(unit=r"$\oops$"), "_t"))
    plots.save_figure(plots.plot(bl.simulate(d), managed=False), tmp_path / f"plot{suffix}")
    content = (tmp_path / f"plot{suffix}").read_bytes()
    assert content.startswith(start)
    assert suffix != ".svg" or {"_t", r"$\oops$"} <= set(texts(content))


@pytest.mark.parametrize("name", EXAMPLES)
def test_blocks_do_not_overlap_and_wires_are_right_angled_and_miss_them(name):
    picture = picture_of(bl.load(name))
    boxes = [(x, y, x + width, y + height) for x, y, width, height in picture.boxes.values()]
    wires = [
        s.points
        for s in picture.shapes
        if isinstance(s, Line) and s.fill == "none" and s.width == 1.2
    ]
    spans = [(*np.min(points, axis=0), *np.max(points, axis=0)) for points in wires]
    assert all(left == right or top == bottom for left, top, right, bottom in spans)
    for a, c in [*itertools.combinations(boxes, 2), *itertools.product(boxes, spans)]:
        assert a[2] <= c[0] + 0.1 or c[2] <= a[0] + 0.1 or a[3] <= c[1] or c[3] <= a[1]


def test_a_drawing_flows_left_to_right_and_names_ports_parameters_and_rates(tmp_path):
    d = bl.load("dc_motor")
    boxes = picture_of(d).boxes
    assert boxes["ref"].x < boxes["speed_pi"].x < boxes["current_pi"].x < boxes["motor"].x
    closed = texts(d._repr_svg_())
    assert {"speed_pi", "voltage", "kp = 15", "5 ms", "20 ms"} <= set(closed)
    assert "winding" not in closed
    bl.draw(d, tmp_path / "open.svg", opened=True)
    bl.draw(d, tmp_path / "open.png", opened=True)
    assert {"winding", "L s + R"} <= set(texts((tmp_path / "open.svg").read_bytes()))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"a": (b.Gain(1), "c"), "c": (b.Gain(1), "a")}, "algebraic loop"),
        ({"a": (b.Gain(1), "a")}, "algebraic loop"),
        ({"a": (b.Gain(1), "<missing>")}, "no block '<missing>'"),
        ({"a": b.Sum()}, "not connected"),
        ({"a": (b.Sum(), [[1, 2], [1, 2, 3]])}, "do not match"),
    ],
)
def test_a_faulty_diagram_draws_with_its_fault_marked(entries, message):
    svg = diagram(**entries)._repr_svg_()
    assert message in " ".join(texts(svg))
    assert f'stroke="{FAULT}"' in svg
