format: 1
description: MPC at 50 ms on the equations linearised at hover, as a baseline for the Koopman MPC
step: 1 ms
stop: 20 s

parameters:
  tilt_limit: {value: 0.785, range: [0.1, 1.1]}
  yaw: {value: 0, range: [-3.14, 3.14]}
  # 1 gives the sensors a noise of 2 cm, 3 cm/s, 3 mrad and 10 mrad/s
  noise: {value: 0, range: [0, 2]}
  spreads: [0.02, 0.02, 0.02, 0.03, 0.03, 0.03, 0.003, 0.003, 0.003, 0.01, 0.01, 0.01]

blocks:
  reference: {type: Trajectory, shape: figure8, size: 2, period: 5 s, center: [0, 0, 1], yaw: $yaw, preview: 20}
  smoothed: {type: SmoothPreview, sample_time: 50 ms, inputs: [reference.preview, state]}
  mpc:
    type: HoverMPC
    mass: 1.2
    inertia: [0.013, 0.013, 0.024]
    lag: 20 ms
    horizon: 20
    control_horizon: 10
    Q: [100, 100, 100, 5, 5, 5, 0, 0, 10, 0.05, 0.05, 0.05]
    R: [0.01, 1, 1, 1]
    R_change: [0.01, 1, 1, 1]
    u_min: [4, -0.5, -0.5, -0.07]
    u_max: [24, 0.5, 0.5, 0.07]
    x_min: [-.inf, -.inf, -.inf, -.inf, -.inf, -.inf, -$tilt_limit, -$tilt_limit, -.inf, -.inf, -.inf, -.inf]
    x_max: [.inf, .inf, .inf, .inf, .inf, .inf, $tilt_limit, $tilt_limit, .inf, .inf, .inf, .inf]
    disturbance_gain: 0.3
    measurement_noise: $noise * $spreads
    process_noise: [0.001, 0.001, 0.001, 0.05, 0.05, 0.05, 0.005, 0.005, 0.005, 0.1, 0.1, 0.1]
    sample_time: 50 ms
    inputs: {measurement: measured, reference: smoothed}
  mixer: {type: Mixer, inputs: ["mpc[0]", "mpc[1:4]"]}
  rotors: {type: Rotors, initial: 495.2, inputs: mixer}
  plant: {type: Quadrotor, mass: 1.2, inertia: [0.013, 0.013, 0.024], inputs: [rotors.thrust, rotors.torque]}
  state: {type: Mux, inputs: [plant.position, plant.velocity, plant.attitude, plant.rates]}
  sensor_noise: {type: Noise, std: $noise * $spreads, sample_time: 50 ms}
  measured: {type: Sum, inputs: [state, sensor_noise]}

  position: {type: Scope, inputs: [reference.position, plant.position]}
  attitude: {type: Scope, inputs: plant.attitude}
  thrust: {type: Scope, unit: N, inputs: {asked: "mpc[0]", given: rotors.thrust}}
  path: {type: XYScope, inputs: ["plant.position[0]", "plant.position[1]"]}
