"""What disturbs a vehicle, and what its sensors make of its motion."""

from __future__ import annotations

import numpy as np

from ..engine import Array, Block, Duration, NonNegativeArray, Signal, Trait
from .common import GRAVITY, XYZ, require_length, vector
from .quadrotor import ANGLES, quaternion_of, rotation_of


class Wind(Block):
    """velocity = mean + gusts (m/s), and force = drag · velocity (N), in world axes.

    The gusts are Gaussian, of standard deviation `std` and correlation exp(−τ / `gust_time`) in s.
    Wire `force` to a Quadrotor of the same `drag` (N·s/m), and its drag acts on the airspeed.
    """

    mean: Array = (0.0, 0.0, 0.0)
    std: NonNegativeArray = 1.0
    gust_time: Duration = 2.0
    drag: NonNegativeArray = 0.3

    inputs = ()
    outputs = ("velocity", "force")
    output_units = {"velocity": "m/s", "force": "N"}
    output_elements = dict.fromkeys(outputs, XYZ)

    def check_parameters(self) -> None:
        require_length(self, 3, "mean")
        require_length(self, 3, "std", "drag", or_scalar=True)

    def initial_state(self) -> Signal:
        return self.context.normal(3)

    def output(self, t: Signal, x: Signal) -> Signal:
        velocity = self.mean + self.std * x
        return velocity, self.drag * velocity

    def update(self, t: Signal, x: Signal) -> Signal:
        kept = np.exp(-self.sample_time / self.gust_time)
        return kept * x + np.sqrt(1 - kept**2) * self.context.normal(3)


class IMU(Block):
    """acceleration = Rᵀ(v′ + g ẑ) (m/s²) and rates = ω (rad/s), in body axes with bias and noise.

    v′ is the mean over the last sample. `*_noise` is the standard deviation of one sample, `*_bias`
    the bias at the start, and `*_drift` that of its random walk after one second.
    """

    acceleration_noise: NonNegativeArray = 0.05
    acceleration_bias: Array = 0.0
    acceleration_drift: NonNegativeArray = 0.0
    rate_noise: NonNegativeArray = 0.01
    rate_bias: Array = 0.0
    rate_drift: NonNegativeArray = 0.0

    inputs = ("velocity", "attitude", "rates")
    outputs = ("acceleration", "rates")
    output_units = {"acceleration": "m/s²", "rates": "rad/s"}
    output_elements = {"acceleration": XYZ, "rates": ANGLES}
    traits = Trait.NEEDS_RATE

    def check_parameters(self) -> None:
        fields = (f"{a}_{b}" for a in ("acceleration", "rate") for b in ("noise", "bias", "drift"))
        require_length(self, 3, *fields, or_scalar=True)

    def initial_state(self) -> Signal:
        return {"walk": np.zeros((2, 3)), "velocity": np.zeros(3), "started": 0.0}

    def output(
        self, t: Signal, x: Signal, velocity: Signal, attitude: Signal, rates: Signal
    ) -> Signal:
        change = x["started"] * (vector(velocity, 3, "velocity") - x["velocity"]) / self.sample_time
        rotation = rotation_of(quaternion_of(vector(attitude, 3, "attitude")))
        felt = (change + np.array([0.0, 0.0, GRAVITY])) @ rotation
        noise, walk = self.context.normal((2, 3)), x["walk"]
        acceleration_error = self.acceleration_drift * walk[0] + self.acceleration_noise * noise[0]
        rate_error = self.rate_drift * walk[1] + self.rate_noise * noise[1]
        return (
            felt + self.acceleration_bias + acceleration_error,
            vector(rates, 3, "rates") + self.rate_bias + rate_error,
        )

    def update(
        self, t: Signal, x: Signal, velocity: Signal, attitude: Signal, rates: Signal
    ) -> Signal:
        walk = x["walk"] + np.sqrt(self.sample_time) * self.context.normal((2, 3))
        return {"walk": walk, "velocity": vector(velocity, 3, "velocity"), "started": 1.0}
