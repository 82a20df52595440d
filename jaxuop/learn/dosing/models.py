"""The eight regressors and the swarm-initialised network, behind one interface."""

# pandas declares `frame[key]` as either a Series or a DataFrame.
# pyright: reportArgumentType=false, reportReturnType=false

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ...data.names import suggest
from ..features import Preparation, varying
from ..networks import Architecture
from ..training import Examples, Scale, Schedule, Trained, train
from ..validation import forward_folds, holdout, last_value
from .records import Records, feedforward
from .surface import Rows, Values
from .swarm import Population, Sample, Swarm

MODELS = ("ridge", "svr", "forest", "xgboost", "dnn", "rnn", "lstm", "transformer", "swarm")
FEWEST_ROWS = 50
_SEQUENTIAL = ("rnn", "lstm", "transformer")
_WINDOW = 6
_MOST_SVR_ROWS = 10_000
_FARTHEST = 8.0


@dataclass
class NetworkRegressor:
    """One of the package's Flax networks, on flattened windows."""

    kind: str
    length: int
    seed: int
    network: Trained | None = None

    def fit(self, rows: Rows, targets: Values, sample_weight: Values) -> Self:
        windows = rows.reshape(len(rows), self.length, -1)
        examples = Examples(windows, targets[:, None], sample_weight[:, None])
        size = Architecture(self.kind, self.length, windows.shape[2], 1, 32, 2 if self.kind == "dense" else 1)
        training, validation = map(examples.take, holdout(len(rows)))
        self.network = train(size, training, validation, Schedule(3000, 64, 3e-3, 0.1), self.seed)
        return self

    def predict(self, rows: Rows) -> Values:
        assert self.network is not None
        return self.network(rows.reshape(len(rows), self.length, -1))[:, 0]


@dataclass
class SwarmRegressor:
    """The mean of a few swarm-initialised networks."""

    seed: int
    population: Population | None = None

    def fit(self, rows: Rows, targets: Values, sample_weight: Values) -> Self:
        # The swarm searches weights of order one, which suit inputs of a small norm.
        rows = rows / np.sqrt(rows.shape[1])
        training, validation = (Sample.of(rows[k], targets[k], sample_weight[k]) for k in holdout(len(rows)))
        self.population = Swarm().train(training, validation, repetitions=5, seed=self.seed)[0]
        return self

    def predict(self, rows: Rows) -> Values:
        assert self.population is not None
        return Swarm().predict(self.population, rows / np.sqrt(rows.shape[1])).mean(axis=0)


def require_model(name: str) -> None:
    """Refuse a name that is not in `MODELS`."""
    if name not in MODELS:
        raise ValueError(f"There is no model {name!r}. {suggest(str(name), MODELS)}")


def regressor(name: str, rows: int, seed: int) -> Any:
    """An untrained model with scikit-learn's `fit(rows, targets, sample_weight)` and `predict(rows)`."""
    require_model(name)
    match name:
        case "ridge":
            from sklearn.linear_model import RidgeCV

            return RidgeCV(np.logspace(-1, 4, 11), cv=forward_folds(rows), scoring="neg_mean_squared_error")
        case "svr":
            from sklearn.svm import SVR

            if rows > _MOST_SVR_ROWS:
                raise ValueError(
                    f"SVR takes at most {_MOST_SVR_ROWS} rows, not {rows}. Use fewer, or another model."
                )
            return SVR(C=1.0, epsilon=0.1)
        case "forest":
            from sklearn.ensemble import RandomForestRegressor

            return RandomForestRegressor(
                100, max_depth=12, min_samples_leaf=5, max_features=0.33, n_jobs=-1, random_state=seed
            )
        case "xgboost":
            from xgboost import XGBRegressor

            return XGBRegressor(
                n_estimators=200,
                learning_rate=0.04,
                max_depth=4,
                min_child_weight=10,
                subsample=0.7,
                random_state=seed,
            )
        case "swarm":
            return SwarmRegressor(seed)
    return NetworkRegressor("dense" if name == "dnn" else name, _WINDOW if name in _SEQUENTIAL else 1, seed)


