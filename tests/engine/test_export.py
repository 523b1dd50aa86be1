import subprocess

import numpy as np
import pytest
from c_code import cc, exported, side_by_side, simulated_as_exported
from helpers import DISTINCT_EXAMPLES, block_of, diagram, wave
from typer.testing import CliRunner

import blockloop as bl
from blockloop import blocks as b
from blockloop.cli.main import app
from blockloop.engine.ir.ops import EXACT, MATH, Op

CONTROLLER = ["position_error", "velocity_error", "position_pd", "acceleration", "command"]
CONTROLLER += ["attitude_error", "rate_error", "attitude_pd", "mixer"]


def assert_like_simulation(d, folder, dtype="float64", tolerance=1e-9, **options):
    result = simulated_as_exported(d, **options)
    wanted = side_by_side(result, result.signals)
    rows = exported(d, folder, wanted.shape, dtype=dtype, record=result.signals, **options)
    np.testing.assert_allclose(rows, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", DISTINCT_EXAMPLES)
def test_an_example_is_its_simulation_or_is_refused_by_name(name, tmp_path):
    d = bl.load(name)
    model = bl.Simulation(d, compiled=False)
    callers = {call.block for call in model.traced.calls}
    if callers:
        with pytest.raises(bl.DiagramError, match=f"'{min(callers)}'.* Python"):
            bl.export_c(d, tmp_path)
        assert not list(tmp_path.iterdir())
    else:
        # While that controller learns, its loop amplifies a change of one ulp to 1e-8.
        ticks = min(model.settings.last_tick, 100 if name == "quasi_arx_control" else 5000)
        assert_like_simulation(d, tmp_path, stop=ticks * model.settings.step)


class Looping(bl.Block):
    def output(self, t, x, u):
        last, each = self.context.scan(lambda k, a: ([np.sin(a) + k * u], [a[0] * t]), 5, u)
        return np.concatenate([last, each])


def large_arrays():
    def indexed(u):
        index, copy = np.floor(20 + 9 * u[0]).astype(int), u.copy()
        copy[index] = u[1]
        return copy + u[index]

    A = np.cos(np.arange(1600.0).reshape(40, 40)) / 40 - np.eye(40)
    d = diagram(
        u=wave(40),
        system=(b.StateSpace(A, np.eye(40), np.eye(40)), "u"),
        held=(b.ZeroOrderHold(sample_time=0.03, sample_offset=0.05), "system"),
        before=(b.UnitDelay(), "held"),
        late=(b.TransportDelay(0.505), "u[0]"),
        indexed=(block_of(indexed), "u"),
        loop=(Looping(sample_time=0.02), "u[0:3]"),
        matrix=(block_of(lambda u: np.outer(u[:2], u[2:5])), "u"),
        table=(b.Lookup1D(np.linspace(-2, 2, 50), np.cos(np.arange(50))), "u[0]"),
        noise=b.Noise(std=np.ones(40), sample_time=0.02),
        dice=b.Noise(sample_time=0.03),
        pulse=b.Pulse(0.1),
    )
    for i in range(40):
        d.add(f"error{i}", b.Sum("+-"), [f"lag{i - 1}" if i else "u[0]", f"lag{i}"])
        d.add(f"lag{i}", b.Integrator(i), f"error{i}")
    return d


@pytest.mark.parametrize("solver", ["euler", "heun", "rk4"])
def test_loops_tables_and_random_streams(solver, tmp_path):
    assert_like_simulation(large_arrays(), tmp_path, solver=solver, seed=2**53 - 1)


def test_floats_keep_the_random_streams_and_the_edges(tmp_path):
    assert_like_simulation(large_arrays(), tmp_path, "float32", 2e-4, seed=2**53 - 1)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-4)])
def test_every_function(dtype, tolerance, tmp_path):
    def functions(u):
        a, c = 0.5 + u / 5
        return np.array(
            [op.function(*[a + (op is Op.ACOSH), c][: op.operands]) for op in MATH + EXACT]
        )

    d = diagram(u=wave(2), y=(block_of(functions), "u"))
    assert_like_simulation(d, tmp_path, dtype, tolerance)


def test_a_subsystem_keeps_its_shapes_rates_parameters_and_noise(tmp_path):
    inner = diagram(
        error=b.Input(),
        before=(b.UnitDelay(), "error"),
        noise=b.Noise(sample_time=0.05),
        pid=(b.PID("$gain", 2, sample_time=0.02), "before"),
        total=(b.Sum(), ["pid", "noise"]),
        y=(b.Output(), "total"),
    )
    d = diagram(u=b.Sine([1, 2], sample_time=0.03), on=b.Pulse(0.4))
    d.parameter("gain", 3)
    d.add("control", inner, {"error": "u", "enable": "on"})
    d.add("python", b.Callback(np.sin, 2, sample_time=0.01), "control")
    result = bl.simulate(d)
    inputs = side_by_side(result, ["u", "on"])
    rows = exported(d, tmp_path, (101, 2), inputs, subsystem="control")
    np.testing.assert_allclose(rows, result["control"], atol=1e-12)


