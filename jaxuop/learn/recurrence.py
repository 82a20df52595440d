"""A recurrent layer, with its back-propagation through time written out for speed.

JAX's own derivative of the loop would add to the weights' gradient at every step, and transpose the weights
at every step. Here each is done once.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Hidden = Float[Array, "batch width"]
Drive = Float[Array, "batch gates*width"]
Kernel = Float[Array, "inputs+width gates*width"]
Steps = Float[Array, "length batch columns"]


@dataclass(frozen=True)
class Rule:
    """How a cell's memory and the drive of its gates give its output and its next memory."""

    gates: int
    advance: Callable[[Hidden, Drive], tuple[Hidden, Hidden]]


def _lstm(memory: Hidden, drive: Drive) -> tuple[Hidden, Hidden]:
    admit, keep, fresh, emit = jnp.split(drive, 4, axis=1)
    # The offset makes an untrained cell remember.
    memory = jax.nn.sigmoid(keep + 1) * memory + jax.nn.sigmoid(admit) * jnp.tanh(fresh)
    return jax.nn.sigmoid(emit) * jnp.tanh(memory), memory


LSTM = Rule(4, _lstm)
ELMAN = Rule(1, lambda memory, drive: (jnp.tanh(drive), memory))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def recur(rule: Rule, kernel: Kernel, bias: Array, rows: Steps) -> Steps:
    """The layer's output after each row, from a state of zeros."""
    return _forwards(rule, kernel, bias, rows)[0]


def _forwards(rule: Rule, kernel: Kernel, bias: Array, rows: Steps) -> tuple[Steps, tuple]:
    def step(state: tuple[Hidden, Hidden], row: Array) -> tuple:
        hidden, memory = state
        drive = jnp.concatenate([row, hidden], axis=1) @ kernel + bias[None]
        state = rule.advance(memory, drive)
        return state, (state[0], memory, drive)

    zero = jnp.zeros((rows.shape[1], len(bias) // rule.gates), rows.dtype)
    outputs, memories, drives = jax.lax.scan(step, (zero, zero), rows)[1]
    return outputs, (kernel, rows, outputs, memories, drives)


def _backwards(rule: Rule, saved: tuple, by_outputs: Steps) -> tuple[Kernel, Array, Steps]:
    """Each name that begins with `by` is the loss's derivative by that quantity."""
    kernel, rows, outputs, memories, drives = saved
    inputs, zero = rows.shape[2], jnp.zeros_like(outputs[0])
    onto_rows, onto_hidden = _transposed(kernel[:inputs]), _transposed(kernel[inputs:])

    def step(later: tuple[Hidden, Hidden], now: tuple) -> tuple:
        (by_hidden, by_memory), (by_output, memory, drive) = later, now
        by_memory, by_drive = jax.vjp(rule.advance, memory, drive)[1]((by_hidden + by_output, by_memory))
        return (by_drive @ onto_hidden, by_memory), by_drive

    by_drives = jax.lax.scan(step, (zero, zero), (by_outputs, memories, drives), reverse=True)[1]
    by_drives = by_drives.reshape(-1, kernel.shape[1])
    earlier = jnp.concatenate([zero[None], outputs[:-1]])
    read = jnp.concatenate([rows, earlier, jnp.ones_like(rows[..., :1])], axis=2)
    by_weights = _transposed(read.reshape(len(by_drives), -1)) @ by_drives
    return by_weights[:-1], by_weights[-1], (by_drives @ onto_rows).reshape(rows.shape)


def _transposed(matrix: Array) -> Array:
    """In memory. XLA would fold it into the next product, which a CPU then runs at a third of the speed."""
    return jax.lax.optimization_barrier(matrix.T)


recur.defvjp(_forwards, _backwards)
