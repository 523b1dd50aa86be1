format: 1
description: A clutch slips as it closes, locks, and slips again as it opens
step: 10 ms
stop: 8 s

parameters:
  engine_torque: {value: 60, range: [0, 200]} # N·m
  road_torque: {value: 20, range: [0, 100]}
  full_capacity: {value: 150, range: [50, 300]}

blocks:
  pedal: {type: Breakpoints, times: [0, 2, 5, 7], values: [0, 1, 1, 0]}
  capacity: {type: Gain, gain: $full_capacity, inputs: pedal}
  road: {type: Step, time: 1 s, after: $road_torque}
  clutch:
    type: Clutch
    inertia: [0.5, 2] # the engine, and the vehicle
    speed: [100, 0]
    static_ratio: 1.5
    inputs: [$engine_torque, capacity, road]

  speeds: {type: Scope, inputs: clutch.speed}
  torques: {type: Scope, unit: N·m, inputs: [capacity, clutch.torque]}
  locked: {type: Scope, inputs: clutch.locked}
