format: 1
description: A relay with hysteresis keeps a room within 1 °C of its set point
step: 1 s
stop: 4 h

parameters:
  set_point: {value: 20, range: [10, 30]}
  outside: {value: 5, range: [-20, 20]}
  band: {value: 1, range: [0.1, 3]}

blocks:
  error: {type: Sum, signs: +-, inputs: [$set_point, room]}
  heater: {type: Relay, lower: -$band, upper: $band, on: 3000, off: 0, inputs: error}
  # 100 W/K through the walls, and 360 kJ/K of heat capacity
  warming:
    {type: Expression, expr: (power - 100 * (T - $outside)) / 360e3, inputs: {power: heater, T: room}}
  room: {type: Integrator, initial: 15, inputs: warming}
  temperature: {type: Scope, unit: °C, inputs: room}
  power: {type: Scope, unit: W, inputs: heater}
