format: 1
description: An ARX model predicts a quadrotor's roll 50 ms ahead
step: 1 ms
stop: 5 s

parameters:
  attitude_kp: {value: 5, range: [1, 15]}
  attitude_kd: {value: 0.5, range: [0.2, 2]}
  adapt: false

blocks:
  # The attitude loop follows a random roll command
  draws: {type: Noise, std: 0.2, sample_time: 400 ms}
  command: {type: LowPass, cutoff: 2, inputs: draws}
  angles: {type: Gain, gain: [1, 0, 0], inputs: command}
  attitude_error: {type: AttitudeError, inputs: [angles, plant.attitude]}
  rate_error: {type: Gain, gain: -1, inputs: plant.rates}
  attitude_pd:
    {type: PD, kp: $attitude_kp, kd: $attitude_kd, sample_time: 5 ms, inputs: [attitude_error, rate_error]}
  mixer: {type: Mixer, inputs: {thrust: 13.7, torque: attitude_pd}}
  rotors: {type: Rotors, inputs: mixer}
  plant: {type: Quadrotor, mass: 1.4, inputs: {thrust: rotors.thrust, torque: rotors.torque}}

  # Fitted on another run, as docs/arx.md shows
  predictor:
    type: ARXPredictor
    model: roll_arx.npz
    steps: 5
    adapt: $adapt
    sample_time: 10 ms
    inputs: {u: command, measurement: "plant.attitude[0]"}
  predicted: {type: Delay, samples: 5, inputs: predictor}
  miss: {type: Sum, signs: +-, sample_time: 10 ms, inputs: [predicted, "plant.attitude[0]"]}

  roll: {type: Scope, unit: rad, inputs: [command, "plant.attitude[0]", predictor]}
  prediction_error: {type: Scope, unit: rad, inputs: miss}
