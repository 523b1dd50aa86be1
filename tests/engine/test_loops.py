"""Algebraic loops, against closed forms and SciPy."""

import html
import pickle

import numpy as np
import pytest
import scipy.optimize
import scipy.signal
import scipy.special
from back_ends import on_each_back_end
from c_code import exported
from helpers import block_of, close, diagram, run, samples

import blockloop as bl
from blockloop import blocks as b
from blockloop.engine import SampledLoopWarning, compile
from blockloop.engine.backend.schedule import FRESH
from blockloop.engine.ir.derivatives import jacobian
from blockloop.engine.ir.evaluation import Evaluation

SATURATION, THERMAL = 1e-12, 25.852e-3


def expression(text, **inputs):
    return b.Expression(text), inputs


def root_of(text, guess=0.0, **entries):
    """`z` makes the expression 0. Its other names are blocks."""
    inputs = {name: name for name in ("z", *entries)}
    return diagram(1, 1, z=(b.Solve(guess), "f"), f=(b.Expression(text), inputs), **entries)


def loops(d):
    return [str(loop) for loop in compile(d).traced.loops]


def test_a_plant_with_feedthrough_is_as_scipys_closed_loop():
    A, B, C, D = map(np.array, ([[0, 1], [-2, -3.0]], [[0], [1.0]], [[1, 0.5]], [[0.7]]))
    d = diagram(0.01, 0.5, e=(b.Sum("+-"), [1, "y"]), y=(b.StateSpace(A, B, C, D), "e"))
    result, k = run(d), 1 / (1 + D)
    closed = scipy.signal.StateSpace(A - k * B @ C, k * B, k * C, k * D)
    close(result["y"], scipy.signal.step(closed, T=result.time)[1], atol=1e-7)
    assert loops(d) == ["e -> y -> e (linear)"]


@pytest.mark.parametrize("outputs", [2, 40])
def test_feedthrough_is_found_for_each_element(outputs):
    D = np.minimum(np.arange(outputs), 1.0)[:, None]
    plant = b.StateSpace(-1, 1, np.ones((outputs, 1)), D)
    d = diagram(0.02, 0.2, e=(b.Sum("+-"), [1, "y[0]"]), y=(plant, "e"))
    result = run(d)
    close(result["y"][:, 0], (1 - np.exp(-2 * result.time)) / 2, atol=1e-7)
    close(result["y"][:, 1], 1)
    assert not loops(d)


@pytest.mark.parametrize("names", ["qp", "pq"])
def test_a_valve_with_no_slope_at_the_start(names):
    entries = {
        "q": expression("sign(p) * sqrt(abs(p))", p="p"),
        "p": expression("4 * (1 - q) * abs(1 - q)", q="q"),
    }
    close(run(diagram(1, 1, **{name: entries[name] for name in names}))["q"], 2 / 3, atol=0)


@pytest.mark.parametrize(("volts", "drop"), [(5, "-"), (500, "-"), (5, "1.5 *"), (500, "1.5 *")])
def test_a_diode(volts, drop):
    """Without a difference as its last step, `v` is not the unknown, and the start overflows."""
    text = f"{volts} - 1000 * i" if drop == "-" else f"1000 * ({volts / 1000} - i)"
    current = expression(f"{SATURATION} * (exp(v / {THERMAL}) - 1)", v="v")
    result = run(diagram(1, 1, i=current, v=expression(text, i="i")))
    exact = scipy.optimize.brentq(
        lambda i: THERMAL * np.log1p(i / SATURATION) + 1000 * i - volts, 0, 1, xtol=1e-20
    )
    close(result["i"], exact, atol=0)
    assert volts != 5 or result["i"][0] == pytest.approx(4.425808497e-3, rel=1e-9)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("y + 1", "singular"),
        ("(0.1 + 0.2 + 0.7) * y + 1", "singular"),
        ("$k * y + 1", "singular"),
        ("y * y + 1", "No root"),
        ("abs(y) + 1", "No root"),
        ("1 if y < 0.5 else 0", "No root"),
    ],
)
def test_a_loop_without_a_solution_is_refused_with_its_signals_in_order(text, fault):
    d = diagram(y=(b.Gain(1), "c"), c=(b.Gain(1), "a"), a=expression(text, y="y"))
    d.parameter("k", 1)
    with pytest.raises(bl.DiagramError, match=f"y -> a -> c -> y.*{fault}.*delay is missing"):
        bl.Simulation(d)


