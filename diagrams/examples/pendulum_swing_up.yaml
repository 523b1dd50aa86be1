format: 1
description: A DDPG agent swings up a pendulum with a motor too weak to lift it
step: 10 ms
stop: 10 s

parameters:
  release: {value: 3.14, range: [-3.14, 3.14], uniform: [-3.14, 3.14]} # rad from upright
  mass: {value: 1, range: [0.5, 1.5]} # of a rod 1 m long, kg

blocks:
  observation: {type: Expression, expr: "[cos(a), sin(a), w]", inputs: {a: angle, w: rate}}
  reward:
    type: Expression
    expr: -(a**2 + 0.1 * w**2 + 0.001 * u**2)
    inputs: {a: tilt, w: rate, u: actor}
  actor:
    type: Actor
    lower: -2
    upper: 2
    model: pendulum_swing_up.npz
    sample_time: 50 ms
    inputs: [observation, reward]

  rod: {type: Expression, expr: 1.5 * 9.81 * sin(a) + 3 * u / $mass, inputs: {a: angle, u: actor}}
  rate: {type: Integrator, inputs: rod}
  angle: {type: Integrator, initial: $release, inputs: rate}
  tilt: {type: WrapAngle, inputs: angle}

  height: {type: Scope, unit: m, inputs: {tip: "observation[0]"}}
  torque: {type: Scope, unit: N·m, inputs: actor}
