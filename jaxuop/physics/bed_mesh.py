"""A bed's length as equal elements, each with a short series in x: a polynomial, or a small tanh network.

The elements are joined as in the local discontinuous Galerkin method: each takes its concentration from
upstream and its dispersive flux from downstream.
"""

import dataclasses
import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

NODES = 8
MOST_ELEMENTS = 1024
POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(NODES)
POINTS, WEIGHTS = (POINTS + 1) / 2, _WEIGHTS / 2

POSITIONS = np.linspace(0, 1, 101)
"""Where profiles are reported, as shares of the length."""

Nodal = Float[Array | np.ndarray, "*rows elements nodes"]


class Jacobian(NamedTuple):
    """The derivative of a bed's rate by its state, without the zeros."""

    transport: Float[Array, "3 elements nodes nodes"]
    """Of each solute, by itself in the element before, the same one and the next."""
    local: Float[Array, "components components points"]
    """Of the concentrations and loadings at a point, by each other. A grain's inner shells are linear, so
    their rows and columns are the same at every point."""
    totals: Float[Array, "totals solutes nodes"]
    """Of the running totals, by the concentrations in the last element."""


class Contents(NamedTuple):
    """A bed's state, taken apart."""

    C: Float[Array | np.ndarray, "*times solutes elements nodes"]
    q: Float[Array | np.ndarray, "*times shells solutes elements nodes"]
    fed: Float[Array | np.ndarray, "*times solutes"]
    """The mass held at the start and fed since, in each volume of bed."""
    passed: Float[Array | np.ndarray, "*times solutes"]
    bed_volumes: Float[Array | np.ndarray, "*times"]

    def mean_loading(self) -> Float[Array | np.ndarray, "*times solutes elements nodes"]:
        """The loading of whole grains."""
        shares = shells(self.q.shape[-4])[0]
        if len(shares) == 1:
            return self.q[..., 0, :, :, :]
        return functools.reduce(
            operator.add, (share * self.q[..., shell, :, :, :] for shell, share in enumerate(shares))
        )

    def held(self, porosity: Any, density: Any) -> Float[Array | np.ndarray, "*times solutes"]:
        """The mass in each volume of bed, dissolved and sorbed."""
        return porosity * along(self.C) + density * along(self.mean_loading())


@dataclasses.dataclass(frozen=True)
class Mesh:
    """The resolution of a bed.

    Its state holds the concentration of each solute at every point, then the loadings shell by shell, and
    last a few running totals.
    """

    elements: int = 1
    shells: int = 1
    solutes: int = 1
    network: bool = False
    """Whether an element holds a tanh network, in place of a polynomial."""

    @property
    def points(self) -> int:
        """How many places along the bed carry a state."""
        return self.elements * NODES

    @property
    def places(self) -> Float[np.ndarray, " points"]:
        """Where they lie, as shares of the length."""
        return ((np.arange(self.elements)[:, None] + POINTS) / self.elements).ravel()

    def local(self, state: Float[Array, " states"]) -> Float[Array, "components points"]:
        """The concentrations and loadings of a state, without its running totals."""
        return state[: -2 * self.solutes - 1].reshape(-1, self.points)

    def contents(self, states: Float[Array | np.ndarray, "*times states"]) -> Contents:
        """The parts of a state, or of many."""
        solutes, shape = self.solutes, (1 + self.shells, self.solutes, self.elements, NODES)
        fields, totals = states[..., : -2 * solutes - 1], states[..., -2 * solutes - 1 :]
        fields = fields.reshape(states.shape[:-1] + shape)
        C, q = fields[..., 0, :, :, :], fields[..., 1:, :, :, :]
        return Contents(C, q, totals[..., :solutes], totals[..., solutes:-1], totals[..., -1])

    def transfer(self, states: Float[Array | np.ndarray, "times states"], other: "Mesh") -> Any:
        """The same states on another mesh."""
        xp: Any = np if isinstance(states, np.ndarray) else jnp
        series = [
            np.polynomial.legendre.legvander(shell_nodes(mesh.shells), self.shells - 1)
            for mesh in (other, self)
        ]
        contents = self.contents(states)
        q = xp.einsum(
            "ab,tbsx->tasx", series[0] @ np.linalg.inv(series[1]), self.sample(contents.q, other.places)
        )
        parts = self.sample(contents.C, other.places), q, *contents[2:]
        return xp.concatenate([part.reshape(len(states), -1) for part in parts], axis=1)

    def derivatives(self, C: Nodal, feed: Any, fixed: bool) -> tuple[Nodal, Nodal]:
        """The first and second derivative in x, for a length of one, with the conditions at both ends."""
        xp: Any = np if isinstance(C, np.ndarray) else jnp
        basis, enter, leave = _element(self.network)
        first = (np.arange(self.elements) == 0).reshape((1,) * (C.ndim - 2) + (-1, 1))
        values = _apply(basis, C)
        slope, curve = values[..., :NODES], values[..., NODES : 2 * NODES]
        left, right, left_slope, right_slope = (values[..., 2 * NODES + end, None] for end in range(4))
        jump = left - xp.concatenate([feed[..., None, None], right[..., :-1, :]], axis=-2)
        # Danckwerts' condition: what the feed carries is all that enters, so nothing disperses in.
        felt = jump if fixed else jump * ~first
        lifted = basis @ enter
        inflow, outflow = left_slope + lifted[-4] * felt, right_slope + lifted[-3] * felt
        onward = xp.concatenate([inflow[..., 1:, :], 0 * inflow[..., :1, :]], axis=-2)
        curve = curve + _apply(lifted[:NODES, None], felt) + _apply(leave[:, None], onward - outflow)
        if not fixed:
            curve = curve + _apply(enter[:, None], inflow * first)
        return self.elements * (slope + _apply(enter[:, None], jump)), self.elements**2 * curve

    @functools.cache  # noqa: B019
    def bands(self, fixed: bool) -> Float[np.ndarray, "2 3 elements nodes nodes"]:
        """Both derivatives as block-tridiagonal matrices, found by probing every third element at once."""
        place = np.arange(self.elements)
        probes = (place % 3 == np.arange(3)[:, None])[:, None, :, None] * np.eye(NODES)[None, :, None, :]
        answers = np.array(self.derivatives(probes, np.zeros((3, NODES)), fixed))
        bands = [answers[:, (place + shift) % 3, :, place] for shift in (-1, 0, 1)]
        return np.array(bands).transpose(2, 0, 1, 4, 3)

    @property
    def outlet(self) -> Float[np.ndarray, " nodes"]:
        """The weights of the last element's values in that at the outlet."""
        return _element(self.network)[0][-3]

    def sample(self, values: Nodal, positions: Float[np.ndarray, " places"]) -> Any:
        """The values at other places."""
        element, weights = _sampler(self, tuple(positions))
        xp: Any = np if isinstance(values, np.ndarray) else jnp
        return xp.einsum("...pn,pn->...p", values[..., element, :], weights)

    def roughness(self, values: Float[Array | np.ndarray, "times *fields elements nodes"]) -> Any:
        """At each time, the most that the last two terms of an element's Legendre series amount to."""
        terms = abs(values.reshape(-1, NODES) @ _LAST_MODES)
        return (terms[:, 0] + terms[:, 1]).reshape(len(values), -1).max(axis=1)


