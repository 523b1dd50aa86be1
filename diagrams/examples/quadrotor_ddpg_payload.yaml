format: 1
description: A DDPG agent sets a quadrotor's PID gains as it picks up a payload
step: 5 ms
stop: 6 s
solver: rk4

parameters:
  learned: {value: 1, range: [0, 1]} # 0 leaves the fixed PID
  payload: {value: 1, range: [0, 1]} # at 1, the mass is × 1.6 and the inertia × 3
  wind: {value: 1, range: [0, 2]}
  lag: {value: 0.02, range: [0.01, 0.05]}

  # The fixed PID for roll and pitch, tuned for the least `cost`
  kp: {value: 20.5, range: [0, 60]}
  ki: {value: 279, range: [0, 1000]}
  kd: {value: 1.95, range: [0, 6]}
  angle_cutoff: {value: 35.4, range: [5, 200]} # Hz
  rate_cutoff: {value: 61.7, range: [5, 200]}
  band: {value: 0.00358, range: [0, 0.05]} # rad: the most error that the integral takes in

  # Drawn for each episode, as are the commands and the noise
  pickup: {value: 3, uniform: [1, 5]} # s
  efficiency: {value: [0.9, 1, 0.95, 0.87], uniform: [0.85, 1]}
  steady: {value: [0.8, -0.6, 0.5], uniform: [-1, 1]}
  slow: {value: [0.3, 0.5, 0.4], uniform: [0.2, 0.6]} # Hz
  fast: {value: [1.7, 1.2, 1.5], uniform: [1, 2]}
  slow_phase: {value: [0, 0.3, 0.6], uniform: [0, 1]} # turns
  fast_phase: {value: [0.5, 0.8, 0.1], uniform: [0, 1]}

