"""A plant's performance, by the indices of the IWA's BSM1 (Alex et al. 2008, Lund report TEIE-7229)."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from ..physics.model import Model
from ..physics.plant import IdealSettler, Inlet, Outlet, Plant, Pump, Settler
from ..physics.tank import Tank
from ..solve.run import Run

LIMITS = {"TN": 18.0, "COD": 100.0, "S_NH": 4.0, "TSS": 30.0, "BOD5": 10.0}
"""The benchmark's limits on the effluent, in g/m3."""

_OXYGEN_PER_KWH = 1800.0
_MIXING_KWH_PER_M3_DAY = 24 * 0.005
_KLA_THAT_MIXES = 20.0
_PUMPING_KWH_PER_M3 = {"recycle": 0.004, "return": 0.008, "wastage": 0.05}
# Raw sewage shows 65% of its oxygen demand in five days, and treated water 25%.
_RAW_BOD = 0.65 / 0.25


def indices(
    plant: Model,
    run: Run,
    since: float = -math.inf,
    until: float = math.inf,
    limits: Mapping[str, float] = LIMITS,
) -> dict[str, Any]:
    """Quality, energy, sludge, cost and violations, by name. All but the violations and `ME` have gradients.

    Args:
        plant: The plant that was run, with kinetics that have ASM1's totals.
        run: Its run, or a batch of runs.
        since: The first time that counts, as in `run.t`. The benchmark's is day 7.
        until: The last.
        limits: The most that the effluent may hold of each species or total.

    Returns:
        `EQ` and `IQ`, the pollution in the effluent and the influent (kg/d). `AE`, `PE` and `ME`, the energy
        for air, pumps and mixers (kWh/d). `SP` and `SP_total`, the sludge made without and with what
        escapes (kg/d). `EC`, the COD dosed (kg/d). `OCI`, the overall cost. Flow-weighted means such as
        `effluent.S_NH`. For each limit, as in `S_NH.days_over`, `.times_over` and `.p95`.
    """
    core = plant.core
    if not isinstance(core, Plant):
        raise ValueError(f"The indices are for a Plant, not a {type(core).__name__}.")
    window, tanks = Window(run, since, until), core.of_kind(Tank).items()
    found = {"EQ": _pollution(window, "effluent", 1.0), "IQ": _pollution(window, "influent", _RAW_BOD)}
    air = sum(tank.saturation * tank.volume * run[f"{name}.kla"] for name, tank in tanks)
    still = sum(tank.volume * (run[f"{name}.kla"] < _KLA_THAT_MIXES) for name, tank in tanks)
    pumping = (
        _PUMPING_KWH_PER_M3[_duty(core, name)] * window.mean(run[f"{name}.Q"]) for name in core.of_kind(Pump)
    )
    found |= {"AE": window.mean(air) / _OXYGEN_PER_KWH, "PE": sum(pumping)}
    found["ME"] = _MIXING_KWH_PER_M3_DAY * window.mean(still)
    wasted = sum(window.load(name, "TSS") for name in core.layout.of_kind(Outlet) if name != "effluent")
    found["SP"] = wasted + window.growth(_solids_held(core, run)) / 1000
    found["SP_total"] = found["SP"] + window.load("effluent", "TSS")
    found["EC"] = sum((window.load(name, "COD") for name in core.of_kind(Inlet)), 0 * found["SP"])
    found["OCI"] = found["AE"] + found["PE"] + found["ME"] + 5 * found["SP"] + 3 * found["EC"]
    found["effluent.Q"] = flow = window.mean(run["effluent.Q"])
    for name in (*core.kinetics.species, *core.kinetics.totals()):
        found[f"effluent.{name}"] = 1000 * window.load("effluent", name) / flow
    for name, limit in limits.items():
        found |= {
            f"{name}.{key}": value for key, value in window.violations(run[f"effluent.{name}"], limit).items()
        }
    return found


class Window:
    """Means over part of a run, by the trapezoid rule."""

    def __init__(self, run: Run, since: float, until: float) -> None:
        self.run = run
        self.xp = xp = jnp if isinstance(run.values, jax.Array) else np
        t: Any = run.t
        if not isinstance(t, jax.core.Tracer):
            t = np.asarray(t)
            if (np.diff(t) < 0).any():
                raise ValueError("The run's times are out of order. Simulate it with sorted `times`.")
        slack = 1e-6 * (t[..., -1:] - t[..., :1])
        self.inside = (t >= since - slack) & (t <= until + slack)
        self.counted = self.inside[..., 1:] & self.inside[..., :-1]
        self.widths = (t[..., 1:] - t[..., :-1]) * self.counted
        self.days = self.widths.sum(axis=-1)
        if not isinstance(t, jax.core.Tracer) and not xp.size(self.days) == np.count_nonzero(self.days):
            raise ValueError(
                f"The run has no two times from {since:g} to {until:g}: "
                f"it goes from {t.min():g} to {t.max():g}."
            )

    def mean(self, values: Any) -> Any:
        return self._per_day((1.0 * values[..., 1:] + values[..., :-1]) / 2, self.widths)

    def growth(self, values: Any) -> Any:
        return self._per_day(values[..., 1:] - values[..., :-1], self.counted)

    def load(self, place: str, name: str) -> Any:
        """The mean mass flow, in kg/d."""
        return self.mean(self.run[f"{place}.{name}"] * self.run[f"{place}.Q"]) / 1000

    def violations(self, values: Any, limit: float) -> dict[str, Any]:
        inside = self.xp.broadcast_to(self.inside, values.shape)
        over = inside & (values > limit)
        # Hazen's quantile, which the benchmark uses.
        samples = self.inside.sum(axis=-1).max()
        level = self.xp.clip((0.95 * samples - 0.5) / (samples - 1), 0, 1)
        counted = self.xp.where(inside, self.xp.nan_to_num(values), np.nan)
        # A run that failed keeps no limit.
        failed = 0 * self.mean(values)
        return {
            "days_over": self.mean(over) * self.days + failed,
            "times_over": over[..., 0] + (over[..., 1:] & ~over[..., :-1]).sum(axis=-1) + failed,
            "p95": self.xp.nanquantile(counted, level, axis=-1) + failed,
        }

    def _per_day(self, values: Any, weights: Any) -> Any:
        return (values * self.xp.broadcast_to(weights, values.shape)).sum(axis=-1) / self.days


def _pollution(window: Window, place: str, bod_factor: float) -> Any:
    # The benchmark weighs Kjeldahl nitrogen by 30 and the rest by 10.
    weights = {"TSS": 2, "COD": 1, "TKN": 20, "TN": 10, "BOD5": 2 * bod_factor}
    return sum(weight * window.load(place, name) for name, weight in weights.items())


def _duty(plant: Plant, pump: str) -> str:
    layout = plant.layout
    if any(pipe.source == pump and pipe.target in layout.of_kind(Outlet) for pipe in layout.pipes):
        return "wastage"
    return "return" if layout.into(pump)[0].source in layout.of_kind(Settler | IdealSettler) else "recycle"


def _solids_held(plant: Plant, run: Run) -> Any:
    """The grams of solids in the tanks and the settlers, at each time."""
    held = sum(tank.volume * run[f"{name}.TSS"] for name, tank in plant.of_kind(Tank).items())
    for name, settler in plant.of_kind(Settler).items():
        layers = sum(run[f"{name}.layer{layer + 1}.TSS"] for layer in range(settler.layers))
        held = held + layers * settler.volume / settler.layers
    return held
