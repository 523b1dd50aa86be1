format: 1
description: An adaptive controller learns to steer a nonlinear plant that it knows nothing of
step: 10 ms
stop: 30 s

parameters:
  plant_gain: {value: 1, range: [0.5, 2]}
  amplitude: {value: 1, range: [0, 1.2]}
  noise_std: {value: 0.0316, range: [0, 0.2]}

blocks:
  # The controller is told the output that is wanted one sample from now
  waves: {type: Multisine, frequencies: [4, 10], amplitudes: $amplitude, phases: 0, sample_time: 10 ms}
  next_wanted: {type: DiscreteTransferFunction, num: [1, 0], den: [1, -0.6], sample_time: 10 ms, inputs: waves}
  wanted: {type: UnitDelay, inputs: next_wanted}
  controller:
    type: QuasiARXController
    na: 4
    nb: 3
    delay: 1
    y_range: [-4, 4]
    u_range: [-5, 5]
    sample_time: 10 ms
    inputs: {measurement: plant, reference: next_wanted}

  plant:
    type: Subsystem
    inputs: controller.control
    parameters: {gain: $plant_gain, std: $noise_std}
    diagram:
      parameters: {gain: 1, std: 0}
      blocks:
        u: {type: Input}
        u2: {type: UnitDelay, inputs: u}
        u3: {type: UnitDelay, inputs: u2}
        y1: {type: UnitDelay, inputs: next}
        y2: {type: UnitDelay, inputs: y1}
        y3: {type: UnitDelay, inputs: y2}
        y4: {type: UnitDelay, inputs: y3}
        white: {type: Noise, std: $std, sample_time: 10 ms}
        v: {type: DiscreteTransferFunction, num: [1, 0.25], den: [1, 0], sample_time: 10 ms, inputs: white}
        next:
          type: Expression
          expr: >-
            exp(-y2**2) * y1 / (1 + u3**2 + y2**2)
            + cos(0.5 * (u2**2 + y3**2)) * y2 / (1 + u2**2 + y1**2)
            + sin(u1 * y3) * y3 / (1 + u1**2 + y3**2)
            + sin(u1 * y2) * y4 / (1 + u2**2 + y2**2)
            + $gain * u1 + v
          inputs: {u1: u, u2: u2, u3: u3, y1: y1, y2: y2, y3: y3, y4: y4, v: v}
        y: {type: Output, inputs: y1}

  squared_error: {type: Expression, expr: (r - y)**2, inputs: {r: wanted, y: plant}}
  mse: {type: MovingAverage, samples: 100, inputs: squared_error}

  tracking: {type: Scope, inputs: [wanted, plant]}
  control: {type: Scope, inputs: controller.control}
  moving_mse: {type: Scope, inputs: mse}
