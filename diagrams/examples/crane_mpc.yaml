format: 1
description: MPC at 100 ms moves a crane's load 5 m, within limits on acceleration, speed and swing
step: 1 ms
stop: 15 s

parameters:
  swing_limit: {value: 0.1, range: [0.02, 0.3]}
  rope: {value: 3, range: [1, 6]}

blocks:
  ref: {type: Step, time: 1, after: [5, 0, 0, 0]}
  mpc:
    type: MPC
    # The trolley's position and speed, and the angle and rate of a 3 m rope
    A: [[0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1], [0, 0, -3.27, 0]]
    B: [0, 1, 0, -0.3333]
    continuous: true
    Q: [1, 0, 50, 5]
    R: 0.1
    horizon: 30
    u_min: -1
    u_max: 1
    u_rate: 3
    x_min: [-.inf, -1.2, -$swing_limit, -.inf]
    x_max: [.inf, 1.2, $swing_limit, .inf]
    slack_weight: 1e6
    sample_time: 100 ms
    inputs: {state: crane, reference: ref}
  rates:
    type: Expression
    expr: "[x[1], a, x[3], -(9.81 * sin(x[2]) + a * cos(x[2])) / $rope]"
    inputs: {x: crane, a: mpc}
  crane: {type: Integrator, initial: [0, 0, 0, 0], inputs: rates}

  trolley: {type: Scope, unit: "m, m/s", inputs: {wanted: "ref[0]", position: "crane[0]", speed: "crane[1]"}}
  swing: {type: Scope, unit: rad, inputs: {angle: "crane[2]"}}
  acceleration: {type: Scope, unit: m/s², inputs: mpc}
