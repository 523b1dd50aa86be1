format: 1
description: A quadrotor flies a 2 m circle under cascaded PD control
step: 1 ms
stop: 20 s

parameters:
  mass: {value: 1.4, range: [0.5, 2.5]}
  yaw: {value: 0, range: [-3.14, 3.14]}
  position_kp: {value: 4, range: [0, 15]}
  position_kd: {value: 3, range: [0, 8]}
  attitude_kp: {value: 5, range: [0, 15]}
  attitude_kd: {value: 0.5, range: [0, 2]}

blocks:
  reference: {type: Trajectory, shape: circle, size: 2, period: 10 s, center: [0, 0, 1], yaw: $yaw}

  # The position loop, at 50 ms
  position_error: {type: Sum, signs: +-, inputs: [reference.position, plant.position]}
  velocity_error: {type: Sum, signs: +-, inputs: [reference.velocity, plant.velocity]}
  position_pd:
    {type: PD, kp: $position_kp, kd: $position_kd, sample_time: 50 ms, inputs: [position_error, velocity_error]}
  acceleration: {type: Sum, sample_time: 50 ms, inputs: [reference.acceleration, position_pd]}
  command:
    type: ThrustAndAttitude
    mass: $mass
    sample_time: 50 ms
    inputs: {acceleration: acceleration, yaw: reference.yaw, heading: "plant.attitude[2]"}

  # The attitude loop, at 5 ms
  attitude_error: {type: AttitudeError, max_yaw: 0.12, inputs: [command.attitude, plant.attitude]}
  rate_error: {type: Gain, gain: -1, inputs: plant.rates}
  attitude_pd:
    {type: PD, kp: $attitude_kp, kd: $attitude_kd, sample_time: 5 ms, inputs: [attitude_error, rate_error]}
  mixer: {type: Mixer, inputs: {thrust: command.thrust, torque: attitude_pd}}

  # The vehicle, continuous
  rotors: {type: Rotors, inputs: mixer}
  plant: {type: Quadrotor, mass: $mass, inputs: {thrust: rotors.thrust, torque: rotors.torque}}

  position: {type: Scope, inputs: [reference.position, plant.position]}
  attitude: {type: Scope, inputs: [command.attitude, plant.attitude]}
  speeds: {type: Scope, inputs: rotors.speeds}
  path: {type: XYScope, inputs: ["plant.position[0]", "plant.position[1]"]}