blocks:
  wish: {type: Noise, std: [0.25, 0.25, 0], sample_time: 1 s}
  command: {type: Saturation, lower: -0.4, upper: 0.4, inputs: wish}

  sensors:
    type: Subsystem
    sample_time: 5 ms
    inputs: [command, plant.attitude, plant.rates, rotors.speeds]
    diagram:
      blocks:
        command: {type: Input}
        attitude: {type: Input}
        rates: {type: Input}
        rotors: {type: Input}
        angle_noise: {type: Noise, std: [0.001, 0.001, 0.001]}
        rate_noise: {type: Noise, std: [0.01, 0.01, 0.01]}
        speed_noise: {type: Noise, std: [2, 2, 2, 2]}
        angle_error: {type: Sum, signs: +--, inputs: [command, attitude, angle_noise]}
        rate_error: {type: Sum, signs: --, inputs: [rates, rate_noise]}
        angle_filter: {type: LowPass, cutoff: $angle_cutoff, inputs: angle_error}
        rate_filter: {type: LowPass, cutoff: $rate_cutoff, inputs: rate_error}
        measured: {type: Sum, signs: ++, inputs: [rotors, speed_noise]}
        error: {type: Output, inputs: angle_filter}
        rate: {type: Output, inputs: rate_filter}
        speeds: {type: Output, inputs: measured}

  # Roll and pitch each get a row. The payload is not observed, but it speeds up the rotors
  features:
    type: Subsystem
    sample_time: 5 ms
    inputs: [sensors.error, sensors.rate, sensors.speeds, control.integral, torque, command, plant.attitude]
    diagram:
      blocks:
        error: {type: Input}
        rate: {type: Input}
        speeds: {type: Input}
        integral: {type: Input}
        torque: {type: Input}
        command: {type: Input}
        attitude: {type: Input}
        previous: {type: UnitDelay, initial: [0, 0], inputs: "torque[0:2]"}
        earlier: {type: UnitDelay, initial: [0, 0], inputs: previous}
        aim: {type: UnitDelay, initial: [0, 0], inputs: "command[0:2]"}
        effort: {type: Expression, expr: (norm(w) / 2 - 640) / 80, inputs: speeds}
        rows:
          type: Expression
          expr: >-
            [[asinh(e[0] / 0.02), asinh(r[0] / 0.2), i[0], u[0], (w[1] - w[3]) / 300, effort],
             [asinh(e[1] / 0.02), asinh(r[1] / 0.2), i[1], u[1], (w[2] - w[0]) / 300, effort]]
          inputs: {e: error, r: rate, i: integral, u: previous, w: speeds, effort: effort}
        score:
          type: Expression
          expr: -(log1p(abs(degrees(aim - angle))) + 2 * abs(u - before))
          inputs: {aim: aim, angle: "attitude[0:2]", u: previous, before: earlier}
        change: {type: Expression, expr: "max(abs(c - aim)) > 0", inputs: ["command[0:2]", aim]}
        observation: {type: Output, inputs: rows}
        reward: {type: Output, inputs: score}
        is_new: {type: Output, inputs: change}

  # Gains that last only 5 ms change too little for the critic to tell good ones from bad
  earned: {type: MovingAverage, samples: 10, sample_time: 5 ms, inputs: features.reward}
  # A new command follows a settled error, so the critic would learn that settling does harm
  interrupted: {type: MovingAverage, samples: 10, sample_time: 5 ms, inputs: features.is_new}
  actor:
    type: Actor
    lower: [-1, -1, -1]
    upper: [1, 1, 1]
    model: quadrotor_ddpg_payload.npz
    sample_time: 50 ms
    inputs: {observation: features.observation, reward: earned, skip: interrupted}
    training:
      updates: 12000
      validate_every: 1000
      validation_episodes: 64
      envs: 64
      discount: 0.85
      mirror: [[-1, -1, -1, -1, -1, 1], [1, 1, 1]]

  # The actor only scales the three gains. Yaw stays on a fixed PD
  control:
    type: Subsystem
    sample_time: 5 ms
    inputs: [actor, sensors.error, sensors.rate]
    diagram:
      blocks:
        action: {type: Input}
        error: {type: Input}
        rate: {type: Input}
        used: {type: Gain, gain: $learned, inputs: action}
        stiffness: {type: Expression, expr: "$kp * exp(log(4) * a[:, 0])", inputs: used}
        reset: {type: Expression, expr: "$ki * exp(log(4) * a[:, 1])", inputs: used}
        damping: {type: Expression, expr: "$kd * exp(log(3) * a[:, 2])", inputs: used}
        stored: {type: UnitDelay, initial: [0, 0], inputs: summed}
        tilt:
          type: Expression
          expr: kp * e + i + kd * r
          inputs: {kp: stiffness, e: "error[0:2]", i: stored, kd: damping, r: "rate[0:2]"}
        summed: # it does not push further into saturation
          type: Expression
          expr: i + 0.005 * ki * clip(e, -$band, $band) * (abs(u) < 1 or u * e < 0)
          inputs: {i: stored, ki: reset, e: "error[0:2]", u: tilt}
        yaw: {type: PD, kp: 5, kd: 0.5, inputs: ["error[2]", "rate[2]"]}
        axes: {type: Mux, inputs: [tilt, yaw]}
        wanted: {type: Output, inputs: axes}
        integral: {type: Output, inputs: stored}
        kp: {type: Output, inputs: stiffness}
        kd: {type: Output, inputs: damping}

  torque: {type: Saturation, lower: [-1, -1, -0.08], upper: [1, 1, 0.08], inputs: control.wanted}
  sag: {type: Gain, gain: -1, inputs: "plant.position[2]"}
  lift: {type: PID, kp: 40, ki: 60, kd: 14, lower: -10, upper: 15, sample_time: 5 ms, inputs: sag}
  thrust:
    {type: Expression, expr: "(13.734 + f) / (cos(a[0]) * cos(a[1]))", sample_time: 5 ms, inputs: {f: lift, a: plant.attitude}}
  # At the default 800 rad/s, the loaded vehicle could not hold its height and heading
  mixer: {type: Mixer, frame: +, max_speed: 1000, inputs: [thrust, torque]}
  rotors: {type: Rotors, frame: +, max_speed: 1000, lag: $lag, efficiency: $efficiency, inputs: mixer}
  swell: {type: Sine, frequency: $slow, phase: 2 * pi * $slow_phase, sample_time: 5 ms}
  ripple: {type: Sine, frequency: $fast, phase: 2 * pi * $fast_phase, sample_time: 5 ms}
  gusts:
    type: Expression
    expr: $wind * [0.29, 0.29, 0.015] * ($steady + 0.35 * a + 0.15 * b)
    inputs: [swell, ripple]
  load: {type: Step, time: $pickup, after: $payload, sample_time: 5 ms}
  mass: {type: Expression, expr: 1.4 * (1 + 0.6 * load), inputs: load}
  inertia: {type: Expression, expr: "[0.02, 0.02, 0.03] * (1 + 2 * load)", inputs: load}
  plant:
    type: Quadrotor
    inputs: {thrust: rotors.thrust, torque: rotors.torque, moment: gusts, mass: mass, inertia: inertia}

  loss: {type: Expression, expr: -mean(reward), inputs: features.reward}
  cost: {type: Statistic, kind: mean, inputs: loss}

  attitude: {type: Scope, inputs: ["command[0:2]", "plant.attitude[0:2]"]}
  torques: {type: Scope, unit: N·m, inputs: torque}
  speeds: {type: Scope, inputs: rotors.speeds}
  kp_in_use: {type: Scope, unit: N·m/rad, inputs: control.kp}
  kd_in_use: {type: Scope, unit: N·m·s/rad, inputs: control.kd}
