format: 1
description: A buck converter at 50 kHz, whose diode stops the current in each period
step: 1 us
stop: 40 ms

parameters:
  supply: {value: 24, range: [5, 48]}
  duty: {value: 0.33, range: [0, 1]}
  load: {value: 50, range: [1, 100]}
  inductance: 20e-6
  capacitance: 100e-6

blocks:
  switch: {type: Pulse, period: 20 us, duty: $duty, amplitude: $supply}
  coil: {type: Expression, expr: (u - v) / $inductance, inputs: {u: switch, v: voltage}}
  # The diode lets no current flow back.
  current: {type: Integrator, lower: 0, inputs: coil}
  charging:
    {type: Expression, expr: (i - v / $load) / $capacitance, inputs: {i: current, v: voltage}}
  voltage: {type: Integrator, inputs: charging}
  output: {type: Scope, unit: V, inputs: voltage}
  inductor: {type: Scope, unit: A, inputs: current}
