"""One output's forecaster: three learners, five ensembles of them, the last value, and the best of these."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from sklearn.base import clone

from ...infer.uncertainty import lag_one_correlation
from ...report import metrics
from .. import features, validation
from . import selection
from .records import Known, Scale, Values
from .regressors import BayesianNetwork

Mask = Bool[np.ndarray, " rows"]
Opinions = Float[np.ndarray, "rows learners"]
Regressors = Mapping[str, Any]

LAST_VALUE = "last value"
_FOLDS = 5
_WIDE = 60
# A model of the change follows a drifting plant, where a model of the level is pulled back to the past.
# So the level is modelled only if that lowers the error by this fraction.
_LEVEL_HANDICAP = 0.1


class Fold(NamedTuple):
    """The rows that a model may learn from, and those that it predicts."""

    train: Mask
    held: Mask


def folds_over(usable: Mask, shuffle: bool, seed: int) -> list[Fold]:
    """Folds that share out the usable rows evenly, and place every other row too."""
    if shuffle:
        block = np.arange(len(usable)) % _FOLDS
        block[usable] = np.random.default_rng(seed).permutation(usable.sum()) % _FOLDS
        return [Fold(block != fold, block == fold) for fold in range(_FOLDS)]
    firsts = np.flatnonzero(usable)[[held[0] for _, held in validation.forward_folds(usable.sum(), _FOLDS)]]
    block = np.searchsorted(firsts, np.arange(len(usable)), side="right") - 1
    return [Fold(block < fold, block == fold) for fold in range(_FOLDS)]


@dataclass(frozen=True)
class Panel:
    """Learners and their choice of features, with everything fitted to the same training rows.

    On a short record any one choice of features is partly luck. So in forecasting a change, the learners are
    made to err differently: the network takes the features that help, the SVR all that are not collinear,
    and the ANFIS only helpful changes, which a seasonal drift cannot mislead.

    Attributes:
        offered: The features that varied, and were measured often enough for their gaps to be filled.
        preparation: Scales these, and fills their gaps.
        limits: The bounds that hold a wild reading a little past the range seen.
        anchored: Whether the learners predict the change from the last value, instead of the level.
        ranking: The RReliefF weight of each feature that was not dropped as collinear, highest first.
        used: The features of each learner.
        regressors: The fitted learners.
    """

    offered: list[str]
    preparation: features.Preparation
    limits: Float[np.ndarray, "2 offered"]
    anchored: bool
    ranking: dict[str, float]
    used: dict[str, list[str]]
    regressors: dict[str, Any]

    @classmethod
    def fit(cls, known: Known, target: Values, regressors: Regressors, anchored: bool | None) -> Self:
        """Prepare and choose features, and train copies of the regressors. None also chooses `anchored`."""
        frame = known.candidates
        offered = features.varying(frame.loc[:, frame.count() >= 0.25 * len(frame)])
        preparation = features.Preparation().fit(_matrix(frame, offered))
        table = preparation.transform(_matrix(frame, offered))
        reach = 0.25 * np.ptp(table, axis=0)
        limits = np.array([table.min(axis=0) - reach, table.max(axis=0) + reach])
        goals = {False: target, True: target - known.scale.warp(known.last)}

        is_level = np.isin(offered, known.levels)
        levels = np.flatnonzero(is_level)
        kept = np.r_[levels[selection.independent(table[:, levels])], np.flatnonzero(~is_level)]
        rows, options = selection.sample(len(target)), []
        for form in (True, False) if anchored is None else (anchored,):
            weights = selection.rrelieff(table[rows][:, kept], goals[form][rows]) if offered else np.zeros(0)
            ranking = {
                int(kept[place]): float(weights[place]) for place in np.argsort(-weights, kind="stable")
            }
            best, merit = selection.helpful(table[rows], goals[form][rows], list(ranking))
            options.append((merit + form * _LEVEL_HANDICAP * len(rows), form, ranking, best))
        _, form, ranking, best = max(options, key=lambda option: option[0])

        used = {name: list(best) for name in regressors}
        if form and "SVR" in used:
            wide = list(ranking)[:_WIDE]
            used["SVR"] = [wide[place] for place in selection.independent(table[:, wide])]
        if form and "ANFIS" in used:
            moves = [place for place in ranking if offered[place] in known.moves]
            used["ANFIS"] = selection.helpful(table[rows], goals[form][rows], moves)[0]
        fitted = {
            name: _copy(each).fit(_matrix(table, used[name]), goals[form])
            for name, each in regressors.items()
        }
        names = {name: [offered[place] for place in places] for name, places in used.items()}
        ranked = {offered[place]: weight for place, weight in ranking.items()}
        return cls(offered, preparation, limits, form, ranked, names, fitted)

    def predict(self, known: Known) -> Opinions:
        """Each learner's prediction on the learning scale, less the anchor."""
        table = np.clip(self.preparation.transform(_matrix(known.candidates, self.offered)), *self.limits)
        places = {name: [self.offered.index(each) for each in used] for name, used in self.used.items()}
        return np.column_stack(
            [each.predict(_matrix(table, places[name])) for name, each in self.regressors.items()]
        )

    def anchor(self, known: Known) -> Values:
        """What is to be added to a prediction."""
        return known.scale.warp(known.last) if self.anchored else np.zeros(len(known.last))