@dataclass(frozen=True)
class Learner:
    """A trained regressor, with the imputation and scaling of its features and its target."""

    features: list[str]
    preparation: Preparation
    scale: Scale
    regressor: Any

    @classmethod
    def fit(
        cls,
        model: Any,
        features: pd.DataFrame,
        target: pd.Series,
        emphasis: pd.Series | None = None,
        seed: int = 0,
    ) -> "Learner":
        """Train on the rows that have a target. `model` is a name in `MODELS`, or an untrained regressor."""
        rows = target.notna().to_numpy()
        if rows.sum() < FEWEST_ROWS:
            raise ValueError(
                f"Learning {target.name!r} needs at least {FEWEST_ROWS} rows with it, not {rows.sum()}."
            )
        names = varying(features[rows]) or list(features.columns[:1])
        model = regressor(model, int(rows.sum()), seed) if isinstance(model, str) else model
        prepare = Preparation().fit(features.loc[rows, names].to_numpy())
        learner = cls(names, prepare, Scale.of(target), model)
        weights = np.ones(rows.sum()) if emphasis is None else emphasis.loc[rows].to_numpy()
        model.fit(
            learner.inputs(features)[rows],
            learner.scale.standardise(target[rows]),
            sample_weight=weights / weights.mean(),
        )
        return learner

    def inputs(self, features: pd.DataFrame) -> Rows:
        """What the regressor reads: each row's features, after those of earlier rows for a sequence model."""
        rows = self.preparation.transform(features.reindex(columns=self.features).to_numpy()).clip(
            -_FARTHEST, _FARTHEST
        )
        earlier = np.arange(len(rows))[:, None] + np.arange(1 - getattr(self.regressor, "length", 1), 1)
        return rows[earlier.clip(min=0)].reshape(len(rows), -1)

    def __call__(self, features: pd.DataFrame) -> pd.Series:
        return pd.Series(self.scale.restore(self.regressor.predict(self.inputs(features))), features.index)

    def shap_values(self, features: pd.DataFrame, rows: np.ndarray, seed: int) -> pd.DataFrame:
        """Each feature's part in the given rows' predictions, and the `base` to which the parts add."""
        inputs = self.inputs(features)
        if hasattr(self.regressor, "feature_importances_"):
            import shap

            found: Any = shap.TreeExplainer(self.regressor)(inputs[rows])
            parts, base = found.values, np.ravel(found.base_values)
        else:
            background = inputs[np.linspace(0, len(inputs) - 1, 16).astype(int)]
            random = np.random.default_rng(seed)
            parts = [shapley(self.regressor.predict, row, background, random) for row in inputs[rows]]
            base = np.full(len(rows), self.regressor.predict(background).mean())
        parts = np.reshape(parts, (len(rows), -1, len(self.features))).sum(axis=1)
        table = pd.DataFrame(self.scale.deviation * parts, columns=self.features)
        return table.assign(base=self.scale.restore(base))


def shapley(
    predict: Callable[[Rows], Values], row: np.ndarray, background: Rows, random: np.random.Generator
) -> np.ndarray:
    """Each input's part in a row's prediction, exact for effects of up to two inputs together.

    The row's values replace the background's in a random order, and leave again in that order. This is
    shap's `PermutationExplainer`, which spends five seconds compiling in every process.
    """
    turn = random.permutation(len(row))
    entered = np.arange(len(row) + 1)[:, None] > turn
    mixed = np.where(np.vstack([entered, ~entered[1:]])[:, None], row, background)
    gains = np.diff(predict(mixed.reshape(-1, len(row))).reshape(len(mixed), -1).mean(axis=1, dtype=float))
    return (gains[turn] - gains[len(row) + turn]) / 2


@dataclass(frozen=True)
class Forecaster:
    """Predicts how far a column moves from its last value, so that a poor model falls back on that value.

    Attributes:
        target: The column.
        present: The columns that are known up to the row being predicted.
        earlier: Those known only up to `horizon` rows before it.
    """

    target: str
    present: list[str]
    earlier: list[str]
    horizon: int
    learner: Learner | None = None
    typical: float = np.nan

    def fit(self, records: Records, model: Any, seed: int) -> "Forecaster":
        """A trained copy."""
        values = records.table[self.target]
        learner = Learner.fit(
            model, self._features(records), values - last_value(values, self.horizon), seed=seed
        )
        return replace(self, learner=learner, typical=float(values.median()))

    def __call__(self, records: Records) -> pd.Series:
        assert self.learner is not None
        move = records.restore(self.learner(records.recent(self._features(records))))
        return (self._start(records) + move.to_numpy()).rename(self.target)

    def explain(self, records: Records, count: int, seed: int) -> pd.DataFrame:
        """SHAP values of evenly spread rows, with the last value from which they start."""
        assert self.learner is not None
        features = records.recent(self._features(records))
        picked = np.unique(np.linspace(0, len(records.given) - 1, count).astype(int))
        parts = self.learner.shap_values(features, records.given[picked] - features.index[0], seed)
        start = self._start(records).iloc[picked]
        return parts.set_axis(start.index).assign(**{"last value": start.to_numpy()})

    def _features(self, records: Records) -> pd.DataFrame:
        return feedforward(records, self.present, self.earlier, self.horizon, self.target)

    def _start(self, records: Records) -> pd.Series:
        return records.restore(last_value(records.table[self.target], self.horizon).fillna(self.typical))
