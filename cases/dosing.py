"""Coagulant dosing, on a simulated plant or on your own records.

python cases/dosing.py
python cases/dosing.py plant.csv --raw turbidity pH temperature --dose PACl --limit settled 0.8
"""

import argparse
from pathlib import Path

from jaxuop.data.reading import read
from jaxuop.learn import dosing
from jaxuop.report.figures import panels, plain


def arguments(argv):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", nargs="?", help="a file of records; by default a plant is simulated")
    parser.add_argument("--raw", nargs="+", help="the raw-water columns")
    parser.add_argument("--dose", help="the dose column")
    pairs = {"nargs": 2, "action": "append", "default": [], "metavar": ("COLUMN", "VALUE")}
    parser.add_argument("--limit", **pairs, help="a downstream column and its upper limit")
    parser.add_argument("--budget", **pairs, help="a column of power or cost and its threshold")
    parser.add_argument("--delay", type=int, help="the rows from dose to reading; by default estimated")
    parser.add_argument("--price", type=float, default=0.45, help="of a kilogram of coagulant")
    parser.add_argument("--models", nargs="+", default=dosing.MODELS, choices=dosing.MODELS)
    parser.add_argument("--runs", type=int, default=100, help="of the swarm and the missing-sensor test")
    parser.add_argument("--hours", type=int, default=8760, help="of the simulated plant")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args(argv)
    if options.table and not (options.raw and options.dose):
        parser.error("a table needs --raw and --dose")
    return options


def recommend(tool, future, plant, options):
    try:
        advice = tool.advise(future)
    except dosing.Refusal:
        return
    print(f"\nThe last 20% of the records:\n{tool.cost(future, options.price).round(2)}")
    print("Flagged rows:", advice[["at risk", "unfamiliar", "missing"]].sum().to_dict())
    if plant:
        for who, doses in (("operator", future[tool.dose]), ("tool", advice["dose"])):
            print(f"The {who}'s doses meet the limit in {(plant.settled(doses) <= 0.8).mean():.2%} of hours")
    tool.plot(future).savefig(options.out / "dosing_advice.png", dpi=130)


def study(tool, records, future, options):
    table = dosing.compare(tool, records, options.models)
    depths, swarm = dosing.depth_study(tool, records), dosing.swarm_study(tool, records, options.runs)
    lost = dosing.missing_sensors(tool, future, runs=options.runs)
    shap = tool.explain(future).drop(columns=["base", "last value"]).abs().mean().nlargest(8)
    print(f"\nPredicting the dose:\n{table.round(3).to_string()}\n\n{depths.round(3).to_string()}")
    print(f"\nThe swarm's network, median of {options.runs}:\n{swarm.test.median().round(3).to_string()}")

    figure, axes = panels(6, columns=2)
    figure.set_size_inches(13, 10)
    dose = plain(tool.require_fit().layout.labels[tool.dose])
    error = f"RMSE of {dose}"
    axes[0].barh(table.index, table["RMSE"], color=["0.6"] + ["C0"] * (len(table) - 1))
    axes[0].set(title="Models on the last 20%", xlabel=error)
    axes[1].barh([plain(name) for name in shap.index], shap)
    axes[1].set(title=f"What moves the {tool.model} model", xlabel=f"mean |SHAP value| of {dose}")
    depths[["training RMSE", "test RMSE"]].plot(ax=axes[2], marker="o")
    axes[2].set(title="The forest's depth", xlabel="levels in a tree", ylabel=error)
    axes[3].boxplot(lost, tick_labels=[f"{100 * share:g}" for share in lost])
    axes[3].set(title="Missing sensors", xlabel="readings lost [%]", ylabel=error)
    axes[4].boxplot([swarm.training["R2"], swarm.test["R2"]], tick_labels=["training", "test"])
    axes[4].set(title=f"{options.runs} swarm-initialised networks", xlabel="rows", ylabel="R2 of the dose")
    axes[5].barh([plain(name) for name in swarm.olden], swarm.olden.mean(), xerr=swarm.olden.std())
    axes[5].set(title="Their connection weights", xlabel="Olden's importance (signed share)")
    for axis in (axes[0], axes[1], axes[5]):
        axis.invert_yaxis()
    figure.savefig(options.out / "dosing_studies.png", dpi=130)


def main(argv=None):
    options = arguments(argv)
    options.out.mkdir(parents=True, exist_ok=True)
    if options.table:
        plant, records = None, read(options.table)
        limits, budgets = (
            {name: float(value) for name, value in pairs} for pairs in (options.limit, options.budget)
        )
        tool = dosing.Dosing(options.raw, options.dose, limits, budgets=budgets, delay=options.delay)
    else:
        print("These records are simulated.")
        plant = dosing.SimulatedPlant(options.hours, generosity=1.3)
        records, budgets = plant.records, {"power": 0.25, "cost": 14}
        tool = dosing.Dosing(
            plant.RAW, plant.DOSE, {plant.SETTLED: 0.8}, budgets=budgets, delay=options.delay
        )
    split = round(0.8 * len(records))
    print(tool.fit(records.iloc[:split]))
    recommend(tool, records.iloc[split:], plant, options)
    study(tool, records, records.iloc[split:], options)


if __name__ == "__main__":
    main()