_LAST_MODES = np.linalg.inv(np.polynomial.legendre.legvander(2 * POINTS - 1, NODES - 1))[-2:].T


def along(values: Nodal) -> Any:
    """The mean over the length of the bed."""
    return _apply(WEIGHTS[None], values)[..., 0].mean(axis=-1)


def _apply(matrix: Float[np.ndarray, "results inputs"], values: Any) -> Any:
    """A product along the last axis, in plain operations, which fuse into the solver's loop."""
    shape = (1,) * (values.ndim - 1) + (-1,)
    terms = (values[..., index, None] * column.reshape(shape) for index, column in enumerate(matrix.T))
    return functools.reduce(operator.add, terms)


def _neurons(x: Array) -> Float[Array, " nodes"]:
    """An element's hidden layer, and a bias. Wide units keep it accurate for smooth profiles."""
    return jnp.append(jnp.tanh(0.25 * (x - np.linspace(-5, 6, NODES - 1))), 1.0)


@jax.jit
def _network_features(x: Float[Array, " places"]) -> Array:
    slope = jax.jacfwd(_neurons)
    return jnp.stack([jax.vmap(function)(x) for function in (_neurons, slope, jax.jacfwd(slope))])


def _cardinal(x: Float[np.ndarray, " places"], network: bool) -> Float[np.ndarray, "3 places nodes"]:
    """The weights of an element's nodal values in its value and first two derivatives at `x`."""
    places = np.concatenate([POINTS, x])
    if network:
        with jax.core.eval_context(), jax.enable_x64(True):
            features = np.asarray(_network_features(np.resize(places, max(len(places), 128))))
    else:
        legendre = np.polynomial.legendre
        series = [legendre.legder(np.eye(NODES), order, scl=2) for order in range(3)]
        features = np.array([legendre.legval(2 * places - 1, terms).T for terms in series])
    return np.linalg.solve(features[0, :NODES].T, features[:, NODES : len(places)].mT).mT


@functools.cache
def _element(network: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What is read off an element, and how a mismatch at its left and right end spreads over its nodes.

    The rows read the slope and curvature at each node, then the value and slope at both ends.
    """
    value, slope, curve = _cardinal(np.append(POINTS, [0, 1]), network)
    basis = np.concatenate([slope[:NODES], curve[:NODES], value[NODES:], slope[NODES:]])
    return basis, value[-2] / WEIGHTS, value[-1] / WEIGHTS


@functools.lru_cache(maxsize=64)
def _sampler(mesh: Mesh, positions: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    scaled = np.array(positions) * mesh.elements
    element = np.clip(np.ceil(scaled).astype(int) - 1, 0, mesh.elements - 1)
    return element, _cardinal(scaled - element, mesh.network)[0]


def shell_nodes(count: int) -> Float[np.ndarray, " shells"]:
    """Where in a grain the loading is known, as 2 r^2 - 1: Radau's points, the last at the surface."""
    from scipy.special import roots_jacobi

    return np.append(roots_jacobi(count - 1, 1, 0.5)[0] if count > 1 else [], 1.0)


@functools.cache
def shells(count: int) -> tuple[Float[np.ndarray, " shells"], Float[np.ndarray, "shells shells"]]:
    """The share of a unit sphere that each shell stands for, and the Laplacian on them.

    The profile is a polynomial in the squared radius. The Laplacian conserves mass.
    """
    if count == 1:
        return np.ones(1), np.zeros((1, 1))
    from scipy.special import roots_jacobi

    legendre, nodes = np.polynomial.legendre, shell_nodes(count)
    to_modes = np.linalg.inv(legendre.legvander(nodes, count - 1))
    points, weights = roots_jacobi(count, 0, 0.5)[:2]
    shares = weights / weights.sum() @ legendre.legvander(points, count - 1) @ to_modes
    # The nodes are 2 r^2 - 1, so a slope in r is 4 r times one in them.
    slopes = np.sqrt(8 * (nodes + 1))[:, None] * legendre.legval(nodes, legendre.legder(to_modes)).T
    return shares, -(slopes.T * shares) @ slopes / shares[:, None]
