"""Jaxonomy: RK4 in float64, the whole run under one `jit`."""

import jax
import jax.numpy as jnp
import jaxonomy as jx
import numpy as np
from jaxonomy import library

from . import equations as eq
from . import harness

jax.config.update("jax_enable_x64", True)
jx.logging.set_log_level("WARNING")


class Plant(jx.LeafSystem):
    def __init__(self):
        super().__init__()
        self.declare_input_port()
        self.declare_continuous_state(default_value=jnp.array(eq.START), ode=self.slope)
        self.declare_continuous_state_output()

    def slope(self, t, state, command):
        return jnp.stack(eq.derivative(state.continuous_state, command))


class Sampled(jx.LeafSystem):
    def __init__(self, function, inputs, ticks, start, **parameters):
        super().__init__()
        for _ in range(inputs):
            self.declare_input_port()
        for name, value in parameters.items():
            self.declare_dynamic_parameter(name, value)
        self.declare_output_port(
            lambda t, state, *inputs, **parameters: jnp.stack(function(t, *inputs, **parameters)),
            period=ticks * eq.STEP,
            default_value=jnp.array(start),
            requires_inputs=True,
        )


def build_quadrotor():
    def steer(t, x, kp):
        return eq.position_loop(t, x, kp, jnp)

    def level(t, x, wanted):
        return eq.attitude_loop(x, wanted, jnp)

    builder = jx.DiagramBuilder()
    plant = builder.add(Plant())
    outer = builder.add(Sampled(steer, 1, eq.POSITION_TICKS, eq.LEVEL, kp=4.0))
    inner = builder.add(Sampled(level, 2, eq.ATTITUDE_TICKS, eq.HOVER))
    builder.connect(plant.output_ports[0], outer.input_ports[0])
    builder.connect(plant.output_ports[0], inner.input_ports[0])
    builder.connect(outer.output_ports[0], inner.input_ports[1])
    builder.connect(inner.output_ports[0], plant.input_ports[0])
    return builder, plant, outer


def options(**more):
    # No `max_major_steps`: with it, every call loops that many times.
    return jx.SimulatorOptions(
        ode_solver_method="rk4", max_minor_step_size=eq.STEP, validate=False, **more
    )


def runner(diagram, steps, blocks):
    context = diagram.create_context()
    signals = {str(n): block.output_ports[0] for n, block in enumerate(blocks)}
    settings = options(buffer_length=steps * 5 // 4 + 10)

    def run():
        span = 0.0, steps * eq.STEP
        result = jx.simulate(diagram, context, span, settings, recorded_signals=signals)
        # Rounding leaves slivers of steps, each with a row.
        rows = np.searchsorted(result.time, (np.arange(steps + 1) - 1e-6) * eq.STEP)
        return np.column_stack([result.outputs[name] for name in signals])[rows]

    return run


def quadrotor(steps):
    builder, plant, _ = build_quadrotor()
    position = builder.add(library.FeedthroughBlock(lambda x: x[:3]))
    builder.connect(plant.output_ports[0], position.input_ports[0])
    return runner(builder.build(), steps, [position])


def chain(steps, count):
    builder, lags = jx.DiagramBuilder(), []
    source = builder.add(library.Sine(frequency=2 * np.pi))
    for rate in eq.lag_rates(count):
        error = builder.add(library.Adder(2, operators="+-"))
        gain = builder.add(library.Gain(rate))
        lag = builder.add(library.Integrator(1.0))
        builder.connect(source.output_ports[0], error.input_ports[0])
        builder.connect(lag.output_ports[0], error.input_ports[1])
        builder.connect(error.output_ports[0], gain.input_ports[0])
        builder.connect(gain.output_ports[0], lag.input_ports[0])
        lags.append(source := lag)
    return runner(builder.build(), steps, [lags[i] for i in eq.WATCHED])


def advancer(diagram):
    settings = options()
    solver = jx.ODESolver(diagram, options=settings.ode_options)
    simulator = jx.Simulator(diagram, ode_solver=solver, options=settings)
    return lambda context, end: simulator.advance_to(end, context).context


def stepped(steps):
    builder, plant, _ = build_quadrotor()
    diagram = builder.build()
    start, advance = diagram.create_context(), jax.jit(advancer(diagram))

    def run():
        context = start
        for tick in range(steps):
            context = advance(context, (tick + 1) * eq.STEP)
        return [np.asarray(context[plant.system_id].continuous_state)[:3]]

    return run


def batch(steps, runs):
    """A row for each run: its final position. The last run has the example's gain."""
    builder, plant, outer = build_quadrotor()
    diagram = builder.build()
    start, advance = diagram.create_context(), advancer(diagram)

    def final_position(kp):
        tuned = start[outer.system_id].with_parameter("kp", kp)
        context = advance(start.with_subcontext(outer.system_id, tuned), steps * eq.STEP)
        return context[plant.system_id].continuous_state[:3]

    sweep, gains = jax.jit(jax.vmap(final_position)), jnp.linspace(2, 4, runs)
    return lambda: np.asarray(sweep(gains))


if __name__ == "__main__":
    harness.main("jaxonomy", quadrotor, chain, stepped, batch, compiles_on_first_run=True)
