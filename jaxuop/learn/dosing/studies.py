"""The papers' studies of a dosing model: a comparison, forest depths, missing sensors and the swarm."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ...report import metrics
from ..features import varying
from ..validation import holdout, last_value
from .models import FEWEST_ROWS, MODELS, Forecaster, regressor, require_model
from .swarm import Sample, Swarm
from .tool import Dosing

_METRICS = {
    "R2": metrics.r2,
    "RMSE": metrics.rmse,
    "RMSE [%]": metrics.relative_rmse,
    "PBIAS [%]": metrics.pbias,
    "efficiency": metrics.efficiency,
    "agreement": metrics.index_of_agreement,
    "t-test p": metrics.t_test,
}


def scores(observed: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """The papers' seven scores."""
    return {name: metric(observed, predicted) for name, metric in _METRICS.items()}


def compare(tool: Dosing, frame: pd.DataFrame, models: Iterable[str] = MODELS) -> pd.DataFrame:
    """Each model's scores in predicting the dose, beside the last value's.

    Models train on the first 80% of the rows and are scored on the rest. `tool` need not be fitted.
    """
    models = [models] if isinstance(models, str) else list(models)
    for name in models:
        require_model(name)
    trial = _Trial(tool, frame)
    table = {"last value": scores(trial.observed[trial.test], last_value(trial.observed)[trial.test])}
    for name in models:
        began = time.perf_counter()
        predicted = trial.run(name)[1]
        table[name] = scores(trial.observed[trial.test], predicted[trial.test])
        table[name]["seconds"] = time.perf_counter() - began
    return pd.DataFrame(table).T.rename_axis("model")


def depth_study(tool: Dosing, frame: pd.DataFrame, depths: Iterable[int] = (1, 2, 4, 8, 16)) -> pd.DataFrame:
    """The forest's RMSE on the first 80% of the rows and on the rest, and its chief feature, by depth."""
    trial, table = _Trial(tool, frame), {}
    for depth in depths:
        forest = regressor("forest", len(frame), tool.seed).set_params(max_depth=depth)
        forecaster, predicted = trial.run(forest)
        assert forecaster.learner is not None
        table[depth] = {
            "training RMSE": metrics.rmse(trial.observed[~trial.test], predicted[~trial.test]),
            "test RMSE": metrics.rmse(trial.observed[trial.test], predicted[trial.test]),
            "chief feature": forecaster.learner.features[forest.feature_importances_.argmax()],
        }
    return pd.DataFrame.from_dict(table, orient="index").rename_axis("depth")


class _Trial:
    """Records split 8:2 in time."""

    def __init__(self, tool: Dosing, frame: pd.DataFrame) -> None:
        layout, training = tool.layout(frame), holdout(len(frame))[0]
        self.tool, self.test = tool, np.arange(len(frame)) >= len(training)
        self.training, self.all = layout.read(frame.iloc[training], []), layout.read(frame, [])
        self.observed = self.all.restore(self.all.table)[tool.dose]

    def run(self, model: object) -> tuple[Forecaster, pd.Series]:
        forecaster = self.tool.operator().fit(self.training, model, self.tool.seed)
        return forecaster, forecaster(self.all)


def missing_sensors(
    tool: Dosing, frame: pd.DataFrame, shares: Iterable[float] = (0.05, 0.1, 0.2, 0.3, 0.5), runs: int = 100
) -> pd.DataFrame:
    """The RMSE of a fitted tool's `predict`, in each run, with each share of its sensor readings lost.

    Lost readings are NaN, which the tool estimates. The paper sets them to zero.
    """
    layout, random, table = tool.require_fit().layout, np.random.default_rng(tool.seed), {}
    records = layout.read(frame, [*tool.raw, tool.dose])
    whole = records.restore(records.table).rename(columns=layout.labels)
    observed = whole[layout.labels[tool.dose]]
    is_sensor = whole.columns != observed.name
    for share in shares:
        if not 0 <= share <= 1:
            raise ValueError(f"A share of {share} cannot be missing. Give fractions from 0 to 1.")
        losses = ((random.random(whole.shape) < share) & is_sensor for _ in range(runs))
        table[share] = [metrics.rmse(observed, tool.predict(whole.mask(lost))) for lost in losses]
    return pd.DataFrame(table).rename_axis(index="run", columns="share missing")


@dataclass(frozen=True)
class SwarmStudy:
    """Repeated trainings of the swarm-initialised network, one a row.

    Attributes:
        training: The scores on the 80% of the rows that trained it.
        test: The scores on the rest.
        fitness: The swarm's least mean squared error, on the scale of -1 to 1, by generation.
        olden: Olden's importance of each input.
    """

    training: pd.DataFrame
    test: pd.DataFrame
    fitness: pd.DataFrame
    olden: pd.DataFrame


def swarm_study(
    tool: Dosing,
    frame: pd.DataFrame,
    repetitions: int = 100,
    swarm: Swarm | None = None,
    shuffle: bool = False,
) -> SwarmStudy:
    """Train the paper's network from the raw water and the delayed feedback to the dose, many times at once.

    The feedback is aligned by the tool's delay, so a tool with `delay=0` gives the paper's unaligned case.
    Its splits run forward in time. With `shuffle` they are random, as the paper's are.
    """
    swarm, layout = swarm or Swarm(), tool.layout(frame)
    table = layout.read(frame, []).table
    delays = tool.estimate_delays(layout.read(frame.iloc[holdout(len(frame))[0]], []), layout)
    feedback = {f"{name} (feedback)": table[name].shift(-delay) for name, delay in delays.items()}
    table = table[[*tool.raw, tool.dose]].assign(**feedback).dropna()
    if len(table) < FEWEST_ROWS:
        raise ValueError(f"The swarm needs at least {FEWEST_ROWS} complete rows, and has {len(table)}.")
    training, test = holdout(len(table), shuffle=shuffle, seed=tool.seed)
    names = varying(table.iloc[training])
    if tool.dose not in names:
        raise ValueError(
            f"{tool.dose!r} never changes in the first 80% of the rows. Give records in which it does."
        )
    names.remove(tool.dose)
    low, high = table.iloc[training].min(), table.iloc[training].max()
    scaled = 2 * (table - low) / (high - low) - 1
    rows, targets = scaled[names].to_numpy(), scaled[tool.dose].to_numpy()
    samples = (
        Sample.of(rows[k], targets[k], np.ones(len(k)))
        for k in holdout(len(training), shuffle=shuffle, seed=tool.seed)
    )
    population, fitness = swarm.train(*samples, repetitions=repetitions, seed=tool.seed)
    predicted = low[tool.dose] + (high - low)[tool.dose] * (swarm.predict(population, rows) + 1) / 2
    observed = table[tool.dose].to_numpy()
    return SwarmStudy(
        pd.DataFrame([scores(observed[training], each[training]) for each in predicted]),
        pd.DataFrame([scores(observed[test], each[test]) for each in predicted]),
        pd.DataFrame(fitness, columns=pd.RangeIndex(1, swarm.generations + 1, name="generation")),
        pd.DataFrame(swarm.olden(population), columns=names),
    )
