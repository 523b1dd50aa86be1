format: 1
description: Robertson's stiff chemistry, whose reactions differ in speed by nine orders of magnitude
step: 100 ms
stop: 400 s
solver: auto # also in exported C, whose own default is rk4

parameters:
  k1: 0.04
  k2: 3e7
  k3: 1e4

blocks:
  decay: {type: Gain, gain: $k1, inputs: A}
  pairing: {type: Expression, expr: $k2 * B**2, inputs: {B: B}}
  recovery: {type: Expression, expr: $k3 * B * C, inputs: {B: B, C: C}}
  change_A: {type: Sum, signs: -+, inputs: [decay, recovery]}
  change_B: {type: Sum, signs: +--, inputs: [decay, recovery, pairing]}
  A: {type: Integrator, initial: 1, inputs: change_A}
  B: {type: Integrator, inputs: change_B}
  C: {type: Integrator, inputs: pairing}
  species: {type: Scope, inputs: [A, C]}
  intermediate: {type: Scope, inputs: B}
