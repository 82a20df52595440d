"""Feedback control of a plant's air and flows."""

import math

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
from jaxtyping import Array

from ..formula import Formula
from ..model import State
from ..parameters import Parametrised, Scalar, parameter

_MINUTE = 1 / 1440


class PI(Parametrised):
    """A proportional-integral controller, with limits and anti-windup by back-calculation.

    Attributes:
        sensor: What it reads, such as `"tank5.S_O"`, or a formula of such names.
        moves: What it sets, such as `"tank5.kla"` or `"recycle.flow"`.
        setpoint: The reading that it aims for. An input of that name, such as `air.setpoint`, overrides it.
        gain: The change of output for each unit that the reading falls short. It is negative where a higher
            output lowers the reading.
        integral_time: The time in which the integral repeats the proportional action.
        high: The largest output.
        low: The smallest output.
        tracking_time: How soon the integral is pulled back at a limit, by default half the integral time.
        sensor_lag: The sensor's mean delay.
        actuator_lag: The actuator's mean delay, if it has any.
        sensor_stages: The equal first-order lags that make up the sensor's delay.
        actuator_stages: Those that make up the actuator's.
    """

    sensor: Formula = eqx.field(static=True)
    moves: str = eqx.field(static=True)
    setpoint: Scalar = parameter()
    gain: Scalar = parameter(low=-math.inf)
    integral_time: Scalar = parameter(unit="d", exclusive=True)
    high: Scalar = parameter()
    low: Scalar = parameter(0.0)
    tracking_time: Scalar | None = parameter(None, "d", exclusive=True)
    sensor_lag: Scalar = parameter(_MINUTE, "d", exclusive=True)
    actuator_lag: Scalar | None = parameter(None, "d", exclusive=True)
    sensor_stages: int = eqx.field(default=1, static=True)
    actuator_stages: int = eqx.field(default=1, static=True)

    def __check_init__(self) -> None:
        for name in ("sensor_stages", "actuator_stages"):
            if getattr(self, name) not in range(1, 51):
                raise ValueError(
                    f"{name} is {getattr(self, name)!r}, but must be a whole number from 1 to 50."
                )
        traced = any(isinstance(limit, jax.core.Tracer) for limit in (self.low, self.high))
        if not traced and self.low >= self.high:
            raise ValueError(
                f"The controller of {self.moves} has low={self.low:g}, not under high={self.high:g}."
            )

    @property
    def states(self) -> tuple[str, ...]:
        """The names of its states. The sensor always lags, so the output never depends on itself."""
        actuator = range(0 if self.actuator_lag is None else self.actuator_stages)
        sensor = (f"sensor{stage + 1}" for stage in range(self.sensor_stages))
        return (*sensor, "integral", *(f"actuator{stage + 1}" for stage in actuator))

    def output(self, state: State, setpoint: Scalar) -> Scalar:
        """The value that it sets."""
        return self._demands(state, setpoint)[1] if self.actuator_lag is None else jnp.maximum(state[-1], 0)

    def rate(self, state: State, setpoint: Scalar, reading: Scalar) -> State:
        """The time derivative of its state, while the true value at the sensor is `reading`."""
        sensor, actuator = state[: self.sensor_stages], state[self.sensor_stages + 1 :]
        wanted, allowed = self._demands(state, setpoint)
        tracking = self.integral_time / 2 if self.tracking_time is None else self.tracking_time
        integral = self.gain / self.integral_time * (setpoint - sensor[-1]) + (allowed - wanted) / tracking
        parts = [_follow(sensor, reading, self.sensor_lag), integral[None]]
        if self.actuator_lag is not None:
            parts.append(_follow(actuator, allowed, self.actuator_lag))
        return jnp.concatenate(parts)

    def relaxation(self) -> State:
        """How fast each lag follows what it is fed."""
        sensor = jnp.full(self.sensor_stages, self.sensor_stages / self.sensor_lag)
        if self.actuator_lag is None:
            return jnp.pad(sensor, (0, 1))
        actuator = jnp.full(self.actuator_stages, self.actuator_stages / self.actuator_lag)
        return jnp.concatenate([sensor, jnp.zeros(1), actuator])

    @property
    def pace(self) -> Scalar:
        """The rate at which its integral acts."""
        return 1 / self.integral_time

    def resting(self, reading: Scalar, output: Scalar) -> State:
        """The state in which it has long seen this reading and given this output."""
        return jnp.where(jnp.arange(len(self.states)) < self.sensor_stages, reading, output)

    def _demands(self, state: State, setpoint: Scalar) -> tuple[Scalar, Scalar]:
        wanted = state[self.sensor_stages] + self.gain * (setpoint - state[self.sensor_stages - 1])
        return wanted, jnp.clip(wanted, self.low, self.high)


def _follow(stages: Array, value: Scalar, lag: Scalar) -> Array:
    return (jnp.concatenate([jnp.asarray(value)[None], stages[:-1]]) - stages) * (len(stages) / lag)
