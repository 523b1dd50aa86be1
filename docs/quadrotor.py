"""The quadrotor_pd example, built in Python."""

import blockloop as bl
from blockloop import blocks as b

d = bl.Diagram(step="1 ms", stop="20 s")
mass, yaw = d.parameter("mass", 1.4), d.parameter("yaw", 0)
position_gains = d.parameter("position_kp", 4), d.parameter("position_kd", 3)
attitude_gains = d.parameter("attitude_kp", 5), d.parameter("attitude_kd", 0.5)

d.add("reference", b.Trajectory("circle", size=2, period="10 s", center=[0, 0, 1], yaw=yaw))

slow = {"sample_time": "50 ms"}
d.add("position_error", b.Sum("+-"), ["reference.position", "plant.position"])
d.add("velocity_error", b.Sum("+-"), ["reference.velocity", "plant.velocity"])
d.add("position_pd", b.PD(*position_gains, **slow), ["position_error", "velocity_error"])
d.add("acceleration", b.Sum(**slow), ["reference.acceleration", "position_pd"])
d.add("command", b.ThrustAndAttitude(mass, **slow), ["acceleration", "reference.yaw"])
d.connect("plant.attitude[2]", "command.heading")

d.add("attitude_error", b.AttitudeError(max_yaw=0.12), ["command.attitude", "plant.attitude"])
d.add("rate_error", b.Gain(-1), "plant.rates")
d.add("attitude_pd", b.PD(*attitude_gains, sample_time="5 ms"), ["attitude_error", "rate_error"])
d.add("mixer", b.Mixer(), {"thrust": "command.thrust", "torque": "attitude_pd"})

d.add("rotors", b.Rotors(), "mixer")
d.add("plant", b.Quadrotor(mass), {"thrust": "rotors.thrust", "torque": "rotors.torque"})
d.add("position", b.Scope(), ["reference.position", "plant.position"])

result = bl.simulate(d)
print("The final position is", result["plant.position"][-1])
