format: 1
description: A DDPG agent tunes a quadrotor's PD attitude loop in wind
step: 1 ms
stop: 5 s

parameters:
  learned: {value: 1, range: [0, 1]} # 0 leaves the fixed PD
  kp: {value: 5, range: [0, 40]} # the base gains of roll and pitch
  ki: {value: 0, range: [0, 300]}
  kd: {value: 0.5, range: [0, 3]}
  wind: {value: 1, range: [0, 2]} # a factor, as is the inertia
  inertia: {value: 1, range: [0.5, 1.5]}
  lag: {value: 0.02, range: [0.01, 0.05]}
  square: {value: 0, range: [0, 1]} # above 0, the gusts come as steps

  # What the actor sees and earns
  typical: [0.02, 0.2, 0.005, 1] # the error, its rate, its integral, and the torque
  tolerance: 1 # degrees
  smoothness: 2 # the cost of a change of torque

  # Drawn for each episode
  start: {value: [0.2, -0.15, 0.1], uniform: [-0.25, 0.25]}
  efficiency: {value: [0.9, 1, 0.95, 0.87], uniform: [0.85, 1]}
  steady: {value: [0.8, -0.6, 0.5], uniform: [-1, 1]}
  slow: {value: [0.3, 0.5, 0.4], uniform: [0.2, 0.6]} # Hz
  fast: {value: [1.7, 1.2, 1.5], uniform: [1, 2]}
  slow_phase: {value: [0, 0.3, 0.6], uniform: [0, 1]} # turns
  fast_phase: {value: [0.5, 0.8, 0.1], uniform: [0, 1]}

blocks:
  sensors:
    type: Subsystem
    sample_time: 5 ms
    inputs: [plant.attitude, plant.rates]
    diagram:
      blocks:
        attitude: {type: Input}
        rates: {type: Input}
        angle_noise: {type: Noise, std: [0.001, 0.001, 0.001]}
        rate_noise: {type: Noise, std: [0.01, 0.01, 0.01]}
        angle_error: {type: Sum, signs: --, inputs: [attitude, angle_noise]}
        rate_error: {type: Sum, signs: --, inputs: [rates, rate_noise]}
        error: {type: Output, inputs: angle_error}
        rate: {type: Output, inputs: rate_error}

  # Roll and pitch each get a row of the observation, and a reward
  features:
    type: Subsystem
    sample_time: 5 ms
    inputs: [sensors.error, sensors.rate, torque, plant.attitude]
    diagram:
      blocks:
        error: {type: Input}
        rate: {type: Input}
        torque: {type: Input}
        attitude: {type: Input}
        previous: {type: UnitDelay, initial: [0, 0], inputs: "torque[0:2]"}
        earlier: {type: UnitDelay, initial: [0, 0], inputs: previous}
        stored: {type: UnitDelay, initial: [0, 0], inputs: summed}
        summed: # frozen in saturation
          type: Expression
          expr: clip(z + 0.005 * e * (abs(u) < 1), -0.01, 0.01)
          inputs: {z: stored, e: "error[0:2]", u: previous}
        rows:
          type: Expression
          expr: asinh([[e[0], r[0], z[0], u[0]] / $typical, [e[1], r[1], z[1], u[1]] / $typical])
          inputs: {e: error, r: rate, z: summed, u: previous}
        score:
          type: Expression
          expr: -0.1 * (log1p(abs(degrees(angle)) / $tolerance) + $smoothness * abs(u - before))
          inputs: {angle: "attitude[0:2]", u: previous, before: earlier}
        observation: {type: Output, inputs: rows}
        reward: {type: Output, inputs: score}
        integral: {type: Output, inputs: summed}

  actor:
    type: Actor
    lower: [-1, -1, -1]
    upper: [1, 1, 1]
    model: quadrotor_ddpg_pd.npz
    sample_time: 5 ms
    inputs: [features.observation, features.reward]
    training:
      updates: 6000
      validate_every: 500
      envs: 64
      saturation_cost: 0
      episode: 2.5 s
      ranges: {wind: [0.5, 2], inertia: [0.7, 1.3], lag: [0.015, 0.035]}
      mirror: [[-1, -1, -1, -1], [1, 1, -1]]

  # No action can remove the damping. Yaw stays on the fixed PD
  control:
    type: Subsystem
    sample_time: 5 ms
    inputs: [actor, features.integral, sensors.error, sensors.rate]
    diagram:
      blocks:
        action: {type: Input}
        integral: {type: Input}
        error: {type: Input}
        rate: {type: Input}
        used: {type: Gain, gain: $learned, inputs: action}
        stiffness: {type: Expression, expr: "$kp * exp(log(4) * a[:, 0])", inputs: used}
        damping: {type: Expression, expr: "$kd * exp(log(2) * a[:, 0] + log(1.5) * a[:, 1])", inputs: used}
        tilt:
          type: Expression
          expr: kp * e + kd * r + $ki * z + a[:, 2]
          inputs: {kp: stiffness, e: "error[0:2]", kd: damping, r: "rate[0:2]", z: integral, a: used}
        yaw: {type: PD, kp: 5, kd: 0.5, inputs: ["error[2]", "rate[2]"]}
        axes: {type: Mux, inputs: [tilt, yaw]}
        wanted: {type: Output, inputs: axes}
        kp: {type: Output, inputs: stiffness}
        kd: {type: Output, inputs: damping}

  torque:
    {type: Saturation, lower: [-1, -1, -0.08], upper: [1, 1, 0.08], sample_time: 5 ms, inputs: control.wanted}
  mixer: {type: Mixer, frame: +, inputs: {thrust: 13.734, torque: torque}}
  rotors: {type: Rotors, frame: +, lag: $lag, efficiency: $efficiency, inputs: mixer}
  swell: {type: Sine, frequency: $slow, phase: 2 * pi * $slow_phase, sample_time: 1 ms}
  ripple: {type: Sine, frequency: $fast, phase: 2 * pi * $fast_phase, sample_time: 1 ms}
  gusts:
    type: Expression
    expr: $wind * [0.29, 0.29, 0.015] * ($steady + 0.35 * (sign(a) if $square else a) + 0.15 * b)
    inputs: [swell, ripple]
  plant:
    type: Quadrotor
    inertia: [0.02 * $inertia, 0.02 * $inertia, 0.03 * $inertia]
    attitude: $start
    inputs: {thrust: rotors.thrust, torque: rotors.torque, moment: gusts}

  attitude: {type: Scope, inputs: plant.attitude}
  torques: {type: Scope, unit: N·m, inputs: torque}
  kp_in_use: {type: Scope, unit: N·m/rad, inputs: control.kp}
  kd_in_use: {type: Scope, unit: N·m·s/rad, inputs: control.kd}
