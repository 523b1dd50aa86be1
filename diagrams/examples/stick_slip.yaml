format: 1
description: A spring drags a block, which sticks until the pull beats static friction, and then slips
step: 10 ms
stop: 10 s

parameters:
  mass: {value: 1, range: [0.2, 5]}
  stiffness: {value: 100, range: [20, 500]}
  pull_speed: {value: 0.05, range: [0.01, 1]}
  static: {value: 10, range: [6, 20]}
  sliding: {value: 6, range: [0, 6]}

blocks:
  hand: {type: Ramp, slope: $pull_speed}
  spring: {type: Expression, expr: $stiffness * (hand - x), inputs: {hand: hand, x: position}}
  friction: {type: Friction, coulomb: $sliding, static: $static, inputs: speed}
  acceleration:
    {type: Expression, expr: (pull - drag) / $mass, inputs: {pull: spring, drag: friction}}
  speed: {type: Integrator, inputs: acceleration}
  position: {type: Integrator, inputs: speed}
  travel: {type: Scope, unit: m, inputs: [hand, position]}
  forces: {type: Scope, unit: N, inputs: [spring, friction]}