@pytest.mark.parametrize("text", ["k * y + 1", "k * y * y + 1"])
def test_a_loop_that_loses_its_solution_fails_the_run(text, compiled):
    d = diagram(1, 3, k=samples([0, 0, 1, 0]), y=expression(text, k="k", y="y"))
    with pytest.raises(bl.SimulationError, match="t = 2 s: algebraic loop: y -> y") as failed:
        bl.simulate(d, compiled=compiled)
    assert failed.value.result["y"].tolist() == [1, 1]


def test_in_a_sweep_a_singular_run_fails_alone():
    d = diagram(1, 1, y=expression("$k * y + 1", y="y"))
    d.parameter("k", 1)
    runs = bl.sweep(d, {"k": [1, 0.5, 3]})
    assert runs.failed.tolist() == [True, False, False]
    close(runs["y"][1:, -1], [2, -0.5])


def test_nan_that_enters_a_loop_is_traced_to_its_origin(compiled):
    d = diagram(1, 2, u=samples([1, -1, 1]), bad=expression("sqrt(u)", u="u"))
    d.add("y", *expression("bad - y ** 3", bad="bad", y="y"))
    d.record = ["y"]
    with pytest.raises(bl.SimulationError, match="arose in block 'bad'"):
        bl.simulate(d, compiled=compiled)


@pytest.mark.parametrize(
    ("text", "guess", "root"),
    [
        ("z * z - 4", -1, -2),
        ("z * z - 4", 0, 2),
        ("z ** 3 - 2 * z + 2", 0, -1.7692923542386314),
        ("arctan(z - 50)", 0, 50),
        ("log(z) - 1", 0, np.e),
        ("sqrt(z - 5) - 0.5", 0, 5.25),
        ("2 / z - z", 0, np.sqrt(2)),
        ("max(z - 3, 0) - 1", 0, 4),
        ("z * abs(z)", 1, 0),
        ("1e-9 * (z * z * 1e18 - 4)", 0, 2e-9),
        ("1e9 * (exp(z / 1e9) - 2)", 0, 1e9 * np.log(2)),
        ("1e-20 * z - 3", 0, 3e20),
        ("[z[1] * abs(z[1]) - 4, z[0] ** 3 * 1e27 - 4 * z[1]]", [0, 0], [2e-9, 2]),
        ("[10 * (z[1] - z[0] ** 2), 1 - z[0]]", [-1.2, 1], [1, 1]),
    ],
)
def test_solve_finds_hard_roots(text, guess, root):
    close(bl.simulate(root_of(text, guess), compiled=False)["z"][-1], root, atol=1e-30)


def test_a_root_is_followed_and_a_snapshot_keeps_it():
    """Between the folds there are three roots, and the one that it comes from counts."""
    d = root_of("z ** 3 - 3 * z - u", u=samples([-3, -1, 0, 1, 3, 1, 0, -1]))
    simulation = bl.Simulation(d, stop=7)
    simulation.advance(5)
    snapshot, whole = pickle.loads(pickle.dumps(simulation.snapshot())), simulation.run()
    close(whole["z"][[2, 6]], [-np.sqrt(3), np.sqrt(3)])
    for compiled in (True, False):
        other = bl.Simulation(d, stop=7, compiled=compiled)
        other.restore(snapshot)
        close(other.run()["z"], whole["z"][5:])


def test_solve_needs_a_loop():
    with pytest.raises(bl.DiagramError, match=r"block 'z'.*nothing to solve"):
        bl.simulate(diagram(z=(b.Solve(), "x"), x=(b.Integrator(), "z")))


def test_python_in_a_loop_is_refused():
    d = diagram(y=(b.Callback(np.cos), "y"))
    with pytest.raises(bl.DiagramError, match=r"y -> y.*'y' calls Python"):
        bl.simulate(d)


def test_the_interpreter_solves_a_loop_through_a_block_that_has_no_graph():
    d = diagram(1, 1, y=(block_of(lambda u: float(scipy.special.j0(float(u)))), "y"))
    y = bl.simulate(d, compiled=False)["y"]
    close(scipy.special.j0(y), y, atol=0)


