"""A fitted transit, and what it says about a release."""

import dataclasses
import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from ...data.clock import Clock
from ...data.names import join_label, split_label
from ...data.units import conversion
from ...report import storage
from ...report.figures import panels, plain
from ...report.metrics import r2
from .convolution import Times, typical_step
from .curves import Curve, measured, pulse, smoothed
from .intervals import arrival_and_peak, intervals
from .kernels import KERNELS, natural, quantile
from .problem import Problem, Solution, responder
from .stability import perturbed, spread_of
from .trend import State, Trend, state_places

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Transit:
    """What `transit` found. Durations are in the unit of the downstream index, or in days for datetimes."""

    solution: Solution
    upstream: tuple[Curve, ...]
    downstream: tuple[Curve, ...]
    clock: Clock
    label: str
    flows: Float[np.ndarray, " releases"] | None = None
    distance: float | None = None
    dose: float | None = None

    @property
    def kernel(self) -> str:
        """The kernel's name, which tells what `kernel="best"` chose."""
        return self.solution.kernel

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """`estimate`, `low`, `high` (95%) and `identifiable` by name, for the average release."""
        trend, fitted = self._trend, self._covariance
        table = intervals(self._kernel_facts, trend.state(), trend.covariance(fitted), positive=True)
        table["identifiable"] = table["high"] < 2 * table["estimate"]
        if trend.sloped:
            slope, error = trend.slope(fitted)
            name, slope = ("flow_exponent", -slope) if trend.by_flow else ("delay_slope", slope)
            table.loc[name] = [
                slope,
                slope - 1.96 * error,
                slope + 1.96 * error,
                1.96 * error < abs(slope) / 2,
            ]
        return table

    @cached_property
    def fitted(self) -> list[pd.Series]:
        """The model's downstream curve for each release, at the measured times and with its baseline."""
        problem = self._problem
        residual = problem.evaluate(self.solution)[0]
        return [
            self._series(down.t, down.baseline + down.excess + down.height * residual[rows])
            for down, rows in zip(self.downstream, problem.rows, strict=True)
        ]

    @cached_property
    def releases(self) -> pd.DataFrame:
        """Each release's own travel time, recovery, baselines and R2, and its count of missing samples."""
        times, recoveries = np.exp(self.solution.releases[:, :2].T)
        pairs = list(zip(self.upstream, self.downstream, self.fitted, strict=True))
        columns = {
            "travel_time": times,
            "recovery" if self._knows_recovery else "area": recoveries,
            "upstream_baseline": [up.baseline for up in self.upstream],
            "downstream_baseline": self._baselines(),
            "r2": [r2(down.baseline + down.excess, fitted) for _, down, fitted in pairs],
            "missing": [up.missing + down.missing for up, down, _ in pairs],
        }
        return pd.DataFrame(columns).rename_axis("release")

    def predict(self, upstream: Any, *, flow: float | None = None, times: Any = None) -> pd.Series:
        """The downstream curve of a release, on the downstream sensor's baseline.

        Args:
            upstream: Its upstream curve, or the time of a pulse.
            flow: Its flow, if the fit had flows.
            times: The times wanted. By default the upstream's, or if the tracer outlasts them, even steps.
        """
        curve, driver = self._release(upstream, flow)
        state, index = self._trend.state(driver), None
        if times is not None:
            index = pd.Index(times)
            t = self.clock.numbers(index, "times")
        elif (end := self._window(curve, state)[1]) > curve.t[-1]:
            usual = np.inf if curve.is_pulse else typical_step(curve.t)
            step = np.clip(usual, (end - curve.t[0]) / (4 * len(curve.t) + 10_000), (end - curve.t[0]) / 400)
            t = np.arange(curve.t[0], end + step, step)
        else:
            index = upstream.index
            t = self.clock.numbers(index, "upstream")
        series = self._series(t, self._response(curve, state, t) + self._baselines().mean())
        return series if index is None else series.set_axis(index)

    def passage(self, upstream: Any = None, *, flow: float | None = None) -> pd.DataFrame:
        """When a release arrives and peaks downstream, and how strong it is, each with a 95% interval.

        Args:
            upstream: A new release's upstream curve, or the time of a pulse. By default, fitted release 0.
            flow: The new release's flow, if the fit had flows.

        Returns:
            `estimate`, `low` and `high` of `arrival_time` (at 5% of the peak), `peak_time`, `peak_height`
            (above the baseline), `recovery`, `mean_residence_time` and `t10`.
        """
        if upstream is None:
            curve, places = self.upstream[0], state_places(self.solution, 0)
            state, covariance = self.solution.unknowns[places], self._covariance[np.ix_(places, places)]
        else:
            curve, driver = self._release(upstream, flow)
            state, covariance = self._trend.state(driver), self._trend.covariance(self._covariance, driver)
        t = np.linspace(*self._window(curve, state), 1500)

        def sizes(state: State) -> dict[str, float]:
            facts = self._kernel_facts(state)
            height = self._response(curve, state, t).max()
            recovery = facts["recovery"] if curve.is_pulse or self._knows_recovery else np.nan
            return {
                "peak_height": height,
                "recovery": recovery,
                "mean_residence_time": facts["travel_time"],
                "t10": facts["t10"],
            }

        moments = intervals(
            lambda s: arrival_and_peak(t, self._response(curve, s, t)), state, covariance, False
        )
        moments = pd.DataFrame(
            {name: self.clock.index(times.to_numpy()) for name, times in moments.items()}, moments.index
        )
        return pd.concat(
            [
                moments,
                intervals(sizes, state, covariance, True),
            ]
        )

    def stability(self, noise: float = 0.01, draws: int = 50, seed: int = 0) -> pd.DataFrame:
        """How far the parameters move when every sample is perturbed and the kernel is fitted again.

        Args:
            noise: The standard deviation of the perturbation, as a share of each sample's tracer.
            draws: How many perturbed copies to fit.
            seed: The seed of the perturbations.

        Returns:
            By parameter, the `estimate`, its standard deviation `std`, and that in `percent`.
        """

        def facts(solution: Solution) -> pd.Series:
            state = dataclasses.replace(self, solution=solution)._trend.state()
            own = {f"travel_time_{k}": np.exp(row[0]) for k, row in enumerate(solution.releases)}
            return pd.Series(self._kernel_facts(state) | (own if len(own) > 1 else {}))

        def refit(random: np.random.Generator) -> pd.Series:
            sides = (self.upstream, self.downstream)
            curves = ([c._replace(excess=perturbed(c.excess, noise, random)) for c in side] for side in sides)
            return facts(Problem(*curves).solve(self.solution, precision=0.01).solution)

        return spread_of(facts(self.solution), refit, draws, seed)

    def plot(self) -> "Figure":
        """Each release's measured curves and fitted one, above their baselines, and then the kernel."""
        figure, axes = panels(len(self.downstream) + 1, columns=2 if len(self.downstream) == 3 else 3)
        for release, (axis, up, down) in enumerate(zip(axes, self.upstream, self.downstream, strict=False)):
            state = self.solution.unknowns[state_places(self.solution, release)]
            t = np.linspace(down.t[0], down.t[-1], 1000)
            if not up.is_pulse:
                axis.plot(self.clock.index(up.t), up.excess, color="0.6", linewidth=1, label="upstream")
            excess = down.excess + down.baseline - self._baselines()[release]
            axis.plot(self.clock.index(down.t), excess, ".", markersize=4, label="downstream")
            axis.plot(self.clock.index(t), self._response(up, state, t), label="fitted")
            axis.set(xlabel=plain(self._time_label()), ylabel=plain(self.label))
            axis.set_title(f"Release {release}, R² {self.releases['r2'][release]:.3f}")
            axis.tick_params(axis="x", labelrotation=0 if self.clock.origin is None else 30)
        axes[0].legend(frameon=False)
        kernel = KERNELS[self.kernel]
        parameters = natural(kernel, self._trend.state()[1:])
        lags = np.linspace(quantile(kernel, 1e-5, *parameters), quantile(kernel, 0.999, *parameters), 400)
        axes[-1].plot(
            (lags[1:] + lags[:-1]) / 2, np.diff(kernel.passed(lags, *parameters)) / np.diff(lags), "C1"
        )
        unit = self.clock.unit and plain(self.clock.unit)
        axes[-1].set(xlabel=join_label("lag", unit), ylabel=join_label("density", unit and f"1/{unit}"))
        axes[-1].set_title(f"Kernel: {self.kernel}")
        return figure

    def save(self, path: str | os.PathLike) -> None:
        """Store the result, with its curves, for `jaxuop.load`."""
        storage.save(self, path)

    def __repr__(self) -> str:
        unit = f", times in {self.clock.unit}" if self.clock.unit else ""
        scores = ", ".join(f"{score:.4f}" for score in self.releases["r2"])
        missing = int(self.releases["missing"].to_numpy().sum())
        left_out = f"\n{missing} missing samples were left out." if missing else ""
        table = self.parameters.to_string(float_format="{:.4g}".format)
        return f"Transit with the {self.kernel} kernel{unit}. R2: {scores}\n{table}{left_out}"

    @cached_property
    def _problem(self) -> Problem:
        return Problem(self.upstream, self.downstream)

    @cached_property
    def _covariance(self) -> Float[np.ndarray, "unknowns unknowns"]:
        return self._problem.covariance(self.solution)

    @cached_property
    def _trend(self) -> Trend:
        day = conversion("t [d]", self.clock.unit)[0] if self.clock.unit else None
        return Trend(self.solution, self.upstream, self.flows, day)

    @property
    def _knows_recovery(self) -> bool:
        return self.dose is not None or not self.upstream[0].is_pulse

    def _release(self, upstream: Any, flow: float | None) -> tuple[Curve, float | None]:
        if isinstance(upstream, pd.Series):
            curve = measured(upstream, self.clock, split_label(self.label)[1], "upstream", whole=False)
        elif self.upstream[0].is_pulse:
            curve = pulse(upstream, self.dose or 1.0, self.clock, "upstream")
        else:
            raise ValueError(f"upstream is a {type(upstream).__name__}. Give a pandas Series, as in the fit.")
        return curve, self._trend.driver(curve, flow)

    def _response(self, curve: Curve, state: State, t: Times) -> np.ndarray:
        kernel = KERNELS[self.kernel]
        parameters = natural(kernel, state[1:])
        # A pulse of unknown dose says nothing of losses, so a curve is then taken to arrive whole.
        recovery = np.exp(state[0]) if curve.is_pulse or self._knows_recovery else 1.0
        return recovery * responder(curve, t)(
            lambda lag: kernel.passed(lag, *parameters), kernel.extent(*parameters)
        )

    def _window(self, curve: Curve, state: State) -> tuple[float, float]:
        """The times between which a release passes downstream."""
        kernel = KERNELS[self.kernel]
        first, last = (quantile(kernel, share, *natural(kernel, state[1:])) for share in (1e-4, 0.999))
        if curve.is_pulse:
            return curve.onset + first, curve.onset + last
        smooth = smoothed(curve.excess)
        present = np.flatnonzero(smooth > 0.02 * curve.height)
        start, end = curve.t.take([present[0] - 1, present[-1] + 1 + len(curve.t) - len(smooth)], mode="clip")
        return float(start + first), float(end + last)

    def _kernel_facts(self, state: State) -> dict[str, float]:
        kernel = KERNELS[self.kernel]
        mean, *shape = parameters = natural(kernel, state[1:])
        facts = {"travel_time": mean, "recovery": np.exp(state[0])}
        if not self._knows_recovery:
            facts |= {"recovery": np.nan, "area": np.exp(state[0])}
        facts |= {"t10": quantile(kernel, 0.1, *parameters), "spread": kernel.spread(*parameters)}
        if self.distance is not None:
            velocity = self.distance / mean
            facts |= {"velocity": velocity, "dispersion": (velocity * facts["spread"]) ** 2 / (2 * mean)}
        weights = np.array(shape[len(kernel.limits) :])
        facts |= dict(zip(kernel.limits, shape, strict=False))
        if len(weights):
            facts["delay"] = kernel.extent(*parameters)[0]
        return facts | {f"weight_{k + 1}": weight / weights.sum() for k, weight in enumerate(weights)}

    def _baselines(self) -> np.ndarray:
        shifts = self.solution.releases[:, 2]
        return np.array(
            [c.baseline + c.height * shift for c, shift in zip(self.downstream, shifts, strict=True)]
        )

    def _time_label(self) -> str:
        return join_label("t", self.clock.unit) if self.clock.origin is None else "time"

    def _series(self, t: Times, values: np.ndarray) -> pd.Series:
        return pd.Series(values, pd.Index(self.clock.index(t), name=self._time_label()), name=self.label)
