"""Drake: its simulator and stock blocks are C++, and the quadrotor's blocks are Python.

Updates at the same instant all see the values from before it, so the attitude loop gets each
output of the position loop one sample late.
"""

import numpy as np
from pydrake.systems import primitives
from pydrake.systems.analysis import ApplySimulatorConfig, Simulator, SimulatorConfig
from pydrake.systems.framework import DiagramBuilder, LeafSystem

from . import equations as eq
from . import harness


class Plant(LeafSystem):
    def __init__(self):
        super().__init__()
        self.command = self.DeclareVectorInputPort("command", 4)
        self.DeclareStateOutputPort("x", self.DeclareContinuousState(len(eq.START)))

    def DoCalcTimeDerivatives(self, context, derivatives):
        x = context.get_continuous_state_vector().CopyToVector().tolist()
        derivatives.SetFromVector(eq.derivative(x, self.command.Eval(context).tolist()))


class Sampled(LeafSystem):
    def __init__(self, function, sizes, ticks, start):
        super().__init__()
        ports = [self.DeclareVectorInputPort(f"u{n}", size) for n, size in enumerate(sizes)]

        def update(context, state):
            inputs = [port.Eval(context).tolist() for port in ports]
            state.set_value(function(context.get_time(), *inputs))

        self.DeclareStateOutputPort("y", self.DeclareDiscreteState(start))
        self.DeclarePeriodicDiscreteUpdateEvent(ticks * eq.STEP, 0, update)


def build_quadrotor():
    def level(t, x, wanted):
        return eq.attitude_loop(x, wanted)

    builder = DiagramBuilder()
    plant = builder.AddSystem(Plant())
    outer = builder.AddSystem(Sampled(eq.position_loop, [17], eq.POSITION_TICKS, eq.LEVEL))
    inner = builder.AddSystem(Sampled(level, [17, 3], eq.ATTITUDE_TICKS, eq.HOVER))
    builder.Connect(plant.get_output_port(), outer.get_input_port())
    builder.Connect(plant.get_output_port(), inner.get_input_port(0))
    builder.Connect(outer.get_output_port(), inner.get_input_port(1))
    builder.Connect(inner.get_output_port(), plant.get_input_port())
    return builder, plant


def restarter(diagram, start):
    """A function that returns the simulator, set back to time 0."""
    simulator = Simulator(diagram)
    config = SimulatorConfig(
        integration_scheme="runge_kutta3", max_step_size=eq.STEP, use_error_control=False
    )
    ApplySimulatorConfig(config, simulator)

    def restart():
        context = simulator.get_mutable_context()
        diagram.SetDefaultContext(context)
        context.SetTime(0)
        context.SetContinuousState(start)
        simulator.Initialize()
        return simulator

    return restart


def runner(builder, start, steps, blocks):
    sinks = [primitives.LogVectorOutput(b.get_output_port(), builder, eq.STEP) for b in blocks]
    restart = restarter(builder.Build(), start)

    def run():
        simulator = restart()
        simulator.AdvanceTo(steps * eq.STEP)
        logs = [sink.FindMutableLog(simulator.get_mutable_context()) for sink in sinks]
        rows = np.vstack([log.data() for log in logs]).T
        for log in logs:
            log.Clear()
        return rows

    return run


def quadrotor(steps):
    builder, plant = build_quadrotor()
    run = runner(builder, eq.START, steps, [plant])
    return lambda: run()[:, :3]


def chain(steps, count):
    # Adder cannot subtract. Every other lag holds its negative, to keep to three blocks a lag.
    signs = -((-1.0) ** np.arange(count))
    builder, lags = DiagramBuilder(), []
    source = builder.AddSystem(primitives.Sine(1, 2 * np.pi, 0, 1))
    for rate in eq.lag_rates(count):
        error = builder.AddSystem(primitives.Adder(2, 1))
        gain = builder.AddSystem(primitives.Gain(-rate, 1))
        lag = builder.AddSystem(primitives.Integrator(1))
        builder.Connect(source.get_output_port(0), error.get_input_port(0))
        builder.Connect(lag.get_output_port(), error.get_input_port(1))
        builder.Connect(error.get_output_port(), gain.get_input_port())
        builder.Connect(gain.get_output_port(), lag.get_input_port())
        lags.append(source := lag)
    run = runner(builder, signs, steps, [lags[i] for i in eq.WATCHED])
    return lambda: run() * signs[list(eq.WATCHED)]


def stepped(steps):
    restart = restarter(build_quadrotor()[0].Build(), eq.START)

    def run():
        simulator = restart()
        for tick in range(steps):
            simulator.AdvanceTo((tick + 1) * eq.STEP)
        return [simulator.get_context().get_continuous_state_vector().CopyToVector()[:3]]

    return run


if __name__ == "__main__":
    harness.main("drake", quadrotor, chain, stepped)
