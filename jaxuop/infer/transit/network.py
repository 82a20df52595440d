"""Barry, Crawford and Airey's network, the comparison for kernels: Gaussian outputs and no hidden layer."""

import dataclasses
import os

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Float

from ...report import storage
from ..least_squares import least_squares
from .stability import perturbed, spread_of

# Four releases cannot fix five weights an output, so a slight decay picks the smallest that fit.
_DECAY = 0.01
# A Gaussian never exceeds one, so the outputs are scaled to leave room for a stronger release.
_HEADROOM = 2.0


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class ReleaseNetwork:
    """A network from facts about a release to its downstream values. Make one with `release_network`."""

    facts: pd.DataFrame
    curves: pd.DataFrame
    weights: Float[np.ndarray, "outputs inputs"]

    def predict(self, facts: pd.DataFrame) -> pd.DataFrame:
        """The downstream values of each release in `facts`, in the columns of the training curves."""
        if missing := [name for name in self.facts if name not in facts]:
            raise ValueError(f"The facts lack the columns {missing}, which the network was trained on.")
        outputs = np.exp(-((_inputs(facts, self.facts) @ self.weights.T) ** 2))
        return pd.DataFrame(
            outputs * _HEADROOM * self.curves.to_numpy().max(), facts.index, self.curves.columns
        )

    def stability(self, noise: float = 0.01, draws: int = 50, seed: int = 0) -> pd.DataFrame:
        """How far each weight moves when the data are perturbed, as in `Transit.stability`."""
        names = pd.MultiIndex.from_product([self.curves.columns, [*self.facts.columns, "bias"]])

        def refit(random: np.random.Generator) -> pd.Series:
            tables = (self.facts, self.curves)
            noisy = (
                pd.DataFrame(perturbed(t.to_numpy(float), noise, random), t.index, t.columns) for t in tables
            )
            return pd.Series(release_network(*noisy).weights.ravel(), names)

        return spread_of(pd.Series(self.weights.ravel(), names), refit, draws, seed)

    def save(self, path: str | os.PathLike) -> None:
        """Store the network, with its training data, for `jaxuop.load`."""
        storage.save(self, path)

    def __repr__(self) -> str:
        return f"ReleaseNetwork({self.facts.shape[1]} facts to {self.curves.shape[1]} values)"


def release_network(facts: pd.DataFrame, curves: pd.DataFrame) -> ReleaseNetwork:
    """Train the network.

    Args:
        facts: A row for each release. The paper's columns are its start, duration, load and discharge rate.
        curves: A row for each release, with no baseline. The paper's columns are hours 6 to 21 after it.
    """
    if len(facts) != len(curves):
        raise ValueError(
            f"There are {len(facts)} rows of facts but {len(curves)} curves. Give one of each a release."
        )
    inputs, targets = _inputs(facts, facts), curves.to_numpy(float).T
    if not (np.isfinite(targets).all() and targets.max() > 0):
        raise ValueError("The curves are flat or have gaps. Give a value, above the baseline, in every cell.")
    targets = targets / (_HEADROOM * targets.max())
    decay = _DECAY * np.tile([*np.ones(facts.shape[1]), 0], len(targets))

    def evaluate(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums = weights.reshape(len(targets), -1) @ inputs.T
        outputs = np.exp(-(sums**2))
        slopes = scipy.linalg.block_diag(*(-2 * sums * outputs)[:, :, None] * inputs)
        return np.concatenate([(outputs - targets).ravel(), decay * weights]), np.vstack(
            [slopes, np.diag(decay)]
        )

    start = np.zeros((len(targets), inputs.shape[1]))
    start[:, -1] = np.sqrt(-np.log(np.maximum(targets.mean(axis=1), 1e-3)))
    # An output that is always zero would otherwise send its bias to infinity.
    search = least_squares(evaluate, start.ravel(), bounds=(-4, 4), max_steps=300, cost_tolerance=1e-7)
    return ReleaseNetwork(facts.copy(), curves.copy(), np.reshape(search.x, start.shape))


def _inputs(facts: pd.DataFrame, training: pd.DataFrame) -> Float[np.ndarray, "releases inputs"]:
    values, known = facts.loc[:, training.columns].to_numpy(float), training.to_numpy(float)
    if not np.isfinite(values).all():
        raise ValueError("The facts have gaps. Give a number in every cell.")
    # A fact that hardly varied in training must not be blown up to the size of the others.
    scale = np.maximum(np.ptp(known, axis=0), 0.2 * abs(known).max(axis=0))
    return np.column_stack(
        [(values - known.mean(axis=0)) / np.where(scale > 0, scale, 1), np.ones(len(values))]
    )
