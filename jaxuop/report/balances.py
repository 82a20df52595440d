"""What a process engineer checks before trusting a calibrated plant: solids, sludge age and nitrogen."""

from typing import TYPE_CHECKING

import pandas as pd

from ..physics.plant import IdealSettler, Inlet, Outlet, Plant, Settler
from ..physics.tank import Tank
from .indices import Window

if TYPE_CHECKING:
    from ..infer.result import Fit


def has_balances(fit: "Fit") -> bool:
    """Whether the fit is of a plant that returns sludge, with totals for solids and nitrogen."""
    plant = fit.model.core
    return (
        isinstance(plant, Plant) and {"TSS", "TN"} <= plant.kinetics.totals().keys() and bool(_mixed(plant))
    )


def balances(fit: "Fit") -> pd.DataFrame:
    """See `Fit.balances`."""
    plant, observations = fit.model.core, fit.problem.observations
    if not (isinstance(plant, Plant) and has_balances(fit)):
        raise ValueError(
            "Balances are for a Plant that returns sludge from a settler, and whose kinetics have the "
            f"totals TSS and TN, as ASM1 does. This {type(plant).__name__} is not one."
        )
    run, tanks = fit.states, plant.of_kind(Tank)
    window = Window(run, -float("inf"), observations.times[observations.experiment == 0].max())
    outlets, volumes = plant.layout.of_kind(Outlet), {name: tanks[name].volume for name in _mixed(plant)}
    sludge = sum(volume * window.mean(run[f"{name}.TSS"]) for name, volume in volumes.items())
    lost = sum(window.load(name, "TSS") for name in outlets)
    fed = {
        total: sum(window.load(name, total) for name in plant.layout.of_kind(Inlet))
        for total in ("TSS", "TN")
    }
    leaving = {name: window.load(name, "TN") for name in outlets}
    stored = window.growth(sum(tank.volume * run[f"{name}.TN"] for name, tank in tanks.items())) / 1000
    rows = {
        "mixed liquor": (sludge / sum(volumes.values()), "g/m3"),
        "solids in": (fed["TSS"], "kg/d"),
        "solids out": (lost, "kg/d"),
        "sludge age": (sludge / 1000 / lost, "d"),
        "nitrogen in": (fed["TN"], "kg/d"),
        **{f"nitrogen to {name}": (load, "kg/d") for name, load in leaving.items()},
        "nitrogen stored in tanks": (stored, "kg/d"),
        "nitrogen to gas, by difference": (fed["TN"] - sum(leaving.values()) - stored, "kg/d"),
    }
    return pd.DataFrame.from_dict(rows, "index", columns=["value", "unit"]).astype({"value": float})


def _mixed(plant: Plant) -> list[str]:
    """The tanks that a settler's underflow reaches. One ahead of them holds sewage, not sludge."""
    pipes, settlers = plant.layout.pipes, plant.of_kind(Settler | IdealSettler)
    reached = {pipe.target for pipe in pipes if pipe.source in settlers and pipe.port == "underflow"}
    for _ in pipes:
        reached |= {pipe.target for pipe in pipes if pipe.source in reached}
    return [name for name in plant.of_kind(Tank) if name in reached]
