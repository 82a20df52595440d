"""Many small tanh networks, trained side by side under `vmap`.

Networks of every shape live in one dense matrix, with a row for each unit and a column for each signal
that can feed it. Only the entries that a network uses are unknowns, so shapes with about as many weights
share a compiled program. A network starts from its parent, which is itself less its last hidden layer,
and so needs few steps of its own.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from . import evidence

Shape = tuple[int, ...]
"""The number of nodes in each hidden layer."""
Inputs = Float[np.ndarray, "rows inputs"]
Target = Float[np.ndarray, " rows"]

MAX_LAYERS, MAX_NODES = 3, 10
_UNITS = MAX_LAYERS * MAX_NODES
BATCH = 4
_FIRST_STEPS = {1: 40, 2: 12, 3: 3}
_FINAL_STEPS = 60
# A large search repays the compilation of programs that fit its networks and rows closely.
_LARGE_SEARCH = 200


class Network(NamedTuple):
    """A network's layers, each with its biases in the first column, and the state of its training."""

    layers: list[Float[np.ndarray, "nodes signals"]]
    penalties: np.ndarray | float = evidence.FIRST_PENALTY
    evidence: float = -np.inf

    @property
    def shape(self) -> Shape:
        return tuple(len(layer) for layer in self.layers[:-1])


def predict(layers: Sequence[np.ndarray], inputs: Inputs) -> Target:
    """A network's output for each row."""
    for layer in layers[:-1]:
        inputs = np.tanh(inputs @ layer[:, 1:].T + layer[:, 0])
    return inputs @ layers[-1][0, 1:] + layers[-1][0, 0]


def shapes_up_to(layers: int, nodes: int) -> list[Shape]:
    """Every shape with at most that many hidden layers, and that many nodes in each."""
    widths = range(1, nodes + 1)
    return [shape for depth in range(1, layers + 1) for shape in itertools.product(widths, repeat=depth)]


def grow(
    shapes: Sequence[Shape], inputs: Inputs, target: Target, random: np.random.RandomState
) -> list[Network]:
    """A briefly trained network of each shape, for standardised inputs and target."""
    grown: dict[Shape, Network] = {}
    for depth in range(1, max(map(len, shapes)) + 1):
        level = sorted({shape[:depth] for shape in shapes if len(shape) >= depth})
        if depth == 1:
            starts = [_seedling(inputs.shape[1], nodes, random) for (nodes,) in level for _ in range(BATCH)]
        else:
            starts = [_deepened(grown[shape[:-1]], shape[-1], random) for shape in level]
        trained = _train(starts, inputs, target, _FIRST_STEPS[depth], len(shapes) >= _LARGE_SEARCH)
        # Of several starts of one shape, the one with the most evidence comes last, and stays.
        grown |= {network.shape: network for network in sorted(trained, key=lambda n: n.evidence)}
    return [grown[shape] for shape in shapes]


def finish(networks: Sequence[Network], inputs: Inputs, target: Target) -> list[Network]:
    """The networks, trained on towards convergence."""
    return _train(networks, inputs, target, _FINAL_STEPS, snug=False)


def restarted(shape: Shape, inputs: Inputs, target: Target, random: np.random.RandomState) -> list[Network]:
    """A few networks of one shape, each grown from a start of its own and finished."""
    networks = [_seedling(inputs.shape[1], shape[0], random) for _ in range(BATCH)]
    for depth, nodes in enumerate(shape[1:], 1):
        parents = _train(networks, inputs, target, _FIRST_STEPS[depth], snug=False)
        networks = [_deepened(parent, nodes, random) for parent in parents]
    return finish(networks, inputs, target)


def _seedling(inputs: int, nodes: int, random: np.random.RandomState) -> Network:
    hidden = random.normal(size=(nodes, 1 + inputs)) * np.r_[0.5, np.full(inputs, 0.5 / inputs**0.5)]
    return Network([hidden, random.normal(0, 0.3, size=(1, 1 + nodes))])


def _deepened(parent: Network, nodes: int, random: np.random.RandomState) -> Network:
    """The parent with one more layer, whose nodes pass its output on through the straight part of tanh."""
    *hidden, output = parent.layers
    gain = random.uniform(0.2, 0.4, size=(nodes, 1))
    layer = gain * output + random.normal(0, 0.03, size=(nodes, output.size))
    return Network([*hidden, layer, np.c_[0, gain.T / np.sum(gain**2)]], parent.penalties)


