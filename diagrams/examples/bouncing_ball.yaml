format: 1
description: A ball dropped from 1 m bounces until it rests, by resetting an integrator
step: 1 ms
stop: 3 s

parameters:
  restitution: {value: 0.7, range: [0, 1]}

blocks:
  impact: {type: Expression, expr: h <= 0 and v < 0, inputs: {h: height.state, v: velocity.state}}
  rebound: {type: Gain, gain: -$restitution, inputs: velocity.state}
  velocity: {type: Integrator, inputs: {u: -9.81, reset: impact, initial: rebound}}
  height: {type: Integrator, initial: 1, lower: 0, inputs: velocity}
  ball: {type: Scope, unit: m, inputs: height}
  speed: {type: Scope, unit: m/s, inputs: velocity}
