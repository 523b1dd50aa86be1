format: 1
description: A DC motor under a speed loop at 20 ms and a current loop at 5 ms
step: 1 ms
stop: 5 s

parameters:
  speed_kp: {value: 15, range: [0, 50]}
  speed_ki: {value: 100, range: [0, 300]}
  load: {value: 0.03, range: [0, 0.1]}

blocks:
  ref: {type: Step, time: 0.1, after: 1}
  speed_error: {type: Sum, signs: +-, inputs: [ref, motor.speed]}
  speed_pi:
    {type: PID, kp: $speed_kp, ki: $speed_ki, lower: -20, upper: 20, sample_time: 20 ms, inputs: speed_error}
  current_error: {type: Sum, signs: +-, inputs: [speed_pi, motor.current]}
  current_pi: {type: PID, kp: 20, ki: 40, lower: -48, upper: 48, sample_time: 5 ms, inputs: current_error}
  load_torque: {type: Step, time: 2.5, after: $load}

  motor:
    type: Subsystem
    inputs: {voltage: current_pi, load: load_torque}
    diagram:
      parameters: {R: 1, L: 0.5, K: 0.01, J: 0.01, b: 0.1}
      blocks:
        voltage: {type: Input}
        load: {type: Input, value: 0}
        across: {type: Expression, expr: v - $K * w, inputs: {v: voltage, w: rotor}}
        winding: {type: TransferFunction, num: [1], den: [$L, $R], inputs: across}
        torque: {type: Expression, expr: $K * i - load, inputs: {i: winding, load: load}}
        rotor: {type: TransferFunction, num: [1], den: [$J, $b], inputs: torque}
        speed: {type: Output, inputs: rotor}
        current: {type: Output, inputs: winding}

  speed: {type: Scope, unit: rad/s, inputs: [ref, motor.speed]}
  current: {type: Scope, unit: A, inputs: [speed_pi, motor.current]}
  voltage: {type: Scope, unit: V, inputs: current_pi}
