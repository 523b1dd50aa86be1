format: 1
description: An LQR at 10 ms balances a pendulum on a cart, and moves the cart 1 m
step: 1 ms
stop: 10 s

parameters:
  release: {value: 0.2, range: [-0.6, 0.6]}
  target: {value: 1, range: [-2, 2]}
  M: 0.5 # the cart, kg
  m: 0.2 # the bob, kg
  l: 0.5 # the rod, m

blocks:
  ref: {type: Step, time: 4, after: [$target, 0, 0, 0]}
  lqr:
    type: LQR
    A: [[0, 1, 0, 0], [0, 0, -9.81 * $m / $M, 0], [0, 0, 0, 1], [0, 0, 9.81 * ($M + $m) / ($M * $l), 0]]
    B: [0, 1 / $M, 0, -1 / ($M * $l)]
    Q: [10, 1, 50, 1]
    R: 1
    sample_time: 10 ms
    inputs: {state: state, reference: ref}
  cart:
    type: Expression
    expr: (F + $m * sin(x[2]) * ($l * x[3]**2 - 9.81 * cos(x[2]))) / ($M + $m * sin(x[2])**2)
    inputs: {F: lqr, x: state}
  rates:
    type: Expression
    expr: "[x[1], a, x[3], (9.81 * sin(x[2]) - a * cos(x[2])) / $l]"
    inputs: {a: cart, x: state}
  # The cart's position and speed, and the rod's angle from upright and its rate
  state: {type: Integrator, initial: [0, 0, $release, 0], inputs: rates}

  position: {type: Scope, unit: m, inputs: {wanted: "ref[0]", cart: "state[0]"}}
  angle: {type: Scope, unit: rad, inputs: {rod: "state[2]"}}
  force: {type: Scope, unit: N, inputs: lqr}
