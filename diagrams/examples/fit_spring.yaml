format: 1
description: A mass and spring to fit to a log; tune stiffness and damping with the cost misfit
step: 2 ms
stop: 8 s

parameters:
  stiffness: {value: 20, range: [1, 100]}
  damping: {value: 3, range: [0, 10]}

blocks:
  # A simulated test of a 2 kg mass, with 2 mm of noise on the position
  force: {type: FromFile, path: spring_test.csv, column: force, interpolation: hold}
  measured: {type: FromFile, path: spring_test.csv, column: position}
  model: {type: TransferFunction, num: [1], den: [2, $damping, $stiffness], inputs: force}
  error: {type: Sum, signs: +-, inputs: [measured, model]}
  misfit: {type: Statistic, kind: rms, inputs: error}
  position: {type: Scope, unit: m, inputs: [measured, model]}