def test_the_quadrotors_controller_is_cut_out_of_its_diagram(tmp_path):
    d = bl.load("quadrotor_pd")
    header = bl.export_c(d, tmp_path, subsystem=CONTROLLER)[0].read_text()
    inputs = header.split("_parameters;")[1].split("_inputs;")[0]
    signals = [line.split("/* ")[1].removesuffix(" */") for line in inputs.splitlines()[3:-1]]
    result = bl.simulate(d, stop=2, record=[*signals, "mixer"])
    rows = exported(d, tmp_path, (2001, 4), side_by_side(result, signals), subsystem=CONTROLLER)
    np.testing.assert_allclose(rows, result["mixer"], rtol=1e-9)


def test_a_stop_gives_its_last_outputs_and_a_failure_gives_none(tmp_path):
    d = diagram(t=b.Clock(), late=(b.Expression("t > 0.025"), "t"), y=(b.Output(), "t"))
    stops, fails = d.copy(), d.copy()
    stops.add("end", b.Stop(), "late")
    fails.add("log", b.Expression("log(1 - late)"), "late")
    np.testing.assert_equal(exported(stops, tmp_path, 9), [0, 0.01, 0.02, 0.03])
    np.testing.assert_equal(exported(fails, tmp_path, 9, record="log"), [0, 0, 0, np.nan])


def test_two_exports_with_awkward_names_link_into_one_program(tmp_path):
    d = bl.Diagram(step=1, description="*/ #error /* ??/\n#error \\")
    d.parameter("double", 2)
    for name in ("int", "a b", "a-b", "2θ", "θ", "NAN", 'é*"\\??='):
        d.add(name, b.Input())
    d.add("gain", b.Gain("$double"), "int")
    d.add("x", b.Output(), "gain")
    d.add('say "%s" \\', b.Assert(), "a b")
    files = [bl.export_c(d, tmp_path, name="one")[1]]
    files += [bl.export_c(d, tmp_path, name="../2", dtype="float32")[1]]
    files += [bl.export_c(bl.Diagram(step=1), tmp_path)[1], tmp_path / "main.c"]
    files[-1].write_text("""
        #include <stdio.h>
        #include "one.h"
        #include "n2.h"
        int main(void) {
            one_parameters p; one_state s; one_inputs in = {0}; one_outputs out;
            n2_parameters q;
            one_defaults(&p); n2_defaults(&q); one_init(&s, &p);
            in.int_ = 3; in.a_b = 1;
            one_step(&s, &in, &out); printf("%g ", out.x);
            p.double_ = 5 * (double)q.double_; one_set(&s, &p);
            one_step(&s, &in, &out); printf("%g ", out.x);
            in.a_b = 0;
            return puts(one_explain(one_step(&s, &in, &out))) < 0;
        }
    """)
    cc("-O2", *files, "-o", tmp_path / "main")
    printed = subprocess.check_output(tmp_path / "main", text=True)
    assert printed.startswith("6 30 block 'say \"%s\" \\': ")


def test_the_command_writes_both_files(tmp_path):
    arguments = ["export", "dc_motor", "--out", str(tmp_path / "c"), "--subsystem", "motor"]
    assert CliRunner().invoke(app, [*arguments, "--dtype", "float32"]).exit_code == 0
    assert "float voltage;" in (tmp_path / "c/motor.h").read_text()
    cc("-Wdouble-promotion", "-c", tmp_path / "c/motor.c", "-o", tmp_path / "motor.o")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subsystem": "moter"}, "Did you mean 'motor'"),
        ({"dtype": "half"}, "'float64' or 'float32'"),
        ({"subsystem": "motor", "record": "ref"}, "'ref' is outside"),
        ({"out": __file__}, "cannot make the folder"),
    ],
)
def test_mistakes_are_named(options, message, tmp_path):
    with pytest.raises(bl.DiagramError, match=message):
        bl.export_c(bl.load("dc_motor"), **{"out": tmp_path} | options)


def test_an_untrained_actor_is_refused(tmp_path):
    d = diagram(0.1, 1, actor=(b.Actor(lower=0, upper=1, sample_time=0.1), [1, 0]))
    with pytest.raises(bl.DiagramError, match=r"'actor'.*no model"):
        bl.export_c(d, tmp_path)


def test_an_input_that_nothing_reads_is_marked(tmp_path):
    header, _ = bl.export_c(bl.load("pendulum_swing_up"), tmp_path, subsystem="actor")
    marked = [line for line in header.read_text().splitlines() if "nothing reads it" in line]
    assert [line.split()[1] for line in marked] == ["reward;"]
