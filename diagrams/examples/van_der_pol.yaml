format: 1
description: Van der Pol's oscillator settles on its limit cycle
step: 1 ms
stop: 40 s

parameters:
  mu: {value: 1, range: [0, 5]}

blocks:
  a: {type: Expression, expr: $mu * (1 - x**2) * v - x, inputs: {x: x, v: v}}
  v: {type: Integrator, inputs: a}
  x: {type: Integrator, initial: 0.1, inputs: v}
  states: {type: Scope, inputs: [x, v]}
  portrait: {type: XYScope, inputs: [x, v]}
