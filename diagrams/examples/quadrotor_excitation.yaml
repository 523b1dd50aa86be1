format: 1
description: One random flight for fitting a Koopman model; sweep it for the data
step: 1 ms
stop: 5 s
record_every: 50 ms

parameters:
  size: {value: 0.6, range: [0.1, 1], uniform: [0.1, 1]}
  # Three sines, a row each, for x, y and z
  frequency: {value: [[0.1, 0.15, 0.2], [0.3, 0.25, 0.35], [0.45, 0.5, 0.4]], uniform: [0.1, 0.5]}
  phase: {value: [[0, 1, 2], [3, 4, 5], [6, 1, 3]], uniform: [0, 6.2832]}
  heading: {value: 0, uniform: [-3.1416, 3.1416]}
  turning: {value: 0.5, uniform: [-1, 1]}

blocks:
  wanted_position:
    {type: Expression, expr: "$size * [1, 1, 0.5] * ([1, 1, 1] @ sin(2 * pi * $frequency * t + $phase))"}
  wanted_velocity:
    type: Expression
    expr: "$size * [1, 1, 0.5] * ([1, 1, 1] @ (2 * pi * $frequency * cos(2 * pi * $frequency * t + $phase)))"
  wanted_yaw: {type: Expression, expr: $heading + $turning * t}

  position_pd:
    type: Expression
    expr: 4 * (p_wanted - p) + 3 * (v_wanted - v)
    inputs: [wanted_position, plant.position, wanted_velocity, plant.velocity]
  command: {type: ThrustAndAttitude, mass: 1.2, inputs: [position_pd, wanted_yaw, "plant.attitude[2]"]}
  attitude_error: {type: AttitudeError, inputs: [command.attitude, plant.attitude]}
  attitude_pd:
    {type: Expression, expr: "[0.6, 0.6, 0.3] * e - [0.14, 0.14, 0.15] * rates", inputs: [attitude_error, plant.rates]}
  asked: {type: Mux, inputs: [command.thrust, attitude_pd]}
  dither: {type: Noise, std: "$size * [2.3, 0.087, 0.087, 0.029]", sample_time: 50 ms}
  dithered: {type: Sum, inputs: [asked, dither]}
  control:
    {type: Saturation, lower: [4, -0.5, -0.5, -0.07], upper: [24, 0.5, 0.5, 0.07], sample_time: 50 ms, inputs: dithered}

  mixer: {type: Mixer, inputs: ["control[0]", "control[1:4]"]}
  rotors: {type: Rotors, initial: 495.2, inputs: mixer}
  plant:
    type: Quadrotor
    mass: 1.2
    inertia: [0.013, 0.013, 0.024]
    attitude: [0, 0, $heading]
    inputs: [rotors.thrust, rotors.torque]
  state: {type: Mux, inputs: [plant.position, plant.velocity, plant.attitude, plant.rates]}

  position: {type: Scope, unit: m, inputs: [wanted_position, plant.position]}
  attitude: {type: Scope, inputs: plant.attitude}
  torque: {type: Scope, unit: N·m, inputs: "control[1:4]"}
