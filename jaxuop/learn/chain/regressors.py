"""The Bayesian-regularised network and the tuned support vector machine, as scikit-learn regressors."""

import abc
from typing import Any, Self

import numpy as np
import optuna
from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ...solve.cores import serial_algebra
from .. import validation
from ..features import require_count
from . import perceptrons, selection
from .selection import Inputs, Target

Seed = int | np.random.RandomState | None
_MIN_ROWS = 5


class StandardisedRegressor(RegressorMixin, BaseEstimator, abc.ABC):
    """A regressor that learns on standardised inputs and target, so that units do not matter."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn `y` from the rows of `X`, which are oldest first and have no gaps."""
        checks = {"y_numeric": True, "dtype": float, "ensure_min_samples": _MIN_ROWS}
        inputs, target = validate_data(self, X, y, **checks)  # pyright: ignore[reportArgumentType]
        table = np.c_[inputs, target]
        scaler: Any = StandardScaler().fit(table)
        self.centre_, self.scale_ = scaler.mean_, scaler.scale_
        table = scaler.transform(table)
        with serial_algebra():
            self._fit(np.asarray(table)[:, :-1], np.asarray(table)[:, -1])
        return self

    def predict(self, X: ArrayLike) -> Float[np.ndarray, " rows"]:
        """The prediction for each row of `X`."""
        check_is_fitted(self)
        inputs = validate_data(self, X, reset=False, dtype=float)  # pyright: ignore[reportArgumentType]
        standard = self._predict((inputs - self.centre_[:-1]) / self.scale_[:-1])
        return self.centre_[-1] + self.scale_[-1] * standard

    @abc.abstractmethod
    def settled(self) -> dict[str, Any]:
        """The parameters that repeat this fit's choices without searching again."""

    @abc.abstractmethod
    def _fit(self, inputs: Inputs, target: Target) -> None: ...

    @abc.abstractmethod
    def _predict(self, inputs: Inputs) -> Target: ...


class BayesianNetwork(StandardisedRegressor):
    """A tanh network trained with Bayesian regularisation, whose shape is found by search.

    Each input has a penalty of its own. The search trains every shape on 85% of the rows. It scores each by
    its evidence there and its likelihood on the other 15%, and trains the best four further on all the rows.
    Their mean is the prediction. For a given shape, it is the mean of four starts.

    Args:
        hidden: The nodes in each hidden layer, such as `(6, 4)`. None searches.
        layers: The most hidden layers searched, up to 3.
        nodes: The most nodes searched in a layer, up to 10.
        shuffle: Whether the search validates on random rows, instead of the last.
        random_state: The seed of the first weights.

    Attributes:
        hidden_: The shape with the most evidence.
        search_: After a search, each shape's validation RMSE in the target's unit.
    """

    def __init__(
        self,
        hidden: tuple[int, ...] | None = None,
        *,
        layers: int = 3,
        nodes: int = 10,
        shuffle: bool = False,
        random_state: Seed = 0,
    ) -> None:
        self.hidden = hidden
        self.layers = layers
        self.nodes = nodes
        self.shuffle = shuffle
        self.random_state = random_state

    def settled(self) -> dict[str, Any]:
        return {"hidden": self.hidden_}

    def _fit(self, inputs: Inputs, target: Target) -> None:
        random = check_random_state(self.random_state)
        self.search_ = {}
        if self.hidden is None:
            networks = perceptrons.finish(self._search(inputs, target, random), inputs, target)
        else:
            shape = tuple(np.atleast_1d(self.hidden).tolist())
            require_count("The number of hidden layers", len(shape), 1, perceptrons.MAX_LAYERS)
            for nodes in shape:
                require_count("A hidden layer's size", nodes, 1, perceptrons.MAX_NODES)
            networks = perceptrons.restarted(shape, inputs, target, random)
        networks.sort(key=lambda network: -network.evidence)
        self.hidden_, self.networks_ = networks[0].shape, [network.layers for network in networks]

    def _search(
        self, inputs: Inputs, target: Target, random: np.random.RandomState
    ) -> list[perceptrons.Network]:
        require_count("layers", self.layers, 1, perceptrons.MAX_LAYERS)
        require_count("nodes", self.nodes, 1, perceptrons.MAX_NODES)
        rows = selection.sample(len(target))
        split = validation.holdout(len(rows), 0.15, shuffle=self.shuffle, seed=random.randint(2**31))
        train, held = (rows[part] for part in split)
        shapes = perceptrons.shapes_up_to(self.layers, self.nodes)
        networks = perceptrons.grow(shapes, inputs[train], target[train], random)
        errors = np.array(
            [perceptrons.predict(each.layers, inputs[held]) - target[held] for each in networks]
        )
        errors = np.sqrt(np.mean(errors**2, axis=1))
        self.search_ = dict(zip(shapes, (errors * self.scale_[-1]).tolist(), strict=True))
        merit = np.array([each.evidence for each in networks]) - len(held) * np.log(errors + 1e-12)
        return [networks[place] for place in np.argsort(-merit)[: perceptrons.MEMBERS]]

    def _predict(self, inputs: Inputs) -> Target:
        return np.mean([perceptrons.predict(layers, inputs) for layers in self.networks_], axis=0)