def test_a_zero_in_a_matrix_of_parameters_is_no_feedthrough():
    plant = b.StateSpace(-1, 1, "$C", "$D")
    d = diagram(e=(b.Sum("+-"), [1, "y[0]"]), y=(plant, "e"))
    d.parameter("C", [[1], [0]])
    d.parameter("D", [[0], [1]])
    traced = compile(d).traced
    assert (traced.loops, traced.model.structural) == ([], {"D"})


def mixed():
    """A saturating loop of high gain feeds a linear one of vectors, whose matrix moves."""
    return diagram(
        0.1,
        0.3,
        u=b.Sine(1.1, 0.7, 0.4),
        e=(b.Sum("+-"), ["u", "y"]),
        amplified=(b.Gain(100), "e"),
        y=(b.Saturation(-1, 1), "amplified"),
        v=expression(
            "[y - 0.5 * v[1] - v[0], x + sin(u) * v[0] - 2 * v[1]]", y="y", v="w", x="x", u="u"
        ),
        w=(b.Gain([1, 1]), "v"),
        x=(b.Integrator(1), "v[0]"),
    )


def test_each_back_end_solves_them(tmp_path):
    d = mixed()
    result = on_each_back_end(d, tmp_path)
    u, y, x, v = (result[name] for name in "uyxv")
    close(y, np.clip(u * 100 / 101, -1, 1))
    close(v[:, 0], (3 * y - x / 2) / (6 + np.sin(u) / 2))
    single = exported(d, tmp_path, (len(u), 2), dtype="float32", record=["y", "x"])
    close(single, bl.simulate(d, solver="rk4", record=["y", "x"]).rows, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_vector_loop_in_mixed_units(unit):
    rng, units = np.random.default_rng(0), unit ** (np.arange(12) % 3 - 1.0)
    gain, given = rng.normal(size=(12, 12)) / 4, rng.normal(size=12)
    d = diagram(1, 1, e=(b.Sum("+-"), [list(given * units), "y"]))
    d.add("y", b.Gain(d.parameter("gain", units[:, None] * gain / units)), "e")
    close(run(d)["e"][-1] / units, np.linalg.solve(np.eye(12) + gain, given))


def test_a_matrix_of_parameters_is_inverted_only_when_they_are_set():
    d = diagram(x=(b.Integrator([1, 2]), "y"), e=(b.Sum("--"), ["x", "y"]))
    d.add("y", b.Gain(d.parameter("gain", [[1, 2], [3, 4]])), "e")
    plan = compile(d).plan()
    guards = [
        unit.guard
        for routine in plan.routines.values()
        for unit in routine.units
        if any(str(plan.graph.nodes[index].op) == "call" for index in unit.nodes)
    ]
    assert guards == [{FRESH}]


def test_coupled_saturations_of_high_gain():
    rng = np.random.default_rng(1)
    half = rng.normal(size=(6, 6))
    gain = 1e3 * (half @ half.T + np.eye(6))
    d = diagram(0.1, 1, u=b.Sine(2, np.linspace(0.3, 1, 6)), e=(b.Sum("+-"), ["u", "y"]))
    d.add("y", b.Saturation(-1, 1), "amplified")
    d.add("amplified", b.Gain(gain), "e")
    result = bl.simulate(d)
    close(result["e"], result["u"] - result["y"])
    assert 0 < np.mean(abs(result["y"]) == 1) < 1


def test_sampled_blocks_alone_are_solved_at_their_hits_with_a_warning():
    d = diagram(1, 6, t=b.Clock(), a=(b.Sum("+-", sample_time=2), ["t", "c"]))
    d.add("c", b.Expression("a ** 3", sample_time=3, sample_offset=1), "a")
    with pytest.warns(SampledLoopWarning, match="a -> c -> a.*delay is missing"):
        result = run(d)
    both = scipy.optimize.brentq(lambda a: a + a**3 - 4, 0, 2, xtol=1e-15)
    close(result["a"], [0, 0, 2, 2, both, both, 6 - both**3])
    close(result["c"], [0, 0, 0, 0, *[both**3] * 3])


def test_a_loop_that_flows_inside_a_sampled_one():
    d = diagram(0.05, 0.4, e=(b.Sum("+--"), [1, "y", "held"]), y=(b.StateSpace(0, 1, 1, 1), "e"))
    d.add("held", b.Gain(2, sample_time=0.2), "y")
    result = run(d)
    # At a hit y = x + 1 − 3y. Until the next, y = (x + 1 − held) / 2 and x′ = y − x.
    x = 0.5 * (1 - np.exp(-result.time[:5] / 2))
    close(result["y"][:5], [*(x[:4] + 0.5) / 2, (x[4] + 1) / 4], atol=1e-8)
    assert loops(d) == ["e -> y -> held -> e (linear)"]


def test_a_loop_in_a_disabled_subsystem_needs_no_root():
    inner = root_of("z * z - u", 1, u=b.Input())
    inner.add("y", b.Output(), "z")
    d = diagram(1, 3, u=samples([4, -1, 9, 9]))
    d.add("s", b.Subsystem(inner), {"u": "u", "enable": "u"})
    close(bl.simulate(d)["s/y"], [2, 2, 3, 3])


def test_a_loop_through_an_enabled_subsystem():
    inner = diagram(None, None, u=b.Input(), k=(b.Gain(3), "u"), y=(b.Output(), "k"))
    d = diagram(1, 3, t=b.Clock(), on=samples([1, 1, 0, 1]), e=(b.Sum("+-"), ["t", "s"]))
    d.add("s", b.Subsystem(inner), {"u": "e", "enable": "on"})
    close(run(d)["e"], [0, 0.25, 1.25, 0.75])


def test_a_part_is_exported_without_the_rest_of_its_loop(tmp_path):
    d = diagram(1, 1, e=(b.Sum("+-"), [1, "y"]), y=(b.Gain(3), "e"))
    close(exported(d, tmp_path, (2, 1), [1, 2], subsystem="y"), [[3], [6]])


def lag_with_cubic():
    """x′ = z − x, where z³ + z = u."""
    d = root_of("z ** 3 + z - u", u=b.Input(2))
    d.add("x", b.TransferFunction(1, [1, 1]), "z")
    return d


def test_trim_and_linearize_solve_them():
    d = lag_with_cubic()
    rest = bl.trim(d, {"x": 2}, step=0.1)
    close(rest.parameters["u"], 10)
    model = bl.linearize(d, "u", "x", at=rest, step=0.1)
    close(model.C @ model.B, [[1 / 13]])


def test_a_linear_model_opens_the_loop():
    d = diagram(r=b.Input(), e=(b.Sum("+-"), ["r", "y"]), y=(b.StateSpace(-1, 1, 1, 3), "e"))
    closed, opened = bl.linearize(d, "r", "y"), bl.linearize(d, loop="y")
    close([closed.A.item(), closed.D.item()], [-1.25, 0.75])
    close([opened.A.item(), opened.D.item()], [-1, 3])


@pytest.mark.filterwarnings("ignore:the algebraic loop")
def test_a_sampled_loop_has_a_linear_model():
    plant = b.DiscreteStateSpace(0.5, 1, 1, 3, sample_time=0.1)
    d = diagram(r=b.Input(), e=(b.Sum("+-"), ["r", "y"]), y=(plant, "e"))
    d.add("z", b.Solve(sample_time=0.1), "f")
    d.add("f", *expression("1e-9 * (2 * z - y)", z="z", y="y"))
    model = bl.linearize(d, "r", "z")
    close([model.A.item(), model.D.item()], [0.25, 0.375])
    close(bl.trim(d, {"z": 5}).parameters["r"], 12)


def test_the_graphs_derivative_is_that_of_the_equation():
    d = diagram(x=(b.Integrator(2), "z"), z=expression("x - z ** 3", x="x", z="z"))
    program = compile(d).program
    state = next(state for state in program.states if state.derivative is not None)
    slope = jacobian(program.graph, state.derivative, state.refs).refs
    at = Evaluation(program.graph, 1, lambda leaf: np.full((1, 1), 2.0))
    close(at(slope), [[0.25]])


def test_run_check_and_the_drawing_show_each_loop(command, tmp_path):
    d = diagram(0.5, 1, e=(b.Sum("+-"), [1, "y"]), y=(b.Gain(3), "e"))
    bl.save(d, tmp_path / "loop.yaml")
    for text in (
        command("run loop.yaml"),
        command("check loop.yaml"),
        html.unescape(d._repr_svg_()),
    ):
        assert "Solved the algebraic loop e -> y -> e (linear)" in text
