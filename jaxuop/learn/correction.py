"""Networks beside a calibrated model, which learn what it misses."""

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ..infer.forecast import fitted, read_at
from ..infer.observations import gather, measured_columns
from ..infer.result import Fit
from ..report.scores import scores
from ..solve.cores import available_cores, serial_algebra
from ..solve.integrate import SimulationError
from ..solve.run import Run
from .baselines import LSTM
from .features import require_count

_STRAY_RUNS = 8


class Members(NamedTuple):
    """Three networks, which fail in different ways."""

    blind: LSTM
    """From the inputs alone to the readings."""
    direct: LSTM
    """From the inputs and the model's readings to the real ones."""
    residual: LSTM
    """From the same, over twice as long, to the model's error."""


@dataclass
class Correction:
    """A forecast of a fit's sensors, in which its model and three kinds of LSTM each have one vote.

    The networks also train on runs with parameters that are a little wrong, so they learn to tell from the
    inputs when the model has drifted. They conserve nothing, and hold only while the unit is run as it was in
    training: ask the model alone what another way of running it would do.

    Attributes:
        networks: How many LSTMs of each kind to average.
        seed: Fixes those runs and the networks.
    """

    networks: int = 3
    seed: int = 0
    members: list[Members] = field(default_factory=list, repr=False)
    calibrated: Fit | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        require_count("networks", self.networks, 1)

    def fit(self, calibrated: Fit, inputs: pd.DataFrame) -> Self:
        """Train on the readings of the fit's first experiment.

        Args:
            calibrated: A fit that passed its checks.
            inputs: The columns that the networks should see. Leave out any that will leave its range.
        """
        if not calibrated.converged:
            raise ValueError(f"A fit that failed its checks cannot be corrected. {calibrated.failures[0]}")
        self.calibrated, seen, run = calibrated, calibrated.problem.observations, calibrated.states
        noise = calibrated.posterior.noise
        observed = seen.table(noise.counted & (noise.trust > 0.5) & (seen.experiment == 0))
        times = np.union1d(np.asarray(run.t), observed.index)
        times = times[times <= observed.index[-1]]
        log, runs = _logged(inputs, run, times), [self._within(one) for one in self._strays(times)]
        features = _end_to_end([log.join(one.add_prefix("modelled ")) for one in runs])
        readings = _end_to_end([observed.reindex(times)] * len(runs))
        errors = readings - _end_to_end(runs)

        def trained(seed: int) -> Members:
            direct = LSTM(seed=seed).fit(features, readings)
            spacing = 2 * direct.fitted.spacing  # pyright: ignore[reportOptionalMemberAccess]
            residual = LSTM(seed=seed, spacing=spacing).fit(features, errors)
            return Members(LSTM(seed=seed).fit(log, observed), direct, residual)

        with serial_algebra(), ThreadPoolExecutor(available_cores()) as pool:
            self.members = list(pool.map(trained, range(self.seed, self.seed + self.networks)))
        return self

    def predict(self, inputs: pd.DataFrame, run: Run | None = None) -> pd.DataFrame:
        """The sensors' readings at the times of a run of the model, by default the fit's own states."""
        fit = self._require_fit()
        run = fit.states if run is None else run
        times, rows = np.unique(np.asarray(run.t), return_index=True)
        names = fit.problem.observations.names
        modelled = self._within(pd.DataFrame({name: np.asarray(run[name])[rows] for name in names}, times))
        log = _logged(inputs, run, times)
        far = fit.states.t[0] - 2 * np.ptp(times)
        # Before the training times, so that the networks do not take these rows to continue them.
        modelled, log = (table.set_axis(times - times[0] + far) for table in (modelled, log))
        features = log.join(modelled.add_prefix("modelled "))
        votes: Any = sum(
            2 * modelled
            + one.blind.predict(log)
            + one.direct.predict(features)
            + one.residual.predict(features)
            for one in self.members
        )
        return self._within(votes / (4 * len(self.members))).set_axis(run.clock.index(times))

    def score(self, inputs: pd.DataFrame, observed: pd.DataFrame) -> pd.DataFrame:
        """The `R2`, `rmse` and `bias` of the corrected states against other readings, as in `Fit.score`."""
        fit, predicted = self._require_fit(), self.predict(inputs)
        setup = fit.problem.experiments[0].setup
        seen = gather(fit.model, [measured_columns(fit.model, observed)], [setup.clock], None, None)
        setup.signals.require_within(seen.times, "the observations", setup.clock)
        times = np.unique(np.asarray(fit.states.t))
        return scores(
            {
                s.name: (seen.values[s.part], np.interp(seen.times[s.part], times, predicted[s.name]))
                for s in seen.sensors
                if s.name in predicted
            }
        )

    def _strays(self, times: np.ndarray) -> Iterator[pd.DataFrame]:
        """The fitted run, and others whose parameters move the readings by about the fit's own misfit."""
        fit, random = self._require_fit(), np.random.default_rng(self.seed)
        problem, posterior = fit.problem, fit.posterior
        names, free = problem.observations.names, problem.unknowns.reported & posterior.effective
        effect = posterior.curvature.diagonal() @ free
        size = np.sqrt(posterior.noise.worth(problem.observations).sum() / effect) if effect else 0.0
        yield pd.DataFrame(read_at(fitted(fit), times, names), times, list(names))
        for step in min(size, 0.5) * free * random.normal(size=(_STRAY_RUNS // 2, len(free))):
            for point in (posterior.point + step, posterior.point - step):
                with contextlib.suppress(SimulationError):
                    setup = fitted(fit, problem.model_at(point))
                    yield pd.DataFrame(read_at(setup, times, names), times, list(names))

    def _within(self, readings: pd.DataFrame) -> pd.DataFrame:
        """Within each sensor's limits, and not below zero if it never was."""
        seen = self._require_fit().problem.observations
        low = [max(s.limits[0], 0 if seen.values[s.part].min() >= 0 else -np.inf) for s in seen.sensors]
        return readings.clip(low, [sensor.limits[1] for sensor in seen.sensors], axis=1)

    def _require_fit(self) -> Fit:
        if self.calibrated is None:
            raise ValueError("This Correction is not trained. Call fit(calibrated, inputs) first.")
        return self.calibrated


def _logged(inputs: pd.DataFrame, run: Run, times: np.ndarray) -> pd.DataFrame:
    """The inputs at some times of the model's clock, on straight lines between their rows."""
    known, log = run.clock.numbers(inputs.index, "the inputs"), {}
    slack = 1e-6 * np.ptp(times)
    for name, column in inputs.set_axis(known).sort_index(kind="stable").items():
        rows = column.dropna()
        if rows.empty or not rows.index[0] - slack <= times[0] <= times[-1] <= rows.index[-1] + slack:
            span = f"{run.clock.show(times[0])} to {run.clock.show(times[-1])}"
            raise ValueError(f"The input {name!r} must cover the run, from {span}. Fill it, or leave it out.")
        log[name] = np.interp(times, rows.index, rows.to_numpy(float))
    return pd.DataFrame(log, times)


def _end_to_end(runs: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Runs over the same times as one long record."""
    span = 1.1 * np.ptp(runs[0].index)
    return pd.concat([run.set_axis(run.index + place * span) for place, run in enumerate(runs)])
