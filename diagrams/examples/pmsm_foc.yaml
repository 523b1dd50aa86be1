format: 1
description: Field-oriented control of a motor, through an inverter that switches at 10 kHz
step: 100 us
stop: 0.4 s
solver: auto # exported C needs it too, to find the edges

parameters:
  speed: {value: 200, range: [-300, 300]} # rad/s
  load: {value: 0.4, range: [-1, 1]} # N·m, from 0.2 s on
  supply: {value: 48, range: [24, 60]}
  dead_time: {value: 0, range: [0, 5e-6]}
  current_limit: {value: 10, range: [2, 20]}
  resistance: 0.5
  inductance: 1e-3
  bandwidth: 3000 # of the current loops, in rad/s

blocks:
  wanted: {type: Step, time: 10 ms, after: $speed}
  speed_loop:
    type: PID
    kp: 0.25
    ki: 20
    lower: -$current_limit
    upper: $current_limit
    sample_time: 1 ms
    inputs: {u: wanted, measurement: motor.speed}

  # It samples where the pulses are furthest away, so it sees the mean of the current's ripple
  current_loops:
    type: Subsystem
    sample_time: 100 us
    inputs: [speed_loop, motor.current, motor.electrical_angle]
    diagram:
      blocks:
        iq: {type: Input}
        phases: {type: Input}
        angle: {type: Input}
        wanted: {type: Mux, inputs: [0, iq]}
        flat: {type: Clarke, inputs: phases}
        dq: {type: Park, inputs: [flat, angle]}
        pi: # its zero cancels the winding's pole
          type: PID
          kp: $bandwidth * $inductance
          ki: $bandwidth * $resistance
          lower: -$supply / sqrt(3)
          upper: $supply / sqrt(3)
          inputs: {u: wanted, measurement: dq}
        voltage: {type: Park, inverse: true, inputs: [pi, angle]}
        modulation: {type: SpaceVectorModulation, inputs: [voltage, $supply]}
        computing: {type: UnitDelay, initial: 0.5, inputs: modulation}
        duty: {type: Output, inputs: computing}

  high: {type: PWM, period: 100 us, align: center, dead_time: $dead_time, inputs: current_loops}
  low:
    {type: PWM, period: 100 us, align: center, dead_time: $dead_time, complement: true, inputs: current_loops}
  bridge: # while both switches of a leg are off, its current chooses a diode
    type: Expression
    expr: $supply * (high + (1 - high - low) * (0.5 - 0.5 * tanh(i / 0.05)))
    inputs: {high: high, low: low, i: motor.current}
  brake: {type: Step, time: 0.2 s, after: $load}
  motor:
    type: PMSM
    resistance: $resistance
    inductance: $inductance
    flux: 0.02
    pole_pairs: 4
    inertia: 2e-4
    damping: 1e-4
    inputs: [bridge, brake]

  speeds: {type: Scope, inputs: [wanted, motor.speed]}
  currents: {type: Scope, inputs: motor.current}
  rotor_frame: {type: Scope, inputs: motor.dq}