@functools.lru_cache(maxsize=2048)
def _places(shape: Shape, inputs: int, width: int) -> Int[np.ndarray, " weights"]:
    """Where each weight lies in the flattened dense matrix, whose columns are 1, the inputs, the units."""
    places, sources = [], 1 + np.arange(inputs)
    for depth, nodes in enumerate([*shape, 1]):
        units = np.arange(nodes) + (depth * MAX_NODES if depth < len(shape) else _UNITS)
        places.append(np.add.outer(units * (1 + width + _UNITS), np.r_[0, sources]).ravel())
        sources = 1 + width + units
    return np.concatenate(places)


def _train(
    starts: Sequence[Network], inputs: Inputs, target: Target, steps: int, snug: bool
) -> list[Network]:
    count, width = len(target), evidence.power_of_two(inputs.shape[1], 16)
    rows = -(-count // 32) * 32 if snug else evidence.power_of_two(count, 256)
    signals = evidence.padded(np.c_[np.ones(count), inputs].T, 1 + width, rows)
    data = jax.device_put((signals, evidence.padded(target, rows), np.int32(steps)))
    places = [_places(start.shape, inputs.shape[1], width) for start in starts]
    by_size = defaultdict(list)
    for member, used in enumerate(places):
        by_size[-(-len(used) // 48) * 48 if snug else evidence.power_of_two(len(used), 64)].append(member)

    running = []
    for size, members in by_size.items():
        for first in range(0, len(members), BATCH):
            batch = members[first : first + BATCH]
            weights, penalties = np.zeros((BATCH, size), np.float32), np.ones((BATCH, 2 + width), np.float32)
            # Spare weights belong to a unit after the output, which affects nothing.
            where = np.full((BATCH, size), (_UNITS + 1) * (1 + width + _UNITS), np.int32)
            for slot, member in enumerate(batch):
                used, (layers, penalties[slot], _) = places[member], starts[member]
                weights[slot, : len(used)] = np.concatenate([layer.ravel() for layer in layers])
                where[slot, : len(used)] = used
            running.append((batch, _train_batch(weights, where, penalties, *data)))

    trained = list(starts)
    for batch, result in running:
        for member, weights, penalty, score in zip(batch, *map(np.asarray, result), strict=False):
            layers = []
            for layer in starts[member].layers:
                layers.append(weights[: layer.size].reshape(layer.shape).astype(float))
                weights = weights[layer.size :]
            trained[member] = Network(layers, penalty, float(score))
    return trained


def _linearise(
    weights: evidence.Weights,
    places: Int[Array, " weights"],
    signals: Float[Array, "fixed rows"],
    target: Float[Array, " rows"],
) -> evidence.Linearised:
    """The residual, and each weight's slope: the signal that it carries times its unit's sensitivity."""
    real, fixed = signals[:1], len(signals)  # The biases' signal is zero in padded rows.
    unit, source = jnp.divmod(places, fixed + _UNITS)
    dense = jnp.zeros((_UNITS + 2, fixed + _UNITS), weights.dtype).at[unit, source].set(weights)
    spans = [slice(first, first + MAX_NODES) for first in range(0, _UNITS, MAX_NODES)]
    bias, between, output = dense[:, :1], dense[:, fixed:], dense[_UNITS, fixed:]

    layers = [jnp.tanh(dense[spans[0], :fixed] @ signals)]
    for before, span in itertools.pairwise(spans):
        layers.append(jnp.tanh(between[span, before] @ layers[-1] + bias[span]))
    residual = real[0] * (output @ jnp.concatenate(layers) + bias[_UNITS, 0] - target)

    sensitivities, pull = [real, jnp.zeros_like(real)], 0.0
    for depth in reversed(range(MAX_LAYERS)):
        sensitivities.insert(0, (output[spans[depth], None] * real + pull) * (1 - layers[depth] ** 2))
        pull = between[spans[depth], spans[depth - 1]].T @ sensitivities[0]
    # Without the barrier, XLA would work each unit out again for every weight that touches it.
    sensitivities, signals = jax.lax.optimization_barrier(
        (jnp.concatenate(sensitivities), jnp.concatenate([signals, *layers]))
    )
    return residual, sensitivities[unit] * signals[source]


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, 0, 0, None, None, None))
def _train_batch(
    start: Array, places: Array, penalties: Array, signals: Array, target: Array, steps: Array
) -> evidence.Trained:
    linearise = functools.partial(_linearise, places=places, signals=signals, target=target)
    # The biases share a penalty, as do the inner weights. Each input has its own, so an idle one fades out.
    groups = jnp.minimum(places % (len(signals) + _UNITS), len(signals))
    return evidence.train(linearise, start, groups, penalties, signals[0].sum(), steps)
