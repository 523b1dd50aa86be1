format: 1
description: A PI controller at 20 ms takes a 1000 kg car to 10 m/s
step: 1 ms
stop: 10 s

parameters:
  kp: {value: 800, range: [0, 3000]}
  ki: {value: 40, range: [0, 500]}
  mass: {value: 1000, range: [500, 3000], uniform: [800, 1600]}

blocks:
  ref: {type: Step, time: 1, after: 10}
  error: {type: Sum, signs: +-, inputs: [ref, car]}
  pid: {type: PID, kp: $kp, ki: $ki, sample_time: 20 ms, inputs: error}
  car: {type: TransferFunction, num: [1], den: [$mass, 50], inputs: pid}
  ise: {type: Statistic, kind: ise, inputs: error}
  speed: {type: Scope, unit: m/s, inputs: [ref, car]}
  force: {type: Scope, unit: N, inputs: pid}