def _matrix(table: pd.DataFrame | np.ndarray, columns: list) -> np.ndarray:
    """Those columns, or one of zeros if there are none, from which a learner can still learn the mean."""
    if not columns:
        return np.zeros((len(table), 1))
    return table[columns].to_numpy() if isinstance(table, pd.DataFrame) else table[:, columns]


def _copy(regressor: Any, settled: bool = False) -> Any:
    """An unfitted copy, which if `settled` will not search again."""
    copy: Any = clone(regressor)
    return copy.set_params(**regressor.settled()) if settled and hasattr(regressor, "settled") else copy


def _settled(regressors: Regressors) -> dict[str, Any]:
    return {name: _copy(regressor, settled=True) for name, regressor in regressors.items()}


def _cross_fit(
    known: Known, target: Values, usable: Mask, folds: list[Fold], regressors: Regressors
) -> tuple[Panel, Opinions]:
    """The panel of all usable rows, and each row's predictions from a panel that never saw it.

    The oldest rows, which no forward fold holds out, take the first fold's fitted values.
    """
    final = Panel.fit(known.take(usable), target[usable], regressors, None if known.moves else False)
    opinions = np.empty((len(target), len(regressors)))
    unheld = ~np.any([fold.held for fold in folds], axis=0)
    for number, (train, held) in enumerate(folds):
        train, held = train & usable, held | (unheld & (number == 0))
        panel = Panel.fit(known.take(train), target[train], _settled(final.regressors), final.anchored)
        opinions[held] = panel.predict(known.take(held))
    return final, opinions


@dataclass(frozen=True)
class Blends:
    """The five ensembles of the learners' predictions."""

    learners: list[str]
    shares: Float[np.ndarray, " learners"]
    regressors: dict[str, Any]

    @classmethod
    def fit(
        cls, learners: list[str], opinions: Opinions, target: Values, anchor: Values, regressors: Regressors
    ) -> Self:
        """Train on out-of-fold predictions. With too few of these, every ensemble is the plain mean."""
        if len(target) < 10:
            return cls(learners, np.full(len(learners), 1 / len(learners)), dict.fromkeys(regressors))
        skill = np.fmax([metrics.r2(target, anchor + opinion) for opinion in opinions.T], 1e-9)
        fitted = {name: _copy(each).fit(opinions, target - anchor) for name, each in regressors.items()}
        return cls(learners, skill / skill.sum(), fitted)

    def predict(self, opinions: Opinions) -> dict[str, Values]:
        """The prediction of each learner and each ensemble, by name."""
        mean = opinions.mean(axis=1)
        predictions = dict(zip(self.learners, opinions.T, strict=True))
        for name, regressor in self.regressors.items():
            predictions[f"{name} ensemble"] = mean if regressor is None else regressor.predict(opinions)
        return predictions | {"mean": mean, "weighted mean": opinions @ self.shares}


