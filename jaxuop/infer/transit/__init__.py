"""Tracer transit: the downstream curve as the upstream one convolved with a kernel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...data.clock import Clock
from ...data.names import split_label, suggest
from .convolution import convolve, typical_step
from .curves import Curve, check_pair, clock_for, measured, pulse, smoothed
from .kernels import KERNELS
from .network import ReleaseNetwork, release_network
from .problem import LEAST_SEEN, Attempt, Problem
from .result import Transit

__all__ = ["ReleaseNetwork", "Transit", "convolve", "release_network", "transit"]


def transit(
    upstream: Any,
    downstream: pd.Series | Sequence[pd.Series],
    kernel: str = "dispersion",
    *,
    flow: Sequence[float] | None = None,
    distance: float | None = None,
    dose: float | None = None,
    hats: int | None = None,
    smoothing: float | None = None,
    origin: Any = None,
) -> Transit:
    """Find how long tracer takes between two sensors, how it spreads, and how much arrives.

    Args:
        upstream: A Series indexed by time, or a list of them for several releases. For a pulse with no
            upstream curve, the time of the pulse, or None for time zero.
        downstream: A Series for each release. Its times and its baseline may differ from the upstream's.
        kernel: `"dispersion"`, `"dead_zone"`, `"tanks"`, `"hats"`, or `"best"` to let the data choose.
        flow: Each release's flow. The travel time then follows a power of it.
        distance: The length of the reach, which adds `velocity` and `dispersion` to the parameters.
        dose: A pulse's mass over the flow, in concentration times time. Its recovery needs this.
        hats: The number of hat functions. By default the data choose it.
        smoothing: The strength of Tikhonov's penalty on the hats. By default the data choose it.
        origin: The datetime that is time zero, where some curves have datetimes and others numbers.

    Raises:
        ValueError: If a curve is flat or cut off, the two are swapped, or the kernel does not explain them.
    """
    if kernel not in (*KERNELS, "best"):
        raise ValueError(f"kernel={kernel!r} is unknown. {suggest(str(kernel), [*KERNELS, 'best'])}")
    if kernel not in ("hats", "best") and (hats, smoothing) != (None, None):
        raise ValueError(f"hats= and smoothing= do not apply to kernel={kernel!r}. Use kernel='hats'.")
    for name, value in (
        ("distance", distance),
        ("dose", dose),
        ("hats", hats),
        ("smoothing", smoothing or None),
    ):
        if value is not None and not 0 < value < np.inf:
            raise ValueError(f"{name}={value} must be positive.")
    downs: list[Any] = list(downstream) if isinstance(downstream, list | tuple) else [downstream]
    ups = (
        list(upstream)
        if isinstance(upstream, list | tuple)
        else [upstream] * (len(downs) if upstream is None else 1)
    )
    if len(ups) != len(downs) or not downs:
        raise ValueError(
            f"There are {len(ups)} upstream and {len(downs)} downstream curves. Give them in pairs."
        )
    if len({isinstance(up, pd.Series) for up in ups}) > 1 or (dose and isinstance(ups[0], pd.Series)):
        raise ValueError("Give either a curve for every upstream, or the time of every pulse and any dose=.")
    flows = _checked_flows(flow, len(downs))

    clock = clock_for(downs + ups, origin)
    name = getattr(downs[0], "name", None)
    label = "concentration" if name is None else str(name)
    which = [f" of release {k}" if len(downs) > 1 else "" for k in range(len(downs))]
    pairs = [_pair(*release, clock, label, dose) for release in zip(ups, downs, which, strict=True)]
    problem = Problem(*zip(*pairs, strict=True))
    attempt = problem.fit(kernel, hats, smoothing)
    _check_fit(problem, attempt, which)
    return Transit(
        attempt.solution,
        tuple(problem.upstream),
        tuple(problem.downstream),
        clock,
        label,
        flows,
        distance,
        dose,
    )


def _checked_flows(flow: Sequence[float] | None, count: int) -> np.ndarray | None:
    if flow is None:
        return None
    flows = np.array(flow, float, ndmin=1)
    if flows.shape != (count,) or not (flows > 0).all() or not np.ptp(flows) > 0:
        raise ValueError(
            f"flow={flow} must hold a positive flow for each of the {count} releases, and at least two must "
            "differ. For releases at a single flow, leave it out."
        )
    return flows


def _pair(
    upstream: Any, downstream: Any, which: str, clock: Clock, label: str, dose: float | None
) -> tuple[Curve, Curve]:
    unit, role = split_label(label)[1], f"The upstream curve{which}"
    down = measured(downstream, clock, unit, f"The downstream curve{which}")
    if isinstance(upstream, pd.Series):
        up = measured(upstream, clock, unit, role)
    else:
        if upstream is None and (clock.origin is not None or down.t[0] > down.t[-1] - down.t[0]):
            raise ValueError(
                f"The record{which} starts at {downstream.index.min()}, far from time zero. "
                "Give the time of the pulse in place of None."
            )
        up = pulse(0.0 if upstream is None else upstream, dose or 1.0, clock, role)
        # At the instant of the pulse, a stirred tank could show anything from nothing to its peak.
        apart = abs(down.t - up.onset) > typical_step(down.t) / 20
        down = down._replace(t=down.t[apart], excess=down.excess[apart])
    check_pair(up, down, which)
    return up, down


def _check_fit(problem: Problem, attempt: Attempt, which: list[str]) -> None:
    solution, name = attempt.solution, attempt.solution.kernel
    # With so much dispersion, the mean lies in a tail that a stirred tank does not have.
    is_mixed = name == "dispersion" and solution.parameters(0)[1] < 4
    if is_mixed and 2 * problem.misfit(problem.fit("tanks", None, None)) < problem.misfit(attempt):
        raise ValueError("These curves are those of a stirred tank, not of a channel. Use kernel='tanks'.")
    advice = "Check that the curves are of one release, and compare with kernel='best'."
    for release, (down, rows) in enumerate(zip(problem.downstream, problem.rows, strict=True)):
        # Smoothing keeps mere noise from counting against the kernel.
        if not smoothed(attempt.residual[rows] * down.height).var() < 0.4 * smoothed(down.excess).var():
            raise ValueError(f"The {name} kernel does not explain the curves{which[release]}. {advice}")
        if (seen := problem.share_seen(solution, release)) < LEAST_SEEN:
            raise ValueError(
                f"The downstream curve{which[release]} is cut off before its tail: by the {name} kernel, "
                f"only {seen:.0%} of the tracer had passed when it ends. Give a longer record."
            )
    if not attempt.converged:
        raise ValueError(f"The fit of the {name} kernel did not converge. {advice}")
