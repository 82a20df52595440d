"""What a hybrid has learned, as a curve against one concentration."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from ..data.names import match, suggest
from ..physics.neural.hybrid import Corrected, HybridIsotherm
from ..physics.neural.learner import learners
from ..solve.choice import stepper_for
from ..solve.integrate import integrate
from ..solve.system import System, Values

if TYPE_CHECKING:
    from .result import Fit

Seen = dict[str, Float[np.ndarray, " values"]]


def outputs(fit: "Fit") -> dict[str, tuple[int, Corrected]]:
    """Everything that the model's hybrids learn, with the hybrid's place among its learners."""
    found = {
        output: (place, learner)
        for place, learner in enumerate(learners(fit.model))
        if isinstance(learner, Corrected)
        for output, _ in learner.network.reads
    }
    if not found:
        raise ValueError("Only a model with a Hybrid or a HybridIsotherm learns a rate that can be drawn.")
    return found


def curve(fit: "Fit", name: str | None, against: str | None, values: Any) -> pd.DataFrame:
    """See `Fit.learned`."""
    choices = outputs(fit)
    output = next(iter(choices)) if name is None else match(name, choices)
    if output is None:
        raise ValueError(f"The network does not learn {name!r}. {suggest(str(name), choices)}")
    place, hybrid = choices[output]
    seen = _seen(fit, hybrid)
    species = (
        next(iter(dict(hybrid.network.reads)[output] or seen)) if against is None else match(against, seen)
    )
    if species is None:
        raise ValueError(f"There is no species {against!r}. {suggest(str(against), seen)}")
    grid = np.linspace(seen[species].min(), seen[species].max(), 101) if values is None else np.ravel(values)
    c = {name: np.full(len(grid), np.median(found)) for name, found in seen.items()} | {species: 1.0 * grid}

    experiment = fit.problem.experiments[0]
    launch = experiment.launch(fit.problem.unknowns, fit.posterior.point)
    found = _evaluate(experiment.setup.system, place, launch.values, launch.tangents.values, c)
    estimate, slopes, known = (np.asarray(part[output]) for part in found)
    covariance = fit.posterior.covariance[np.ix_(experiment.members, experiment.members)]
    error = np.sqrt(((covariance @ slopes) * slopes).sum(axis=0).clip(0))
    # The network works on the logarithm, so the band does too, and keeps the rate's sign.
    with np.errstate(over="ignore", invalid="ignore"):
        factor = np.exp(fit.posterior.quantile * error / np.where(estimate == 0, np.inf, estimate))
        table = {"estimate": estimate, "low": estimate / factor, "high": estimate * factor, "known": known}
    return pd.DataFrame(table, pd.Index(grid, name=species))


def _seen(fit: "Fit", hybrid: Corrected) -> Seen:
    """The values that each species took, in any unit of the model, while it was being observed."""
    observations, parts = fit.problem.observations, {}
    for place, experiment in enumerate(fit.problem.experiments):
        times = np.unique(observations.times[observations.experiment == place])
        if isinstance(hybrid, HybridIsotherm):
            feeds = fit.model.core_inputs(experiment.signals.at_edges())
            columns = [(name, [0.0, np.max(feeds[f"{name}_in"])]) for name in hybrid.solutes]
        elif len(times):
            setup = dataclasses.replace(experiment.setup.with_model(fit.model), given=fit.starts[place])
            columns = zip(fit.model.states, integrate(setup, stepper_for(fit.model), times)[0].T, strict=True)
        else:
            continue
        for state, values in columns:
            parts.setdefault(state.rpartition(".")[2], []).append(values)
    return {name: np.concatenate(values) for name, values in parts.items()}


@functools.partial(jax.jit, static_argnums=(0, 1))
def _evaluate(system: System, place: int, values: Values, directions: Array, c: Seen) -> tuple[dict, ...]:
    """The learned law at `c`, its derivative in each direction, and the law without the network."""

    def law(values: Values, trained: float = 1.0) -> dict[str, Array]:
        hybrid = learners(system.model(values))[place]
        return jax.vmap(hybrid.having(weights=trained * hybrid.weights).learned)(c)

    push = jax.vmap(lambda direction: jax.jvp(law, (values,), (direction,)), out_axes=(None, 0))
    return *push(directions), law(values, 0.0)