@dataclass(frozen=True)
class Forecaster:
    """The candidates for one output, and the one that validated best.

    Attributes:
        scale: The scale on which the output is learned.
        panel: The three learners.
        blends: Their ensembles.
        choice: The name of the best candidate.
        trials: The output as `measured` on the validation rows, and each candidate's prediction of it.
        max_age: The most steps for which a measurement counts as recent.
        fallback: A small network on the inputs alone, for rows with no recent measurement.
        fallback_trials: The measurements and its predictions on its validation rows, on the learning scale.
        persistence: The share of its weight that a stale measurement keeps from one step to the next.
    """

    scale: Scale
    panel: Panel
    blends: Blends
    choice: str
    trials: pd.DataFrame
    max_age: float
    fallback: Panel
    fallback_trials: Float[np.ndarray, "2 rows"]
    persistence: float

    @classmethod
    def fit(
        cls,
        known: Known,
        values: Values,
        learners: Regressors,
        stackers: Regressors,
        shuffle: bool,
        seed: int,
    ) -> tuple[Self, Values]:
        """The forecaster, and its out-of-fold prediction of every row for later stages to learn from."""
        measured, target = ~np.isnan(values), known.scale.warp(values)
        max_age = 0.5 + float(np.nanquantile(known.age[measured], 0.98, method="higher"))
        recent = measured & (known.age <= max_age)
        usable = recent if known.moves else measured
        folds = folds_over(usable, shuffle, seed)
        validated = np.any([fold.held for fold in folds], axis=0)

        panel, opinions = _cross_fit(known, target, usable, folds, learners)
        anchor, honest = panel.anchor(known), usable & validated
        blends = Blends.fit(list(learners), opinions[honest], target[honest], anchor[honest], stackers)
        table = pd.DataFrame(blends.predict(opinions), index=known.candidates.index)
        settled = _settled(blends.regressors)
        for train, held in folds:
            rows = train & honest
            blend = Blends.fit(blends.learners, opinions[rows], target[rows], anchor[rows], settled)
            table.loc[held] = np.column_stack(list(blend.predict(opinions[held]).values()))
        table = known.scale.unwarp(table.add(anchor, axis=0))
        table.insert(0, LAST_VALUE, known.last)
        table.insert(0, "measured", values)
        trials = table.loc[recent & validated]
        choice = _best(known.scale.warp(trials))
        if not known.moves and choice != LAST_VALUE:
            max_age = np.inf

        bare = known._replace(candidates=known.candidates[known.inputs], levels=known.inputs, moves=[])
        simple = {"network": BayesianNetwork((4,), random_state=seed)}
        fallback, spare = _cross_fit(bare, target, measured, folds, simple)
        spare_trials = np.array([target, spare[:, 0]])[:, measured & validated]
        persistence = lag_one_correlation(target[measured] - target[measured].mean())
        fitted = cls(known.scale, panel, blends, choice, trials, max_age, fallback, spare_trials, persistence)
        return fitted, np.where(fitted.stale(known), fitted._faded(known, spare), table[choice])

    @property
    def errors(self) -> dict[str, float]:
        """Each candidate's validation RMSE."""
        candidates = self.trials.drop(columns="measured")
        return {str(name): metrics.rmse(self.trials["measured"], each) for name, each in candidates.items()}

    def stale(self, known: Known) -> Mask:
        """The rows whose last measurement is absent, or older than the learners were trained for."""
        return np.where(np.isnan(known.age), np.inf, known.age) > self.max_age

    def predict(self, known: Known) -> Values:
        """The chosen candidate's prediction, or the fallback's where the last measurement is stale."""
        values, stale = known.last.copy(), self.stale(known)
        if self.choice != LAST_VALUE and not stale.all():
            fresh = known.take(~stale)
            chosen = self.blends.predict(self.panel.predict(fresh))[self.choice]
            values[~stale] = self.scale.unwarp(chosen + self.panel.anchor(fresh))
        if stale.any():
            values[stale] = self._faded(known.take(stale), self.fallback.predict(known.take(stale)))
        return values

    def interval(self, known: Known, level: float) -> tuple[Values, Values, Values]:
        """The low end, the prediction and the high end. The ends are equally far on the learning scale."""
        warp, unwarp = self.scale.warp, self.scale.unwarp
        usual = validation.margin(warp(self.trials["measured"]), warp(self.trials[self.choice]), level)
        wide = validation.margin(self.fallback_trials[0], self.fallback_trials[1], level)
        middle, margin = self.predict(known), np.where(self.stale(known), max(usual, wide), usual)
        return unwarp(warp(middle) - margin), middle, unwarp(warp(middle) + margin)

    def _faded(self, known: Known, fallback: Opinions) -> Values:
        pull = self.persistence**known.age * (self.scale.warp(known.last) - fallback[:, 0])
        return self.scale.unwarp(fallback[:, 0] + np.nan_to_num(pull))


def _best(trials: pd.DataFrame) -> str:
    """The candidate with the least error, once each has been charged for the luck that it may have had.

    Of eight close candidates, one will lead by chance. So another must beat the plain mean by the standard
    error of their difference. The last value has only to be no worse than the winner.
    """
    squares = trials.drop(columns="measured").sub(trials["measured"], axis=0) ** 2
    excess = squares.sub(squares["mean"], axis=0)
    means: Any = squares.mean()
    best = str((excess.mean() + excess.sem()).idxmin())
    return LAST_VALUE if means[LAST_VALUE] <= means[best] else best
