"""Further questions to a fit: how far an unknown could really move, and what to measure next."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..data.names import listed
from ..solve.choice import stepper_for
from .estimate import Estimator
from .progress import Progress
from .sensitivities import Integrator
from .unknowns import Unknowns

if TYPE_CHECKING:
    from .result import Fit


def profile(fit: "Fit", name: str, values: Sequence[float] | None) -> pd.DataFrame:
    """See `Fit.profile`."""
    posterior, unknowns = fit.posterior, fit.problem.unknowns
    place = unknowns.index(name)
    member, centre = unknowns.members[place], posterior.point[place]
    members = (dataclasses.replace(m, prior=(0.0, np.inf)) if m.is_reported else m for m in unknowns.members)
    problem = dataclasses.replace(fit.problem, unknowns=Unknowns(tuple(members)))
    estimator = Estimator(problem, functools.partial(Integrator, stepper_for(fit.model)), Progress())
    if values is None:
        reach = min(3.5 * np.sqrt(posterior.data_covariance[place, place]), np.log(30)) or np.log(30)
        held = centre + reach * np.linspace(-1, 1, 15)
    else:
        held = np.array([member.coordinate(value) for value in np.ravel(values)])
    held = np.unique(held.clip(unknowns.bounds[0][place], unknowns.bounds[1][place]))
    costs, points = {}, {}
    # Outwards from the estimate, each fit starting from its neighbour's.
    for side in (held[held < centre][::-1], held[held >= centre]):
        point = posterior.point
        for value in (centre, *side):
            point = np.where(np.arange(len(point)) == place, value, point)
            found = estimator.descend(point, posterior.noise, rough=False, held=place)
            point = points[value] = found.point
            costs[value] = estimator.objective.quadratic(point, found.evaluation, found.noise).cost
    names = [m.name for m in unknowns.members]
    table = pd.DataFrame([unknowns.values(points[value]) for value in held], columns=names).loc[
        :, unknowns.reported
    ]
    table.insert(0, "deviance", [2 * (costs[value] - np.nanmin(list(costs.values()))) for value in held])
    return table.set_index(member.name)


def rank_sensors(fit: "Fit", candidates: str | Sequence[str] | None, noise: float) -> pd.DataFrame:
    """See `Fit.rank_sensors`."""
    problem, posterior = fit.problem, fit.posterior
    if not noise > 0:
        raise ValueError(f"`noise` is {noise}, but must be a positive share, such as 0.02.")
    unobserved = [name for name in fit.states.names if name not in problem.observations.names]
    names = tuple(map(fit.states.find, listed(candidates) or unobserved))
    information = np.zeros((len(names), len(problem.unknowns), len(problem.unknowns)))
    for experiment, (pieces, _, rows, _) in (
        zip(problem.experiments, problem.schedules, strict=True) if names else ()
    ):
        integrator = Integrator(stepper_for(fit.model), experiment.setup.system, names, pieces)
        readings, slopes = (
            array[np.unique(rows)]
            for array in integrator(experiment.launch(problem.unknowns, posterior.point))
        )
        sizes = np.sqrt(np.mean(readings**2, axis=0))
        slopes = (
            slopes
            * posterior.effective[experiment.members, None]
            / (noise * np.where(sizes > 0, sizes, np.inf))
        )
        information[:, *np.ix_(experiment.members, experiment.members)] += np.einsum(
            "tis,tjs->sij", slopes, slopes
        )
    kept = np.flatnonzero(posterior.effective & problem.unknowns.reported)
    rows = []
    for extra in information if len(kept) else ():
        ratios = np.sqrt(
            posterior.covariance_with(extra).diagonal()[kept] / posterior.covariance.diagonal()[kept]
        )
        rows.append(
            (
                np.exp(np.log(ratios).mean()),
                problem.unknowns.members[kept[ratios.argmin()]].name,
                ratios.min(),
            )
        )
    index = pd.Index(names[: len(rows)], name="sensor")
    return pd.DataFrame(rows, index, ["mean width", "helps most", "its width"]).sort_values("mean width")
