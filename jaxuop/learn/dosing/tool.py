"""The dosing tool that users hold."""

# pandas declares `frame[key]` as either a Series or a DataFrame.
# pyright: reportArgumentType=false

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pandas as pd

from ..features import columns, require_count, varying
from .advisor import Advisor
from .calibration import FEWEST_ROWS, fit_advisor
from .delay import estimate_delay
from .knowledge import emphasis
from .models import Forecaster, Learner, require_model
from .records import Layout, Records, feedforward, fresh
from .response import Refusal
from .water import Compression, without_strays

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Fitted:
    """What `Dosing` keeps from its records. `advisor` is the reason for refusing, where there is none."""

    layout: Layout
    delays: dict[str, int]
    operator: Forecaster
    quality: dict[str, Forecaster]
    proposer: Learner
    advisor: Advisor | str


@dataclass
class Dosing:
    """Predicts a plant's coagulant dose, and recommends the least that meets its limits.

    Recommendations were checked on simulated plants only. They are advice for an operator.

    Attributes:
        raw: The columns of raw-water quality and flow.
        dose: The column of the coagulant dose.
        limits: The upper limit of each downstream column, such as `{"settled turbidity": 0.8}`.
        downstream: Further downstream columns, whose earlier readings help to predict.
        budgets: The upper threshold of each column of power or cost. Only training reads them.
        delay: The rows from a dose to its downstream reading. By default it is estimated.
        horizon: The rows ahead that `forecast` looks. By default it is the delay, and at least one.
        model: One of `MODELS`, for `predict`, `forecast` and the proposed dose.
        knowledge: How strongly limits and budgets shape the proposed dose's loss. Zero turns that off.
        compliance: The least share of rows that must meet the limits. The plant's own counts if higher.
        seed: Fixes every random choice.
    """

    raw: Sequence[str]
    dose: str
    limits: Mapping[str, float]
    _: KW_ONLY
    downstream: Sequence[str] = ()
    budgets: Mapping[str, float] = field(default_factory=dict)
    delay: int | None = None
    horizon: int | None = None
    model: str = "ridge"
    knowledge: float = 1.0
    compliance: float = 0.95
    seed: int = 0
    fitted: Fitted | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.raw, self.downstream = (
            [n] if isinstance(n, str) else list(n) for n in (self.raw, self.downstream)
        )
        self.limits, self.budgets = dict(self.limits), dict(self.budgets)
        require_model(self.model)
        if not self.raw:
            raise ValueError("raw is empty. Name at least one column of raw-water quality.")
        for name, limit in (self.limits | self.budgets).items():
            if not isinstance(limit, Real) or not 0 < float(limit) < math.inf:
                raise ValueError(f"The limit of {name!r} is {limit!r}. Give a positive number.")
        for name, rows, least in (("delay", self.delay, 0), ("horizon", self.horizon, 1)):
            if rows is not None:
                require_count(f"{name}, in rows,", rows, least)
        if not 0.5 <= self.compliance < 1:
            raise ValueError(
                f"compliance is {self.compliance!r}. Give a share from 0.5 to under 1, such as 0.95."
            )
        if not self.knowledge >= 0:
            raise ValueError(f"knowledge is {self.knowledge!r}. Give zero or more.")

    def fit(self, frame: pd.DataFrame) -> Self:
        """Learn from the plant's records: one row for each time, oldest first, with NaN for gaps."""
        layout = self.layout(frame)
        records = layout.read(frame, list(layout.labels))
        table, readings = records.table, fresh(records.table[list(self.limits)])
        operator = self.operator().fit(records, self.model, self.seed)
        delays = self.estimate_delays(records, layout)
        try:
            longest = max(layout.longest_delay, 2 * (self.delay or 0))
            advisor = fit_advisor(
                table[list(self.raw)],
                table[self.dose],
                readings,
                self.limits,
                delays,
                longest,
                self.compliance,
                self.seed,
            )
            if self.delay is None:
                delays |= {name: guard.response.delay for name, guard in advisor.guards.items()}
        except Refusal as refusal:
            advisor = str(refusal)

        known = [*self.raw, self.dose, *self.limits, *self.downstream]
        horizons = {name: self.horizon or max(delay, 1) for name, delay in delays.items()}
        quality = {
            n: Forecaster(n, [], known, rows).fit(records, self.model, self.seed)
            for n, rows in horizons.items()
        }
        outcomes = table[[*self.limits, *self.budgets]].apply(lambda c: c.shift(-delays.get(c.name, 0)))
        weights = emphasis(outcomes, {**self.limits, **self.budgets}, self.knowledge)
        features = self._proposal_features(records, {name: outcomes[name] for name in self.limits})
        proposer = Learner.fit(self.model, features, table[self.dose], weights, self.seed)
        self.fitted = Fitted(layout, delays, operator, quality, proposer, advisor)
        return self

    def recommend(self, frame: pd.DataFrame, rule: Literal["least", "proposed"] = "least") -> pd.Series:
        """The dose for each row, with a warning if `advise` flags any.

        Args:
            frame: The raw-water columns. Earlier doses and readings are optional, and can only raise a dose.
            rule: "least" is the least dose that meets the limits. "proposed" is the dose of `model` with
                its feedback set to the target, which is each limit less its safety margin. It is raised to
                the least where it falls short.

        Raises:
            Refusal: A `ValueError` that says why the records cannot show what the dose does.
        """
        if rule not in ("least", "proposed"):
            raise ValueError(f"rule is {rule!r}. Give 'least' or 'proposed'.")
        advice = self.advise(frame)
        meanings = {
            "unfamiliar": "have raw water unlike any in the records",
            "missing": "have a missing sensor",
            "at risk": "may not meet the limits at any dose seen",
        }
        counts = advice[list(meanings)].sum()
        if notes := [f"{count} {meanings[str(flag)]}" for flag, count in counts.items() if count]:
            message = f"Of {len(advice)} rows, {'; '.join(notes)}."
            warnings.warn(f"{message} None gets less than the usual dose. See advise().", stacklevel=2)
        return advice.loc[:, "dose" if rule == "least" else "proposed dose"].rename(self.dose)

    def advise(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The recommendation in full.

        Returns:
            For each row the least `dose`, the `proposed dose`, the operator's `usual dose`, the `expected`
            value of each limited column, and the flags `at risk`, `unfamiliar` and `missing`. A row with no
            raw reading at all has a dose of NaN.
        """
        fitted, advisor = self.require_fit(), self._require_advisor()
        records = fitted.layout.read(frame, self.raw)
        table = records.recent(records.table)
        wanted = table.index.isin(records.given)
        advice = advisor.advise(
            table[list(self.raw)], table[self.dose], fresh(table[list(self.limits)]), wanted
        )
        targets = {name: advice.get(f"expected {name}", limit) for name, limit in self.limits.items()}
        proposed = fitted.proposer(records.recent(self._proposal_features(records, targets)))[wanted]
        advice.insert(1, "proposed dose", np.maximum(proposed.clip(*advisor.practice.bounds), advice["dose"]))
        return records.restore(advice)

    def predict(self, frame: pd.DataFrame) -> pd.Series:
        """The dose that the plant will set in each row, from raw water up to it and all else before it."""
        fitted = self.require_fit()
        return fitted.operator(fitted.layout.read(frame, [*self.raw, self.dose]))

    def forecast(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Each limited column in each row, as forecast `horizon` rows before it.

        To look past the end of the records, append empty rows at the times wanted.
        """
        fitted = self.require_fit()
        records = fitted.layout.read(frame, [*self.raw, self.dose, *self.limits])
        return pd.DataFrame(
            {name: each(records).to_numpy() for name, each in fitted.quality.items()}, frame.index
        )

    def explain(self, frame: pd.DataFrame, rows: int = 100) -> pd.DataFrame:
        """SHAP values of `predict` for up to `rows` evenly spread rows, which add up to the predictions."""
        fitted = self.require_fit()
        return fitted.operator.explain(fitted.layout.read(frame, [*self.raw, self.dose]), rows, self.seed)

    def cost(self, frame: pd.DataFrame, price: float = 1.0, flow: str | None = None) -> pd.DataFrame:
        """The coagulant that the plant used and that is recommended, over the rows that have both.

        Args:
            frame: Records with the plant's own dose, in mg/L.
            price: The price of a kilogram.
            flow: The column by which to weigh the rows. By default they count alike.
        """
        doses = {
            "plant": columns(frame, [self.dose]).to_numpy()[:, 0],
            "recommended": self.advise(frame)["dose"].to_numpy(),
        }
        both = (
            pd.DataFrame(doses).assign(flow=columns(frame, [flow]).to_numpy()[:, 0] if flow else 1.0).dropna()
        )
        mean = both[list(doses)].mul(both["flow"], axis=0).sum() / both["flow"].sum()
        saving = 100 * (1 - mean / mean["plant"])
        return pd.DataFrame({"mean dose": mean, "cost per 1000 m3": price * mean, "saving [%]": saving})

    def plot(self, frame: pd.DataFrame) -> "Figure":
        """The recommended doses beside the plant's, and the learned response for two waters."""
        from .plots import plot_advice

        layout = self.require_fit().layout
        records = layout.read(frame, self.raw)
        table = records.restore(records.table)
        return plot_advice(
            self._require_advisor(),
            self.advise(frame),
            table[list(self.raw)],
            table[self.dose],
            layout.labels,
        )

    def save(self, path: str | PathLike) -> None:
        """Store the tool, for `jaxuop.load`. The file holds the training records."""
        from ...report.storage import save

        save(self, path)

    def __str__(self) -> str:
        if self.fitted is None:
            return repr(self)
        advisor, title = (
            self.fitted.advisor,
            f"Dosing of {self.dose}, fitted on {len(self.fitted.layout.past)} rows",
        )
        if isinstance(advisor, str):
            return f"{title}\nIt predicts, but will not recommend: {advisor}"
        lines = [title, "Doses seen: {:.4g} to {:.4g}".format(*advisor.practice.bounds)]
        for name, limit in self.limits.items():
            finding = advisor.guards.get(name, "met at low doses and not helped by more, so it sets no dose")
            lines.append(f"{name} <= {limit:g}: {finding}")
        return "\n".join(lines)

    def require_fit(self) -> Fitted:
        """The fitted state."""
        if self.fitted is None:
            raise ValueError("This Dosing is not fitted. Call fit(frame) first.")
        return self.fitted

    def layout(self, frame: pd.DataFrame) -> Layout:
        """Find this tool's columns in training records."""
        return Layout.of(
            frame, [*self.raw, self.dose, *self.limits, *self.downstream, *self.budgets], self.raw
        )

    def operator(self) -> Forecaster:
        """The untrained forecaster of the plant's own dose."""
        return Forecaster(self.dose, list(self.raw), [self.dose, *self.limits, *self.downstream], 1)

    def estimate_delays(self, records: Records, layout: Layout) -> dict[str, int]:
        """The rows from a dose to each limited column: as given, as the records suggest, or else zero."""
        table = records.table
        if (self.delay or 0) > len(table) / 4:
            raise ValueError(f"delay is {self.delay}, in records of {len(table)} rows. Give it in rows.")
        if self.delay is not None or len(table[self.dose].dropna()) < FEWEST_ROWS:
            return dict.fromkeys(self.limits, self.delay or 0)
        logs = table[[self.dose, *self.limits]].pipe(lambda part: part.where(part > 0)).apply(np.log)
        raw, readings = without_strays(table[varying(table[list(self.raw)])]), fresh(logs[list(self.limits)])
        water, dose = Compression.of(raw)(raw), np.asarray(logs[self.dose])
        return {
            n: estimate_delay(water, dose, readings[n].to_numpy(), layout.longest_delay) for n in self.limits
        }

    def _proposal_features(self, records: Records, feedback: Mapping[str, float | pd.Series]) -> pd.DataFrame:
        features = feedforward(records, self.raw, [*self.limits, *self.downstream])
        return features.assign(**{f"{name} (feedback)": value for name, value in feedback.items()})

    def _require_advisor(self) -> Advisor:
        advisor = self.require_fit().advisor
        if isinstance(advisor, str):
            raise Refusal(f"No dose can be recommended: {advisor}")
        return advisor