class TunedSVR(StandardisedRegressor):
    """Support vector regression with a Gaussian kernel, tuned by Bayesian optimisation over five folds.

    Args:
        C: The box constraint. None tunes it, as for the next two, which apply to standardised data.
        gamma: The kernel is `exp(-gamma * squared distance)`.
        epsilon: The half-width of the band in which an error costs nothing.
        trials: The number of settings tried.
        shuffle: Whether the folds are random, instead of running forward in time.
        random_state: The seed of the search.

    Attributes:
        svr_: The fitted scikit-learn `SVR`.
    """

    def __init__(
        self,
        C: float | None = None,
        gamma: float | None = None,
        epsilon: float | None = None,
        *,
        trials: int = 25,
        shuffle: bool = False,
        random_state: Seed = 0,
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.epsilon = epsilon
        self.trials = trials
        self.shuffle = shuffle
        self.random_state = random_state

    def settled(self) -> dict[str, Any]:
        return {"C": self.svr_.C, "gamma": self.svr_.gamma, "epsilon": self.svr_.epsilon}

    def _fit(self, inputs: Inputs, target: Target) -> None:
        given = {"C": self.C, "gamma": self.gamma, "epsilon": self.epsilon}
        given = {name: value for name, value in given.items() if value is not None}
        rows = selection.sample(len(target))
        tuned = self._tune(inputs[rows], target[rows], given) if len(given) < 3 else {}
        self.svr_ = SVR(**given, **tuned).fit(inputs, target)

    def _tune(self, inputs: Inputs, target: Target, given: dict[str, Any]) -> dict[str, Any]:
        require_count("trials", self.trials, 1)
        seed, count = check_random_state(self.random_state).randint(2**31), min(5, len(target) // 2)
        if self.shuffle:
            folds = list(KFold(count, shuffle=True, random_state=seed).split(inputs))
        else:
            folds = validation.forward_folds(len(target), count)
        width = inputs.shape[1]
        ranges = {"C": (0.1, 100.0), "gamma": (0.01 / width, 3 / width), "epsilon": (0.005, 0.5)}
        first = {"C": 3.0, "gamma": 0.2 / width, "epsilon": 0.1}
        free = [name for name in ranges if name not in given]

        def squared_error(trial: optuna.Trial) -> float:
            tried = {name: trial.suggest_float(name, *ranges[name], log=True) for name in free}
            svr = SVR().set_params(**given, **tried)
            errors = [svr.fit(inputs[a], target[a]).predict(inputs[b]) - target[b] for a, b in folds]
            return float(np.mean(np.concatenate(errors) ** 2))

        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=8, seed=seed))
            study.enqueue_trial({name: first[name] for name in free})
            study.optimize(squared_error, n_trials=self.trials)
        finally:
            optuna.logging.set_verbosity(verbosity)
        return study.best_params

    def _predict(self, inputs: Inputs) -> Target:
        return self.svr_.predict(inputs)
