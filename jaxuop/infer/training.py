"""What a method of fitting hands back."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .estimate import Estimate, Starts
from .problem import Launch

NetworkOutput = tuple[Float[np.ndarray, "times states"], Float[np.ndarray, "times names"]]


class Trained(NamedTuple):
    """An estimate, and how it was reached."""

    estimate: Estimate
    starts: Starts
    felt_at_first: Bool[np.ndarray, " unknowns"]
    """Which unknowns had an effect at the first guess. One that lost it on the way has run off."""
    network: Callable[[int, Launch, Float[np.ndarray, " times"]], NetworkOutput] | None
    """For an experiment: the network's states at some times, and everything that the model measures."""
